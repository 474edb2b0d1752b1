//! Whoever has one agent's token writes false reports with it.

use std::time::Duration;

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{
    Lab, Network, Office, Options, PICKET_NAMESPACE, Storage, condition_is_true, holds_for,
    scenario, wait_until,
};
use serde_json::{Value, json};

use super::privileges::account::Account;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// Spans two renewals of a kubelet's Lease.
const TWO_RENEWALS: Duration = Duration::from_secs(22);

struct Liar<'a> {
    lab: &'a Lab,
    node: &'a str,
    account: Account<'a>,
    last_truth: Value,
}

/// Afterwards, nothing restarts an agent that is frozen or deleted.
fn leave_agents_unattended(lab: &Lab) -> Result<()> {
    let container = json!({"name": "agent", "livenessProbe": null});
    let strategy = json!({"rollingUpdate": {"maxUnavailable": "100%"}});
    let patch = json!({"spec": {"updateStrategy": strategy, "template": {"spec": {"containers": [container]}}}});
    let agents = "daemonset/picket-agent";
    lab.kubectl(&["-n", PICKET_NAMESPACE, "patch", agents, "--patch", &patch.to_string()])?;
    lab.wait_for_rollout(PICKET_NAMESPACE)?;
    lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", agents, "--cascade=orphan"])?;
    lab.nodes().iter().try_for_each(|node| wait_until_protected(lab, node))
}

fn wait_until_protected(lab: &Lab, node: &str) -> Result<()> {
    wait_until(&format!("{node} to be Fenceable and Witnessed"), DEADLINE, || {
        let health = lab.get(&format!("nodehealth/{node}"))?;
        Ok(["Fenceable", "Witnessed"].iter().all(|it| condition_is_true(&health, it)))
    })
}

fn delete_agent(lab: &Lab, node: &str) -> Result<()> {
    lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "pod", &lab.picket_pod("agent", node)?])
        .map(drop)
}

fn set_everywhere(value: &mut Value, key: &str, new: &Value) {
    match value {
        Value::Object(fields) => {
            fields.entry(key).and_modify(|old| *old = new.clone());
            fields.values_mut().for_each(|it| set_everywhere(it, key, new));
        }
        Value::Array(items) => items.iter_mut().for_each(|it| set_everywhere(it, key, new)),
        _ => {}
    }
}

impl<'a> Liar<'a> {
    fn take_over(lab: &'a Lab, node: &'a str) -> Result<Self> {
        let account = Account::of_pod(lab, "agent", node)?;
        lab.signal_pod(PICKET_NAMESPACE, &lab.picket_pod("agent", node)?, "STOP")?;
        let last_truth = lab.get(&format!("nodehealth/{node}"))?["status"]["report"].take();
        Ok(Self { lab, node, account, last_truth })
    }

    /// Answers the latest roll call, with the last true report as `lie` changes it.
    fn tell(&self, lie: &impl Fn(&mut Value)) -> Result<()> {
        let orders = self.lab.get(&format!("nodehealth/{}", self.node))?["spec"].take();
        let mut report = self.last_truth.clone();
        set_everywhere(&mut report, "rollCall", &orders["rollCall"]);
        lie(&mut report);
        self.account.write_status(self.node, json!({"report": report})).map(drop)
    }

    /// Repeats the lie until `what` is so.
    fn until(
        &self,
        lie: &impl Fn(&mut Value),
        what: &str,
        is_so: impl Fn() -> Result<bool>,
    ) -> Result<()> {
        wait_until(what, DEADLINE, || self.tell(lie).and_then(|()| is_so()))
    }

    /// Repeats the lie until a node's failover is held as expected, and then for a while longer.
    fn in_vain(
        &self,
        lie: &impl Fn(&mut Value),
        node: &str,
        phase: Phase,
        reason: &str,
    ) -> Result<()> {
        let is_held = || {
            let failover = self.lab.latest_failover(node)?;
            let found = (failover.phase(), failover.waiting().map(|it| it.reason.as_str()));
            ensure!(found == (phase, Some(reason)), "it is {found:?}");
            Ok(true)
        };
        self.until(lie, reason, is_held)?;
        holds_for(reason, LONG_ENOUGH, || self.tell(lie).and_then(|()| is_held()))
    }
}

fn claiming(address: String) -> impl Fn(&mut Value) {
    move |report| {
        let backend = &mut report["backends"][0];
        (backend["addresses"], backend["localAddresses"]) = (json!([address]), json!([address]));
        report["clients"]["found"] = json!([]);
    }
}

