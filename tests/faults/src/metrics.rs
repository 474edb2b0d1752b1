//! The agent's metrics.

use std::collections::BTreeSet;

use anyhow::Result;
pub use picket_lab::prometheus::Series;

#[derive(Debug)]
pub struct Metrics(pub Vec<Series>);

impl Metrics {
    pub fn parse(text: &str) -> Result<Self> {
        Series::parse(text).map(Self)
    }

    /// The series of `picket_agent_NAME`.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Series> {
        let name = format!("picket_agent_{name}");
        self.0.iter().filter(move |series| series.name == name)
    }

    /// The value of `picket_agent_NAME` that has `subject` in a label.
    pub fn value(&self, name: &str, subject: &str) -> Option<f64> {
        self.all(name).find(|series| is_about(series, subject)).map(|series| series.value)
    }

    pub fn mentions(&self, subject: &str) -> bool {
        self.0.iter().any(|series| is_about(series, subject))
    }

    /// Each as `AREA REASON SUBJECT`.
    pub fn findings(&self) -> BTreeSet<String> {
        let words = |series: &Series| ["area", "reason", "subject"].map(|key| series.label(key));
        self.all("finding").map(|series| words(series).join(" ")).collect()
    }

    pub fn condition(&self, kind: &str) -> Option<String> {
        let mut set = self.all("condition").filter(|series| series.value == 1.0);
        set.find(|series| is_about(series, kind)).map(|series| series.label("status"))
    }
}

fn is_about(series: &Series, subject: &str) -> bool {
    series.labels.values().any(|value| value == subject)
}
