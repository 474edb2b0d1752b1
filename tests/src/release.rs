//! The last release, built from Git's history with its own Makefile.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{Lab, Run};

const IMAGE: &str = "target/image/picket.tar";

/// The source of a release, with its image built.
pub struct Release(PathBuf);

impl Release {
    /// The commit of the last release.
    pub const LAST: &str = "6a723f9";

    /// Builds it in `target/released`, unless it is there. `None` if this clone lacks the commit.
    pub fn last() -> Result<Option<Self>> {
        static BUILDING: Mutex<()> = Mutex::new(());
        let _building = BUILDING.lock();
        let folder = picket_image::checkout().join("target/released").join(Self::LAST);
        if !folder.exists() {
            let commit = format!("{}^{{commit}}", Self::LAST);
            if git().args(["cat-file", "-e", &commit]).run().is_err() {
                return Ok(None);
            }
            unpack(Self::LAST, &folder)?;
        }
        if !folder.join(IMAGE).exists() {
            build_image(&folder)?;
        }
        Ok(Some(Self(folder)))
    }
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(picket_image::checkout());
    git
}

/// The folder is there only once it is whole.
fn unpack(commit: &str, folder: &Path) -> Result<()> {
    let partial = folder.with_extension("partial");
    fs::create_dir_all(&partial)?;
    let archive = git().args(["archive", commit]).pipe(&[])?;
    Command::new("tar").arg("-xC").arg(&partial).pipe(&archive)?;
    Ok(fs::rename(partial, folder)?)
}

fn build_image(folder: &Path) -> Result<()> {
    let mut make = Command::new("make");
    // What our own `make` and `cargo` have set is meant for today's source.
    for (name, _) in env::vars_os() {
        let ours = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_TARGET_DIR", "MAKE", "IMAGE"];
        if ours.iter().any(|it| name.to_string_lossy().starts_with(it)) {
            make.env_remove(name);
        }
    }
    // Optimising it would take several times as long as the scenario.
    for (setting, value) in [("OPT_LEVEL", "0"), ("LTO", "off"), ("CODEGEN_UNITS", "16")] {
        make.env(format!("CARGO_PROFILE_RELEASE_{setting}"), value);
    }
    let status = make.arg("image").current_dir(folder).status().context("cannot run make")?;
    ensure!(status.success(), "`make image` has failed in {}", folder.display());
    Ok(())
}

impl Lab {
    /// Installs a release's image, chart and example in a lab that was started without Picket.
    pub fn install_release(&self, release: &Release) -> Result<()> {
        self.load_image(&release.0.join(IMAGE))?;
        self.install_picket(&release.0, "rook.yaml")?;
        self.wait_for_picket()
    }
}
