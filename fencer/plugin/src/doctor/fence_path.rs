//! Checks of what a fence passes through: csi-addons' controller, its sidecar, and ceph-csi.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use picket_api::ceph_csi::DriverKind;
use picket_fencer::plan::names;
use picket_fencer::snapshot::Sidecar;

use super::facts::read;
use super::{Facts, Judgement, Remark, ok, problem, unknown, warning};
use crate::inventory::is_ready;

type Version = [u32; 3];

/// The first releases of ceph-csi whose fence works.
const FIRST_FOR_RBD: Version = [3, 5, 0];
const FIRST_FOR_CEPHFS: Version = [3, 10, 1];
/// These give Ceph the fence's expiry in a form that it refuses.
const BROKEN: [Version; 2] = [[3, 16, 0], [3, 16, 1]];

/// The answer of each check here, if no fence waits for csi-addons.
fn not_needed(facts: &Facts) -> Option<Judgement> {
    let have_keys = facts.backends().ok()?.all(|it| it.spec.monitor_secret.is_some());
    have_keys.then(|| Ok(vec![ok("not needed, as every CephBackend fences at the monitors")]))
}

pub fn csi_addons(facts: &Facts) -> Judgement {
    const INSTALL: &str = "set spec.monitorSecret on each CephBackend, or install csi-addons: its CRDs, its RBAC and its controller";
    if let Some(judgement) = not_needed(facts) {
        return judgement;
    }
    if facts.inventory.snapshot.fences.is_unserved() {
        return Ok(vec![problem(
            "the NetworkFence CRD is missing, so nothing can be fenced without a key",
            INSTALL,
        )]);
    }
    facts.need("networkfences")?;
    let controllers = read(&facts.controllers)?;
    Ok(vec![match nodes_of(controllers.iter().filter(|pod| is_ready(pod))) {
        nodes if !nodes.is_empty() => ok(format!("its controller runs on {}", names(nodes))),
        _ if controllers.is_empty() => problem(
            "no pod has the label app.kubernetes.io/name=csi-addons, so no controller was found",
            INSTALL,
        ),
        _ => problem("no pod of its controller is ready", "see their events and logs"),
    }])
}

/// The drivers that fences go through.
fn drivers(facts: &Facts) -> Result<BTreeSet<&str>, String> {
    let keyless = facts.backends()?.filter(|it| it.spec.monitor_secret.is_none());
    let routes = keyless.filter_map(|it| it.status.as_ref()?.fence_via.as_ref());
    let drivers: BTreeSet<_> = routes.map(|route| route.driver.as_str()).collect();
    drivers.first().ok_or("no CephBackend has a driver to fence through yet")?;
    Ok(drivers)
}

pub fn nodes_of<'p>(pods: impl Iterator<Item = &'p Pod>) -> Vec<&'p String> {
    let nodes: BTreeSet<_> = pods.filter_map(|pod| pod.spec.as_ref()?.node_name.as_ref()).collect();
    nodes.into_iter().collect()
}

pub fn sidecar_standby(facts: &Facts) -> Judgement {
    if let Some(judgement) = not_needed(facts) {
        return judgement;
    }
    let (drivers, sidecars) = (drivers(facts)?, read(&facts.sidecars)?);
    let pods = read(&facts.driver_pods)?;
    let judge = |driver: &str| {
        // A registration outlives its pod.
        let serves = |pod: &&Pod| {
            let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
            is_ready(pod)
                && sidecars.contains(&Sidecar { driver: driver.into(), namespace, pod: name })
        };
        match &nodes_of(pods.iter().filter(serves))[..] {
            [] => problem(
                format!(
                    "no ready pod of {driver} has a csi-addons sidecar, so no fence is answered"
                ),
                "turn the sidecar on in Rook or ceph-csi-operator, and see that the driver's controller pods run",
            ),
            [node] => warning(
                format!(
                    "the only csi-addons sidecar of {driver} is on {node}; if that node is lost, its fence waits for a new pod to start"
                ),
                "run two replicas of the driver's controller (provisioner) pod",
            ),
            nodes => ok(format!("{driver} has sidecars on {}", names(nodes))),
        }
    };
    Ok(drivers.into_iter().map(judge).collect())
}

/// The container that runs the driver itself, under the name that every installer gives it.
pub fn plugin(pod: &Pod) -> Option<(DriverKind, &Container)> {
    pod.spec.as_ref()?.containers.iter().find_map(|container| match container.name.as_str() {
        "csi-rbdplugin" => Some((DriverKind::Rbd, container)),
        "csi-cephfsplugin" => Some((DriverKind::CephFs, container)),
        _ => None,
    })
}

pub fn is_of_daemon_set(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
}

pub fn ceph_csi_version(facts: &Facts) -> Judgement {
    if let Some(judgement) = not_needed(facts) {
        return judgement;
    }
    let (drivers, pods) = (drivers(facts)?, read(&facts.driver_pods)?);
    let mut remarks = Vec::new();
    for driver in drivers {
        let is_its = |(kind, container): &(DriverKind, &Container)| {
            let mut args = container.args.iter().flatten();
            let named = args.find_map(|arg| arg.strip_prefix("--drivername="));
            let named = named.filter(|name| !name.contains("$("));
            DriverKind::of(driver) == Some(*kind) && named.is_none_or(|name| name == driver)
        };
        let plugins = pods.iter().filter(|pod| !is_of_daemon_set(pod)).filter_map(plugin);
        let images: BTreeSet<_> = plugins.filter(is_its).flat_map(|(_, it)| &it.image).collect();
        if images.is_empty() {
            remarks
                .push(unknown(format!("no controller pod of {driver} has ceph-csi's container")));
        }
        remarks.extend(images.into_iter().map(|image| judge_image(driver, image)));
    }
    Ok(remarks)
}

fn judge_image(driver: &str, image: &str) -> Remark {
    let Some(version @ [major, minor, patch]) = version(image) else {
        return unknown(format!(
            "the image {image} does not name a release of ceph-csi; a drill that passes shows that it can fence"
        ));
    };
    let is_rbd = DriverKind::of(driver) == Some(DriverKind::Rbd);
    let runs = format!("{driver} runs v{major}.{minor}.{patch}");
    if BROKEN.contains(&version) || version < if is_rbd { FIRST_FOR_RBD } else { FIRST_FOR_CEPHFS }
    {
        problem(format!("{runs}, which cannot fence"), "upgrade ceph-csi to v3.16.2 or later")
    } else if is_rbd {
        ok(runs)
    } else {
        warning(
            format!("{runs}; a fence through CephFS's driver fails while the MDS is down"),
            "add an RBD StorageClass of that cluster, and Picket fences through its driver",
        )
    }
}

/// A vendor's image has another name, and versions of its own.
fn version(image: &str) -> Option<Version> {
    let (name, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    let numbers = tag.trim_start_matches('v').split(['-', '+']).next()?.split('.');
    let numbers: Vec<u32> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
    numbers.try_into().ok().filter(|_| name == "cephcsi")
}
