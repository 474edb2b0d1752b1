//! Volumes on krbd and kernel CephFS.

use std::net::IpAddr;

use anyhow::{Context, Result};
use picket_lab::{GUEST_ADDRESS, Guest, Lab, Run, guest_scenario, wait_until};

use super::agent::{Check, Daemon, Expected, Rights};
use crate::expect::DEADLINE;

/// Images under ext4 or used raw, with Rook's default features or with all that krbd has.
const IMAGES: [(&str, &str); 3] = [
    ("ext4", "layering"),
    ("raw", "layering"),
    ("locked", "layering,exclusive-lock,object-map,fast-diff,deep-flatten"),
];
/// The images, then CephFS in the old and the new syntax.
const VOLUMES: [&str; 5] = ["pv-ext4", "pv-raw", "pv-locked", "pv-old", "pv-new"];
const ATTACH_RBD: &str = "attach_ext4 ext4; attach_block raw; attach_ext4 locked";
const ATTACH_CEPHFS: &str = "attach_cephfs old old; attach_cephfs new new";

struct Node<'a> {
    lab: &'a Lab,
    guest: &'a Guest<'a>,
    unprivileged: Check<'a>,
    privileged: Check<'a>,
    daemon: Daemon<'a>,
}

#[test]
fn faults_of_the_kernels_ceph_clients_are_named_and_clear() -> Result<()> {
    guest_scenario(|lab, guest| {
        create_images(lab)?;
        guest.run(&format!("ip address add {GUEST_ADDRESS}/24 dev storage"))?;
        guest.run("ip link set storage up")?;
        let node = Node {
            lab,
            guest,
            unprivileged: Check::new(guest, Rights::Unprivileged, ""),
            privileged: Check::new(guest, Rights::PrivilegedWithoutDebugfs, ""),
            daemon: Daemon::start(guest, Rights::Unprivileged, "")?,
        };
        node.attached()?;
        node.cut_off()?;
        node.lazily_unmounted()?;
        node.blocklisted()
    })
}

fn create_images(lab: &Lab) -> Result<()> {
    let image = tempfile::NamedTempFile::new()?;
    let mut mkfs = lab.ceph_command("mkfs.ext4")?;
    mkfs.args(["-q", "-E", "lazy_itable_init=0"]).arg(image.path()).arg("16M").run()?;
    for (name, features) in IMAGES {
        let mut rbd = lab.ceph_command("rbd")?;
        rbd.args(["import", "--image-feature", features]).arg(image.path());
        rbd.arg(format!("replicapool/{name}")).run()?;
    }
    Ok(())
}

fn all(reason: &str) -> [Expected<'_>; VOLUMES.len()] {
    VOLUMES.map(|volume| (reason, volume))
}

