//! Picket's life on a cluster, by the commands of the manual.

use anyhow::{Result, ensure};
use picket_api::checks::NODE_CONDITION_PREFIX;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::installation::{argo_cd_health, commands};
use picket_lab::{
    Lab, Options, PICKET_NAMESPACE, Storage, Way, Writer, condition_is_true, holds_for, scenario,
    wait_until,
};
use serde_json::{Value, json};

use crate::by_hand::without_picket;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// The lab's own, which a search for Picket's name would find.
const OF_THE_LAB: [&str; 3] = ["lab.picket.dev", "picket-stand-ins", "picket-lab"];

/// Gives the nodes the image that the manual has the user build and push.
fn push_image(lab: &Lab) -> Result<()> {
    let build = commands("install", "Build the image")?.concat();
    let name = build.split_whitespace().find_map(|word| word.strip_prefix("IMAGE=")).unwrap();
    lab.load_picket_image(name)
}

fn observe(lab: &Lab) -> Result<()> {
    lab.with_rook(|| lab.follow("install", "Observe"))?;
    lab.shell("kubectl wait nodehealths --all --for condition=Witnessed --timeout 1m")?;
    for name in ["cephbackend/rook-ceph", "failoverpolicy/default"] {
        wait_until(&format!("Argo CD's check to pass {name}"), DEADLINE, || {
            Ok(argo_cd_health(&lab.get(name)?)?.0 == "Healthy")
        })?;
    }
    lab.wait_for_drill()?;
    expect::settle_quickly(lab)
}

/// The pods that are not being deleted. One on a node that is down never goes.
fn pods(lab: &Lab, component: &str) -> Result<Vec<Value>> {
    let selector = format!("app.kubernetes.io/component={component}");
    let mut pods = lab.list(&format!("-n {PICKET_NAMESPACE} pods -l {selector}"))?;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    Ok(pods)
}

fn wait_until_uninstalled(lab: &Lab) -> Result<()> {
    wait_until("the daemons to stop", DEADLINE, || {
        let pods = lab.list(&format!("-n {PICKET_NAMESPACE} pods"))?;
        Ok(pods.iter().all(|pod| pod["spec"]["nodeName"] == "n2"))
    })
}

/// In Observe, a failover that is asked for is recorded and no more.
fn only_observes(lab: &Lab, writers: &[Writer]) -> Result<()> {
    lab.apply(&[json!({
        "apiVersion": "picket.dev/v1", "kind": "Failover",
        "metadata": {"name": "observed"}, "spec": {"nodeName": "n2"},
    })])?;
    wait_until("the failover to be observed", DEADLINE, || {
        Ok(lab.latest_failover("n2")?.phase() == Phase::Observed)
    })?;
    assert!(expect::untouched(lab, writers)?);
    expect::nothing_fenced(lab)
}

/// Replaces both fencers while the failover waits for its fence.
fn upgrade_while_fencing(lab: &Lab, writers: &[Writer]) -> Result<()> {
    lab.set_key_caps(r#"allow command "osd blocklist ls""#)?;
    lab.power_off("n2")?;
    lab.wait_for_failover("n2", Phase::Fencing, "CannotAdd", DEADLINE)?;
    // A new value stands in for a new version. The manual's commands then have to keep it.
    lab.shell(&format!(
        "helm upgrade picket deploy/helm/picket -n {PICKET_NAMESPACE} --reuse-values --set logFormat=json"
    ))?;
    lab.follow("install", "Upgrade")?;
    let fencers = pods(lab, "fencer")?;
    assert_eq!(fencers.len(), 2);
    for fencer in fencers {
        let arguments = fencer["spec"]["containers"][0]["args"].to_string();
        assert!(arguments.contains("--log-format=json"), "{arguments}");
    }
    assert_eq!(lab.latest_failover("n2")?.phase(), Phase::Fencing);
    lab.serve_ceph_client()?;
    expect::moved_off("n2", writers, 1)?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE).map(drop)
}

fn still_fenced(lab: &Lab) -> Result<bool> {
    expect::only_fenced(lab, "n2")?;
    Ok(lab.has_taint("n2", FENCED_TAINT)?
        && lab.latest_failover("n2")?.phase() == Phase::Quarantined)
}

