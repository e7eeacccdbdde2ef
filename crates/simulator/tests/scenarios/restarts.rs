use model::policy::RestartCondition::{Any, None as Never, OnFailure};
use model::policy::RestartPolicy;

use super::*;

fn with_restart(replicas: u32, change: impl FnOnce(&mut RestartPolicy)) -> Service {
    server("web", replicas).launch(|launch| change(&mut launch.restart))
}

fn exit_and_wait(world: &mut World, slot: u32, ms: u64) {
    world.exit("web", slot, 1);
    world.run_for(ms);
}

#[test]
fn the_condition_says_which_exits_are_restarted_and_force_recreate_fills_the_rest() {
    for (condition, running) in [(Any, "1:v1 2:v1"), (OnFailure, "2:v1"), (Never, "")] {
        let web = with_restart(2, |restart| restart.condition = condition);
        let mut world = deployed(&[&web]);
        world.exit("web", 1, 0);
        exit_and_wait(&mut world, 2, 600_000);
        assert_eq!(world.running("web"), running);
        assert_eq!(world.up_with(&[&web], |up| up.force_recreate = true), 0);
        assert_eq!(world.running("web"), "1:v1 2:v1");
    }
}

#[test]
fn a_restart_waits_for_its_delay() {
    let mut world = deployed(&[&with_restart(1, |restart| restart.delay = Some(Millis(700)))]);
    exit_and_wait(&mut world, 1, 1000);
    let runs = world.runs("web", "v1");
    assert_eq!(runs[1].started_at, runs[0].ended_at() + Millis(700));
}

#[test]
fn max_attempts_counts_per_slot_and_starts_over_with_a_new_release() {
    let web = with_restart(2, |restart| restart.max_attempts = 1);
    let mut world = deployed(&[&web]);
    for slot in [1, 1, 2] {
        exit_and_wait(&mut world, slot, 1000);
    }
    assert_eq!(world.running("web"), "2:v1");
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    exit_and_wait(&mut world, 1, 1000);
    assert_eq!(world.running("web"), "1:v2 2:v2");
}

#[test]
fn only_restarts_inside_the_window_count() {
    for (between, running) in [(400, ""), (600, "1:v1")] {
        let web = with_restart(1, |restart| (restart.max_attempts, restart.window) = (1, Some(Millis(500))));
        let mut world = deployed(&[&web]);
        exit_and_wait(&mut world, 1, between);
        exit_and_wait(&mut world, 1, 60_000);
        assert_eq!(world.running("web"), running);
    }
}

#[test]
fn a_slot_that_gave_up_stays_empty_until_the_same_file_is_submitted_again() {
    let web = with_restart(2, |restart| restart.condition = Never);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    exit_and_wait(&mut world, 2, 1000);
    world.inject(Fault::DaemonDies(Millis(100)));
    world.run_for(600_000);
    assert_eq!(world.running("web"), "1:v1");
    assert_eq!((world.up(&[&web]), world.running("web").as_str()), (0, "1:v1 2:v1"));
    assert_eq!((world.pids("web")[0], world.state().revisions.len()), (pids[0], 1));
}

#[test]
fn an_old_instance_restarts_on_its_own_revision_during_a_rollout_and_while_it_is_paused() {
    let web = on_failure(&server("web", 3), FailureAction::Pause);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::dies_after(4000))]);
    world.run_for(500);
    exit_and_wait(&mut world, 3, 1000);
    assert_eq!(world.running("web"), "1:v1 1:v2 2:v1 3:v1");
    assert_eq!(world.wait(), 4);
    exit_and_wait(&mut world, 2, 1000);
    assert_eq!((world.running("web").as_str(), world.runs("web", "v2").len()), ("1:v1 2:v1 3:v1", 1));
}

#[test]
fn restart_counts_outlast_a_rollback_and_a_crash_of_the_daemon() {
    let web = with_restart(1, |restart| restart.max_attempts = 2);
    let mut world = deployed(&[&web]);
    exit_and_wait(&mut world, 1, 1000);
    assert_eq!(world.up(&[&web.release("v2", CRASHES)]), 3);
    world.inject(Fault::DaemonDies(Millis(100)));
    for running in ["1:v1", ""] {
        exit_and_wait(&mut world, 1, 1000);
        assert_eq!(world.running("web"), running);
    }
}

#[test]
fn restarts_need_no_manager() {
    let mut world = deployed(&[&server("web", 1)]);
    world.inject(Fault::LinkBreaks(Millis::seconds(60)));
    exit_and_wait(&mut world, 1, 1000);
    assert_eq!((world.routes()[0].backends.len(), world.runs("web", "v1").len()), (1, 2));
}
