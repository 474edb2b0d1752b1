//! A node reports what no agent would.

use picket_api::failover::{Phase, Trigger};
use serde_json::{Value, json};

use crate::plan::tests::world::World;

fn answer_every_roll_call_to_come(report: &mut Value) {
    match report {
        Value::Object(fields) => {
            fields.entry("rollCall").and_modify(|number| *number = json!(i64::MAX));
            fields.values_mut().for_each(answer_every_roll_call_to_come);
        }
        Value::Array(items) => items.iter_mut().for_each(answer_every_roll_call_to_come),
        _ => {}
    }
}

#[test]
fn a_roll_call_from_the_future_is_no_sign_of_life() {
    for liar in ["n1", "n2"] {
        let mut world = World::new(4);
        world.machine(liar).lie = answer_every_roll_call_to_come;
        world.run(1);
        world.machine(liar).agent_runs = false;
        world.lose_n2();
        assert_eq!(
            (world.failover().spec.trigger, world.state()),
            (Trigger::Silence, (Phase::Quarantined, "NodeAway"))
        );
    }
}

#[test]
fn a_roll_call_from_the_future_confirms_no_silence() {
    let mut world = World::new(3);
    world.machine("n1").lie = answer_every_roll_call_to_come;
    world.lose_n2();
    world.run(20);
    assert!(world.failovers().is_empty());
    assert!(world.snapshot.healths.values().all(|health| health.spec.roll_call < i64::MAX));
}

#[test]
fn a_report_that_cannot_be_read_counts_as_none_and_the_orders_stand() {
    let lies: [fn(&mut Value); 3] = [
        |report| report["backends"][0]["addresses"] = json!(["nonsense"]),
        |report| report["time"] = json!("9999-12-31T23:59:59Z"),
        |report| report["rollCall"] = json!(1e30),
    ];
    for lie in lies {
        let mut world = World::new(4);
        world.machine("n1").lie = lie;
        world.run(1);
        assert_eq!(world.condition("n1", "Fenceable"), "NoReport");
        world.machine("n3").address = "10.1.0.1".into();
        world.lose_n2();
        assert_eq!(world.condition("n3", "Fenceable"), "AddressShared");
        assert_eq!((world.status().phase, world.fenced().len()), (Phase::Quarantined, 1));
    }
}

#[test]
fn a_huge_report_swells_no_other_object() {
    let mut world = World::new(3);
    let huge = "é".repeat(100_000);
    let mut health = json!(world.snapshot.healths.get("n2"));
    let condition = json!({"type": "MountsHealthy", "status": huge, "reason": huge, "message": huge, "lastTransitionTime": "2030-01-01T00:00:00Z"});
    health["status"]["conditions"].as_array_mut().unwrap().push(condition);
    world.put(|s| &mut s.healths, health);
    world.request_failover("by-hand", "n2");
    world.machine("n2").clients.incomplete = Some(huge);
    world.run(3);
    assert_eq!(world.state(), (Phase::Quarantined, "ClientsUnknown"));
    let mirrored = json!(world.snapshot.nodes.get("n2").unwrap().own_conditions).to_string();
    for copy in [mirrored, json!(world.failover()).to_string()] {
        assert!(copy.contains("ééé") && copy.len() < 10_000, "{}", copy.len());
    }
}
