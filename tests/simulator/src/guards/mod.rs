//! Shows that the simulator can fail. The product has no switches for tests, so each guard is
//! taken out of a copy of its sources.

mod table;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use table::{GUARDS, Guard};

use crate::PLOTTED_SEEDS;

/// A guard whose removal this many seeds do not show has failed the test.
const SEEDS: u64 = 30_000;
/// All that cargo needs in order to load the workspace and build the simulator.
const SOURCES: [&str; 8] =
    ["Cargo.toml", "Cargo.lock", "agent", "api", "deploy", "fencer", "fuzz", "tests"];

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns whether every removal led to a violation.
pub fn remove_each(words: &[String]) -> Result<bool> {
    let is_chosen =
        |guard: &&Guard| words.is_empty() || words.iter().any(|word| guard.name.contains(word));
    let chosen: Vec<_> = GUARDS.iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "no guard's name contains any of {words:?}");
    let copy = checkout().join("target/guards");
    let mut all_found = true;
    for guard in chosen {
        let without = (checkout().join(guard.file), guard.removed()?);
        for source in SOURCES {
            mirror(&checkout().join(source), &copy.join(source), &without)?;
        }
        let found = first_violation(&copy).with_context(|| format!("without {}", guard.name))?;
        let verdict = match &found {
            None => format!("NOT FOUND in {SEEDS} seeds"),
            Some((seed, _)) if crate::run(*seed, false).violation.is_some() => {
                anyhow::bail!("seed {seed} has a violation with every guard in place")
            }
            Some((seed, violation)) => format!("seed {seed}: {violation}"),
        };
        println!("{:?} {:<24} {verdict}", guard.promise, guard.name);
        all_found &= found.is_some();
    }
    Ok(all_found)
}

impl Guard {
    /// The text of its file without it.
    fn removed(&self) -> Result<String> {
        let Self { name, file, old, new, .. } = self;
        let text = fs::read_to_string(checkout().join(file)).with_context(|| file.to_string())?;
        let found = text.matches(old).count();
        ensure!(
            found == 1,
            "the text of guard {name} is {found} times in {file}; update the table"
        );
        Ok(text.replace(old, new))
    }
}

/// Writes only what differs, so that cargo rebuilds only that.
fn mirror(from: &Path, to: &Path, changed: &(PathBuf, String)) -> Result<()> {
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            mirror(&from.join(&name), &to.join(&name), changed)?;
        }
        return Ok(());
    }
    let content = if from == changed.0 { changed.1.clone().into_bytes() } else { fs::read(from)? };
    if fs::read(to).ok().as_ref() != Some(&content) {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(to, content).with_context(|| format!("cannot write {}", to.display()))?;
    }
    Ok(())
}

fn first_violation(copy: &Path) -> Result<Option<(u64, String)>> {
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--locked", "--workspace", "--bin", "picket-simulator"])
        .args(["--profile", "simulate", "--target-dir", "target"])
        .current_dir(copy)
        .output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    match first_among(copy, PLOTTED_SEEDS)? {
        None => first_among(copy, 0..SEEDS),
        found => Ok(found),
    }
}

fn first_among(copy: &Path, seeds: Range<u64>) -> Result<Option<(u64, String)>> {
    let (from, count) = (seeds.start.to_string(), (seeds.end - seeds.start).to_string());
    let ran = Command::new(copy.join("target/simulate/picket-simulator"))
        .args(["run", "--enough", "1", "--from", &from, "--seeds", &count])
        .stderr(Stdio::inherit())
        .output()?;
    let found = String::from_utf8_lossy(&ran.stdout).lines().find_map(|line| {
        let (seed, violation) = line.strip_prefix("seed ")?.split_once(": ")?;
        Some((seed.parse().ok()?, violation.to_owned()))
    });
    ensure!(found.is_some() || ran.status.success(), "the simulator ended with {}", ran.status);
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Promise::{P1, P2, P3, P4, P5, P6, P7, P8};

    #[test]
    fn every_guard_is_still_where_the_table_says() {
        for guard in GUARDS {
            guard.removed().unwrap();
        }
    }

    #[test]
    fn every_promise_has_a_guard() {
        for promise in [P1, P2, P3, P4, P5, P6, P7, P8] {
            assert!(GUARDS.iter().any(|guard| guard.promise == promise), "{promise:?}");
        }
    }
}
