//! Writes `tests/released/objects`: what the last release stores in each phase of a failover.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Child;

use anyhow::{Context, Result};
use picket_api::failover::Phase;
use picket_lab::installation::shipped;
use picket_lab::{Lab, Network, Office, Storage, wait_until};
use serde_json::{Deserializer, Value, json};
use tempfile::NamedTempFile;

use super::on_the_last_release;
use crate::expect::{self, DEADLINE};

const SIDECAR: Office = Office::Sidecar(Storage::Rbd);
const WHOLE: &[&str] = &["/metadata", "/spec", "/status"];
/// What is kept of every object.
const IDENTITY: [&str; 8] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/labels",
    "/metadata/deletionTimestamp",
];
/// What is watched, and what else is kept of it: of Kubernetes' own objects, what Picket reads.
const KINDS: [(&str, &[&str]); 11] = [
    ("failovers", WHOLE),
    ("failoverpolicies", WHOLE),
    ("cephbackends", WHOLE),
    ("nodehealths", WHOLE),
    ("networkfences", WHOLE),
    (
        "nodes",
        &[
            "/spec/taints",
            "/status/addresses",
            "/status/allocatable/pods",
            "/status/capacity/pods",
            "/status/conditions",
            "/status/daemonEndpoints",
            "/status/nodeInfo/bootID",
            "/status/nodeInfo/machineID",
            "/status/nodeInfo/systemUUID",
            "/status/volumesInUse",
        ],
    ),
    ("leases -n kube-node-lease", &["/spec"]),
    (
        "pods -n default",
        &[
            "/metadata/ownerReferences",
            "/metadata/deletionGracePeriodSeconds",
            "/spec/nodeName",
            "/spec/tolerations",
            "/spec/volumes",
            "/status/conditions",
            "/status/phase",
        ],
    ),
    ("persistentvolumes", &["/spec/accessModes", "/spec/claimRef", "/spec/csi", "/status/phase"]),
    ("storageclasses", &["/provisioner", "/parameters"]),
    ("configmap/ceph-csi-config -n rook-ceph", &["/data"]),
];
/// Each file is of the first moment at which a failover of n2 had that phase and reason.
const MOMENTS: [(&str, &str, Phase, Option<&str>); 9] = [
    ("observed", "observed", Phase::Observed, None),
    ("pending", "lost", Phase::Pending, Some("Paused")),
    ("fencing", "lost", Phase::Fencing, Some("FenceUnanswered")),
    ("evacuating", "lost", Phase::Evacuating, None),
    ("quarantined", "lost", Phase::Quarantined, Some("NodeAway")),
    ("unfencing", "lost", Phase::Unfencing, Some("UnfenceUnanswered")),
    ("completed", "lost", Phase::Completed, None),
    ("unfencing-called-off", "called-off", Phase::Unfencing, Some("UnfenceUnanswered")),
    ("aborted", "called-off", Phase::Aborted, None),
];

struct Watch {
    kubectl: Child,
    output: NamedTempFile,
    kept: &'static [&'static str],
}

impl Watch {
    fn start(lab: &Lab, (what, kept): (&str, &'static [&'static str])) -> Result<Self> {
        let output = NamedTempFile::new()?;
        let mut kubectl = lab.admin_command("kubectl")?;
        kubectl.args(["get", "--watch", "--output-watch-events", "--output=json"]);
        let kubectl = kubectl.args(what.split(' ')).stdout(output.reopen()?).spawn()?;
        Ok(Self { kubectl, output, kept })
    }

    fn changes(&self) -> Result<Vec<Change>> {
        let events = Deserializer::from_reader(std::io::BufReader::new(File::open(&self.output)?));
        // The last may be half written.
        let changes = events.into_iter::<Value>().map_while(Result::ok).map(|event| {
            let version = event["object"]["metadata"]["resourceVersion"].as_str();
            Ok(Change {
                version: version.context("an event has no version")?.parse()?,
                is_deletion: event["type"] == "DELETED",
                object: trimmed(&event["object"], self.kept),
            })
        });
        changes.collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.kubectl.kill();
        let _ = self.kubectl.wait();
    }
}

