//! What it adds to a failover when the lost node also ran the machinery for it.

use std::time::Duration;

use anyhow::{Result, ensure};
use picket_lab::casualties;

const TAKEOVER_TARGET: Duration = Duration::from_secs(8);

fn main() -> Result<()> {
    let (mut baseline, mut missed) = (None, Vec::new());
    casualties::play(|case, times| {
        let (fenced, writing) = (times.fenced.as_secs_f64(), times.writing.as_secs_f64());
        if baseline.is_none() {
            println!("\nSeconds from the power cut, with targets in brackets:\n");
            println!("{:<38} fenced  writing  adds         takeover", "The node also ran");
        }
        let adds = writing - *baseline.get_or_insert(writing);
        let takeover = times.takeover.map_or(String::new(), |it| {
            format!("{:.1} ({})", it.as_secs_f64(), TAKEOVER_TARGET.as_secs())
        });
        let (name, target) = (case.name, case.may_add.as_secs());
        println!(
            "{name:<38} {fenced:>6.1}  {writing:>7.1}  {adds:>4.1} ({target:>2})    {takeover}"
        );
        if adds > case.may_add.as_secs_f64() || times.takeover > Some(TAKEOVER_TARGET) {
            missed.push(name);
        }
    })?;
    ensure!(missed.is_empty(), "over the target: {}", missed.join("; "));
    Ok(())
}