#[test]
fn a_failover_outlasts_an_upgrade_and_an_uninstall() -> Result<()> {
    scenario(Options { fence: Way::Monitors, ..without_picket() }, |lab| {
        push_image(lab)?;
        lab.follow("install", "Install the chart")?;
        observe(lab)?;
        let writers = lab.start_writers("n2")?;
        only_observes(lab, &writers)?;
        lab.follow("install", "Enforce")?;
        upgrade_while_fencing(lab, &writers)?;
        let failover = lab.latest_failover("n2")?.metadata.uid;

        lab.follow("uninstall", "With Helm")?;
        wait_until_uninstalled(lab)?;
        assert!(still_fenced(lab)?);
        let too_early = lab.follow("uninstall", "Remove every trace").unwrap_err().to_string();
        assert!(too_early.contains("Release these first: n2"), "{too_early}");
        // The node is still down, and the old agent's pod is still on it.
        lab.follow("install", "Install the chart")?;
        holds_for("the fence stands", LONG_ENOUGH, || still_fenced(lab))?;
        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        assert_eq!(lab.latest_failover("n2")?.metadata.uid, failover);
        assert_eq!(lab.failovers()?.len(), 2);
        lab.wait_for_rollout(PICKET_NAMESPACE)?;
        expect::clean_audits(&writers)
    })
}

/// Every object of the cluster that has Picket's name in it.
fn traces(lab: &Lab) -> Result<Vec<String>> {
    let kinds = lab.kubectl(&["api-resources", "--verbs=list", "--output=name"])?;
    let kinds: Vec<_> = kinds.lines().filter(|kind| !kind.starts_with("events")).collect();
    let mut objects = lab.list(&format!("--all-namespaces {}", kinds.join(",")))?;
    // Those of Kubernetes itself name the image, the taint and the pods, and expire.
    let events = lab.list("--all-namespaces events")?.into_iter();
    objects.extend(events.filter(|it| it["reportingComponent"].to_string().contains("picket")));
    let lab_folder = picket_lab::folder().display().to_string();
    let mut traces = Vec::new();
    for mut object in objects {
        object.pointer_mut("/status/images").map(Value::take);
        let text = object.to_string().replace(&lab_folder, "").to_lowercase();
        let text = OF_THE_LAB.iter().fold(text, |text, name| text.replace(name, ""));
        if let Some(word) = text.split('"').find(|word| word.contains("picket")) {
            traces.push(format!("{} {}: {word}", object["kind"], object["metadata"]["name"]));
        }
    }
    Ok(traces)
}

fn clear_the_nodes(lab: &Lab) -> Result<()> {
    // The fencer reopens the node after a while, and may have got that far.
    lab.patch("node/n2 --subresource=status", &json!({"status": {"allocatable": {"pods": "0"}}}))?;
    let has_conditions = |node: &Value| {
        node["status"]["conditions"].to_string().contains(&format!("\"{NODE_CONDITION_PREFIX}"))
    };
    let features = format!("-n {PICKET_NAMESPACE} nodefeatures");
    assert!(lab.list("nodes")?.iter().all(has_conditions));
    assert_eq!(lab.list(&features)?.len(), 3);

    lab.follow("uninstall", "Clear the Nodes")?;
    for node in lab.list("nodes")? {
        assert!(!has_conditions(&node), "{}", node["status"]["conditions"]);
        assert_eq!(node["status"]["allocatable"]["pods"], node["status"]["capacity"]["pods"]);
    }
    assert!(lab.list(&features)?.is_empty());
    Ok(())
}

