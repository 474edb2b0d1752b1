//! A pod's volumes, and which of them it can write to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, Volume};
use serde_json::{Value, json};

/// Volumes that live on the node or cannot be written, so no two nodes can collide in them.
const LOCAL_SOURCES: [&str; 8] =
    ["configMap", "downwardAPI", "emptyDir", "gitRepo", "hostPath", "image", "projected", "secret"];

#[derive(Clone, Debug, PartialEq)]
pub enum PodVolume {
    Claim {
        name: String,
        read_only: bool,
    },
    /// Writable, shared with other nodes, and declared in the pod itself.
    Inline {
        name: String,
    },
}

#[derive(Default)]
pub(super) struct Volumes {
    pub shared: Vec<PodVolume>,
    pub inline_drivers: BTreeMap<String, String>,
    pub writes_to_host: bool,
}

pub(super) fn of(pod: &str, spec: &PodSpec) -> Volumes {
    let mut found = Volumes::default();
    for volume @ Volume { name, .. } in spec.volumes.iter().flatten() {
        let read_only = is_mounted_read_only(spec, name);
        if let Some(claim) = &volume.persistent_volume_claim {
            let read_only = read_only || claim.read_only == Some(true);
            found.shared.push(PodVolume::Claim { name: claim.claim_name.clone(), read_only });
        } else if volume.ephemeral.is_some() {
            found.shared.push(PodVolume::Claim { name: format!("{pod}-{name}"), read_only });
        } else if !read_only {
            found.writes_to_host |= volume.host_path.is_some();
            // A source that is newer than this build has no field here, and so counts as writable.
            let fields = json!(volume);
            let source = source_in(&fields);
            let is_harmless = |(kind, settings): (&str, &Value)| {
                LOCAL_SOURCES.contains(&kind) || settings["readOnly"] == true
            };
            if !source.is_some_and(is_harmless) {
                found.shared.push(PodVolume::Inline { name: name.clone() });
                let driver = volume.csi.as_ref().map(|csi| csi.driver.as_str());
                let driver = driver.or(source.map(|(kind, _)| kind));
                found.inline_drivers.extend(driver.map(|it| (name.clone(), it.to_owned())));
            }
        }
    }
    found
}

/// The one field of a volume that says where its data is, such as `nfs`, with its settings.
pub(super) fn source_in(volume: &Value) -> Option<(&str, &Value)> {
    const NO_SOURCES: [&str; 3] = ["capacity", "claimRef", "nodeAffinity"];
    let mut fields = volume.as_object()?.iter().map(|(name, value)| (name.as_str(), value));
    fields.find(|(name, value)| value.is_object() && !NO_SOURCES.contains(name))
}

/// Whether some container mounts it, and none could write to it.
fn is_mounted_read_only(spec: &PodSpec, volume: &str) -> bool {
    let regular = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let debugging = spec.ephemeral_containers.iter().flatten();
    let uses = (regular.map(|it| (&it.volume_mounts, &it.volume_devices)))
        .chain(debugging.map(|it| (&it.volume_mounts, &it.volume_devices)));
    let mut mounts =
        uses.clone().flat_map(|it| it.0).flatten().filter(|it| it.name == volume).peekable();
    mounts.peek().is_some()
        && mounts.all(|mount| mount.read_only == Some(true))
        && uses.flat_map(|it| it.1).flatten().all(|device| device.name != volume)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_read_only_if_every_container_that_has_it_mounts_it_so() {
        let container = |read_only: Value| {
            let mount = json!({"name": "v", "mountPath": "/v", "readOnly": read_only});
            json!({"name": "c", "volumeMounts": [mount]})
        };
        let (reader, writer) = (container(json!(true)), container(Value::Null));
        let device = json!({"name": "c", "volumeDevices": [{"name": "v", "devicePath": "/v"}]});
        for (mut spec, expected) in [
            (json!({"containers": [reader, {"name": "other"}]}), true),
            (json!({"containers": [reader], "initContainers": [reader]}), true),
            (json!({"containers": [reader, writer]}), false),
            (json!({"containers": [reader], "initContainers": [writer]}), false),
            (json!({"containers": [reader], "ephemeralContainers": [writer]}), false),
            (json!({"containers": [reader, device]}), false),
            (json!({"containers": [{"name": "other"}]}), false),
        ] {
            let mut with = |source: &str, settings: Value| {
                spec["volumes"] = json!([{"name": "v", source: settings}]);
                of("pod", &serde_json::from_value(spec.clone()).unwrap())
            };
            let claim = [PodVolume::Claim { name: "pod-v".into(), read_only: expected }];
            assert_eq!(with("ephemeral", json!({})).shared, claim);
            assert_eq!(with("persistentVolumeClaim", json!({"claimName": "pod-v"})).shared, claim);
            assert_eq!(with("nfs", json!({})).shared.is_empty(), expected);
            assert_eq!(with("hostPath", json!({})).writes_to_host, !expected);
        }
    }
}
