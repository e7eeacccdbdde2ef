use model::api::Steer;
use model::rollout::RolloutKind::{Restart, Start, Stop};

use super::*;

const MIGRATION: HookName = PreStart(0);

fn migrating(replicas: u32) -> Service {
    server("web", replicas).hook(MIGRATION, PASSES.takes(2000))
}

#[test]
fn it_runs_once_for_a_launch_and_no_other_slot_starts_meanwhile() {
    let web = migrating(3).with(|spec| spec.update.parallelism = 0);
    let mut world = World::default();
    world.begin(&[&web]);
    world.run_for(1000);
    assert_says(&world.waits("web").join("; "), "waiting for web.1 to run the service's pre_start");
    assert_eq!((world.running("web").as_str(), world.wait()), ("", 0));
    assert_eq!((world.scale("web", 0), world.scale("web", 4), world.slots(Restart, &[], None)), (0, 0, 0));
    assert_eq!((world.slots(Stop, &[], None), world.slots(Start, &[], None)), (0, 0));
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), world.ran(&MIGRATION).as_str()), (0, "1:v1 1:v2"));
}

#[test]
fn a_step_per_replica_runs_in_each_slot_but_not_after_a_crash_or_in_a_rollback() {
    let web = migrating(2).per_replica(0);
    let mut world = deployed(&[&web]);
    world.exit("web", 1, 1);
    assert_eq!(
        (world.up(&[&web.release("v2", GOOD)]), world.rollback(None), world.scale("web", 3)),
        (0, 0, 0)
    );
    assert_eq!(world.ran(&MIGRATION), "1:v1 2:v1 1:v2 2:v2 3:v1");
}

#[test]
fn a_rollback_runs_none_and_neither_does_the_same_update_again() {
    let (v1, v2) = (migrating(2).stop_first(), migrating(2).stop_first().release("v2", CRASHES));
    let mut world = deployed(&[&v1]);
    assert_eq!(world.up(&[&v2]), 3);
    world.behave("web", "v2", GOOD);
    assert_eq!((world.up(&[&v2]), world.slots(Stop, &[], None), world.rollback(None)), (0, 0, 0));
    assert_eq!((world.slots(Start, &[], None), world.ran(&MIGRATION).as_str()), (0, "1:v1 1:v2"));
}

#[test]
fn an_update_that_returns_to_an_earlier_launch_runs_it_again() {
    let web = migrating(2);
    let mut world = deployed(&[&web]);
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), world.up(&[&web])), (0, 0));
    assert_eq!(world.ran(&MIGRATION), "1:v1 1:v2 1:v1");
}

#[test]
fn with_no_slot_to_run_in_it_waits_for_the_first_that_starts() {
    let mut world = deployed(&[&migrating(0)]);
    assert_eq!((world.ran(&MIGRATION).as_str(), world.scale("web", 3)), ("", 0));
    assert_eq!((world.slots(Stop, &[], None), world.up(&[&migrating(3).release("v2", GOOD)])), (0, 0));
    assert_eq!(world.ran(&MIGRATION), "1:v1");
    assert_eq!((world.slots(Start, &["web"], Some("2-3")), world.slots(Start, &[], None)), (0, 0));
    assert_eq!(world.ran(&MIGRATION), "1:v1 2:v2");
}

#[test]
fn what_has_passed_outlasts_a_reload_and_the_revision_that_ran_it() {
    let web = migrating(1).hook(ConfigChanged, PASSES);
    let mut world = deployed(&[&web.config(0, Config::Good)]);
    for version in 1..=25 {
        assert_eq!(world.up(&[&web.config(version, Config::Good)]), 0);
    }
    assert_eq!(
        (world.scale("web", 0), world.scale("web", 2), world.ran(&MIGRATION).as_str()),
        (0, 0, "1:v1")
    );
}

#[test]
fn its_failure_fails_the_service_at_once_whatever_the_file_tolerates() {
    let web = migrating(3).with(|spec| (spec.update.max_failure_ratio, spec.max_attempts) = (1.0, 2));
    for (action, code) in
        [(FailureAction::Rollback, 3), (FailureAction::Continue, 3), (FailureAction::Pause, 4)]
    {
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&on_failure(&web, action).release("v2", GOOD).hook(MIGRATION, FAILS)]), code);
        assert_says(&world.summary(), "web.1 failed its pre_start step 1");
        assert_eq!((world.ran(&MIGRATION).as_str(), world.runs("web", "v2").len()), ("1:v1 1:v2 1:v2", 0));
    }
}

#[test]
fn a_step_that_passes_or_is_skipped_outside_a_rollout_is_not_run_by_the_next() {
    for retry in [true, false] {
        let web = server("web", 3).hook(MIGRATION, FAILS);
        let mut world = World::default();
        assert_eq!(world.up(&[&web]), 4);
        world.mend(&MIGRATION);
        world.resolve("web", 1, retry);
        run_until_running(&mut world, "web", "1:v1");
        assert_eq!((world.up(&[&web]), world.running("web").as_str()), (0, "1:v1 2:v1 3:v1"));
        assert_eq!(world.hook_runs(&MIGRATION).len(), 1 + usize::from(retry));
    }
}

#[test]
fn resume_lets_a_retry_that_is_under_way_finish() {
    let web = on_failure(&migrating(2).stop_first(), FailureAction::Pause);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD).hook(MIGRATION, FAILS.takes(9000).times(1))]), 4);
    run_until_in(&mut world, &MIGRATION, 3);
    assert_eq!((world.steer(Steer::Resume), world.ran(&MIGRATION).as_str()), (0, "1:v1 1:v2 1:v2"));
}

#[test]
fn a_newer_update_cancels_it_and_only_then_runs_its_own() {
    let stubborn = Script { ignores_signal: true, ..Script::HANGS };
    let web = migrating(2);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD).hook(MIGRATION, stubborn)]);
    run_until_in(&mut world, &MIGRATION, 2);
    assert_eq!(world.up(&[&web.release("v3", GOOD)]), 0);
    let runs = world.hook_runs(&MIGRATION);
    assert!(runs.len() == 3 && runs[1].halted_at.is_some() && runs[1].ended_at() <= runs[2].started_at);
}
