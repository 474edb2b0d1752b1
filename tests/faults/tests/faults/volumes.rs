//! Which mounts make a volume, what it is called, and what it means for the node.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nix::libc::{EIO, ESTALE};
use picket_api::checks::{PodName, VolumeNames};
use picket_faults::daemon::Daemon;
use picket_faults::disk::{self, Disk, Format};
use picket_faults::fuse::{FOLDER, Fuse, Order};
use picket_faults::kubelet::{self, DRIVER, NAMESPACE, Pod, Volume};
use picket_faults::{DEADLINE, check, sandbox};
use picket_lab::wait_until;

use crate::filesystems::is_reported;

#[test]
fn all_mounts_of_a_volume_are_one_finding_that_names_its_pods() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(Format::Ext4)?;
        let pods = [Pod::new("web-0")?, Pod::new("web-1")?];
        let first = Volume::of(DRIVER, "pv".as_ref(), &pods[0])?;
        first.attach(|at| disk.mount(at))?;
        first.publish_subpath("logs".as_ref())?;
        Volume::of(DRIVER, "pv".as_ref(), &pods[1])?.publish()?;
        assert_eq!(check::finds("", &[])?.counts.volumes, 1);

        let daemon = Daemon::start()?;
        disk::shut_down(&first.staged)?;
        let report = is_reported(&daemon, "FilesystemShutDown")?;
        let named = |(pod, name): (&Pod, &str)| PodName {
            uid: pod.uid.clone(),
            namespace: Some(NAMESPACE.into()),
            name: Some(name.into()),
        };
        let mut pods: Vec<_> = pods.iter().zip(["web-0", "web-1"]).map(named).collect();
        pods.sort();
        let names = VolumeNames {
            persistent_volume: Some("pv".into()),
            driver: Some(DRIVER.into()),
            handle: Some(kubelet::handle("pv")),
            claim: None,
            pods,
            needs_new_mount: true,
        };
        assert_eq!(report.findings[0].volume, Some(names));
        let printed = check::text("")?;
        assert!(printed.stdout.contains("shop/web-1"), "{printed:?}");
        wait_until("the NodeHealth to list it", DEADLINE, || {
            Ok(daemon.api_server.node_health().to_string().contains("FilesystemShutDown"))
        })
    })
}

#[test]
fn a_volume_that_is_only_staged_goes_by_its_handle() -> Result<()> {
    sandbox::test(|| {
        let mut fuse = Fuse::mount(&Volume::new("plain")?.staged)?;
        // RBD's driver mounts one level deeper.
        let rbd = Volume::of("rbd.csi.ceph.com", "deep".as_ref(), &Pod::new("web")?)?;
        let deeper = rbd.staged.join(kubelet::handle("deep"));
        fs::create_dir(&deeper)?;
        let disk = Disk::new(Format::Ext4)?;
        disk.mount(&deeper)?;
        assert_eq!(check::finds("", &[])?.counts.volumes, 2);

        fuse.kill()?;
        disk::shut_down(&deeper)?;
        let expected =
            ["Mounts FuseDisconnected handle-of-plain", "Mounts FilesystemShutDown handle-of-deep"];
        check::finds("", &expected).map(drop)
    })
}

#[test]
fn a_subpath_that_outlives_its_daemon() -> Result<()> {
    sandbox::test(|| {
        let volume = Volume::new("pv")?;
        let mut old = volume.attach(Fuse::mount)?;
        let subpath = volume.publish_subpath("".as_ref())?;
        old.kill()?;
        volume.detach()?;
        let _new = volume.attach(Fuse::mount)?;
        let daemon = Daemon::start()?;
        is_reported(&daemon, "FuseDisconnected")?;
        kubelet::unmount(&subpath)?;
        daemon.finds_healthy("pv")
    })
}

