//! Bad input costs only the item that it belongs to, and says so.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::{Context, Result};
use picket_faults::daemon::Daemon;
use picket_faults::fuse::Fuse;
use picket_faults::kubelet::{self, DRIVER, Pod, Volume};
use picket_faults::{check, sandbox};

#[test]
fn a_wrong_kubelet_directory_is_an_error() -> Result<()> {
    sandbox::test(|| {
        fs::write("/run/file", "")?;
        for wrong in ["/run/absent", "/run", "/run/file"] {
            for output in ["--output text", "--output json"] {
                let printed = check::in_directory(wrong, output)?;
                assert_eq!(printed.code, Some(2), "{printed:?}");
                assert!(!printed.stdout.to_lowercase().contains("healthy"), "{printed:?}");
                assert!(printed.stderr.contains(wrong), "{printed:?}");
                assert!(printed.stderr.contains("--kubelet-dir"), "{printed:?}");
            }
        }
        let printed = check::in_directory("/run/absent", "--monitor 127.0.0.1:3300")?;
        assert_eq!(printed.code, Some(2), "{printed:?}");
        assert!(printed.stdout.contains("AllMonitorsUnreachable"), "{printed:?}");
        assert_eq!(check::text("")?.code, Some(0));
        Ok(())
    })
}

#[test]
fn a_daemon_whose_kubelet_directory_goes_away_is_not_healthy() -> Result<()> {
    sandbox::test(|| {
        let daemon = Daemon::start()?;
        daemon.is_healthy("MountsHealthy")?;
        fs::rename(kubelet::DIRECTORY, "/run/moved")?;
        daemon.wait_until("MountsHealthy not to be True", |metrics| {
            metrics.condition("MountsHealthy").is_some_and(|status| status != "True")
        })?;
        fs::rename("/run/moved", kubelet::DIRECTORY)?;
        daemon.is_healthy("MountsHealthy")
    })
}

#[test]
fn any_spelling_of_the_kubelet_directory_finds_its_volumes() -> Result<()> {
    sandbox::test(|| {
        Volume::new("pv")?.attach(Fuse::mount)?.kill()?;
        symlink(kubelet::DIRECTORY, "/run/link")?;
        for spelling in ["/run/link", "/run/kubelet/", "/run/kubelet/pods/.."] {
            let printed = check::in_directory(spelling, "")?;
            assert!(printed.stdout.contains("FuseDisconnected"), "{spelling}: {printed:?}");
        }
        Ok(())
    })
}

#[test]
fn bad_arguments_are_refused_by_name() -> Result<()> {
    sandbox::test(|| {
        for (flag, value) in [("--monitor", "a:b"), ("--cidr", "10.2/99"), ("--vlan", "5000")] {
            let printed = check::text(&format!("--monitor 127.0.0.1:1 {flag} {value}"))?;
            assert_eq!(printed.code, Some(2), "{printed:?}");
            assert!(printed.stderr.contains(value), "{printed:?}");
        }
        Ok(())
    })
}

#[test]
fn missing_and_cut_off_volume_data_cost_only_their_volumes() -> Result<()> {
    sandbox::test(|| {
        let volumes = [Volume::new("missing")?, Volume::new("cut")?, Volume::new("whole")?];
        let mut fuses: Vec<Fuse> =
            volumes.iter().map(|volume| volume.attach(Fuse::mount)).collect::<Result<_>>()?;
        fs::remove_file(volumes[0].data_file())?;
        fs::write(volumes[1].data_file(), &fs::read(volumes[1].data_file())?[..40])?;
        let daemon = Daemon::start()?;
        let expected = ["Mounts VolumeDataUnreadable missing", "Mounts VolumeDataUnreadable cut"];
        daemon.finds(&expected)?;
        let report = check::finds("", &expected)?;
        assert!(report.findings.iter().all(|found| found.message.contains("vol_data.json")));
        assert_eq!(report.counts.volumes, 3);
        assert_eq!(daemon.metrics()?.value("volume_healthy", "whole"), Some(1.0));

        // Such a volume is still probed.
        fuses[1].kill()?;
        daemon.wait_until("the dead daemon", |metrics| {
            metrics.findings().contains("Mounts FuseDisconnected cut")
        })?;
        volumes[1].detach()?;
        volumes[0].prepare()?;
        daemon.finds_healthy("missing")
    })
}

#[test]
fn a_folder_that_cannot_be_listed_costs_only_itself() -> Result<()> {
    sandbox::test(|| {
        let (lost, other) = (Volume::new("lost")?, Volume::new("other")?);
        let _fuses = [lost.attach(Fuse::mount)?, other.attach(Fuse::mount)?];
        let folder = lost.published.ancestors().nth(2).context("a pod's folder of volumes")?;
        fs::set_permissions(folder, Permissions::from_mode(0o000))?;
        let daemon = Daemon::start()?;
        daemon.finds(&[&format!("Mounts VolumeDataUnreadable {}", folder.display())])?;
        daemon.wait_until("the other to be judged", |metrics| {
            metrics.value("volume_healthy", "other") == Some(1.0)
        })?;
        // What it hides might be a Ceph client, so their number is not known.
        assert_eq!(daemon.metrics()?.all("ceph_clients").count(), 0);
        fs::set_permissions(folder, Permissions::from_mode(0o750))?;
        daemon.finds_healthy("lost")?;
        daemon.wait_until("a count of clients", |metrics| metrics.all("ceph_clients").count() > 0)
    })
}

#[test]
fn odd_names_are_probed_and_stay_text() -> Result<()> {
    const NAMES: [&[u8]; 6] = [
        b"odd a b\tc",
        b"odd\npicket_agent_forged 1",
        b"odd\"} 1 \\040\\",
        b"odd\x1b[2J\x07",
        b"odd\xff\xfe",
        "odd\u{202e}\u{9b}".as_bytes(),
    ];
    sandbox::test(|| {
        let pod = Pod::new("pod\x1b[31m\n")?;
        let attach = |name| Volume::of(DRIVER, OsStr::from_bytes(name), &pod)?.attach(Fuse::mount);
        let mut fuses: Vec<Fuse> = NAMES.into_iter().map(attach).collect::<Result<_>>()?;
        let _plain = Volume::new("plain")?.attach(Fuse::mount)?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("plain")?;
        assert_eq!(check::finds("", &[])?.counts.volumes, NAMES.len() + 1);

        fuses.iter_mut().try_for_each(Fuse::kill)?;
        daemon.wait_until("a finding for each", |metrics| {
            let dead = |finding: &&String| finding.starts_with("Mounts FuseDisconnected odd");
            metrics.findings().iter().filter(dead).count() == NAMES.len()
        })?;
        let is_text = |text: &str| !text.contains(|c: char| c.is_control() || c == '\u{202e}');
        let metrics = daemon.metrics()?;
        assert_eq!(metrics.all("forged").count(), 0);
        assert_eq!(metrics.value("volume_healthy", "plain"), Some(1.0));
        for series in &metrics.0 {
            assert!(series.labels.values().all(|value| is_text(value)), "{series:?}");
        }
        let findings = check::json("")?.findings;
        assert_eq!(findings.len(), NAMES.len());
        for found in findings {
            assert!(is_text(&found.subject) && is_text(&found.message), "{found:?}");
        }
        let printed = check::text("")?.stdout;
        assert!(printed.split('\n').all(|line| is_text(line) && !line.starts_with("picket_")));
        Ok(())
    })
}
