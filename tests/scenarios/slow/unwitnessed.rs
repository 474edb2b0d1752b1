//! A node is lost while no agent runs.

use anyhow::Result;
use picket_api::failover::{Phase, Trigger};
use picket_lab::{PICKET_NAMESPACE, Storage, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE};

#[test]
fn with_no_agent_to_witness_it_the_loss_is_still_noticed() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.patch(
            "failoverpolicy/default",
            &json!({"spec": {"triggers": {"unwitnessed": "10s"}}}),
        )?;
        let writers = lab.start_writers("n2")?;
        let bare = [lab.start_writer("bare", Storage::Rbd, "n2")?];
        lab.kubectl(&["delete", "statefulset", "bare", "--cascade=orphan"])?;
        // A finalizer keeps the pod in the API, and must not keep its volume attached.
        lab.patch("pod/rbd-0", &json!({"metadata": {"finalizers": ["lab.picket.dev/held"]}}))?;
        lab.kubectl(&[
            "-n",
            PICKET_NAMESPACE,
            "delete",
            "daemonset",
            "picket-agent",
            "--cascade=foreground",
        ])?;
        lab.power_off("n2")?;

        let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(failover.spec.trigger, Trigger::Unwitnessed);
        let left = failover
            .status
            .unwrap()
            .pods
            .into_iter()
            .filter_map(|pod| Some((pod.name, pod.why?.reason)));
        assert_eq!(left.collect::<Vec<_>>(), [("bare-0".to_owned(), "NoController".to_owned())]);
        assert!(expect::untouched(lab, &bare)?);
        assert!(lab.get("node/n2")?["status"]["volumesInUse"].to_string().contains("volume-bare"));
        let held = lab.get("pod/rbd-0")?;
        assert_eq!(held["status"]["phase"], "Failed");
        assert!(picket_lab::condition_is_true(&held, "DisruptionTarget"));
        wait_until("the held pod's volume to be detached", DEADLINE, || {
            Ok(lab.list("volumeattachments")?.len() == bare.len())
        })?;
        lab.patch("pod/rbd-0", &json!({"metadata": {"finalizers": null}}))?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")
    })
}
