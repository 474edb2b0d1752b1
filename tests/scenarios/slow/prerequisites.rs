//! The fencer names what it lacks, and recovers when it gets it.

use anyhow::{Context, Result, ensure};
use picket_fencer::prerequisites::OPERATIONAL;
use picket_lab::{Lab, PICKET_NAMESPACE, Run, holds_for, scenario, wait_until};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

const FENCERS: &str = "--selector=app.kubernetes.io/component=fencer";
const STATUS_FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";

fn fencers(lab: &Lab) -> Result<Vec<Value>> {
    lab.list(&format!("-n {PICKET_NAMESPACE} pods {FENCERS}"))
}

fn restart_fencers(lab: &Lab) -> Result<()> {
    lab.kubectl(&["delete", "pods", "-n", PICKET_NAMESPACE, FENCERS]).map(drop)
}

fn says(object: &Value, kind: &str, reason: &str, words: &str) -> Result<bool> {
    let conditions = object["status"]["conditions"].as_array().context("it has no conditions")?;
    let condition = conditions.iter().find(|it| it["type"] == kind).context("it is not there")?;
    let message = condition["message"].as_str().unwrap_or_default();
    ensure!(condition["reason"] == reason && message.contains(words), "it is {condition}");
    Ok(true)
}

/// Both replicas and the policy come to say so, and neither replica has crashed.
fn all_say(lab: &Lab, of_pods: &str, of_policy: &str, words: &str) -> Result<()> {
    wait_until(&format!("both fencers to say {of_pods}"), DEADLINE, || {
        let pods = fencers(lab)?;
        pods.iter().try_for_each(|pod| says(pod, OPERATIONAL, of_pods, words).map(drop))?;
        Ok(pods.len() == 2)
    })?;
    wait_until(&format!("the policy to say {of_policy}"), DEADLINE, || {
        let policy = lab.get("failoverpolicy/default")?;
        says(&policy, "Ready", of_policy, words)?;
        Ok(policy["status"]["ready"] == (of_policy == "Accepted"))
    })?;
    for pod in fencers(lab)? {
        let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
        assert_eq!(restarts.as_u64().unwrap_or(0), 0, "{pod}");
    }
    Ok(())
}

fn lacks(lab: &Lab, reason: &str, words: &str) -> Result<()> {
    all_say(lab, reason, reason, words)
}

fn recovers(lab: &Lab) -> Result<()> {
    all_say(lab, "Installed", "Accepted", "")?;
    lab.wait_for_rollout(PICKET_NAMESPACE)
}

/// As a user would who has only the image.
fn apply_printed_crds(lab: &Lab, program: &str) -> Result<()> {
    let pod = lab.picket_pod("agent", "n1")?;
    let crds = lab.kubectl(&["exec", "-n", PICKET_NAMESPACE, &pod, "--", program, "crds"])?;
    let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
    lab.admin_command("kubectl")?.args(apply).pipe(crds.as_bytes()).map(drop)
}

fn edit(lab: &Lab, object: &str, operations: Value) -> Result<()> {
    lab.kubectl(&["patch", object, "--type=json", "--patch", &operations.to_string()]).map(drop)
}

fn logs(lab: &Lab, selector: &str) -> Result<String> {
    lab.kubectl(&["logs", "-n", PICKET_NAMESPACE, selector, "--tail=-1"])
}

/// However often they retry, they have said it once.
fn logs_stay_quiet(lab: &Lab) -> Result<()> {
    let everything = || logs(lab, "--selector=app.kubernetes.io/name=picket");
    let before = everything()?;
    holds_for("nothing more is logged", 2 * LONG_ENOUGH, || {
        let now = everything()?;
        ensure!(now.lines().count() == before.lines().count(), "from\n{before}\nto\n{now}");
        Ok(true)
    })
}

#[test]
fn a_missing_or_older_crd_and_a_missing_permission_are_named() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        recovers(lab)?;
        let writers = lab.start_writers("n2")?;

        lab.kubectl(&["delete", "crd", "failovers.picket.dev"])?;
        restart_fencers(lab)?;
        lacks(lab, "CrdMissing", "failovers.picket.dev")?;
        logs_stay_quiet(lab)?;
        apply_printed_crds(lab, "/picket-fencer")?;
        recovers(lab)?;
        lab.place_fencer(&["n1", "n3"])?;

        let older = json!([{"op": "remove", "path": format!("{STATUS_FIELDS}/ceded")}]);
        edit(lab, "crd/failovers.picket.dev", older)?;
        lacks(lab, "CrdOutdated", "status.ceded")?;
        lab.power_off("n2")?;
        holds_for("it does nothing", LONG_ENOUGH, || Ok(lab.failovers()?.is_empty()))?;
        apply_printed_crds(lab, "/picket-agent")?;
        expect::moved_off("n2", &writers, 1)?;
        all_say(lab, "Installed", "Accepted", "")?;

        let role = lab.get("clusterrole/picket-fencer")?;
        let mut fewer = role["rules"].as_array().context("it has no rules")?.clone();
        fewer.retain(|rule| rule["resources"] != json!(["persistentvolumes"]));
        lab.patch("clusterrole/picket-fencer", &json!({"rules": fewer}))?;
        lacks(lab, "PermissionMissing", "list persistentvolumes")?;
        restart_fencers(lab)?;
        lacks(lab, "PermissionMissing", "list persistentvolumes")?;
        lab.patch("clusterrole/picket-fencer", &json!({"rules": role["rules"]}))?;
        all_say(lab, "Installed", "Accepted", "")?;
        expect::only_fenced(lab, "n2")
    })
}

#[test]
fn csi_addons_can_come_later_and_json_logs_carry_the_node_and_the_failover() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let crds = lab.kubectl(&["get", "crds", "--output=name"])?;
        for crd in crds.lines().filter(|name| name.ends_with(".csiaddons.openshift.io")) {
            lab.kubectl(&["delete", crd])?;
        }
        let backend_says = |reason: &str| {
            wait_until(&format!("the backend to say {reason}"), DEADLINE, || {
                says(&lab.get("cephbackend/rook-ceph")?, "Ready", reason, "")
            })
        };
        backend_says("CsiAddonsMissing")?;
        lab.upgrade_picket("logFormat=json")?;
        all_say(lab, "Installed", "NoBackend", "")?;
        backend_says("CsiAddonsMissing")?;
        let writers = lab.start_writers("n2")?;
        logs_stay_quiet(lab)?;

        lab.install_csi_addons()?;
        recovers(lab)?;
        lab.place_fencer(&["n1", "n3"])?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;

        let lines =
            |log: String| log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>();
        let failover = lab.latest_failover("n2")?;
        let said = lines(logs(lab, FENCERS)?)?;
        for step in failover.status.iter().flat_map(|status| &status.timeline) {
            let line = said
                .iter()
                .find(|line| line["reason"] == step.reason && line["kind"] == "Failover");
            let line = line.with_context(|| format!("{} is not in {said:#?}", step.reason))?;
            assert_eq!(
                (&line["node"], &line["failover"]),
                (&json!("n2"), &json!(failover.metadata.name))
            );
        }
        let said = lines(logs(lab, &lab.picket_pod("agent", "n3")?)?)?;
        assert!(!said.is_empty() && said.iter().all(|line| line["node"] == "n3"), "{said:#?}");
        Ok(())
    })
}