/// As NFS volumes on one export do.
#[test]
fn volumes_that_share_a_filesystem_are_judged_apart() -> Result<()> {
    sandbox::test(|| {
        let (whole, part) = (Volume::new("whole")?, Volume::new("pv")?);
        let fuse = whole.attach(Fuse::mount)?;
        part.attach(|at| kubelet::bind(&whole.staged.join(FOLDER), at))?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;
        fuse.order(Order::FailFolder(ESTALE))?;
        is_reported(&daemon, "StaleHandle")?;
        fuse.order(Order::Serve)?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn a_mount_vanishes_under_a_running_pod() -> Result<()> {
    sandbox::test(|| {
        let volume = Volume::new("pv")?;
        let _fuse = volume.attach(Fuse::mount)?;
        let container = volume.pod.start()?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;

        kubelet::unmount(&volume.published)?;
        is_reported(&daemon, "MountVanished")?;
        volume.publish()?;
        daemon.finds_healthy("pv")?;

        kubelet::unmount(&volume.published)?;
        daemon.finds(&["Mounts MountVanished pv"])?;
        container.stop()?;
        daemon.finds(&[])
    })
}

#[test]
fn a_pod_that_does_not_run_misses_no_mount() -> Result<()> {
    sandbox::test(|| {
        let (starting, stopped) = (Volume::new("starting")?, Volume::new("stopped")?);
        starting.prepare()?;
        stopped.prepare()?;
        stopped.pod.start()?.stop()?;
        let _neighbour = Pod::new("neighbour")?.start()?;
        let daemon = Daemon::start()?;
        daemon.is_healthy("MountsHealthy")?;
        daemon.keeps_finding(&[])?;
        check::finds("", &[]).map(drop)
    })
}

#[test]
fn one_sick_volume_leaves_the_node_healthy_and_most_do_not() -> Result<()> {
    sandbox::test(|| {
        let volumes = [Volume::new("a")?, Volume::new("b")?, Volume::new("c")?];
        let fuses: Vec<Fuse> =
            volumes.iter().map(|volume| volume.attach(Fuse::mount)).collect::<Result<_>>()?;
        let daemon = Daemon::start()?;
        fuses[0].order(Order::Fail(EIO))?;
        daemon.finds(&["Mounts IoError a"])?;
        daemon.condition_becomes("MountsHealthy", "True")?;
        let report = check::finds("", &["Mounts IoError a"])?;
        assert_eq!(report.condition("MountsHealthy"), Some("True"));
        assert_eq!((report.counts.volumes, report.counts.sick_volumes), (3, 1));

        fuses[1].order(Order::Fail(EIO))?;
        daemon.condition_becomes("MountsHealthy", "False")?;

        volumes[0].detach()?;
        volumes[1].detach()?;
        daemon.is_healthy("MountsHealthy")?;
        daemon.wait_until("only the series of c", |metrics| {
            ["a", "b", "c"].map(|name| metrics.mentions(name)) == [false, false, true]
        })
    })
}

#[test]
fn mounts_that_are_not_csis_are_left_alone() -> Result<()> {
    sandbox::test(|| {
        let pod = Path::new(kubelet::DIRECTORY).join("pods").join(Pod::new("web")?.uid);
        for place in [pod.join("volumes/kubernetes.io~nfs/share"), "/run/elsewhere".into()] {
            fs::create_dir_all(&place)?;
            let fuse = Fuse::mount(&place)?;
            fuse.order(Order::Hang)?;
            assert_eq!(check::finds("", &[])?.counts.volumes, 0);
            assert_eq!(fuse.order(Order::Report)?.held, 0);
        }
        Ok(())
    })
}

#[test]
fn volumes_under_another_kubelet_directory_are_not_called_healthy() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(Format::Ext4)?;
        Volume::of(DRIVER, "pv".as_ref(), &Pod::new("db-0")?)?.attach(|at| disk.mount(at))?;
        ["pods", "plugins"]
            .iter()
            .try_for_each(|it| fs::create_dir_all(format!("/run/decoy/{it}")))?;
        let printed = check::in_directory("/run/decoy", "")?;
        let advice = format!("agent.kubeletDir, to {}", kubelet::DIRECTORY);
        assert!(printed.code == Some(1) && printed.stdout.contains(&advice), "{printed:?}");
        Ok(())
    })
}
