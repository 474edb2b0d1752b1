//! Bringing a lab up, finding one that is up, and taking it down.

use std::fs::{self, DirBuilder};
use std::ops::Deref;
use std::os::unix::fs::DirBuilderExt;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use picket_image::{Image, build_static};

use crate::diagnostics::children;
use crate::machine::{CEPH, CONTROL, Machine, SWITCH};
use crate::turns::{Place, take_compact_turn, take_turn};
use crate::wait::{catch_interrupts, check_interrupt};
use crate::{Guest, Lab, Options, credentials, folder, images, tool};

const OPTIONS: &str = "options.json";

/// A lab that is taken down when this is dropped.
pub struct Running(Option<Lab>);

impl Running {
    /// Leaves the lab up, for [`Lab::open`] and [`Lab::down`].
    pub fn keep(mut self) {
        self.0 = None;
    }

    /// Takes the lab down, and says whether that worked.
    pub fn down(self) -> Result<()> {
        self.keep();
        Lab::down()
    }

    /// Passes an outcome on, after showing what led to it if it is a failure.
    fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() && check_interrupt().is_ok() {
            self.diagnose();
        }
        outcome
    }
}

impl Deref for Running {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        self.0.as_ref().expect("only `keep` takes the lab away")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(lab) = &self.0 else { return };
        if thread::panicking() {
            lab.diagnose();
        }
        if let Err(error) = Lab::down() {
            eprintln!("cannot take the lab down: {error:#}");
        }
    }
}

/// Plays a story in a lab of its own. A failure leaves diagnostics.
///
/// Stories take turns, unless `PICKET_LABS` allows several at once.
pub fn scenario(options: Options, story: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let _turn = options.compact.then(take_compact_turn);
    let _place = Place::take()?;
    play(options, story)
}

/// As [`scenario`], with no other beside it: for a story that loads or measures the whole machine.
pub fn scenario_alone(options: Options, story: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let _turn = take_turn();
    play(options, story)
}

fn play(options: Options, story: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let lab = Lab::up(options)?;
    lab.explain(story(&lab))?;
    lab.down()
}

/// Plays a story in a lab that has only Ceph and the guest.
pub fn guest_scenario(story: impl FnOnce(&Lab, &Guest) -> Result<()>) -> Result<()> {
    let _place = Place::take()?;
    check_can_start()?;
    // With the fencer, as for the image: alone, it would be compiled again with other features.
    let agent = &build_static(&["picket-agent", "picket-fencer"])?[0];
    let lab = Lab::claim(Options::bare())?;
    let play = || {
        lab.start_switch()?;
        lab.start_ceph()?;
        story(&lab, &lab.start_guest(agent)?)
    };
    lab.explain(play())?;
    lab.down()
}

/// Plays a story in a lab that has only Kubernetes' control plane, with nothing installed.
pub fn api_scenario(story: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let _place = Place::take()?;
    check_can_start()?;
    let lab = Lab::claim(Options::bare())?;
    let play = || {
        credentials::issue(&lab.folder.join("credentials"), &[])?;
        lab.start_switch()?;
        lab.start_control_plane()?;
        lab.machine(CONTROL).wait_until_booted()?;
        story(&lab)
    };
    lab.explain(play())?;
    lab.down()
}

fn check_can_start() -> Result<()> {
    require_root()?;
    tool::check_installed()?;
    let which = crate::name().map(|name| format!("PICKET_LAB={name} ")).unwrap_or_default();
    ensure!(!folder().exists(), "a lab is already up; `{which}cargo lab down` takes it down");
    Ok(())
}

fn require_root() -> Result<()> {
    ensure!(geteuid().is_root(), "the lab needs root, to make namespaces, mounts and cgroups");
    Ok(())
}

impl Lab {
    /// Brings a lab up, and returns when all of it is ready.
    ///
    /// From here on, Ctrl-C does not end the process: it fails the lab's waits and commands, so
    /// that the caller returns and the guard is dropped.
    pub fn up(options: Options) -> Result<Running> {
        options.validate()?;
        check_can_start()?;
        let images = images::build(&options)?;
        let lab = Self::claim(options)?;
        lab.explain(lab.bring_up(&images))?;
        Ok(lab)
    }

