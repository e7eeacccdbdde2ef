use model::limits::{KEPT_ENDED_INSTANCES, KEPT_EVENTS, KEPT_REVISIONS, KEPT_ROLLOUTS};

use super::*;

fn revisions(world: &World) -> Vec<u64> {
    world.state().revisions.keys().map(|number| number.0).collect()
}

#[test]
fn the_last_twenty_revisions_are_kept_and_rollback_stops_at_the_oldest() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    for number in 2..=25 {
        assert_eq!(world.up(&[&web.release(&format!("v{number}"), GOOD)]), 0);
    }
    assert_eq!(revisions(&world), (6..=25).collect::<Vec<_>>());
    assert_eq!((world.rollback(Some(5)), world.rollback(Some(6)), world.rollback(None)), (2, 0, 2));
}

#[test]
fn the_last_good_revision_outlives_any_number_of_bad_ones() {
    let web = server("web", 1).stop_first();
    let mut world = deployed(&[&web]);
    for number in 2..=110 {
        assert_eq!(world.up(&[&web.release(&format!("v{number}"), CRASHES)]), 3);
    }
    assert_eq!((revisions(&world)[0], revisions(&world).len()), (1, KEPT_REVISIONS + 1));
    assert_eq!((world.state().rollouts.len(), world.running("web").as_str()), (KEPT_ROLLOUTS, "1:v1"));
}

#[test]
fn a_crash_loop_fills_neither_the_events_nor_the_list_of_instances() {
    let mut world = deployed(&[&server("web", 1).launch(|launch| launch.restart.delay = Some(Millis(100)))]);
    world.behave("web", "v1", CRASHES);
    world.exit("web", 1, 1);
    world.run_until("it has crashed often", |world| world.state().events.keys().next() > Some(&50));
    assert_eq!(world.state().events.len(), KEPT_EVENTS);
    assert!(world.heard().slots.values().all(|slot| slot.instances.len() <= KEPT_ENDED_INSTANCES + 1));
}

#[test]
fn the_slots_of_a_removed_service_are_forgotten_with_its_last_revision() {
    let web = server("web", 1);
    let mut world = deployed(&[&worker("old", 1), &web]);
    for number in 2..=21 {
        assert_eq!(world.heard().slots.len(), 2);
        assert_eq!(
            world.up_with(&[&web.release(&format!("v{number}"), GOOD)], |up| up.remove_orphans = true),
            0
        );
        world.come_to_rest();
    }
    assert_eq!((world.state().slots.len(), world.heard().slots.len()), (1, 1));
}

#[test]
fn the_events_of_a_failed_update_tell_its_story_once() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES)]), 3);
    let events = world.state().events.values().filter(|event| event.rollout == Some(world.rollout().id));
    let story = [
        "rollout 2 is moving to revision 2",
        "web.1 moves to revision 2, in the first batch",
        "web.1 on revision 2 exited with code 3 after 12 ms",
        "web.1 failed: it exited with code 3 after 12 ms",
        "rollout 2 failed and is rolling back to revision 1: web.1 exited with code 3 after 12 ms",
        "rollout 2 failed and was rolled back to revision 1: web.1 exited with code 3 after 12 ms",
    ];
    assert_eq!(events.map(|event| event.message.as_str()).collect::<Vec<_>>(), story);
}
