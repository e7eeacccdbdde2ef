use model::policy::FailureAction::{Continue, Pause, Rollback};
use model::policy::Order;
use model::rollout::{RolloutKind, RolloutState};

use super::*;

#[test]
fn a_failure_in_the_second_slot_takes_the_first_back_too() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[2]))]), 3);
    assert_eq!((world.running("web").as_str(), &world.pids("web")[1..]), ("1:v1 2:v1 3:v1", &pids[1..]));
    assert_eq!(world.up(&[&web.release("v3", GOOD)]), 0);
}

#[test]
fn going_back_follows_the_rollback_config_of_the_revision_it_restores() {
    let web = server("web", 4);
    let all_at_once =
        web.with(|spec| (spec.rollback.parallelism, spec.rollback.order) = (0, Some(Order::StopFirst)));
    let mut world = deployed(&[&all_at_once]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[4]))]), 3);
    let (restored, bad) = (&world.runs("web", "v1")[4..], world.runs("web", "v2"));
    assert_eq!(slots(restored), [1, 2, 3]);
    assert!(restored.iter().zip(&bad).all(|(old, bad)| old.started_at >= bad.ended_at()));
    assert!(restored[2].started_at < ready_at(&restored[0]));
}

/// Two of three slots have moved when the release fails, and by then the old one is broken too.
fn with_both_releases_broken(action: FailureAction) -> World {
    let web = server("web", 3).stop_first().with(|spec| spec.rollback.failure_action = action);
    let mut world = deployed(&[&web]);
    world.behave("web", "v1", CRASHES);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[2]))]), 4);
    world
}

#[test]
fn a_rollback_that_fails_stays_paused_and_is_never_itself_rolled_back() {
    for action in [Pause, Rollback] {
        let mut world = with_both_releases_broken(action);
        world.run_for(3_600_000);
        assert_eq!(world.rollout().state, RolloutState::Paused);
        assert_says(&world.summary(), "web.2 exited with code 3 after 12 ms; the rollback failed too");
        assert!(world.running("web").starts_with("1:v2"));
    }
}

#[test]
fn a_rollback_told_to_continue_restores_every_slot_and_does_not_claim_success() {
    let world = with_both_releases_broken(Continue);
    assert_eq!(world.rollout().state, RolloutState::Failed);
    assert!(world.state().slots.values().all(|slot| slot.current.unwrap().revision.0 == 1));
}

#[test]
fn a_paused_rollback_can_be_asked_for_until_it_works() {
    let mut world = with_both_releases_broken(Pause);
    for _ in 0..2 {
        assert_eq!(world.rollback(None), 4);
        assert_eq!((world.rollout().from.unwrap().0, world.rollout().to.0), (2, 1));
        assert_eq!(world.scale("web", 5), 2);
    }
    world.behave("web", "v1", GOOD);
    assert_eq!(world.rollback(None), 0);
    assert_eq!(world.running("web"), "1:v1 2:v1 3:v1");
}

#[test]
fn a_rollback_does_not_wait_for_ever_on_a_slot_that_never_moved() {
    let web = server("web", 3).stop_first();
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::dies_after(3000).in_slots(&[2]))]);
    world.run_until("two have moved", |world| world.runs("web", "v2").len() == 2);
    world.behave("web", "v1", Behaviour::NEVER_READY.in_slots(&[3]));
    world.exit("web", 3, 1);
    world.inject(Fault::LinkBreaks(Millis(4000)));
    assert_eq!(world.wait(), 3);
    assert_eq!(slots(&world.runs("web", "v1")[3..]), [3, 2, 1]);
}

#[test]
fn each_bare_rollback_goes_one_good_revision_further_back_and_keeps_the_scale() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    assert_eq!(world.up(&[&web.release("v3", CRASHES)]), 3);
    assert_eq!(world.up(&[&web.release("v4", GOOD)]), 0);
    assert_eq!(world.scale("web", 2), 0);
    for running in ["1:v2 2:v2", "1:v1 2:v1"] {
        assert_eq!((world.rollback(None), world.running("web").as_str()), (0, running));
    }
    assert_eq!(world.rollback(None), 2);
}

#[test]
fn a_bare_rollback_goes_to_the_origin_of_a_paused_or_failed_rollout() {
    for action in [Pause, Continue] {
        let web = on_failure(&server("web", 3), action);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
        assert_eq!(world.up(&[&web.release("v3", CRASHES.in_slots(&[2]))]), 4);
        assert_eq!((world.rollback(None), world.running("web").as_str()), (0, "1:v2 2:v2 3:v2"));
    }
}

#[test]
fn a_bare_rollback_in_the_first_batch_only_stops_that_batch() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(1000);
    assert_eq!((world.rollback(None), world.pids("web")), (0, pids));
}

#[test]
fn two_bare_rollbacks_at_once_are_one() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    let commands = [world.rollback_command(None), world.rollback_command(None)];
    let [first, second] = commands.map(|command| world.submit(command).unwrap().rollout);
    assert_eq!((first, world.wait(), world.running("web").as_str()), (second, 0, "1:v1 2:v1"));
}

#[test]
fn a_revision_that_was_rolled_back_is_kept_and_can_be_asked_for() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.times(1))]), 3);
    assert_eq!((world.rollback(Some(2)), world.running("web").as_str()), (0, "1:v2"));
    assert_eq!(world.rollback(Some(9)), 2);
}

#[test]
fn submitting_the_good_revision_again_is_a_rollback_with_no_canary() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    run_until_running(&mut world, "web", "1:v2 2:v2 3:v2");
    let plan = world.begin(&[&web]).plan;
    assert_eq!((plan.kind, plan.to.0, plan.services[0].canary), (RolloutKind::Rollback, 1, false));
    assert_eq!(world.wait(), 0);
    let restored = &world.runs("web", "v1")[3..];
    assert!(restored[2].started_at < ready_at(&restored[0]) + MONITOR);
}

#[test]
fn a_rollback_refills_a_slot_that_had_given_up() {
    let web =
        server("web", 2).launch(|launch| launch.restart.condition = model::policy::RestartCondition::None);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.stop_first()]), 0);
    world.exit("web", 2, 1);
    assert_eq!((world.rollback(None), world.running("web").as_str()), (0, "1:v1 2:v1"));
}
