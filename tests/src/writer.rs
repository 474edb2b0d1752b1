//! A StatefulSet that writes to a Ceph volume, what it was told was written, and the audit of that.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_ledger::{BLANK, FILE, LEDGER_BYTES};
use serde_json::{Value, json};

use crate::machine::CEPH;
use crate::stand_ins::{ROOK, container};
use crate::{Ack, Audit, Lab, Run, Storage, wait_for, wait_until};

/// The first mount can wait for a status update of the kubelet, ten seconds apart.
const START_DEADLINE: Duration = Duration::from_secs(90);
/// Leaves room in a label's 63 characters for what Kubernetes and the lab add to the name.
const LONGEST_NAME: usize = 40;

pub struct Writer<'a> {
    lab: &'a Lab,
    name: String,
    storage: Storage,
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
        check_name(name)?;
        self.require_stand_ins()?;
        self.options.number(node)?;
        self.machine(node).pid()?;
        let writer = Writer { lab: self, name: name.to_owned(), storage };
        ensure!(!writer.folder().exists(), "there is already a writer {name}");
        writer.create_volume()?;
        writer.start_on(node)?;
        writer.wait_for_owner(0, START_DEADLINE)?;
        wait_until("the kubelet to say that the writer runs", START_DEADLINE, || {
            Ok(self.get(&format!("pod/{}", writer.pod()))?["status"]["phase"] == "Running")
        })?;
        Ok(writer)
    }

    /// Starts the writers `rbd` and `cephfs`, and returns once both write on `node`.
    pub fn start_writers(&self, node: &str) -> Result<Vec<Writer<'_>>> {
        let start = |storage: Storage| self.start_writer(storage.name(), storage, node);
        Storage::BOTH.into_iter().map(start).collect()
    }

    /// A writer that was started earlier.
    pub fn writer(&self, name: &str) -> Result<Writer<'_>> {
        check_name(name)?;
        let storage = fs::read(self.folder.join("writers").join(name).join("storage"))
            .ok()
            .with_context(|| format!("there is no writer {name}"))?;
        Ok(Writer { lab: self, name: name.to_owned(), storage: serde_json::from_slice(&storage)? })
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

    /// Reads the volume from Ceph and judges it. An error means that there is no verdict.
    pub fn audit(&self) -> Result<Audit> {
        // In this order, whatever was acknowledged was in Ceph before the volume is read.
        let acks = self.acks()?;
        let ledger = self.volume("read")?;
        picket_ledger::audit(&ledger, &acks)
            .with_context(|| format!("{} has had no write acknowledged", self.name))
    }

    fn folder(&self) -> PathBuf {
        self.lab.folder.join("writers").join(&self.name)
    }

    fn volume(&self, verb: &str) -> Result<Vec<u8>> {
        let mut script = self.lab.command_on(CEPH, "/run/machines/volume.sh")?;
        script.args([verb, self.storage.name(), &self.name]).pipe(&[])
    }

    fn create_volume(&self) -> Result<()> {
        let folder = self.folder();
        fs::create_dir_all(folder.join("acks"))?;
        fs::create_dir(folder.join("blank"))?;
        fs::write(folder.join("blank").join(FILE), vec![BLANK; LEDGER_BYTES])?;
        fs::write(folder.join("storage"), serde_json::to_vec(&self.storage)?)?;
        self.volume("create")?;
        // A claim that the controller sees before its volume waits 15 s for the next look.
        for object in self.volume_and_claim() {
            self.lab.apply(&[object])?;
        }
        wait_until("the claim to be bound", START_DEADLINE, || {
            let claim = self.lab.get(&format!("pvc/{}", self.name))?;
            Ok(claim["status"]["phase"] == "Bound")
        })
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
                Ok(lab.get(&format!("pod/{}", self.pod()))?["spec"]["nodeName"] == node)
            })
        });
        lab.kubectl(&["label", "nodes", &others, &format!("{label}-")])?;
        scheduled
    }

    fn volume_and_claim(&self) -> [Value; 2] {
        let (name, storage) = (&self.name, self.storage);
        let (mode, attributes) = match storage {
            Storage::Rbd => (
                "ReadWriteOnce",
                json!({ "clusterID": ROOK, "pool": "replicapool", "imageName": name }),
            ),
            Storage::CephFs => (
                "ReadWriteMany",
                json!({ "clusterID": ROOK, "fsName": "myfs", "rootPath": format!("/volumes/{name}") }),
            ),
        };
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name },
            "spec": {
                "storageClassName": storage.class(),
                "accessModes": [mode],
                "capacity": { "storage": "16Mi" },
                "csi": {
                    "driver": storage.driver(),
                    "volumeHandle": format!("volume-{name}"),
                    "volumeAttributes": attributes,
                    "nodeStageSecretRef": { "name": storage.secret("node"), "namespace": ROOK },
                },
            },
        });
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": { "name": name },
            "spec": {
                "storageClassName": storage.class(),
                "accessModes": [mode],
                "resources": { "requests": { "storage": "16Mi" } },
                "volumeName": name,
            },
        });
        [volume, claim]
    }

    fn stateful_set(&self, avoided_label: &str) -> Value {
        let name = &self.name;
        let labels = json!({ "app": "writer", "writer": name });
        let mounts =
            ["volume", "acks"].map(|it| json!({ "name": it, "mountPath": format!("/{it}") }));
        let avoid = json!({ "key": avoided_label, "operator": "DoesNotExist" });
        let pod = json!({
            "containers": [container("writer", &["writer"], &mounts)],
            "volumes": [
                { "name": "volume", "persistentVolumeClaim": { "claimName": name } },
                { "name": "acks", "hostPath": { "path": format!("/run/lab/writers/{name}/acks") } },
            ],
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{ "matchExpressions": [avoid] }],
            }}},
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": { "name": name },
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
