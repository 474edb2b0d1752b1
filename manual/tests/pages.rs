//! The manual has no placeholder, and no link that leads nowhere.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs", "docs/dev"].map(|it| fs::read_dir(root().join(it)).unwrap());
    let paths = files.into_iter().flatten().map(|it| it.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// As Git's hosts make them of headings.
fn anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), None::<String>);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|it| *it += &text),
            Event::End(TagEnd::Heading(_)) => anchors.extend(heading.take()),
            _ => {}
        }
    }
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    let anchor =
        |text: String| text.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect();
    anchors.into_iter().map(anchor).collect()
}

fn dead_links(path: &Path, page: &str) -> Vec<String> {
    let links = Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { path.to_owned() } else { path.with_file_name(file) };
        let has_anchor = |text: String| anchors(&text).iter().any(|it| it == anchor);
        target.exists() && (anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_anchor))
    };
    let dead = links.filter(|link| !link.contains("://") && !leads_somewhere(link));
    dead.map(|link| link.to_string()).collect()
}

fn placeholders(page: &str) -> Vec<&str> {
    let pattern = Regex::new(r"@[A-Z_]+@|\b(TODO|TBD|FIXME)\b").unwrap();
    pattern.find_iter(page).map(|it| it.as_str()).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let sample = "[a](README.md#limits) [b](README.md#gone) [c](gone.md) ![d](gone.svg) [e](#gone)";
    assert_eq!(
        dead_links(&root().join("README.md"), sample),
        ["README.md#gone", "gone.md", "gone.svg", "#gone"]
    );
    let dead = pages().into_iter().map(|(path, page)| (dead_links(&path, &page), path));
    assert_eq!(Vec::from_iter(dead.filter(|(links, _)| !links.is_empty())), []);
}

#[test]
fn no_page_has_a_placeholder() {
    assert_eq!(placeholders("@STATUS@, a@b.example and TODO"), ["@STATUS@", "TODO"]);
    for (path, page) in pages() {
        assert_eq!(placeholders(&page), [""; 0], "in {}", path.display());
    }
}