impl Node<'_> {
    /// No monitor is given, so an address can only have come from one of the kernel's clients.
    fn attached(&self) -> Result<()> {
        let address = [IpAddr::from(GUEST_ADDRESS)];
        self.guest.run(ATTACH_CEPHFS)?;
        assert_eq!(self.unprivileged.finds(&[])?.addresses, address, "from CephFS");
        assert!(self.privileged.finds(&[])?.addresses.is_empty(), "only debugfs has it");
        self.guest.run(ATTACH_RBD)?;
        assert_eq!(self.privileged.finds(&[])?.addresses, address, "from krbd");
        self.is_healthy()
    }

    fn is_healthy(&self) -> Result<()> {
        for (check, off) in [(&self.unprivileged, "DeviceRead"), (&self.privileged, "CephDebugfs")]
        {
            let verdict = check.finds(&[])?;
            assert_eq!(verdict.checks.counts.volumes, VOLUMES.len());
            assert_eq!(verdict.checks_off(), [off]);
        }
        for volume in VOLUMES {
            self.daemon.shows("picket_agent_volume_healthy", ("persistent_volume", volume), 1)?;
        }
        self.daemon.finds(&[])
    }

    fn cut_off(&self) -> Result<()> {
        self.guest.cut()?;
        self.guest.run("dd if=/dev/zero of=$(data_of ext4)/file count=1 conv=fsync &")?;
        let mut found =
            vec![("MountHung", "pv-old"), ("MountHung", "pv-new"), ("DeviceStalled", "pv-ext4")];
        self.unprivileged.finds(&found)?;
        self.daemon.finds(&found)?;
        // The other images are idle, so it takes a read to show.
        found.extend([("DeviceStalled", "pv-raw"), ("DeviceStalled", "pv-locked")]);
        self.privileged.finds(&found)?;

        self.guest.heal()?;
        self.is_healthy()
    }

    fn lazily_unmounted(&self) -> Result<()> {
        self.for_each_volume("unmount $name -l")?;
        let mappings = IMAGES.map(|(image, _)| self.mapping(image));
        let mappings = mappings.into_iter().collect::<Result<Vec<_>>>()?;
        let orphans: Vec<_> = mappings.iter().map(|it| ("OrphanedMapping", it.as_str())).collect();
        let detached = ("DetachedMount", "cephfs");
        let found = [&all("MountVanished")[..], &orphans, &[detached]].concat();
        self.unprivileged.finds(&found)?.says(detached, "2 CephFS filesystems")?;
        self.daemon.finds(&found)?;

        self.for_each_volume("stop_pod $name; forget $name")?;
        self.daemon.finds(&orphans)?;
        self.unmap()?;
        self.daemon.finds(&[])?;
        self.attach_anew()
    }

    fn blocklisted(&self) -> Result<()> {
        let range = format!("{GUEST_ADDRESS}/32");
        self.lab.ceph(&["osd", "blocklist", "range", "add", &range])?;
        // These come first, before anything has read the devices.
        let found = all("ClientBlocklisted");
        let verdict = self.unprivileged.finds(&found)?;
        self.daemon.finds(&found)?;
        for (finding, driver) in found.into_iter().zip(["rbd", "rbd", "rbd", "cephfs", "cephfs"]) {
            let volume = verdict.finding(finding)?.volume.clone().context("no volume")?;
            assert_eq!(volume.driver, Some(format!("rook-ceph.{driver}.csi.ceph.com")));
            let pods: Vec<_> = volume.pods.into_iter().flat_map(|pod| pod.name).collect();
            assert_eq!(pods, [format!("{}-0", finding.1.trim_start_matches("pv-"))]);
        }
        self.privileged.finds(&found)?;
        let privileged =
            Daemon::start(self.guest, Rights::PrivilegedWithoutDebugfs, "--dev-dir /dev")?;
        privileged.finds(&found)?;

        // krbd does I/O again once the entry is gone, but CephFS has lost its session for good.
        self.lab.ceph(&["osd", "blocklist", "range", "rm", &range])?;
        privileged.finds(&found[IMAGES.len()..])?;

        self.for_each_volume("stop_pod $name")?;
        self.for_each_volume("unmount $name; forget $name")?;
        self.unmap()?;
        self.attach_anew()?;
        privileged.finds(&[])
    }

    /// How the agent names an image's mapping.
    fn mapping(&self, image: &str) -> Result<String> {
        let device = self.guest.run(&format!("device_of {image}"))?;
        Ok(format!("{} (replicapool/{image})", device.trim()))
    }

    fn unmap(&self) -> Result<()> {
        IMAGES.iter().try_for_each(|(image, _)| self.insist(&format!("unmap {image}")))
    }

    fn attach_anew(&self) -> Result<()> {
        self.guest.run(ATTACH_RBD)?;
        self.guest.run(ATTACH_CEPHFS)?;
        self.is_healthy()
    }

    fn for_each_volume(&self, script: &str) -> Result<()> {
        let mut names = VOLUMES.iter().map(|volume| volume.trim_start_matches("pv-"));
        names.try_for_each(|name| self.insist(&format!("name={name}; {script}")))
    }

    /// Tries again, as the kubelet does: a probe makes a volume busy for a moment.
    fn insist(&self, script: &str) -> Result<()> {
        wait_until(script, DEADLINE, || self.guest.run(script).map(|_| true))
    }
}
