//! What each daemon's token allows, and what the agent's mounts show.

pub mod account;

use anyhow::{Context, Result};
use picket_lab::{Lab, PICKET_NAMESPACE, Storage, scenario, wait_for};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE};
use account::{Account, HEALTHS};

const NODE_LABEL: &str = "nfd.node.kubernetes.io/node-name";
const BY_RBAC: &str = "cannot";

#[track_caller]
fn assert_refused(outcome: Result<String>, because: &str) {
    let error = outcome.expect_err(&format!("it was not refused with {because:?}")).to_string();
    assert!(error.contains("(Forbidden)") && error.contains(because), "{because:?}: {error}");
}

fn an_agent_writes_only_its_own_report(lab: &Lab, agent: &Account) -> Result<()> {
    let report = || json!({"report": {"cleanupError": "written by hand"}});
    assert!(agent.write_status("n2", report())?.contains("written by hand"));
    assert_refused(agent.write_status("n3", report()), "the agent of n2 may write only");
    assert_refused(Account::unbound(lab, "agent")?.write_status("n2", report()), "names no node");
    assert_refused(
        agent.patch(&format!("{HEALTHS}/n2"), &json!({"spec": {"rollCall": 1}})),
        BY_RBAC,
    );
    assert_refused(agent.kubectl("delete nodehealth/n2", &Value::Null), BY_RBAC);

    let with = |type_: &str, change: fn(&mut Vec<Value>, usize)| {
        let mut status = lab.get("nodehealth/n2")?["status"].take();
        let conditions = status["conditions"].as_array_mut().context("no conditions")?;
        let index = conditions.iter().position(|it| it["type"] == type_).context("not there")?;
        change(conditions, index);
        agent.write_status("n2", json!({"conditions": conditions}))
    };
    with("MountsHealthy", |all, it| all[it]["reason"] = json!("ByHand"))?;
    for outcome in [
        with("Fenceable", |all, it| all[it]["reason"] = json!("ByHand")),
        with("Witnessed", |all, it| drop(all.remove(it))),
        with("MountsHealthy", |all, it| all[it]["type"] = json!("Invented")),
        agent.write_status("n2", Value::Null),
    ] {
        assert_refused(outcome, "may change only the conditions");
    }
    Ok(())
}

fn an_agent_writes_only_its_own_node_feature(lab: &Lab, agent: &Account) -> Result<()> {
    lab.install_node_feature_crd()?;
    for node in lab.nodes() {
        let what = format!("-n {PICKET_NAMESPACE} nodefeature/picket-{node}");
        wait_for("the real agent's NodeFeature", DEADLINE, || lab.find(&what))?;
    }
    let write = |name: &str, node: &str, spec: Value| {
        agent.apply(&json!({
            "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
            "kind": "NodeFeature",
            "metadata": {"name": name, "namespace": PICKET_NAMESPACE, "labels": {NODE_LABEL: node}},
            "spec": spec,
        }))
    };
    write("picket-n2", "n2", json!({"labels": {"picket.feature.node.kubernetes.io/x": "true"}}))?;
    for (name, node) in
        [("picket-n3", "n3"), ("picket-n3", "n2"), ("picket-n2", "n3"), ("picket-n9", "n2")]
    {
        assert_refused(write(name, node, json!({})), "only the NodeFeature picket-n2");
    }
    for spec in [
        json!({"labels": {"feature.node.kubernetes.io/gpu": "true"}}),
        json!({"features": {"flags": {"cpu.cpuid": {"elements": {"AVX": {}}}}}}),
        json!({"features": {"attributes": {"system.name": {"elements": {"nodename": "n3"}}}}}),
    ] {
        assert_refused(write("picket-n2", "n2", spec), "may hold only labels under");
    }
    let own = format!("-n {PICKET_NAMESPACE} nodefeature/picket-n2");
    lab.patch(&own, &json!({"metadata": {"labels": {NODE_LABEL: "n3"}}}))?;
    assert_refused(write("picket-n2", "n2", json!({})), "only the NodeFeature picket-n2");
    Ok(())
}

