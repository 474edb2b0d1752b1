//! A StatefulSet that writes to a Ceph volume, what it was told was written, and the audit of that.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use picket_ledger::{BLANK, FILE, LEDGER_BYTES};
use serde_json::{Value, json};

use crate::machine::CEPH;
use crate::second_ceph::SECOND_CEPH;
use crate::stand_ins::container;
use crate::{Ack, Audit, Lab, Run, Storage, Volume, originals, volume, wait_for, wait_until};

/// The first mount can wait for a status update of the kubelet, ten seconds apart.
const START_DEADLINE: Duration = Duration::from_secs(90);
/// Leaves room in a label's 63 characters for what Kubernetes and the lab add to the name.
const LONGEST_NAME: usize = 40;

pub struct Writer<'a> {
    lab: &'a Lab,
    name: String,
    volume: Volume,
}

/// One run of a writer that had a write acknowledged.
#[derive(Clone, Debug)]
pub struct Owner {
    pub first: Ack,
    pub last: Ack,
}

impl Lab {
    /// Starts a writer in the namespace `default`, and returns once it writes on `node`.
    pub fn start_writer(&self, name: &str, storage: Storage, node: &str) -> Result<Writer<'_>> {
        self.start_writer_of(name, Volume::of(storage), node)
    }

    /// As [`Lab::start_writer`], with any kind of volume.
    pub fn start_writer_of(&self, name: &str, volume: Volume, node: &str) -> Result<Writer<'_>> {
        self.options.number(node)?;
        self.machine(node).pid()?;
        let writer = self.prepare_writer(name, volume)?;
        writer.start_on(node)?;
        writer.wait_for_owner(0, START_DEADLINE)?;
        wait_until("the kubelet to say that the writer runs", START_DEADLINE, || {
            Ok(self.get(&format!("pod/{}", writer.pod()))?["status"]["phase"] == "Running")
        })?;
        Ok(writer)
    }

    /// Creates a writer's volume and claim, but no pod. [`Writer::pod_spec`] is what would write.
    pub fn prepare_writer(&self, name: &str, volume: Volume) -> Result<Writer<'_>> {
        let writer = self.offer_volume(name, volume)?;
        self.claim_volume(name, writer.volume.claim_spec())?;
        Ok(writer)
    }

    /// Creates a volume that any claim of its class may get, in place of a provisioner.
    pub fn offer_volume(&self, name: &str, volume: Volume) -> Result<Writer<'_>> {
        check_name(name)?;
        self.require_stand_ins()?;
        let writer = Writer { lab: self, name: name.to_owned(), volume };
        let folder = writer.folder();
        ensure!(!folder.exists(), "there is already a writer {name}");
        fs::create_dir_all(folder.join("acks"))?;
        fs::create_dir(folder.join("blank"))?;
        fs::write(folder.join("blank").join(FILE), vec![BLANK; LEDGER_BYTES])?;
        fs::write(folder.join("volume"), serde_json::to_vec(&writer.volume)?)?;
        writer.in_ceph("create")?;
        let mut object = writer.volume.persistent_volume(name, self.options.rbd_pool());
        if self.options.csi_from.is_some() {
            originals::adapt(&mut object, writer.volume.storage, || writer.in_ceph("adopt"))?;
        }
        self.apply(&[object])?;
        Ok(writer)
    }

    /// The volume has to exist: a claim that the controller sees first waits 15 s for the next look.
    pub(crate) fn claim_volume(&self, name: &str, spec: Value) -> Result<()> {
        self.apply(&[volume::claim(name, spec)])?;
        wait_until("the claim to be bound", START_DEADLINE, || {
            Ok(self.get(&format!("pvc/{name}"))?["status"]["phase"] == "Bound")
        })
    }

    /// Starts the writers `rbd` and `cephfs`, and returns once both write on `node`.
    pub fn start_writers(&self, node: &str) -> Result<Vec<Writer<'_>>> {
        let start = |storage: Storage| self.start_writer(storage.name(), storage, node);
        Storage::BOTH.into_iter().map(start).collect()
    }

    /// A writer that was started earlier.
    pub fn writer(&self, name: &str) -> Result<Writer<'_>> {
        check_name(name)?;
        let volume = fs::read(self.folder.join("writers").join(name).join("volume"))
            .ok()
            .with_context(|| format!("there is no writer {name}"))?;
        Ok(Writer { lab: self, name: name.to_owned(), volume: serde_json::from_slice(&volume)? })
    }
}

