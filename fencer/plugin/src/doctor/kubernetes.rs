//! Checks of how Kubernetes and Ceph's pods would behave around a failover.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use picket_api::failover::FENCED_TAINT;
use picket_fencer::plan::{count, names};
use picket_fencer::snapshot;

use super::facts::{CONTROLLER_MANAGER, read};
use super::fence_path::{is_of_daemon_set, plugin};
use super::{Facts, Judgement, ok, or_ok, unknown, warning};

const NO_FORCE_DETACH: &str = "--disable-force-detach-on-timeout";
/// Up to this, the wait is lost in the time that a pod takes to start.
const SHORT_PERIOD: Duration = Duration::from_secs(2);

pub fn ceph_tolerations(facts: &Facts) -> Judgement {
    let daemons = Vec::from_iter(read(&facts.ceph_daemons)?);
    let is_node_plugin = |pod: &&Pod| is_of_daemon_set(pod) && plugin(pod).is_some();
    let plugins = Vec::from_iter(read(&facts.driver_pods)?.iter().filter(is_node_plugin));
    if daemons.is_empty() && plugins.is_empty() {
        return Err(
            "no pod of Rook's monitors or OSDs, or of ceph-csi's node plugins, was found".into()
        );
    }
    let check = |pods: &[&Pod], harm: &str, place: &str| {
        let running = pods.iter().filter_map(|pod| snapshot::Pod::from_api((*pod).clone()));
        let intolerant: Vec<_> =
            running.filter(|it| !it.tolerates_fence).map(|it| it.name).collect();
        (!intolerant.is_empty()).then(|| {
            warning(
                format!("{FENCED_TAINT} is not tolerated by {}; {harm}", names(intolerant)),
                format!("add {{key: {FENCED_TAINT}, operator: Exists}} to the tolerations {place}"),
            )
        })
    };
    let remarks = [
        check(
            &daemons,
            "one that is evicted stays down until its node has rejoined",
            "in the CephCluster's spec.placement.mon and spec.placement.osd. OSDs on PVCs take theirs from spec.storage.storageClassDeviceSets[].placement, and OpenShift Data Foundation's daemons from the StorageCluster",
        ),
        check(
            &plugins,
            "a fenced node that loses its plugin's pod cannot unmount its old volumes",
            "of ceph-csi's node plugins",
        ),
    ];
    let (daemons, plugins) =
        (count(daemons.len(), "Ceph daemon"), count(plugins.len(), "node plugin"));
    or_ok(remarks.into_iter().flatten(), format!("{daemons} and {plugins} tolerate {FENCED_TAINT}"))
}

pub fn force_detach(facts: &Facts) -> Judgement {
    let pods = read(&facts.controller_managers)?;
    if pods.is_empty() {
        return Err(format!(
            "{CONTROLLER_MANAGER} is not a pod here, as on a managed control plane or k3s; check that it runs with {NO_FORCE_DETACH}"
        ));
    }
    let forcing: Vec<_> = pods.iter().filter(|it| forces_detach(it)).map(Pod::name_any).collect();
    Ok(vec![if forcing.is_empty() {
        ok(format!("{CONTROLLER_MANAGER} runs with {NO_FORCE_DETACH}"))
    } else {
        warning(
            format!(
                "{} detaches a lost node's volumes 6 minutes after its pods are deleted, with no fence; that can corrupt data while a failover is held",
                names(forcing)
            ),
            format!(
                "run it with {NO_FORCE_DETACH}; other drivers' volumes then wait for the out-of-service taint"
            ),
        )
    }])
}

/// OpenShift has the flags inside a script. Of a repeated flag, the last counts.
fn forces_detach(pod: &Pod) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let arguments = containers.flat_map(|it| it.command.iter().chain(&it.args).flatten());
    let words = arguments.flat_map(|argument| argument.split_whitespace());
    let value = words.rev().find_map(|word| word.strip_prefix(NO_FORCE_DETACH));
    !value.is_some_and(|value| ["", "=1", "=t", "=true"].contains(&&*value.to_lowercase()))
}

pub fn kubelet_status_period(facts: &Facts) -> Judgement {
    facts.need("nodes")?;
    let periods = &facts.status_periods;
    periods.first_key_value().ok_or("no node is Ready")?;
    let known = periods.iter().filter_map(|(node, period)| Some((node, *period.as_ref().ok()?)));
    let slow: BTreeSet<_> = known.filter(|(_, period)| *period > SHORT_PERIOD).collect();
    let too_slow = slow.iter().map(|(_, period)| period).max().map(|longest| {
        warning(
            format!(
                "on {}, a moved RBD volume waits up to {longest:?} for the kubelet's next status update",
                names(slow.iter().map(|(node, _)| node))
            ),
            "in the kubelets' configuration, set nodeStatusUpdateFrequency: 1s and nodeStatusReportFrequency: 5m. The risk: each kubelet works out its status ten times as often, and without the second setting it writes its Node every second",
        )
    });
    let unread: Vec<_> =
        periods.iter().filter_map(|(node, period)| Some((node, period.as_ref().err()?))).collect();
    let untold = unread.first().map(|(_, why)| {
        let nodes = names(unread.iter().map(|(node, _)| node));
        unknown(format!("the kubelet's configuration cannot be read on {nodes}: {why}"))
    });
    let all_well = format!("at most {SHORT_PERIOD:?} on {}", count(periods.len(), "node"));
    or_ok(too_slow.into_iter().chain(untold), all_well)
}
