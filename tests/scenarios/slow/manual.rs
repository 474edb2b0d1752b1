//! What an operator can do.

use anyhow::Result;
use picket_api::failover::{Phase, Trigger};
use picket_lab::scenario;
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "picket.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
fn a_healthy_node_is_fenced_by_hand_and_a_dead_one_released_by_hand() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        // So that both go to n3, which is the next to fail.
        lab.kubectl(&["cordon", "n1"])?;
        lab.apply(&[
            object("Failover", "by-hand", json!({"nodeName": "n2"})),
            object("Failover", "typo", json!({"nodeName": "n22"})),
        ])?;
        expect::moved_off("n2", &writers, 1)?;
        lab.wait_for_failover("n22", Phase::Aborted, "NodeNotFound", DEADLINE)?;
        lab.unmount_cephfs("n2")?;
        expect::rejoined(lab, "n2")?;

        lab.power_off("n3")?;
        expect::moved_off("n3", &writers, 2)?;
        let failover = lab.wait_for_failover("n3", Phase::Quarantined, "NodeAway", DEADLINE)?;
        lab.kubectl(&["delete", "failover", &failover.metadata.name.unwrap()])?;
        let adopted = lab.wait_for_failover("n3", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(adopted.spec.trigger, Trigger::Adopted);
        expect::only_fenced(lab, "n3")?;

        lab.patch(
            &format!("failover/{}", adopted.metadata.name.unwrap()),
            &json!({"spec": {"override": "NodeIsOff"}}),
        )?;
        expect::released(lab, "n3")?;
        expect::clean_audits(&writers)
    })
}
