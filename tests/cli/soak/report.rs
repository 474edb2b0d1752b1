//! What a soak found.

use std::collections::BTreeMap;
use std::fmt;

/// More than an allocator's noise, and less than 10 kB for each fault of an hour.
const GROWTH_MIB: f64 = 1.0;

#[derive(Default)]
pub struct Report {
    pub faults: BTreeMap<String, u32>,
    pub failovers: usize,
    pub false_fences: Vec<String>,
    pub acknowledged: usize,
    pub lost: usize,
    pub stale: usize,
    /// `None` until the end of the run.
    pub left_behind: Option<Vec<String>>,
    /// MiB after each round, of daemons that run throughout.
    pub memory: BTreeMap<String, Vec<f64>>,
}

/// The highest sample of each quarter of the run.
fn by_quarter(samples: &[f64]) -> [f64; 4] {
    std::array::from_fn(|quarter| {
        let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
        part.iter().copied().fold(f64::NAN, f64::max)
    })
}

/// In the first quarter a daemon still meets code and work for the first time.
fn has_grown(samples: &[f64]) -> bool {
    let [_, second, _, last] = by_quarter(samples);
    last - second > GROWTH_MIB
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.false_fences.is_empty()
            && self.lost + self.stale == 0
            && self.left_behind.as_ref().is_some_and(Vec::is_empty)
            && !self.memory.values().any(|samples| has_grown(samples))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed =
            |items: &[String]| if items.is_empty() { "none".into() } else { items.join("; ") };
        let faults: Vec<_> =
            self.faults.iter().map(|(fault, count)| format!("{count} {fault}")).collect();
        writeln!(f, "Faults:       {}", listed(&faults))?;
        writeln!(f, "Failovers:    {}", self.failovers)?;
        writeln!(f, "False fences: {}", listed(&self.false_fences))?;
        writeln!(
            f,
            "Writes:       {} acknowledged, {} lost, {} stale",
            self.acknowledged, self.lost, self.stale
        )?;
        let left = self.left_behind.as_deref().map_or("not looked for".into(), listed);
        writeln!(f, "Left behind:  {left}")?;
        for (daemon, samples) in &self.memory {
            let verdict = if has_grown(samples) { ", GROWING" } else { "" };
            let shown = |mib: f64| if mib.is_nan() { "-".into() } else { format!("{mib:.1}") };
            let quarters = by_quarter(samples).map(shown).join(", ");
            writeln!(f, "{daemon}: at most {quarters} MiB in each quarter{verdict}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warming_up_is_no_growth_but_a_steady_rise_is() {
        assert!(!has_grown(&[5.0, 6.0, 9.0, 9.1, 9.0, 9.2, 9.3, 9.1]));
        assert!(has_grown(&[5.0, 5.5, 6.0, 6.5, 7.0, 7.5, 8.0, 8.5]));
    }

    #[test]
    fn any_one_finding_spoils_a_report() {
        let clean = || Report { left_behind: Some(Vec::new()), ..Report::default() };
        assert!(clean().is_clean());
        for report in [
            Report::default(),
            Report { false_fences: vec!["n2".into()], ..clean() },
            Report { left_behind: Some(vec!["a fence".into()]), ..clean() },
            Report { lost: 1, ..clean() },
            Report { stale: 1, ..clean() },
            Report { memory: [("agent".into(), vec![1.0, 2.0, 3.0, 4.0])].into(), ..clean() },
        ] {
            assert!(!report.is_clean(), "{report}");
        }
    }
}
