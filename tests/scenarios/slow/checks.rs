//! What the agents find, as an operator sees it in the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use picket_api::checks::Problem;
use picket_api::failover_policy::CEPH_UNREACHABLE_TAINT;
use picket_lab::{
    Lab, MONITOR_ADDRESS, Network, PICKET_NAMESPACE, Storage, holds_for, scenario, wait_for,
    wait_until,
};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE};

/// Covers every periodic check of the agent, the MTU's too.
const IDLE: Duration = Duration::from_secs(20);

/// Waits for the condition on the Node, which comes by way of the agent and the fencer.
fn condition(lab: &Lab, node: &str, area: &str, status: &str, reason: &str) -> Result<String> {
    let type_ = format!("Picket{area}Healthy");
    wait_for(&format!("{type_} of {node} to be {status}, {reason}"), DEADLINE, || {
        let conditions = lab.get(&format!("node/{node}"))?["status"]["conditions"].take();
        let it = conditions
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["type"] == type_)
            .context("it has none")?;
        ensure!(it["status"] == status && it["reason"] == reason, "it is {it}");
        Ok(it["message"].as_str().map(str::to_owned))
    })
}

fn all_healthy(lab: &Lab, node: &str) -> Result<()> {
    ["Network", "StoragePath", "Mounts"]
        .iter()
        .try_for_each(|area| condition(lab, node, area, "True", "Healthy").map(drop))
}

fn findings(lab: &Lab, node: &str) -> Result<Vec<Problem>> {
    Ok(lab.health(node)?.status.and_then(|status| status.checks).context("no checks")?.findings)
}

fn is_tainted(lab: &Lab, node: &str) -> Result<bool> {
    lab.has_taint(node, CEPH_UNREACHABLE_TAINT)
}

fn expect_network(lab: &Lab, network: &Value) -> Result<()> {
    lab.patch("cephbackend/rook-ceph", &json!({"spec": {"network": network}}))
}

#[test]
fn faults_on_the_way_to_ceph_show_on_the_node_and_clear() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"taintWhenCephUnreachable": true}}))?;
        expect_network(lab, &json!({"cidr": "10.77.1.0/24", "mtu": 1500}))?;
        all_healthy(lab, "n2")?;

        lab.cut("n2", &[Network::Storage])?;
        assert!(
            condition(lab, "n2", "StoragePath", "False", "NoCarrier")?.contains("link storage")
        );
        wait_until("n2 to be tainted", DEADLINE, || is_tainted(lab, "n2"))?;
        assert!(findings(lab, "n2")?.iter().any(|it| it.reason == "AllMonitorsUnreachable"));
        condition(lab, "n2", "Network", "True", "Healthy")?;
        // Now most nodes cannot reach Ceph, and there would be nowhere better for a pod.
        lab.cut("n3", &[Network::Storage])?;
        wait_until("the taint to go", DEADLINE, || Ok(!is_tainted(lab, "n2")?))?;
        for node in ["n2", "n3"] {
            lab.heal(node)?;
            all_healthy(lab, node)?;
        }

        lab.on("switch", &["ip", "link", "set", "n3-storage", "mtu", "1400"])?;
        assert!(
            condition(lab, "n3", "StoragePath", "False", "MtuBlackHole")?
                .contains(&MONITOR_ADDRESS.to_string())
        );
        lab.on("switch", &["ip", "link", "set", "n3-storage", "mtu", "1500"])?;
        all_healthy(lab, "n3")?;

        expect_network(lab, &json!({"vlanID": 250}))?;
        let message = condition(lab, "n3", "StoragePath", "False", "VlanMissing")?;
        assert!(
            message.contains("VLAN 250 is missing")
                && message.contains("links are: cluster, storage."),
            "{message}"
        );
        expect_network(lab, &Value::Null)?;
        all_healthy(lab, "n3")?;
        assert!(lab.failovers()?.is_empty());
        Ok(())
    })
}

#[test]
fn a_blocklisted_volume_is_named_to_its_users_and_leaves_the_node_healthy() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.start_writer("bystander", Storage::Rbd, "n2")?;
        let victim = lab.start_writer("victim", Storage::CephFs, "n2")?;
        let agent = lab.picket_pod("agent", "n2")?;
        let has_metric = |line: &str| {
            Ok(lab.pod_get(PICKET_NAMESPACE, &agent, 9741, "/metrics")?.contains(line))
        };
        wait_until("a healthy volume", DEADLINE, || {
            has_metric(r#"persistent_volume="victim"} 1"#)
        })?;
        all_healthy(lab, "n2")?;

        let sessions: Value = serde_json::from_str(&lab.ceph(&[
            "tell",
            "mds.0",
            "client",
            "ls",
            "--format=json",
        ])?)?;
        lab.ceph(&["tell", "mds.0", "client", "evict", &format!("id={}", sessions[0]["id"])])?;
        condition(lab, "n2", "Mounts", "True", "SomeVolumesSick")?;
        for (kind, name) in [("Pod", victim.pod().as_str()), ("PersistentVolumeClaim", "victim")] {
            wait_until(&format!("an event on the {kind}"), DEADLINE, || {
                let events = lab.list(&format!("events --field-selector reason=ClientBlocklisted,involvedObject.kind={kind},involvedObject.name={name}"))?;
                Ok(events.iter().any(|event| {
                    event["message"]
                        .as_str()
                        .is_some_and(|it| it.contains("claim default/victim, pod default/victim-0"))
                }))
            })?;
        }
        let [finding] = &findings(lab, "n2")?[..] else { panic!("not one finding") };
        assert_eq!(
            (finding.reason.as_str(), finding.subject.as_str()),
            ("ClientBlocklisted", "victim")
        );
        assert!(
            has_metric(r#"persistent_volume="victim"} 0"#)?
                && has_metric(r#"persistent_volume="bystander"} 1"#)?
        );

        lab.kubectl(&["delete", "statefulset", "victim"])?;
        lab.unmount_cephfs("n2")?;
        all_healthy(lab, "n2")?;
        assert!(!has_metric("victim")?);
        Ok(())
    })
}

