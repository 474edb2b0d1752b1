//! How long a fence takes at the monitors, and through csi-addons.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use picket_lab::ways::{self, CASES};

const ROUNDS: usize = 3;
/// Two medians of so few trials on one machine differ by up to this much with no cause.
const NOISE: Duration = Duration::from_millis(100);
/// Far less than the wait for a second unfence.
const LONGEST_UNFENCE: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let mut trials = BTreeMap::<_, Vec<_>>::new();
    ways::play(ROUNDS, |case, has_key, times| {
        trials.entry((case.name, has_key)).or_default().push(times);
    })?;
    println!("\nSeconds, as the median and the worst of {ROUNDS}:\n");
    println!("The node also ran  Fenced       Verdict to fence  Power cut to writing  Unfence");
    let mut medians = BTreeMap::new();
    for (&(name, has_key), times) in trials.iter().rev() {
        let [confirming, writing, unfencing] = [0, 1, 2].map(|column| {
            let each = times.iter().map(|it| [it.confirming, it.writing, it.unfencing][column]);
            let mut sorted = Vec::from_iter(each);
            sorted.sort();
            (sorted[ROUNDS / 2], sorted[ROUNDS - 1])
        });
        let [first, second, third] = [confirming, writing, unfencing].map(|(median, worst)| {
            format!("{:.2}, {:.2}", median.as_secs_f64(), worst.as_secs_f64())
        });
        let way = if has_key { "monitors" } else { "csi-addons" };
        println!("{name:<18} {way:<12} {first:<17} {second:<21} {third}");
        medians.insert((name, has_key), confirming.0);
        ensure!(!has_key || unfencing.1 < LONGEST_UNFENCE, "a rejoin has waited for csi-addons");
    }
    let [plain, with_csi_addons] = CASES.map(|case| case.name);
    ensure!(medians[&(plain, true)] <= medians[&(plain, false)], "the monitors' way is slower");
    ensure!(
        medians[&(with_csi_addons, true)] <= medians[&(plain, true)] + NOISE,
        "losing csi-addons adds to the monitors' way"
    );
    Ok(())
}
