//! Compiles packages of the workspace into binaries that need no C library at run time.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::checkout;

/// Builds the binary that is named after each package, and returns their paths in that order.
pub fn build_static(packages: &[&str]) -> Result<Vec<PathBuf>> {
    // With an explicit target the flags spare procedural macros, which cannot be static.
    let target = host_triple()?;
    let target_dir = checkout().join("target");

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(checkout())
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags().join("\x1f"))
        .args(["build", "--release", "--locked", "--target", &target])
        .arg("--target-dir")
        .arg(&target_dir);
    for package in packages {
        cargo.args(["--package", package, "--bin", package]);
    }
    // `cargo run` sets these for us. Build scripts watch them, and would run again for each caller.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let status = cargo.status().context("cannot run cargo")?;
    ensure!(status.success(), "cannot build {}", packages.join(" and "));

    let output = target_dir.join(target).join("release");
    Ok(packages.iter().map(|name| output.join(name)).collect())
}

fn rustflags() -> Vec<String> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&env::var_os("HOME")?).join(".cargo")));
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    // Panic messages hold source paths, which must not depend on who builds.
    flags.extend(cargo_home.map(|home| format!("--remap-path-prefix={}=/cargo", home.display())));
    flags
}

fn host_triple() -> Result<String> {
    let output = Command::new("rustc")
        .args(["--print", "host-tuple"])
        .output()
        .context("cannot run rustc")?;
    ensure!(output.status.success(), "rustc does not name its host");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
