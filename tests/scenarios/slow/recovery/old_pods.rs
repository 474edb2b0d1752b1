//! `rejoin.stopOldPods`.

use anyhow::{Context, Result};
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Storage, Volume, Way, holds_for, scenario, wait_for, wait_until};
use serde_json::json;

use super::{idle_pod, running, set_rejoin};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};
use crate::slow::shapes::manifests::workload;

/// Answers from memory, as a database does from its cache.
const SERVER: &str = r"printf 'listen web\n mode http\n bind :8080\n http-request return status 200\n' >/dev/shm/web
    exec /usr/sbin/haproxy -db -n 16 -f /dev/shm/web";

/// Waits until the pod answers on n2, and returns how to ask it.
fn url_of(lab: &Lab, pod: &str) -> Result<String> {
    wait_for(&format!("{pod} to answer"), DEADLINE, || {
        let pod = lab.get(&format!("pod/{pod}"))?;
        assert_eq!(pod["spec"]["nodeName"].as_str().unwrap_or("n2"), "n2");
        let url =
            format!("http://{}:8080/", pod["status"]["podIP"].as_str().context("no address")?);
        lab.http_get("n2", &url).map(|_| Some(url))
    })
}

#[test]
fn an_old_primary_stops_while_its_node_is_cut_off_but_only_once_it_is_fenced() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        set_rejoin(lab, &json!({"stopOldPods": true, "cleanup": "Unmount"}))?;
        let volume = lab.prepare_writer("db", Volume::of(Storage::CephFs))?;
        lab.apply(&[
            workload("StatefulSet", "db", running(SERVER, volume.idle_pod_spec())),
            workload("StatefulSet", "bystander", running(SERVER, idle_pod(lab)?)),
        ])?;
        let (primary, bystander) = (url_of(lab, "db-0")?, url_of(lab, "bystander-0")?);
        let answers = |url: &str| lab.http_get("n2", url).is_ok();
        wait_until("the order", DEADLINE, || Ok(lab.health("n2")?.spec.stop_old_pods))?;

        // The switch dies.
        lab.nodes().iter().try_for_each(|node| lab.cut(node, &Network::BOTH))?;
        holds_for("both answer", 3 * LONG_ENOUGH, || Ok(answers(&primary) && answers(&bystander)))?;
        expect::pause(lab)?;
        lab.nodes().iter().try_for_each(|node| lab.heal(node))?;
        lab.wait_for_rollout(picket_lab::PICKET_NAMESPACE)?;
        lab.wait_until_protected()?;
        expect::nothing_fenced(lab)?;
        assert!(answers(&primary));

        expect::unpause(lab)?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        wait_until("the old primary to stop", DEADLINE, || Ok(!answers(&primary)))?;
        // Its kubelet still takes it for wanted, and tries again after 10 s.
        holds_for("only the bystander answers", 2 * LONG_ENOUGH, || {
            Ok(!answers(&primary) && answers(&bystander))
        })?;
        lab.heal("n2")?;
        expect::rejoined(lab, "n2")
    })
}
