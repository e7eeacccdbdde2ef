use model::api::Steer::{Abort, Pause, Resume};
use model::rollout::RolloutState;

use crate::*;

const SLOW: Behaviour = Behaviour { startup: Millis::seconds(10), ..GOOD };

#[test]
fn a_pause_lets_the_slot_in_flight_finish_and_takes_up_no_other_until_resume() {
    let web = server("web", 3).no_canary();
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", SLOW)]);
    world.run_for(1_000);
    assert_eq!((world.steer(Pause), world.steer(Pause)), (5, 5));
    world.run_for(3_600_000);
    assert_eq!(world.running("web"), "1:v2 2:v1 3:v1");
    assert_eq!(world.up(&[&web.release("v2", SLOW)]), 5);
    assert_eq!((world.steer(Resume), world.steer(Resume)), (0, 0));
    assert_eq!((world.running("web").as_str(), world.rollout().id.0), ("1:v2 2:v2 3:v2", 2));
}

#[test]
fn time_paused_counts_toward_no_deadline() {
    let limit = Millis::seconds(8);
    let web = server("web", 1).with(|spec| (spec.ready_deadline, spec.deadline) = (limit, Some(limit)));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.no_canary().release("v2", SLOW)]);
    world.run_for(1_000);
    world.steer(Pause);
    world.run_for(8_000);
    assert_eq!((world.steer(Resume), world.running("web").as_str()), (0, "1:v2"));
}

#[test]
fn a_failure_during_a_pause_is_acted_on_at_resume() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::dies_after(2_000))]);
    world.run_for(1_000);
    world.steer(Pause);
    world.run_for(60_000);
    assert_eq!((world.rollout().state, world.rollout().failures.len()), (RolloutState::Paused, 1));
    assert_eq!((world.steer(Resume), world.running("web").as_str()), (3, "1:v1 2:v1"));
}

#[test]
fn resume_keeps_the_direction_of_a_rollout_that_was_going_back() {
    let web = server("web", 2).stop_first().no_canary();
    let mut world = deployed(&[&web]);
    world.behave("web", "v1", SLOW);
    world.begin(&[&web.release("v2", CRASHES.in_slots(&[2]))]);
    world.run_until("it turns back", |world| world.rollout().state == RolloutState::RollingBack);
    assert_eq!((world.steer(Pause), world.steer(Resume)), (5, 3));
    assert_eq!(world.running("web"), "1:v1 2:v1");
}

#[test]
fn resume_after_a_failure_tries_the_failed_slot_again() {
    let web = on_failure(&server("web", 3), FailureAction::Pause);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[2]).times(2))]), 4);
    assert_eq!((world.steer(Resume), world.steer(Resume)), (4, 0));
    assert_eq!(world.running("web"), "1:v2 2:v2 3:v2");
}

#[test]
fn a_rollout_that_starts_paused_touches_nothing() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    let (before, next) = (world.pids("web"), web.release("v2", GOOD));
    for _ in 0..2 {
        assert_eq!(world.up_with(&[&next], |up| up.paused = true), 5);
    }
    world.run_for(600_000);
    assert_eq!((world.pids("web"), world.rollout().id.0), (before, 2));
    assert_eq!((world.steer(Resume), world.running("web").as_str()), (0, "1:v2 2:v2"));
}

#[test]
fn abort_undoes_nothing_and_the_same_file_finishes_the_work() {
    let web = server("web", 3).with(|spec| spec.update.delay = Millis::seconds(60));
    let mut world = deployed(&[&web]);
    assert_eq!((world.steer(Abort), world.steer(Pause)), (2, 2));
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(20_000);
    assert_eq!((world.steer(Abort), world.steer(Abort)), (6, 6));
    world.run_for(600_000);
    assert_eq!(world.running("web"), "1:v2 2:v1 3:v1");
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), slots(&world.runs("web", "v2"))), (0, vec![1, 2, 3]));
}