impl Writer<'_> {
    /// The name of the StatefulSet, its claim and its PersistentVolume.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of its pod.
    pub fn pod(&self) -> String {
        format!("{}-0", self.name)
    }

    /// The spec of a pod that writes to the volume.
    pub fn pod_spec(&self) -> Value {
        let acks = json!({ "name": "acks", "mountPath": "/acks" });
        let folder = json!({ "path": format!("/run/lab/writers/{}/acks", self.name) });
        self.pod_that("writer", vec![acks], vec![json!({ "name": "acks", "hostPath": folder })])
    }

    /// The spec of a pod that has the volume, and does nothing.
    pub fn idle_pod_spec(&self) -> Value {
        self.pod_that("pause", Vec::new(), Vec::new())
    }

    fn pod_that(&self, role: &str, mut mounts: Vec<Value>, mut volumes: Vec<Value>) -> Value {
        let claim = json!({ "claimName": self.name });
        volumes.insert(0, json!({ "name": "volume", "persistentVolumeClaim": claim }));
        let mut devices = Vec::new();
        if self.volume.is_raw {
            devices.push(json!({ "name": "volume", "devicePath": format!("/volume/{FILE}") }));
        } else {
            mounts.push(json!({ "name": "volume", "mountPath": "/volume" }));
        }
        let mut container = container(role, &[role], &mounts);
        container["volumeDevices"] = devices.into();
        json!({ "containers": [container], "volumes": volumes })
    }

    /// Every write that was acknowledged so far, in the order of that.
    pub fn acks(&self) -> Result<Vec<Ack>> {
        let mut acks = Vec::<Ack>::new();
        for file in fs::read_dir(self.folder().join("acks"))? {
            let text = fs::read_to_string(file?.path())?;
            // The last line may be half written.
            for line in text.split_inclusive('\n').filter(|it| it.ends_with('\n')) {
                acks.push(serde_json::from_str(line)?);
            }
        }
        acks.sort_by_key(|ack| ack.acknowledged);
        Ok(acks)
    }

    /// The owners so far, oldest first.
    pub fn owners(&self) -> Result<Vec<Owner>> {
        let mut owners = BTreeMap::new();
        for ack in self.acks()? {
            let owner = owners
                .entry(ack.owner)
                .or_insert_with(|| Owner { first: ack.clone(), last: ack.clone() });
            owner.last = ack;
        }
        Ok(owners.into_values().collect())
    }

    /// Waits for the first write of an owner: 0 is the first one, 1 the one after a failover.
    pub fn wait_for_owner(&self, index: usize, deadline: Duration) -> Result<Owner> {
        let description = format!("a write by owner {index} of {}", self.name);
        wait_for(&description, deadline, || Ok(self.owners()?.into_iter().nth(index)))
    }

    /// Waits for a write of the latest owner that began after this time.
    pub fn wait_for_write_after(&self, time: SystemTime, deadline: Duration) -> Result<()> {
        wait_until(&format!("{} to write", self.name), deadline, || {
            Ok(self.owners()?.last().is_some_and(|it| it.last.begun.system_time() > time))
        })
    }

    /// Reads the volume from Ceph and judges it. An error means that there is no verdict.
    pub fn audit(&self) -> Result<Audit> {
        // In this order, whatever was acknowledged was in Ceph before the volume is read.
        let acks = self.acks()?;
        let ledger = self.in_ceph("read")?;
        picket_ledger::audit(&ledger, &acks)
            .with_context(|| format!("{} has had no write acknowledged", self.name))
    }

    fn folder(&self) -> PathBuf {
        self.lab.folder.join("writers").join(&self.name)
    }

    fn in_ceph(&self, verb: &str) -> Result<Vec<u8>> {
        let machine = if self.volume.is_on_second_cluster() { SECOND_CEPH } else { CEPH };
        let mut script = self.lab.machine(machine).command("/run/machines/volume.sh")?;
        script.args([verb, self.volume.kind(), &self.name]).pipe(&[])
    }

    /// Changing the pod's template later would restart it, so it is the nodes that change: the
    /// others carry a label that the pod avoids, until it is scheduled.
    fn start_on(&self, node: &str) -> Result<()> {
        let lab = self.lab;
        let label = format!("lab.picket.dev/no-writer-{}", self.name);
        let others = format!("--selector=kubernetes.io/hostname!={node}");
        lab.kubectl(&["label", "nodes", &others, &format!("{label}=")])?;
        let scheduled = lab.apply(&[self.stateful_set(&label)]).and_then(|()| {
            wait_until(&format!("{} to go to {node}", self.pod()), START_DEADLINE, || {
                Ok(lab.get(&format!("pod/{}", self.pod()))?["spec"]["nodeName"]
                    == lab.node_name(node))
            })
        });
        lab.kubectl(&["label", "nodes", &others, &format!("{label}-")])?;
        scheduled
    }

    fn stateful_set(&self, avoided_label: &str) -> Value {
        let labels = json!({ "app": "writer", "writer": self.name });
        let avoid = json!({ "key": avoided_label, "operator": "DoesNotExist" });
        let mut pod = self.pod_spec();
        pod["affinity"] = json!({ "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{ "matchExpressions": [avoid] }],
            },
        }});
        json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": { "name": self.name },
            "spec": {
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": pod },
            },
        })
    }
}

fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && !name.ends_with('-')
            && name.len() <= LONGEST_NAME
            && name.chars().all(allowed),
        "{name:?} cannot name a writer: use up to {LONGEST_NAME} lowercase letters, digits and \
         inner dashes, and start with a letter"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_suits_kubernetes_ceph_and_the_filesystem() {
        assert!(check_name("db-2").is_ok());
        for name in ["", "Db", "2db", "db-", "../db", "a b", &"a".repeat(41)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
