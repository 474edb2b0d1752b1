//! Lays text out. Whatever goes through here has lost its control characters.

use std::fmt::Display;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Finding;
use textwrap::{Options, WordSplitter};

/// Fits a terminal that shares a laptop's screen with a browser.
const WIDTH: usize = 100;

/// Those that move the cursor or reorder the text, which a node or a tenant could put in a message.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    let replace = |c: char| if c.is_whitespace() { ' ' } else { char::REPLACEMENT_CHARACTER };
    text.chars().map(|c| if is_unprintable(c) { replace(c) } else { c }).collect()
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Starts a new block.
    pub fn heading(&mut self, text: impl Display) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.paragraph("", text);
    }

    /// One line, however long, so that a command can be copied.
    pub fn line(&mut self, text: impl Display) {
        self.0 += printable(&text.to_string()).trim_end();
        self.0.push('\n');
    }

    /// Wraps `text` in the room to the right of `lead`.
    pub fn paragraph(&mut self, lead: &str, text: impl Display) {
        let margin = lead.chars().count();
        let text = printable(&Vec::from_iter(text.to_string().split_whitespace()).join(" "));
        // Names and flags stay whole, so that they can be copied.
        let options = Options::new(WIDTH.saturating_sub(margin))
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&text, options).iter().enumerate() {
            self.line(format!("{:margin$}{line}", if index == 0 { lead } else { "" }));
        }
    }

    pub fn finding(&mut self, lead: &str, finding: &Finding) {
        self.paragraph(lead, format!("{}: {}", finding.reason, finding.message));
    }

    /// Indented, with its columns aligned.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: Vec<[String; N]>) {
        let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
            self.line(cells.collect::<String>());
        }
    }
}

/// `45s`, `12m`, `5h`, `3d`, as in kubectl's column AGE.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// All of them, or `-`.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".to_owned() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_can_neither_move_the_cursor_nor_forge_a_line() {
        let mut page = Page::default();
        page.line("a\x1b[2J\nb\u{9b}\u{202e}");
        page.table(["A"], vec![["\x07\r".into()]]);
        assert_eq!(page.text(), "a�[2J b��\n  A\n  �\n");
    }

    #[test]
    fn a_paragraph_wraps_beside_its_lead() {
        let mut page = Page::default();
        page.paragraph("ok  ", format!("{0} {0} {0}", "x".repeat(47)));
        assert_eq!(page.text(), format!("ok  {0} {0}\n    {0}\n", "x".repeat(47)));
    }

    #[test]
    fn no_word_is_split_and_no_lead_is_lost() {
        let (mut page, long) = (Page::default(), "a-b".repeat(40));
        page.paragraph("1 ", format!("{long} \n c"));
        page.paragraph("2 ", "");
        assert_eq!(page.text(), format!("1 {long}\n  c\n2\n"));
    }
}
