//! An API server that fails without a word is no evidence against a node.

use std::time::Duration;

use anyhow::Result;
use picket_lab::{
    ApiServer, Lab, Moment, Options, PICKET_NAMESPACE, Writer, condition_is_true, holds_for,
    scenario, wait_until,
};
use serde_json::Value;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// Beyond what it takes Kubernetes to find a node Unknown (50 s) and Picket to act on that (30 s).
const FREEZE: Duration = Duration::from_secs(90);
/// The node of the fencer's leader, and that of the writers.
const ON_SECOND: [&str; 2] = ["n1", "n2"];

fn heartbeats(lab: &Lab) -> Result<Vec<Value>> {
    let leases = lab.list("-n kube-node-lease leases")?;
    Ok(leases.into_iter().map(|mut lease| lease["spec"]["renewTime"].take()).collect())
}

/// A Failover outlives its cause, so one look after the recovery covers the whole outage.
fn recovers_with_nobody_fenced(lab: &Lab, writers: &[Writer]) -> Result<()> {
    let (before, now) = (heartbeats(lab)?, Moment::now());
    wait_until("every kubelet to be back", DEADLINE, || {
        let renewed = heartbeats(lab)?.iter().zip(&before).all(|(new, old)| new != old);
        Ok(renewed && lab.list("nodes")?.iter().all(|node| condition_is_true(node, "Ready")))
    })?;
    lab.wait_for_rollout(PICKET_NAMESPACE)?;
    holds_for("there is no Failover", LONG_ENOUGH, || Ok(lab.failovers()?.is_empty()))?;
    expect::nothing_fenced(lab)?;
    assert!(expect::untouched(lab, writers)?);
    for writer in writers {
        let [owner] = &writer.owners()?[..] else { panic!("{} was restarted", writer.name()) };
        assert!(owner.last.begun > now, "{} has stopped writing", writer.name());
    }
    Ok(())
}

fn freeze_both(lab: &Lab) -> Result<()> {
    ApiServer::BOTH.iter().try_for_each(|&it| lab.signal_api_server(it, "STOP"))?;
    holds_for("the API is silent", FREEZE, || {
        Ok(lab.kubectl(&["get", "--raw=/readyz", "--request-timeout=2s"]).is_err())
    })?;
    ApiServer::BOTH.iter().try_for_each(|&it| lab.signal_api_server(it, "CONT"))
}

fn lose_the_second(lab: &Lab) -> Result<()> {
    // Either replica may lead after the freeze.
    if !ON_SECOND.contains(&&*lab.fencer_leader()?.node) {
        lab.place_fencer(&["n1", "n3"])?;
        lab.wait_for_rollout(PICKET_NAMESPACE)?;
    }
    assert_eq!(lab.api_clients(ApiServer::Second)?, ON_SECOND);
    assert_eq!(lab.api_clients(ApiServer::First)?, ["n3"]);

    // Half of all new connections go to the dead server too, for as long as it is advertised.
    let balance = |servers| lab.nodes().iter().try_for_each(|node| lab.balance_api(node, servers));
    balance(&ApiServer::BOTH)?;
    assert!(lab.is_advertised(ApiServer::Second)?);
    lab.power_off_second_api_server()?;
    wait_until("the Service to drop the dead server", DEADLINE, || {
        Ok(!lab.is_advertised(ApiServer::Second)?)
    })?;
    balance(&[ApiServer::First])
}

#[test]
fn a_frozen_and_a_vanished_api_server_fence_nobody_and_a_real_loss_is_handled() -> Result<()> {
    let second_api_server_for = ON_SECOND.map(String::from).into();
    scenario(Options { second_api_server_for, ..expect::tuned() }, |lab| {
        let writers = lab.start_writers("n2")?;
        freeze_both(lab)?;
        recovers_with_nobody_fenced(lab, &writers)?;
        lose_the_second(lab)?;
        recovers_with_nobody_fenced(lab, &writers)?;

        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")
    })
}
