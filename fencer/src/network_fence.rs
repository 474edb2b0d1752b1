//! csi-addons' resources, as far as Picket uses them.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kube::{CustomResource, ResourceExt};
use picket_api::ceph_backend::{FenceRoute, SecretName};
use picket_api::failover::{Fence, Machine};
use serde::{Deserialize, Serialize};

/// Holds a `Record`, so that a fence can still be lifted on proof if its `Failover` is deleted.
const RECORD_ANNOTATION: &str = "picket.dev/record";
/// The label on every object that the fencer creates.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "picket");

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "csiaddons.openshift.io",
    version = "v1alpha1",
    kind = "NetworkFence",
    status = "NetworkFenceStatus",
    derive = "PartialEq",
    schema = "disabled"
)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkFenceSpec {
    pub driver: String,
    pub fence_state: Wanted,
    pub cidrs: Vec<String>,
    /// Only other people's objects, which name a class, have a blank one.
    pub secret: BTreeMap<String, String>,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wanted {
    #[default]
    Fenced,
    Unfenced,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkFenceStatus {
    pub result: String,
    pub message: String,
}

/// Picket never creates one: with it, ceph-csi may lift fences by itself.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(
    group = "csiaddons.openshift.io",
    version = "v1alpha1",
    kind = "NetworkFenceClass",
    plural = "networkfenceclasses",
    schema = "disabled"
)]
#[serde(default)]
pub struct NetworkFenceClassSpec {
    /// The name of a CSI driver.
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
}

impl NetworkFenceClassSpec {
    /// Our fences spell the route out, so that they can be lifted after the class is deleted.
    pub fn route(&self) -> Option<FenceRoute> {
        let parameter = |key| self.parameters.get(key).cloned();
        Some(FenceRoute {
            driver: self.provisioner.clone(),
            cluster_id: parameter("clusterID")?,
            secret: SecretName {
                name: parameter("csiaddons.openshift.io/networkfence-secret-name")?,
                namespace: parameter("csiaddons.openshift.io/networkfence-secret-namespace")?,
            },
        })
    }
}

/// Each sidecar registers one.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(
    group = "csiaddons.openshift.io",
    version = "v1alpha1",
    kind = "CSIAddonsNode",
    namespaced,
    schema = "disabled"
)]
#[serde(default)]
pub struct CSIAddonsNodeSpec {
    pub driver: SidecarDriver,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SidecarDriver {
    pub name: String,
    /// `pod://NAME.NAMESPACE:PORT`.
    pub endpoint: String,
}

#[derive(Debug, PartialEq)]
pub enum Progress<'a> {
    Done,
    Failed(&'a str),
    /// The status is blank, or is about an earlier spec.
    Unanswered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub node_name: String,
    pub machine: Machine,
    pub fence: Fence,
}

impl NetworkFenceSpec {
    pub fn of(fence: &Fence, fence_state: Wanted) -> Self {
        Self::through(&fence.via, &fence.cidrs, fence_state)
    }

    pub fn through(route: &FenceRoute, cidrs: &[IpNet], fence_state: Wanted) -> Self {
        let SecretName { name, namespace } = route.secret.clone();
        Self {
            driver: route.driver.clone(),
            fence_state,
            cidrs: cidrs.iter().map(IpNet::to_string).collect(),
            secret: [("name".into(), name), ("namespace".into(), namespace)].into(),
            parameters: [("clusterID".into(), route.cluster_id.clone())].into(),
        }
    }
}

/// The guard `exact-message`. There is no `observedGeneration`, so the message alone ties the
/// status to the spec. One message contains the other.
fn is_about(status: &NetworkFenceStatus, wanted: Wanted) -> bool {
    match wanted {
        Wanted::Fenced => status.message == "fencing operation successful",
        Wanted::Unfenced => status.message == "unfencing operation successful",
    }
}

impl NetworkFence {
    /// It has no owner, so that nothing can garbage-collect it.
    pub fn from_record(record: &Record, wanted: Wanted) -> Self {
        let mut object = Self::new(&record.fence.name, NetworkFenceSpec::of(&record.fence, wanted));
        object.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
        object
            .annotations_mut()
            .insert(RECORD_ANNOTATION.into(), serde_json::json!(record).to_string());
        object
    }

    /// `None` for an object that is not Picket's, which includes a renamed copy of one that is.
    pub fn record(&self) -> Option<Record> {
        let record: Record =
            serde_json::from_str(self.annotations().get(RECORD_ANNOTATION)?).ok()?;
        (record.fence.name == self.name_any()).then_some(record)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Ceph keys its blocklist by the exact range, so one that merely overlaps is another entry.
    pub fn names_any(&self, cidrs: &[IpNet]) -> bool {
        self.spec
            .cidrs
            .iter()
            .filter_map(|cidr| cidr.parse().ok())
            .any(|cidr| cidrs.contains(&cidr))
    }

    pub fn progress(&self) -> Progress<'_> {
        match &self.status {
            Some(status)
                if status.result == "Succeeded" && is_about(status, self.spec.fence_state) =>
            {
                Progress::Done
            }
            Some(status) if status.result == "Failed" => Progress::Failed(&status.message),
            _ => Progress::Unanswered,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_success_of_one_operation_is_not_that_of_the_other() {
        for (fence_state, message, expected) in [
            (Wanted::Fenced, "fencing operation successful", Progress::Done),
            (Wanted::Fenced, "unfencing operation successful", Progress::Unanswered),
            (Wanted::Unfenced, "fencing operation successful", Progress::Unanswered),
            (Wanted::Unfenced, "unfencing operation successful", Progress::Done),
        ] {
            let mut object =
                NetworkFence::new("f", NetworkFenceSpec { fence_state, ..Default::default() });
            object.status =
                Some(NetworkFenceStatus { result: "Succeeded".into(), message: message.into() });
            assert_eq!(object.progress(), expected, "{fence_state:?}: {message}");
        }
    }
}