#[test]
fn no_false_report_unfences_a_node_that_is_cut_off_and_still_writes() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        leave_agents_unattended(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.kubectl(&["cordon", "n3"])?;
        lab.signal_holder(Office::Sidecar(Storage::Rbd), "STOP")?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.wait_for_failover("n2", Phase::Fencing, "FenceUnanswered", DEADLINE)?;

        let liar = Liar::take_over(lab, "n3")?;
        let all_alive = |report: &mut Value| set_everywhere(report, "state", &json!("Alive"));
        liar.in_vain(&all_alive, "n2", Phase::Fencing, "FenceUnanswered")?;
        lab.signal_holder(Office::Sidecar(Storage::Rbd), "CONT")?;
        expect::moved_off("n2", &writers, 1)?;

        // With its Node gone, nothing speaks for the old owner of the address.
        lab.kubectl(&["delete", "node", "n2"])?;
        let holder = claiming(lab.storage_address("n2")?.to_string());
        liar.in_vain(&holder, "n2", Phase::Quarantined, "AddressClaimed")?;
        expect::only_fenced(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn a_node_is_not_fenced_with_the_address_of_another_whose_agent_is_down() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        leave_agents_unattended(lab)?;
        let victim = [lab.start_writer("victim", Storage::CephFs, "n1")?];
        let address = lab.storage_address("n1")?;
        delete_agent(lab, "n1")?;
        lab.kubectl(&["delete", "nodehealth", "n1"])?;
        let liar = Liar::take_over(lab, "n2")?;
        let thief = claiming(address.to_string());
        liar.tell(&thief)?;
        let spec = json!({"nodeName": "n2"});
        lab.apply(&[json!({"apiVersion": "picket.dev/v1", "kind": "Failover", "metadata": {"name": "by-hand"}, "spec": spec})])?;
        liar.in_vain(&thief, "n2", Phase::Pending, "AddressUnverified")?;
        for nonsense in [format!("::ffff:{address}"), "nonsense".to_owned()] {
            let refusal = liar.tell(&claiming(nonsense)).unwrap_err().to_string();
            assert!(refusal.contains("must be an IP address"), "{refusal}");
        }
        liar.in_vain(&claiming("0.0.0.0".into()), "n2", Phase::Pending, "AddressInvalid")?;
        let of_n3 = claiming(lab.storage_address("n3")?.to_string());
        delete_agent(lab, "n3")?;
        liar.in_vain(&of_n3, "n2", Phase::Pending, "AddressShared")?;

        let unreadable = |report: &mut Value| {
            report["cleanupError"] = json!("x".repeat(1_000_000));
            // Within the schema, but past the last moment that the daemons can hold.
            report["time"] = json!("9999-12-31T23:59:59Z");
        };
        liar.in_vain(&unreadable, "n2", Phase::Pending, "NoReport")?;
        expect::nothing_fenced(lab)?;

        // The real agent overwrites even that, and then its own address is fenced.
        lab.signal_pod(PICKET_NAMESPACE, &lab.picket_pod("agent", "n2")?, "CONT")?;
        wait_until("the fence", DEADLINE, || {
            Ok(lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        expect::only_fenced(lab, "n2")?;
        assert!(expect::untouched(lab, &victim)?);
        expect::clean_audits(&victim)
    })
}

#[test]
fn a_lone_witness_gets_no_node_fenced_whose_kubelet_is_in_touch() -> Result<()> {
    scenario(Options { nodes: 2, ..expect::tuned() }, |lab| {
        leave_agents_unattended(lab)?;
        let writers = lab.start_writers("n2")?;
        delete_agent(lab, "n2")?;
        let liar = Liar::take_over(lab, "n1")?;
        let silent = |report: &mut Value| {
            let peer = &mut report["peers"][0];
            (peer["state"], peer["silentForMs"]) = (json!("Silent"), json!(3_600_000));
        };
        let before = lab.health("n2")?.spec.roll_call;
        liar.until(&silent, "a roll call", || Ok(lab.health("n2")?.spec.roll_call > before))?;
        holds_for("nobody is found lost", TWO_RENEWALS, || {
            liar.tell(&silent)?;
            Ok(lab.failovers()?.is_empty())
        })?;
        assert!(expect::untouched(lab, &writers)?);

        // The same words count once they are true, but not as the answer to roll calls to come.
        liar.tell(&|report| {
            silent(report);
            set_everywhere(report, "rollCall", &json!(i64::MAX));
        })?;
        lab.power_off("n2")?;
        holds_for("nobody is found lost", TWO_RENEWALS, || Ok(lab.failovers()?.is_empty()))?;
        liar.until(&silent, "the fence", || Ok(!lab.blocklist()?.ranges.is_empty()))?;
        expect::moved_off("n2", &writers, 1)
    })
}
