//! A gauge with one series for each node or backend, which is labelled with a reason.
//!
//! The library's own keeps 700 bytes for a series, as each has a copy of the name and the help.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// All series are set anew several times a second, so their labels share one buffer.
#[derive(Default)]
struct Series {
    labels: String,
    /// Where the subject and the reason are in `labels`, and the value.
    each: Vec<([Range<usize>; 2], f64)>,
}

#[derive(Clone)]
pub struct ByReason {
    description: Desc,
    series: Arc<Mutex<Series>>,
}

impl ByReason {
    pub fn new(name: &str, help: &str, subject: &str) -> prometheus::Result<Self> {
        let labels = vec![subject.to_owned(), "reason".to_owned()];
        let description = Desc::new(name.to_owned(), help.to_owned(), labels, Default::default())?;
        Ok(Self { description, series: Arc::default() })
    }

    /// A subject's series are set one after the other, and its last one stands.
    pub fn set(&self, subject: &str, reason: &str, value: f64) {
        let Series { labels, each } = &mut *self.series();
        each.pop_if(|([last, _], _)| labels[last.clone()] == *subject);
        let places = [subject, reason].map(|label| {
            labels.push_str(label);
            labels.len() - label.len()..labels.len()
        });
        each.push((places, value));
    }

    pub fn reset(&self) {
        let Series { labels, each } = &mut *self.series();
        labels.clear();
        each.clear();
    }

    fn series(&self) -> MutexGuard<'_, Series> {
        self.series.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn metric(&self, values: [&str; 2], value: f64) -> Metric {
        let label = |(name, value): (&String, &str)| {
            let mut label = LabelPair::default();
            label.set_name(name.clone());
            label.set_value(value.to_owned());
            label
        };
        let labels = self.description.variable_labels.iter().zip(values);
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        let mut metric = Metric::from_gauge(gauge);
        metric.set_label(labels.map(label).collect());
        metric
    }
}

impl Collector for ByReason {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut family = MetricFamily::default();
        family.set_name(self.description.fq_name.clone());
        family.set_help(self.description.help.clone());
        family.set_field_type(MetricType::GAUGE);
        let Series { labels, each } = &*self.series();
        let metrics =
            each.iter().map(|(at, value)| self.metric(at.clone().map(|at| &labels[at]), *value));
        family.set_metric(metrics.collect());
        vec![family]
    }
}