struct Change {
    /// etcd's revision, which orders the changes of all kinds.
    version: u64,
    is_deletion: bool,
    object: Value,
}

fn trimmed(object: &Value, kept: &[&str]) -> Value {
    let mut trimmed = Value::Null;
    for path in IDENTITY.iter().chain(kept) {
        if let Some(value) = object.pointer(path) {
            *path.split('/').skip(1).fold(&mut trimmed, |at, key| &mut at[key]) = value.clone();
        }
    }
    trimmed["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    trimmed
}

fn objects_at(changes: &[Change], version: u64) -> Vec<&Value> {
    let mut objects = BTreeMap::new();
    for Change { is_deletion, object, .. } in changes.iter().filter(|it| it.version <= version) {
        let key = (object["kind"].as_str(), object["metadata"]["name"].as_str());
        objects.insert(key, (!is_deletion).then_some(object));
    }
    objects.into_values().flatten().collect()
}

/// Returns the UID of each story's Failover.
fn play(lab: &Lab) -> Result<BTreeMap<&'static str, Value>> {
    let mut uids = BTreeMap::new();
    let mut end = |story| {
        uids.insert(story, json!(lab.latest_failover("n2")?.metadata.uid));
        lab.kubectl(&["delete", "failovers", "--all"])
    };
    let writers = lab.start_writers("n2")?;
    lab.patch("failoverpolicy/default", &json!({"spec": {"mode": "Observe"}}))?;
    lab.apply(&[json!({
        "apiVersion": "picket.dev/v1", "kind": "Failover",
        "metadata": {"name": "by-hand"}, "spec": {"nodeName": "n2"},
    })])?;
    wait_until("it to be observed", DEADLINE, || {
        Ok(lab.latest_failover("n2")?.phase() == Phase::Observed)
    })?;
    end("observed")?;
    lab.enforce()?;

    expect::pause(lab)?;
    lab.power_off("n2")?;
    lab.wait_for_failover("n2", Phase::Pending, "Paused", DEADLINE)?;
    expect::unpause(lab)?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    expect::moved_off("n2", &writers, 1)?;
    lab.power_on("n2")?;
    expect::rejoined(lab, "n2")?;
    end("lost")?;

    lab.bring_writers_to("n2", &writers)?;
    lab.signal_holder(SIDECAR, "STOP")?;
    lab.cut("n2", &[Network::Cluster])?;
    lab.wait_for_failover("n2", Phase::Fencing, "FenceUnanswered", DEADLINE)?;
    lab.heal("n2")?;
    lab.wait_for_failover("n2", Phase::Unfencing, "UnfenceUnanswered", DEADLINE)?;
    lab.signal_holder(SIDECAR, "CONT")?;
    lab.wait_for_failover("n2", Phase::Aborted, "RolledBack", DEADLINE)?;
    end("called-off")?;
    Ok(uids)
}

#[test]
#[ignore = "rewrites tests/released/objects, and is run once for each release"]
fn record() -> Result<()> {
    on_the_last_release(|lab| {
        let watches: Result<Vec<_>> = KINDS.into_iter().map(|it| Watch::start(lab, it)).collect();
        let (watches, uids) = (watches?, play(lab)?);
        let mut changes = Vec::new();
        for watch in &watches {
            changes.extend(watch.changes()?);
        }
        for (file, story, phase, reason) in MOMENTS {
            let is_it = |change: &&Change| {
                let status = &change.object["status"];
                change.object["metadata"]["uid"] == uids[story]
                    && status["phase"] == phase.to_string()
                    && reason.is_none_or(|it| status["conditions"][0]["reason"] == it)
            };
            let moment = changes.iter().find(is_it).with_context(|| format!("never {file}"))?;
            let items = objects_at(&changes, moment.version);
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            fs::write(
                shipped(&format!("tests/released/objects/{file}.json")),
                format!("{list:#}\n"),
            )?;
        }
        Ok(())
    })
}
