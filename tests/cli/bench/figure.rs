//! What was measured, beside its target.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    MedianAtMost(f64),
    WorstAtMost(f64),
    AtLeast(f64),
}

#[derive(Debug, Serialize)]
pub struct Figure {
    pub case: String,
    pub measure: String,
    unit: &'static str,
    pub median: f64,
    /// The highest.
    worst: f64,
    samples: Vec<f64>,
    target: Option<Target>,
    met: Option<bool>,
}

/// The figures of one case, in the order in which they were added.
pub struct Case {
    name: String,
    pub figures: Vec<Figure>,
}

impl Case {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), figures: Vec::new() }
    }

    /// Not a number if there is no such figure.
    pub fn median_of(&self, measure: &str) -> f64 {
        self.figures.iter().find(|it| it.measure == measure).map_or(f64::NAN, |it| it.median)
    }

    /// Returns the median.
    pub fn add(
        &mut self,
        measure: &str,
        unit: &'static str,
        samples: impl IntoIterator<Item = f64>,
        target: Option<Target>,
    ) -> f64 {
        let samples: Vec<_> = samples.into_iter().collect();
        let median = median(&samples);
        let worst = samples.iter().copied().fold(f64::NAN, f64::max);
        let met = target.map(|target| match target {
            Target::MedianAtMost(most) => median <= most,
            Target::WorstAtMost(most) => worst <= most,
            Target::AtLeast(least) => median >= least,
        });
        let (case, measure) = (self.name.clone(), measure.to_owned());
        self.figures.push(Figure { case, measure, unit, median, worst, samples, target, met });
        median
    }
}

/// Of no samples it is not a number, and so meets no target.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let middle = sorted.get(sorted.len().saturating_sub(1) / 2).zip(sorted.get(sorted.len() / 2));
    middle.map_or(f64::NAN, |(low, high)| (low + high) / 2.0)
}

/// Negative if `to` came first.
pub fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).map_or_else(|it| -it.duration().as_secs_f64(), |it| it.as_secs_f64())
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{:<62}   median     worst  samples  target", self.name)?;
        for Figure { measure, unit, median, worst, samples, target, met, .. } in &self.figures {
            let (measure, count) = (format!("{measure} ({unit})"), samples.len());
            write!(f, "  {measure:<60} {median:>8.2}  {worst:>8.2}  {count:>7}")?;
            match target {
                Some(Target::MedianAtMost(most)) => write!(f, "  median <= {most:.2}")?,
                Some(Target::WorstAtMost(most)) => write!(f, "  worst <= {most:.2}")?,
                Some(Target::AtLeast(least)) => write!(f, "  >= {least:.2}")?,
                None => {}
            }
            writeln!(f, "{}", if *met == Some(false) { "  MISSED" } else { "" })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(samples: &[f64], target: Target) -> Option<bool> {
        let mut case = Case::new("case");
        case.add("measure", "s", samples.iter().copied(), Some(target));
        case.figures[0].met
    }

    #[test]
    fn the_median_of_an_even_count_is_between_its_middle_two() {
        assert_eq!([median(&[9.0, 1.0, 2.0]), median(&[9.0, 1.0, 2.0, 4.0])], [2.0, 3.0]);
    }

    #[test]
    fn each_target_judges_its_own_figure_and_none_is_met_by_nothing() {
        let targets = [Target::MedianAtMost(2.0), Target::WorstAtMost(2.0), Target::AtLeast(3.0)];
        assert_eq!(targets.map(|it| met(&[1.0, 2.0, 9.0], it)), [true, false, false].map(Some));
        assert_eq!(targets.map(|it| met(&[], it)), [Some(false); 3]);
    }
}
