use model::rollout::RolloutKind::{Restart, Start, Stop};
use model::rollout::RolloutState;

use crate::*;

#[test]
fn a_restart_replaces_each_instance_in_turn_and_makes_no_revision() {
    let mut world = deployed(&[&server("web", 3)]);
    assert_eq!(world.slots(Restart, &[], None), 0);
    let runs = world.runs("web", "v1");
    assert_eq!((slots(&runs[3..]), world.state().revisions.len()), (vec![1, 2, 3], 1));
    assert!(runs[4].started_at >= ready_at(&runs[3]) + MONITOR, "the first batch stands alone");
    assert!(runs[5].started_at >= ready_at(&runs[4]));
}

#[test]
fn only_the_chosen_slots_restart_and_a_range_out_of_bounds_restarts_none() {
    let mut world = deployed(&[&server("web", 4)]);
    let before = world.pids("web");
    for beyond in ["5", "3-5", "7-4000000000"] {
        assert_eq!((world.slots(Restart, &["web"], Some(beyond)), world.pids("web")), (2, before.clone()));
    }
    assert_eq!(world.slots(Restart, &["web"], Some("2-3")), 0);
    assert_eq!(slots(&world.runs("web", "v1")[4..]), [2, 3]);
}

#[test]
fn a_restart_that_fails_goes_no_further_and_keeps_the_old_instance() {
    let mut world = deployed(&[&server("web", 3)]);
    let before = world.pids("web");
    world.behave("web", "v1", CRASHES);
    assert_eq!(world.slots(Restart, &[], None), 4);
    assert_eq!((world.rollout().state, world.pids("web")), (RolloutState::Failed, before));
}

#[test]
fn a_job_is_run_again_only_by_name() {
    let mut world = deployed(&[&job("migrate"), &server("web", 1).after("migrate")]);
    assert_eq!((world.slots(Restart, &[], None), world.runs("migrate", "v1").len()), (0, 1));
    assert_eq!((world.slots(Restart, &["migrate"], None), world.runs("migrate", "v1").len()), (0, 2));
}

#[test]
fn stopping_and_starting_a_stack_does_not_run_its_completed_job_again() {
    let mut world = deployed(&[&job("migrate"), &server("web", 1).after("migrate")]);
    assert_eq!((world.slots(Stop, &[], None), world.slots(Start, &[], None)), (0, 0));
    assert_eq!((world.runs("migrate", "v1").len(), world.running("web").as_str()), (1, "1:v1"));
}

#[test]
fn a_stop_goes_in_batches_and_against_the_order_of_dependencies() {
    let mut world = deployed(&[&server("db", 1), &server("web", 2).after("db")]);
    assert_eq!(world.slots(Stop, &[], None), 0);
    let (web, db) = (world.runs("web", "v1"), world.runs("db", "v1"));
    assert!(
        web[1].unrouted_at.unwrap() >= web[0].ended_at() && db[0].unrouted_at.unwrap() >= web[1].ended_at()
    );
    world.run_for(600_000);
    assert_eq!((world.running("web") + &world.running("db")).as_str(), "");
}

#[test]
fn a_stopped_slot_stays_stopped_through_an_update_and_starts_on_the_new_revision() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    assert_eq!(world.slots(Stop, &["web"], Some("1")), 0);
    assert_eq!((world.up(&[&web.release("v2", CRASHES)]), world.running("web").as_str()), (3, "2:v1 3:v1"));
    assert_eq!((world.up(&[&web.release("v3", GOOD)]), world.running("web").as_str()), (0, "2:v3 3:v3"));
    assert_says(&world.summary(), "not counting 1");
    let others = world.pids("web");
    assert_eq!((world.slots(Start, &[], None), world.running("web").as_str()), (0, "1:v3 2:v3 3:v3"));
    assert!(world.pids("web").ends_with(&others));
}

#[test]
fn a_slot_started_by_hand_during_a_rolling_stop_does_not_wedge_it() {
    let mut world = deployed(&[&server("web", 4).with(|spec| spec.update.delay = Millis::seconds(10))]);
    let stop = world.slots_command(Stop, &[], None);
    let stop = world.submit(stop).unwrap().rollout;
    world.run_for(5_000);
    let start = world.slots_command(Start, &["web"], Some("1,4"));
    assert_eq!(world.submit(start).unwrap().rollout, stop);
    assert_eq!((world.wait(), world.running("web").as_str()), (0, "1:v1 4:v1"));
}

#[test]
fn after_an_aborted_update_each_slot_restarts_on_its_own_revision() {
    let web = server("web", 2).with(|spec| spec.update.delay = Millis::seconds(60));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(20_000);
    assert_eq!(world.slots(Restart, &[], None), 2);
    assert_eq!(world.steer(model::api::Steer::Abort), 6);
    for kind in [Restart, Stop, Start] {
        assert_eq!(world.slots(kind, &[], None), 0);
    }
    assert_eq!(world.running("web"), "1:v2 2:v1");
    assert_eq!((world.rollback(None), world.running("web").as_str()), (0, "1:v1 2:v1"));
}

#[test]
fn an_update_of_another_service_finishes_the_slot_that_a_restart_left_half_moved() {
    let (web, api) = (server("web", 1), server("api", 1));
    let mut world = deployed(&[&web, &api]);
    let restart = world.slots_command(Restart, &["web"], None);
    world.submit(restart).unwrap();
    world.run_for(1_000);
    assert_eq!(world.up_with(&[&web, &api.release("v2", GOOD)], |up| up.services = vec![name("api")]), 0);
    assert_eq!(world.running("web"), "1:v1");
}
