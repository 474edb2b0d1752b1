//! What the fencer keeps of the pods and Leases that a fence, and then an attachment, pass through.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use picket_api::ceph_csi::DriverKind;

use super::installed::is_ready;
use super::tolerations::tolerates_fence;
use crate::network_fence::CSIAddonsNode;
use crate::time::Moment;

pub const CONTROLLER_LABEL: &str = "app.kubernetes.io/name=csi-addons";
/// The name that every installer of ceph-csi gives the container.
const ATTACHER: &str = "csi-attacher";

#[derive(Clone, Debug, Default)]
pub struct FencePath {
    pub received: Moment,
    pub sidecars: Vec<Sidecar>,
    /// The pods of the csi-addons controller.
    pub controllers: Vec<PathPod>,
    /// The pods in the drivers' namespaces, other than DaemonSets'.
    pub pods: Vec<PathPod>,
    /// All Leases in the namespaces of the drivers and of the controller.
    pub leases: Vec<PathLease>,
}

/// A csi-addons sidecar of ceph-csi, as it has registered itself. Its pod may be long gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Sidecar {
    pub driver: String,
    pub namespace: String,
    pub pod: String,
}

impl Sidecar {
    pub fn from_api(object: CSIAddonsNode) -> Option<Self> {
        let (namespace, driver) = (object.namespace()?, &object.spec.driver);
        DriverKind::of(&driver.name)?;
        // A node plugin's sidecar takes no fences.
        if object.owner_references().iter().any(|owner| owner.kind == "DaemonSet") {
            return None;
        }
        let (host, _port) = driver.endpoint.strip_prefix("pod://")?.rsplit_once(':')?;
        let (pod, _namespace) = host.rsplit_once('.')?;
        Some(Self { driver: driver.name.clone(), namespace, pod: pod.to_owned() })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub is_ready: bool,
    pub tolerates_fence: bool,
    pub runs_attacher: bool,
    /// The drivers of ceph-csi that its containers' arguments or variables name.
    pub drivers: Vec<String>,
    pub is_on_host_network: bool,
    /// It is being deleted, or has finished. Its replacement has been made already.
    pub is_ending: bool,
}

impl PathPod {
    /// `None` for a pod that is on no node.
    pub fn from_api(pod: Pod) -> Option<Self> {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        Some(Self {
            is_ready: is_ready(&pod) && pod.metadata.deletion_timestamp.is_none(),
            tolerates_fence: pod.spec.as_ref().is_some_and(tolerates_fence),
            runs_attacher: (pod.spec.iter().flat_map(|spec| &spec.containers))
                .any(|container| container.name == ATTACHER),
            drivers: drivers_of(&pod),
            is_on_host_network: pod.spec.as_ref().is_some_and(|it| it.host_network == Some(true)),
            is_ending: pod.metadata.deletion_timestamp.is_some()
                || matches!(phase, Some("Succeeded" | "Failed")),
            namespace: pod.metadata.namespace?,
            name: pod.metadata.name?,
            uid: pod.metadata.uid?,
            node: pod.spec?.node_name?,
        })
    }
}

fn drivers_of(pod: &Pod) -> Vec<String> {
    let words = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| {
        let variables = container.env.iter().flatten().flat_map(|it| &it.value);
        container.args.iter().flatten().chain(variables)
    });
    let values = words.filter_map(|word| word.rsplit('=').next());
    values.filter(|value| DriverKind::of(value).is_some()).map(str::to_owned).collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathLease {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// Empty if it is free.
    pub holder: String,
}

impl PathLease {
    pub fn from_api(lease: Lease) -> Option<Self> {
        Some(Self {
            namespace: lease.metadata.namespace?,
            name: lease.metadata.name?,
            resource_version: lease.metadata.resource_version?,
            holder: lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default(),
        })
    }
}

/// Whether ceph-csi's own fencing is turned on in one namespace.
#[derive(Clone, Debug)]
pub struct FencingFlag {
    pub received: Moment,
    /// How many pods had to be listed.
    pub pods: usize,
    /// The name of a pod that has it on.
    pub set_in: Option<String>,
}

impl FencingFlag {
    pub fn is_set_in(pod: &Pod) -> bool {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let mut words = containers.flat_map(|it| it.command.iter().chain(&it.args).flatten());
        words.any(|word| turns_fencing_on(word))
    }
}

/// As Go's `flag` reads a boolean.
fn turns_fencing_on(word: &str) -> bool {
    let value = word.trim_start_matches('-').strip_prefix("enable-fencing");
    let is_true = |value| ["", "=1", "=t", "=T", "=true", "=TRUE", "=True"].contains(&value);
    word.starts_with('-') && value.is_some_and(is_true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_sidecar_is_known_by_its_endpoint_unless_it_is_a_node_plugins() {
        let sidecar = |owner: &str, endpoint: &str| {
            let owners = json!([{"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "u"}]);
            let object = json!({
                "metadata": {"name": "n1-any", "namespace": "rook", "ownerReferences": owners},
                "spec": {"driver": {"name": "rbd.csi.ceph.com", "endpoint": endpoint}},
            });
            Sidecar::from_api(serde_json::from_value(object).unwrap()).map(|sidecar| sidecar.pod)
        };
        let endpoint = "pod://rbd.csi.ceph.com-ctrlplugin-x.rook:9070";
        assert_eq!(sidecar("Deployment", endpoint).unwrap(), "rbd.csi.ceph.com-ctrlplugin-x");
        assert_eq!(sidecar("DaemonSet", endpoint), None);
        assert_eq!(sidecar("Deployment", "10.0.0.1:9070"), None);
    }

    #[test]
    fn the_flag_is_on_as_go_reads_it() {
        for word in ["--enable-fencing", "-enable-fencing=true", "--enable-fencing=1"] {
            assert!(turns_fencing_on(word), "{word}");
        }
        for word in ["--enable-fencing=false", "enable-fencing", "--enable-fencing-x"] {
            assert!(!turns_fencing_on(word), "{word}");
        }
    }
}
