//! How long a real fault takes to show in the daemon's metrics.
//!
//! Faults run side by side, spread over the agent's round, so that every phase of it is met.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nix::mount::MsFlags;
use picket_faults::daemon::Daemon;
use picket_faults::disk::{self, Disk, Format};
use picket_faults::fuse::{Fuse, Order};
use picket_faults::kubelet::{self, Volume};
use picket_faults::network::{self, NODE_ADDRESS, far, ip};
use picket_faults::{DEADLINE, sandbox};

const TRIALS: u32 = 10;
/// From one of the agent's rounds to the next.
const ROUND: Duration = Duration::from_secs(5);

struct LinkFault {
    name: &'static str,
    reason: &'static str,
    inject: fn() -> Result<()>,
}

const LINK_FAULTS: [LinkFault; 6] = [
    LinkFault { name: "link down", reason: "LinkDown", inject: || ip("link set eth0 down") },
    LinkFault { name: "no carrier", reason: "NoCarrier", inject: || far("link set port0 down") },
    LinkFault {
        name: "flapping",
        reason: "LinkFlapping",
        inject: || far(&"link set port0 down\nlink set port0 up\n".repeat(3)),
    },
    LinkFault { name: "error counters", reason: "LinkErrors", inject: network::lose_packets },
    LinkFault {
        name: "address lost",
        reason: "AddressLost",
        inject: || ip("address flush dev eth0"),
    },
    LinkFault {
        name: "address expiring",
        reason: "AddressExpiring",
        inject: || ip("address change 10.1.0.2/24 dev eth0 valid_lft 50 preferred_lft 50"),
    },
];

/// Breaks a volume, and keeps its devices and daemons for as long as it lives itself.
type Break = Box<dyn FnMut(&Volume) -> Result<()> + Send>;

struct MountFault {
    name: &'static str,
    reason: &'static str,
    prepare: fn(&Volume) -> Result<Break>,
}

const MOUNT_FAULTS: [MountFault; 8] = [
    MountFault {
        name: "ext4 error",
        reason: "FilesystemErrors",
        prepare: |volume| on_disk(volume, Disk::new(Format::Ext4)?, |disk, _| disk.raise_error()),
    },
    MountFault {
        name: "ext4 shut down",
        reason: "FilesystemShutDown",
        prepare: |volume| on_disk(volume, Disk::new(Format::Ext4)?, shut_down),
    },
    MountFault {
        name: "XFS shut down",
        reason: "FilesystemShutDown",
        prepare: |volume| on_disk(volume, Disk::new(Format::Xfs)?, shut_down),
    },
    MountFault {
        name: "read-only",
        reason: "UnexpectedReadOnly",
        prepare: |volume| {
            on_disk(volume, Disk::new(Format::Ext4)?, |_, volume| {
                disk::remount(&volume.staged, MsFlags::MS_RDONLY)
            })
        },
    },
    MountFault {
        name: "stalled device",
        reason: "DeviceStalled",
        prepare: |volume| {
            on_disk(volume, Disk::remote(Format::Ext4)?, |disk, _| disk.stall().map(drop))
        },
    },
    MountFault {
        name: "dead FUSE daemon",
        reason: "FuseDisconnected",
        prepare: |volume| on_fuse(volume, |fuse, _| fuse.kill()),
    },
    MountFault {
        name: "hung FUSE daemon",
        reason: "MountHung",
        prepare: |volume| on_fuse(volume, |fuse, _| fuse.order(Order::Hang).map(drop)),
    },
    MountFault {
        name: "vanished mount",
        reason: "MountVanished",
        prepare: |volume| {
            volume.pod.start()?;
            on_fuse(volume, |_, volume| kubelet::unmount(&volume.published))
        },
    },
];

fn on_disk(volume: &Volume, disk: Disk, fault: fn(&Disk, &Volume) -> Result<()>) -> Result<Break> {
    volume.attach(|at| disk.mount(at))?;
    Ok(Box::new(move |volume| fault(&disk, volume)))
}

fn on_fuse(volume: &Volume, fault: fn(&mut Fuse, &Volume) -> Result<()>) -> Result<Break> {
    let mut fuse = volume.attach(Fuse::mount)?;
    Ok(Box::new(move |volume| fault(&mut fuse, volume)))
}

fn shut_down(_: &Disk, volume: &Volume) -> Result<()> {
    disk::shut_down(&volume.staged)
}

