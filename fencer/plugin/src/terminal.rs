//! Answers go to standard output. Questions and remarks go to standard error.

use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::page::{Page, is_unprintable, printable};

/// More than the longest name of a node.
const LONGEST_ANSWER: u64 = 1024;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

/// What a verb has to say, in either format.
pub trait Answer: Serialize {
    fn write(&self, page: &mut Page);
}

impl Output {
    pub fn show(self, answer: &impl Answer) -> Result<()> {
        match self {
            Self::Json => print_json(answer),
            Self::Text => {
                let mut page = Page::default();
                answer.write(&mut page);
                print(page.text())
            }
        }
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&json(value)?)
}

/// JSON itself escapes only the control characters of ASCII.
fn json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        match c {
            c if c != '\n' && is_unprintable(c) => text += &format!("\\u{:04x}", u32::from(c)),
            c => text.push(c),
        }
    }
    Ok(text + "\n")
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Shows what is about to be done, and fails unless `yes` is set or one of `answers` is typed.
pub fn confirm(preview: &Page, question: &str, answers: &[&str], yes: bool) -> Result<()> {
    let shown = writeln!(io::stderr(), "{}", preview.text());
    if yes {
        return Ok(());
    }
    shown.and_then(|()| write!(io::stderr(), "{question} ")).context("cannot ask")?;
    let (stdin, mut answer) = (io::stdin(), String::new());
    stdin.lock().take(LONGEST_ANSWER).read_line(&mut answer).context("cannot read the answer")?;
    if !stdin.is_terminal() || !answer.ends_with('\n') {
        remark("");
    }
    ensure!(!answer.is_empty(), "no answer, so nothing was changed; in a script, use --yes");
    let agrees = answers.iter().any(|it| it.eq_ignore_ascii_case(answer.trim()));
    ensure!(agrees, "not confirmed, so nothing was changed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_every_character_and_prints_none_that_controls() {
        let text = "\x1b\n\x7f\u{9b}\u{202e}é";
        let printed = json(&text).unwrap();
        assert!(!printed.trim_end().contains(is_unprintable), "{printed:?}");
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), text);
    }
}
