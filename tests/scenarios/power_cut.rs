//! The main job: a node loses power, its volumes fail over, and it rejoins.

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase, PodOutcome, Trigger};
use picket_lab::{Lab, Options, PICKET_NAMESPACE, Storage, scenario, wait_until};

use crate::expect::{self, DEADLINE};

fn metrics(lab: &Lab, component: &str, port: u16) -> Result<String> {
    let pod = lab.picket_pod(component, "n1")?;
    for path in ["/healthz", "/readyz"] {
        assert_eq!(lab.pod_get(PICKET_NAMESPACE, &pod, port, path)?.trim(), "ok");
    }
    lab.pod_get(PICKET_NAMESPACE, &pod, port, "/metrics")
}

fn assert_has_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|found| found == *line), "no {line} in\n{text}");
    }
}

#[test]
fn on_defaults_both_writers_resume_and_the_node_rejoins() -> Result<()> {
    scenario(Options::default(), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        assert!(lab.has_taint("n2", FENCED_TAINT)?);

        let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(failover.spec.trigger, Trigger::Silence);
        let pods = failover.status.unwrap().pods.into_iter().map(|pod| (pod.name, pod.outcome));
        assert_eq!(
            pods.collect::<Vec<_>>(),
            ["cephfs-0", "rbd-0"].map(|name| (name.to_owned(), PodOutcome::Moved))
        );
        assert_has_lines(
            &metrics(lab, "agent", 9741)?,
            &[
                &format!(
                    r#"picket_agent_ceph_address{{address="{}",backend="rook-ceph"}} 1"#,
                    lab.storage_address("n1")?
                ),
                r#"picket_agent_peer_state{peer="n2",state="Silent"} 1"#,
                r#"picket_agent_peer_state{peer="n3",state="Alive"} 1"#,
            ],
        );
        assert_has_lines(
            &metrics(lab, "fencer", 9742)?,
            &[
                r#"picket_failovers{phase="Quarantined"} 1"#,
                r#"picket_failover_waiting{node="n2",phase="Quarantined",reason="NodeAway"} 1"#,
                r#"picket_node_fenceable{node="n3",reason="AddressKnown"} 1"#,
                "picket_failover_release_seconds_count 1",
            ],
        );

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        let timeline = lab.latest_failover("n2")?.status.unwrap().timeline;
        let reasons: Vec<_> = timeline.iter().map(|entry| entry.reason.as_str()).collect();
        assert_eq!(
            reasons,
            [
                "NodeLost",
                "FenceRequested",
                "FenceConfirmed",
                "VolumesReleased",
                "NodeReturned",
                "ProvenClean",
                "Rejoined"
            ]
        );
        wait_until("an event for each step", DEADLINE, || {
            let events = lab.list("events --field-selector involvedObject.kind=Failover")?;
            Ok(reasons.iter().all(|reason| events.iter().any(|event| event["reason"] == *reason)))
        })?;
        // Ceph serves the node again.
        lab.start_writer("afterwards", Storage::CephFs, "n2")?;
        expect::clean_audits(&writers)
    })
}