fn main() -> Result<()> {
    if sandbox::enter()? {
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        let (fault, trial) = (&arguments[0], arguments.get(1));
        return match LINK_FAULTS.iter().find(|known| known.name == fault).zip(trial) {
            Some((fault, trial)) => link_trial(fault, trial.parse()?),
            None => mount_trials(),
        };
    }
    println!("From the command that makes a fault until /metrics shows it, in {TRIALS} trials\n");
    println!("{:<18}{:<20}{:>9}{:>9}{:>9}", "FAULT", "REASON", "MEDIAN", "WORST", "TARGET");
    for fault in &LINK_FAULTS {
        // An agent each, since one would remember earlier trials as flapping.
        let trial = |trial: u32| sandbox::rerun(&[fault.name, &trial.to_string()]);
        show(fault.name, fault.reason, 1, &side_by_side(0..TRIALS, trial)?.concat())?;
    }
    let output = sandbox::rerun(&["mounts"])?;
    MOUNT_FAULTS.iter().try_for_each(|fault| show(fault.name, fault.reason, 15, &output))
}

fn link_trial(fault: &LinkFault, trial: u32) -> Result<()> {
    if fault.reason == "LinkErrors" {
        network::dig_dead_end_tunnel()?;
    } else {
        network::wire()?;
    }
    let daemon = Daemon::start_at(NODE_ADDRESS)?;
    daemon.is_healthy("NetworkHealthy")?;
    // Lets the other trials finish starting. The odd step spreads them over shorter periods too.
    sleep(Duration::from_secs(2) + Duration::from_millis(537) * trial);
    let start = Instant::now();
    (fault.inject)()?;
    let shown = format!("Network {} ", fault.reason);
    while !daemon.metrics()?.findings().iter().any(|found| found.starts_with(&shown)) {
        ensure!(start.elapsed() < DEADLINE, "{} was not reported", fault.name);
        sleep(Duration::from_millis(2));
    }
    record(fault.name, start);
    Ok(())
}

/// One agent, with a volume for each trial of each fault. Hung probes thus delay the others' news.
fn mount_trials() -> Result<()> {
    let mut trials = Vec::new();
    for _ in 0..TRIALS {
        for fault in &MOUNT_FAULTS {
            let volume = Volume::new(&format!("pv-{}", trials.len()))?;
            trials.push((fault, (fault.prepare)(&volume)?, volume));
        }
    }
    let daemon = Daemon::start()?;
    trials.iter().try_for_each(|(_, _, volume)| daemon.finds_healthy(&volume.name))?;

    let (first, gap) = (Instant::now(), ROUND / u32::try_from(trials.len())?);
    let (mut injected, mut pending) = (0, Vec::new());
    while injected < trials.len() || !pending.is_empty() {
        let due = (first.elapsed().div_duration_f64(gap) as usize + 1).min(trials.len());
        for (fault, inject, volume) in &mut trials[injected..due] {
            let finding = format!("Mounts {} {}", fault.reason, volume.name);
            pending.push((fault.name, finding, Instant::now()));
            inject(volume)?;
        }
        injected = due;
        let findings = daemon.metrics()?.findings();
        for (name, _, start) in pending.extract_if(.., |(_, found, _)| findings.contains(found)) {
            record(name, start);
        }
        ensure!(first.elapsed() < DEADLINE, "not reported: {pending:?}");
        sleep(gap / 2);
    }
    Ok(())
}

fn side_by_side(
    trials: impl Iterator<Item = u32>,
    trial: impl Fn(u32) -> Result<String> + Copy + Send,
) -> Result<Vec<String>> {
    thread::scope(|scope| {
        let threads: Vec<_> = trials.map(|number| scope.spawn(move || trial(number))).collect();
        threads.into_iter().map(|one| one.join().map_err(|_| anyhow!("a panic"))?).collect()
    })
}

fn record(fault: &str, start: Instant) {
    println!("{fault}: {}", start.elapsed().as_secs_f64());
}

/// Prints a row from what the trials have recorded in `output`.
fn show(fault: &str, reason: &str, target_seconds: u32, output: &str) -> Result<()> {
    let time = |line: &str| line.strip_prefix(fault)?.strip_prefix(": ")?.parse().ok();
    let mut times: Vec<f64> = output.lines().filter_map(time).collect();
    ensure!(times.len() == TRIALS as usize, "trials of {fault} are missing:\n{output}");
    times.sort_by(f64::total_cmp);
    let last = times.len() - 1;
    let (median, worst) = (f64::midpoint(times[last / 2], times[last.div_ceil(2)]), times[last]);
    let verdict = if worst > f64::from(target_seconds) { "  missed" } else { "" };
    println!("{fault:<18}{reason:<20}{median:>7.3} s{worst:>7.3} s{target_seconds:>7} s{verdict}");
    Ok(())
}