fn the_fencer_writes_only_what_a_failover_needs(lab: &Lab, fencer: &Account) -> Result<()> {
    let take = |namespace: &str, name: &str| {
        let metadata = json!({"name": name, "namespace": namespace});
        lab.apply(&[
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}),
        ])?;
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        fencer.patch(&format!("{path}?dryRun=All"), &json!({"spec": {"holderIdentity": "other"}}))
    };
    for name in [
        "e8cd140a.openshift.io",
        "openshift-storage-rbd-csi-ceph-com-csi-addons",
        "external-attacher-leader-cephfs-csi-ceph-com",
    ] {
        take("default", name)?;
    }
    for (namespace, name) in [
        ("kube-system", "kube-scheduler"),
        ("kube-node-lease", "n2"),
        ("kube-node-lease", "node-csi-addons"),
    ] {
        assert_refused(take(namespace, name), "may write only its own Lease");
    }

    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let theirs = taint("example.com/theirs", "PreferNoSchedule");
    lab.patch("node/n3", &json!({"spec": {"taints": [theirs]}}))?;
    let set =
        |taints| fencer.patch("/api/v1/nodes/n3?dryRun=All", &json!({"spec": {"taints": taints}}));
    set(json!([theirs, taint("picket.dev/fenced", "NoSchedule")]))?;
    for taints in [
        json!([]),
        json!([theirs, taint("picket.dev/fenced", "NoExecute")]),
        json!([theirs, taint("node.kubernetes.io/out-of-service", "NoSchedule")]),
    ] {
        assert_refused(set(taints), "only NoSchedule taints");
    }

    let fence = |name: &str, cidr: &str| {
        let secret = json!({"name": "any", "namespace": "default"});
        let fence = json!({
            "apiVersion": "csiaddons.openshift.io/v1alpha1",
            "kind": "NetworkFence",
            "metadata": {"name": name},
            "spec": {"driver": "any", "fenceState": "Fenced", "cidrs": [cidr], "secret": secret, "parameters": {"clusterID": "any"}},
        });
        fencer.kubectl("create --dry-run=server --validate=false -f -", &fence)
    };
    fence("picket-any", "192.0.2.1/32")?;
    fence("picket-any", "2001:db8::1/128")?;
    assert_refused(fence("theirs", "192.0.2.1/32"), "named picket-*");
    assert_refused(fence("picket-any", "192.0.2.0/24"), "only single addresses");
    assert_refused(fence("picket-any", "2001:db8::/32"), "only single addresses");
    Ok(())
}

fn no_secret_can_be_read(lab: &Lab, account: &Account) -> Result<()> {
    let secret = lab.list("-n rook-ceph secrets")?.pop().context("the lab has no Secret")?;
    let name = secret["metadata"]["name"].as_str().context("it has no name")?;
    for words in [
        &format!("get -n rook-ceph secret/{name}"),
        &format!("get -n {PICKET_NAMESPACE} secrets"),
        "get secrets --all-namespaces",
        "get --raw /api/v1/secrets?watch=true",
        "get --raw /api/v1/nodes/n2/proxy/pods",
    ] {
        assert_refused(account.kubectl(words, &Value::Null), BY_RBAC);
    }
    // Nor by way of another pod, or of another account.
    for namespace in [PICKET_NAMESPACE, "rook-ceph", "kube-node-lease"] {
        let rules = account.kubectl(&format!("auth can-i --list -n {namespace}"), &Value::Null)?;
        for rule in rules.lines() {
            let resource = rule.split(' ').next().unwrap_or_default();
            let is_a_way = match resource.split('/').collect::<Vec<_>>()[..] {
                ["pods"] => ["create", "patch", "update", "*"].iter().any(|it| rule.contains(it)),
                ["pods", part] => !["status", "eviction"].contains(&part),
                _ => ["secrets", "serviceaccounts", "*", ".apps", ".batch", "rbac."]
                    .iter()
                    .any(|it| resource.contains(it)),
            };
            assert!(!is_a_way, "{rule}");
        }
    }
    Ok(())
}

fn the_agent_sees_only_volumes_of_the_kubelets_directory(lab: &Lab) -> Result<()> {
    let agent = format!("/proc/{}", lab.pid_of("n1", "picket-agent")?);
    let run = |script: String| lab.on("n1", &["sh", "-c", &script]);
    let seen = run(format!("cd {agent}/root/var/lib/kubelet && echo * plugins/*"))?;
    assert_eq!(seen.trim(), "plugins pods plugins/kubernetes.io");
    assert!(run(format!("cat {agent}/status"))?.contains("CapEff:\t0000000000000000"));

    // The threat model says that this still exposes other pods' tokens, and their volumes for writing.
    lab.start_writer("neighbour", Storage::Rbd, "n1")?;
    run(format!("test -s {agent}/root{}", account::token_path(lab, "fencer", "n1")?))?;
    let mounts = run(format!("cat {agent}/mountinfo"))?;
    for (place, mode) in [
        ("/pods", "ro"),
        ("/plugins/kubernetes.io", "ro"),
        ("/neighbour/mount", "rw"),
        ("/host/sys/fs/cgroup", "rw"),
    ] {
        assert!(mounts.contains(&format!("{place} {mode},")), "{place} is not {mode}: {mounts}");
    }
    Ok(())
}

#[test]
fn each_daemon_can_do_its_job_and_little_else() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let (agent, fencer) =
            (Account::of_pod(lab, "agent", "n2")?, Account::of_pod(lab, "fencer", "n1")?);
        an_agent_writes_only_its_own_report(lab, &agent)?;
        an_agent_writes_only_its_own_node_feature(lab, &agent)?;
        the_fencer_writes_only_what_a_failover_needs(lab, &fencer)?;
        no_secret_can_be_read(lab, &agent)?;
        no_secret_can_be_read(lab, &fencer)?;
        the_agent_sees_only_volumes_of_the_kubelets_directory(lab)
    })
}
