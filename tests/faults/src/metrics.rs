//! Reads Prometheus's text format, strictly, so that a name which breaks out of its label shows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

#[derive(Debug)]
pub struct Metrics(pub Vec<Series>);

impl Metrics {
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.starts_with("# "));
        let parsed = lines.map(|line| series(line).with_context(|| format!("bad line {line:?}")));
        Ok(Self(parsed.collect::<Result<_>>()?))
    }

    /// The series of `picket_agent_NAME`.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Series> {
        let name = format!("picket_agent_{name}");
        self.0.iter().filter(move |series| series.name == name)
    }

    /// The value of `picket_agent_NAME` that has `subject` in a label.
    pub fn value(&self, name: &str, subject: &str) -> Option<f64> {
        self.all(name).find(|series| series.is_about(subject)).map(|series| series.value)
    }

    pub fn mentions(&self, subject: &str) -> bool {
        self.0.iter().any(|series| series.is_about(subject))
    }

    /// Each as `AREA REASON SUBJECT`.
    pub fn findings(&self) -> BTreeSet<String> {
        let words = |series: &Series| ["area", "reason", "subject"].map(|key| series.label(key));
        self.all("finding").map(|series| words(series).join(" ")).collect()
    }

    pub fn condition(&self, kind: &str) -> Option<String> {
        let mut set = self.all("condition").filter(|series| series.value == 1.0);
        set.find(|series| series.is_about(kind)).map(|series| series.label("status"))
    }
}

impl Series {
    pub fn label(&self, key: &str) -> String {
        self.labels.get(key).cloned().unwrap_or_default()
    }

    fn is_about(&self, subject: &str) -> bool {
        self.labels.values().any(|value| value == subject)
    }
}

fn series(line: &str) -> Option<Series> {
    let (head, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = match head.split_once('{') {
        Some((name, labels)) => (name, labels.strip_suffix('}')?),
        None => (head, ""),
    };
    let mut labels = BTreeMap::new();
    while !rest.is_empty() {
        let (key, quoted) = rest.split_once("=\"")?;
        let (mut text, mut characters) = (String::new(), quoted.chars());
        loop {
            text.push(match characters.next()? {
                '"' => break,
                '\\' => match characters.next()? {
                    'n' => '\n',
                    escaped @ ('\\' | '"') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        labels.insert(identifier(key)?, text);
        rest = characters.as_str().trim_start_matches(',');
    }
    Some(Series { name: identifier(name)?, labels, value: value.parse().ok()? })
}

fn identifier(word: &str) -> Option<String> {
    word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then(|| word.to_owned())
}