#[test]
fn with_picket_gone_a_node_is_released_by_hand_and_no_trace_is_left() -> Result<()> {
    scenario(Options { fence: Way::Both, ..without_picket() }, |lab| {
        lab.install_node_feature_crd()?;
        push_image(lab)?;
        lab.follow("install", "With kustomize")?;
        observe(lab)?;
        lab.enforce()?;
        let writers = lab.start_writers("n2")?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;

        lab.follow("uninstall", "With kustomize")?;
        wait_until_uninstalled(lab)?;
        clear_the_nodes(lab)?;
        let too_early = lab.follow("uninstall", "Remove every trace").unwrap_err().to_string();
        assert!(too_early.contains("Release these first: n2"), "{too_early}");
        lab.power_on("n2")?;
        assert!(still_fenced(lab)?);

        let for_n2 =
            |heading| lab.shell(&format!("NODE=n2\n{}", commands("uninstall", heading)?.concat()));
        for command in for_n2("Lift a fence at the monitors")?.lines() {
            lab.ceph(&Vec::from_iter(command.split(' ').skip(1).map(|it| it.trim_matches('\''))))?;
        }
        for_n2("Lift a NetworkFence")?;
        for_n2("Let the node back in")?;
        expect::nothing_fenced(lab)?;
        lab.start_writer("afterwards", Storage::Rbd, "n2")?;
        expect::clean_audits(&writers)?;

        // What other stories would have left.
        lab.shell(
            "kubectl taint node n3 picket.dev/{fenced-address,ceph-unreachable}:NoSchedule
             kubectl label node n1 picket.dev/exclude=true
             kubectl annotate pod afterwards-0 fencer.picket.dev/retry-start=true
             kubectl annotate node n1 picket.dev/paused-until=2030-01-31T18:00:00Z",
        )?;
        assert!(!traces(lab)?.is_empty());
        lab.follow("uninstall", "Remove every trace")?;
        wait_until("every trace to be gone", DEADLINE, || {
            let traces = traces(lab)?;
            ensure!(traces.is_empty(), "{traces:#?}");
            Ok(true)
        })
    })
}

/// Makes the `kubernetes` Service a dead end on every node, and returns the address behind it.
fn break_the_service(lab: &Lab) -> Result<String> {
    let service = lab.get("service/kubernetes")?["spec"]["clusterIP"].take();
    let drop = format!("ip daddr {} drop", service.as_str().unwrap());
    let chain = |hook| format!("chain {hook}s {{ type filter hook {hook} priority raw; {drop}; }}");
    let table = format!("table ip broken {{ {}; {}; }}", chain("prerouting"), chain("output"));
    for node in lab.nodes() {
        lab.on(&node, &["nft", &table])?;
    }
    let endpoints = lab.get("endpointslice/kubernetes")?;
    Ok(endpoints["endpoints"][0]["addresses"][0].as_str().unwrap().to_owned())
}

#[test]
fn the_chart_takes_over_from_kustomize_and_uses_the_given_api_server() -> Result<()> {
    scenario(without_picket(), |lab| {
        push_image(lab)?;
        lab.follow("install", "With kustomize")?;
        lab.follow("uninstall", "With kustomize")?;
        wait_until("the daemons to stop", DEADLINE, || {
            Ok(lab.list(&format!("-n {PICKET_NAMESPACE} pods"))?.is_empty())
        })?;

        let host = break_the_service(lab)?;
        let chart = format!(
            "picket deploy/helm/picket -n {PICKET_NAMESPACE} --set image.repository=registry.example/picket"
        );
        lab.shell(&format!("helm install {chart} --take-ownership"))?;
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        wait_until("a fencer to run", DEADLINE, || {
            Ok(pods(lab, "fencer")?.iter().any(|pod| pod["status"]["phase"] == "Running"))
        })?;
        holds_for("no fencer gets through the Service", LONG_ENOUGH, || {
            Ok(!pods(lab, "fencer")?.iter().any(is_ready))
        })?;

        lab.shell(&format!("helm upgrade {chart} --set apiServer.host={host}"))?;
        lab.wait_for_rollout(PICKET_NAMESPACE)?;
        // That takes the fencer's orders and each agent's report, but no csi-addons, which is cut off.
        lab.shell("kubectl apply -f deploy/examples/rook-csi-addons.yaml")?;
        wait_until("every node to be Fenceable", DEADLINE, || {
            let healths = lab.list("nodehealths")?;
            Ok(healths.iter().filter(|it| condition_is_true(it, "Fenceable")).count() == 3)
        })
    })
}