fn checks_off(lab: &Lab) -> Result<Vec<String>> {
    let checks = lab.health("n2")?.status.and_then(|status| status.checks).context("no checks")?;
    Ok(checks.checks_off.into_iter().map(|off| off.check).collect())
}

#[test]
fn an_idle_agent_is_quiet_finds_nfd_late_and_is_missed_when_it_is_gone() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.start_writer("busy", Storage::Rbd, "n2")?;
        all_healthy(lab, "n2")?;
        let version = || Ok::<_, anyhow::Error>(lab.health("n2")?.metadata.resource_version);
        wait_until("the report to have the volume and its client", DEADLINE, || {
            let health = lab.get("nodehealth/n2")?;
            Ok(health["status"]["checks"]["counts"]["volumes"] == 1
                && health["status"]["report"]["clients"]["podVolumes"].is_array())
        })?;
        let idle = version()?;
        holds_for("nothing is written", IDLE, || Ok(version()? == idle))?;
        let log =
            lab.kubectl(&["-n", PICKET_NAMESPACE, "logs", &lab.picket_pod("agent", "n2")?])?;
        assert!(!log.contains("NodeFeature") && !log.contains("ERROR"), "{log}");

        lab.install_node_feature_crd()?;
        let label = |status: &str| {
            wait_for(&format!("a NodeFeature that says {status}"), DEADLINE, || {
                let feature = lab.get(&format!("-n {PICKET_NAMESPACE} nodefeature/picket-n2"))?;
                Ok((feature["spec"]["labels"]["picket.feature.node.kubernetes.io/storage-path-healthy"] == status).then_some(feature))
            })
        };
        let feature = label("true")?;
        assert_eq!(feature["metadata"]["labels"]["nfd.node.kubernetes.io/node-name"], "n2");
        assert_eq!(
            feature["metadata"]["ownerReferences"][0]["uid"],
            lab.get("node/n2")?["metadata"]["uid"]
        );
        assert_eq!(feature["spec"]["features"], lab.get("nodehealth/n2")?["status"]["features"]);
        expect_network(lab, &json!({"mtu": 9000}))?;
        label("false")?;
        expect_network(lab, &Value::Null)?;

        assert!(checks_off(lab)?.contains(&"DeviceRead".to_owned()));
        lab.upgrade_picket("agent.privileged=true")?;
        wait_until("a privileged agent to read devices", DEADLINE, || {
            Ok(!checks_off(lab)?.contains(&"DeviceRead".to_owned()))
        })?;
        all_healthy(lab, "n2")?;

        lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "daemonset", "picket-agent"])?;
        ["Network", "StoragePath", "Mounts"]
            .iter()
            .try_for_each(|area| condition(lab, "n2", area, "Unknown", "AgentGone").map(drop))
    })
}

/// Stages 50 FUSE mounts whose daemon, `sleep`, never answers.
const HANG_MOUNTS: &str = r#"
for n in $(seq 50); do
    staged=/var/lib/kubelet/plugins/kubernetes.io/csi/hung.example/$n
    mkdir -p "$staged/globalmount"
    echo '{"driverName": "hung.example", "volumeHandle": "hung-'"$n"'"}' >"$staged/vol_data.json"
    exec {fd}<>/dev/fuse
    mount -i -c -t fuse -o "fd=$fd,rootmode=40000,user_id=0,group_id=0,allow_other" hung "$staged/globalmount"
done
setsid -f sleep infinity </dev/null >/dev/null 2>&1"#;

#[test]
fn with_fifty_hung_mounts_the_agent_still_answers_roll_calls() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.on("n2", &["bash", "-ec", HANG_MOUNTS])?;
        assert!(
            condition(lab, "n2", "Mounts", "False", "MostVolumesSick")?
                .contains("has not answered")
        );
        wait_until("all 50 to be found", DEADLINE, || Ok(findings(lab, "n2")?.len() == 50))?;
        for _ in 0..3 {
            let number = lab.health("n2")?.spec.roll_call + 1;
            lab.patch("nodehealth/n2", &json!({"spec": {"rollCall": number}}))?;
            let asked = Instant::now();
            wait_until("a whole answer", DEADLINE, || {
                let health = lab.health("n2")?;
                let report = health.report().context("no report")?;
                let clients = report.clients.as_ref().filter(|it| it.incomplete.is_none());
                Ok(clients.is_some_and(|it| it.roll_call == number)
                    && report.peers.iter().all(|it| it.roll_call == number))
            })?;
            println!("answered within {:?}", asked.elapsed());
        }
        Ok(())
    })
}
