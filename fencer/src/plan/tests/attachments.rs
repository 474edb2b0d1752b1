use picket_api::failover::Phase;

use super::world::World;
use crate::snapshot::Attachment;

fn attached(world: &mut World) {
    let finalizers = vec!["external-attacher/rbd".to_owned()];
    world.machine("n2").attachments =
        vec![Attachment { volume: "data".into(), finalizers, ..Default::default() }];
}

fn last_step(world: &World) -> (Phase, &str) {
    let last = world.status().timeline.last().unwrap();
    (last.phase, &last.reason)
}

#[test]
fn a_volume_is_not_called_released_while_it_is_attached() {
    let mut world = World::new(3);
    attached(&mut world);
    world.lose_n2();
    assert_eq!((world.deleted.len(), world.status().phase), (1, Phase::Evacuating));
    world.run(6);
    assert_eq!(last_step(&world), (Phase::Quarantined, "StillAttached"));
    world.machine("n2").attachments.clear();
    world.run(6);
    assert_eq!(last_step(&world), (Phase::Quarantined, "VolumesReleased"));
}

#[test]
fn a_deleted_nodes_attachment_is_taken_from_the_attacher_only_once_that_has_failed() {
    let mut world = World::new(3);
    attached(&mut world);
    world.delete_node("n2");
    world.run(20);
    assert!(world.machines["n2"].attachments[0].is_being_deleted);
    assert_eq!(last_step(&world), (Phase::Quarantined, "StillAttached"));
    world.machine("n2").attachments[0].detach_error = Some("not found".into());
    world.run(6);
    assert_eq!(
        (world.machines["n2"].attachments.len(), last_step(&world).1),
        (0, "VolumesReleased")
    );
}
