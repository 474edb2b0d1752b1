//! What a `/metrics` says. A bad line is an error, so a name that breaks out of its label shows.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use nom_openmetrics::{Sample, parser};

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Series {
    /// All that are in Prometheus's text format.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let (_, families) = parser::prometheus(text)
            .map_err(|error| anyhow!("bad metrics: {:.500}", error.to_string()))?;
        Ok(families.iter().flat_map(|family| &family.samples).map(Self::of).collect())
    }

    fn of(sample: &Sample) -> Self {
        let labels = sample.labels().iter().map(|it| (it.name.to_owned(), it.value.clone()));
        Self { name: sample.name().to_owned(), labels: labels.collect(), value: sample.number() }
    }

    pub fn label(&self, key: &str) -> String {
        self.labels.get(key).cloned().unwrap_or_default()
    }

    /// Whether it is of this metric, and has all of these labels.
    pub fn is(&self, metric: &str, labels: &[(&str, &str)]) -> bool {
        self.name == metric && labels.iter().all(|(key, value)| self.label(key) == *value)
    }
}

/// Of a metric's series that have all of these labels.
pub fn sum(series: &[Series], metric: &str, labels: &[(&str, &str)]) -> f64 {
    series.iter().filter(|it| it.is(metric, labels)).fold(0.0, |sum, it| sum + it.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_and_whole_labels_match() {
        let all = Series::parse("a 1\na_b 10\na{x=\"1\",y=\"2\"} 100\na{xx=\"1\"} 1000\n").unwrap();
        assert_eq!([sum(&all, "a", &[]), sum(&all, "a", &[("x", "1")])], [1101.0, 100.0]);
    }

    #[test]
    fn a_label_may_hold_anything_that_is_escaped_and_nothing_that_is_not() {
        let all = Series::parse("# TYPE a gauge\na{x=\"\\\"} 1,\\\\\\n\",y=\"\"} +Inf\n").unwrap();
        assert_eq!((&*all[0].label("x"), all[0].value), ("\"} 1,\\\n", f64::INFINITY));
        for broken in ["a 1\na{x=\"\"} 1 \"} 1\n", "a{x=\"\nforged 1\n\"} 1\n"] {
            assert!(Series::parse(broken).is_err(), "{broken}");
        }
    }
}
