//! Shows that the simulator can fail. The product has no switches for tests, so each guard gets one
//! in a copy of its sources.

mod switches;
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
const SOURCES: [&str; 11] = [
    "Cargo.toml",
    "Cargo.lock",
    "agent",
    "api",
    "ceph",
    "daemon",
    "deploy",
    "fencer",
    "fuzz",
    "manual",
    "tests",
];

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns whether every removal led to a violation.
pub fn remove_each(words: &[String]) -> Result<bool> {
    let is_chosen =
        |guard: &&Guard| words.is_empty() || words.iter().any(|word| guard.name.contains(word));
    let chosen: Vec<_> = GUARDS.iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "no guard's name contains any of {words:?}");
    copy_with_switches()?;
    let unoptimised = build_unoptimised()?;
    let mut all_found = true;
    for guard in chosen {
        let found = match first_violation(&unoptimised, guard, guard.seed..guard.seed + 1)? {
            None => search(guard)?,
            found => found,
        };
        let verdict = match &found {
            None => format!("NOT FOUND in {SEEDS} seeds"),
            Some((seed, _)) if crate::run(*seed, false).violation.is_some() => {
                anyhow::bail!("seed {seed} has a violation with every guard in place")
            }
            Some((seed, violation)) => format!("seed {seed}: {violation}"),
        };
        println!("{:<9} {:<19} {verdict}", format!("{:?}", guard.promise), guard.name);
        all_found &= found.is_some();
    }
    Ok(all_found)
}

/// A change to the world changes what happens in each seed.
fn search(guard: &Guard) -> Result<Option<(u64, String)>> {
    println!("Seed {} no longer shows {}. Put the next in table.rs.", guard.seed, guard.name);
    let simulator = build_optimised()?;
    match first_violation(&simulator, guard, PLOTTED_SEEDS)? {
        None => first_violation(&simulator, guard, guard.from..guard.from + SEEDS),
        found => Ok(found),
    }
}

fn files_in(path: PathBuf) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let each: Result<Vec<_>> = fs::read_dir(path)?.map(|entry| files_in(entry?.path())).collect();
    Ok(each?.concat())
}

/// The content of each of the fencer's files that has a guard. Every guard is in exactly one.
fn switched_files() -> Result<Vec<(PathBuf, String)>> {
    let (mut files, mut found) = (Vec::new(), Vec::new());
    for file in files_in(checkout().join("fencer/src"))? {
        let switched = switches::insert(&fs::read_to_string(&file)?);
        if let Some((source, names)) = switched.with_context(|| file.display().to_string())? {
            files.push((file, source));
            found.extend(names);
        }
    }
    for Guard { name, .. } in GUARDS {
        let times = found.iter().filter(|it| it == name).count();
        ensure!(times == 1, "{times} functions of the fencer are the guard {name}");
    }
    Ok(files)
}

fn copy() -> PathBuf {
    checkout().join("target/guards")
}

fn copy_with_switches() -> Result<()> {
    let (copy, switched) = (copy(), switched_files()?);
    for source in SOURCES {
        for file in files_in(checkout().join(source))? {
            let content = match switched.iter().find(|(path, _)| *path == file) {
                Some((_, source)) => source.clone().into_bytes(),
                None => fs::read(&file)?,
            };
            // Only what differs is written, so that cargo rebuilds only that.
            let to = copy.join(file.strip_prefix(checkout())?);
            if fs::read(&to).ok().as_ref() != Some(&content) {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(&to, content)
                    .with_context(|| format!("cannot write {}", to.display()))?;
            }
        }
    }
    Ok(())
}

/// With the checkout's compiled dependencies.
fn build_unoptimised() -> Result<PathBuf> {
    let mut cargo = cargo_build();
    cargo.env("CARGO_BUILD_BUILD_DIR", checkout().join("target"));
    // Any wrapper gives the copy's crates other file names than the checkout's have.
    build(cargo.env("RUSTC_WORKSPACE_WRAPPER", "env"), "debug")
}

fn build_optimised() -> Result<PathBuf> {
    build(cargo_build().args(["--profile", "simulate"]), "simulate")
}

fn cargo_build() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--locked", "--workspace", "--bin", "picket-simulator"]);
    cargo.args(["--target-dir", "target"]).current_dir(copy());
    cargo
}

fn build(cargo: &mut Command, folder: &str) -> Result<PathBuf> {
    let built = cargo.output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    Ok(copy().join("target").join(folder).join("picket-simulator"))
}

fn first_violation(
    simulator: &Path,
    without: &Guard,
    seeds: Range<u64>,
) -> Result<Option<(u64, String)>> {
    let (from, count) = (seeds.start.to_string(), (seeds.end - seeds.start).to_string());
    let ran = Command::new(simulator)
        .env(switches::WITHOUT, without.name)
        .args(["run", "--enough", "1", "--from", &from, "--seeds", &count])
        .stderr(Stdio::inherit())
        .output()?;
    let said = String::from_utf8_lossy(&ran.stdout);
    ensure!(said.contains("violations"), "the simulator ended with {}", ran.status);
    Ok(said.lines().find_map(|line| {
        let (seed, violation) = line.strip_prefix("seed ")?.split_once(": ")?;
        Some((seed.parse().ok()?, violation.to_owned()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Promise::{P1, P2, P3, P4, P5, P6, P7, P8};

    #[test]
    fn the_table_and_the_fencer_name_the_same_guards() {
        let switched = switched_files().unwrap();
        let switches: usize =
            switched.iter().map(|it| it.1.matches(switches::WITHOUT).count()).sum();
        assert_eq!(switches, GUARDS.len());
    }

    #[test]
    fn every_promise_has_a_guard() {
        for promise in [P1, P2, P3, P4, P5, P6, P7, P8] {
            assert!(GUARDS.iter().any(|guard| guard.promise == promise), "{promise:?}");
        }
    }
}