    fn claim(options: Options) -> Result<Running> {
        let folder = folder();
        catch_interrupts()?;
        check_interrupt()?;
        // Making the folder is the claim on the lab, should two callers get this far.
        (DirBuilder::new().mode(0o700).create(&folder))
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let lab = Running(Some(Self { folder, options }));
        fs::write(lab.folder.join(OPTIONS), serde_json::to_vec(&lab.options)?)?;
        Ok(lab)
    }

    /// The lab that is up.
    pub fn open() -> Result<Self> {
        require_root()?;
        let folder = folder();
        let options = fs::read(folder.join(OPTIONS))
            .ok()
            .context("no lab is up; `cargo lab up` starts one")?;
        let options = serde_json::from_slice(&options)?;
        let lab = Self { folder, options };
        ensure!(
            lab.machine(SWITCH).is_on(),
            "the lab has died; `cargo lab down` clears what is left of it"
        );
        Ok(lab)
    }

    /// Takes down whatever there is of a lab, and removes its folder.
    pub fn down() -> Result<()> {
        let folder = folder();
        if !folder.exists() {
            return Ok(());
        }
        require_root()?;
        let machines: Vec<_> = children(&folder)
            .filter_map(|it| Some(Machine::new(&folder, it.file_name()?.to_str()?)))
            .collect();
        // In one kernel, a process of one machine can be waiting for a process of another.
        machines.iter().try_for_each(Machine::kill)?;
        let stops: Vec<_> = machines.iter().map(Machine::stop).collect();
        // After a failure the records stay, for the next attempt.
        stops.into_iter().collect::<Result<()>>()?;
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))
    }

    fn start_switch(&self) -> Result<()> {
        self.machine(SWITCH).start(SWITCH, &[])?.boot()?;
        self.machine(SWITCH).wait_until_booted()
    }

    fn bring_up(&self, images: &[Image]) -> Result<()> {
        let start = Instant::now();
        let progress =
            |what: &str| eprintln!("lab {:4.1} s  {what}", start.elapsed().as_secs_f32());
        let nodes = self.nodes();

        credentials::issue(&self.folder.join("credentials"), &nodes)?;
        for (index, image) in images.iter().enumerate() {
            image.save(&self.folder.join(format!("images/{index}.tar")))?;
        }
        self.write_kubelet_tuning()?;
        self.start_switch()?;
        self.start_control_plane()?;
        self.start_ceph()?;
        nodes.iter().try_for_each(|node| self.start_node(node))?;
        if !self.options.second_api_server_for.is_empty() {
            self.start_second_api_server()?;
        }
        progress("the machines are booting");

        if self.options.compact {
            // The control plane is theirs, so a node that fails has to be named first.
            nodes.iter().try_for_each(|node| self.machine(node).wait_until_booted())?;
        }
        self.machine(CONTROL).wait_until_booted()?;
        progress("Kubernetes' control plane is up");
        if self.options.csi {
            self.prepare_stand_ins()?;
        }
        nodes.iter().try_for_each(|it| self.wait_until_ready(it))?;
        progress(&format!("Ready: {}", nodes.join(", ")));
        if self.options.compact {
            self.start_ceph_pods()?;
        }
        self.machine(CEPH).wait_until_booted()?;
        progress("Ceph is up");

        if self.options.csi {
            self.start_stand_ins()?;
        }
        if self.options.picket {
            self.install_picket(&picket_image::checkout(), self.example())?;
        }
        if self.options.csi {
            self.wait_for_stand_ins()?;
            let which = if self.options.csi_from.is_some() { "" } else { "the stand-ins for " };
            progress(&format!("{which}ceph-csi and csi-addons are running"));
        }
        if self.options.picket {
            self.wait_for_picket()?;
            progress("Picket is running");
        }
        if self.options.compact {
            self.wait_until_ceph_is_healthy()?;
        }
        nodes.iter().try_for_each(|it| self.wait_for_lease(it))
    }
}
