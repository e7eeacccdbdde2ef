use model::policy::FailureAction::{Continue, Pause};
use model::rollout::RolloutState;

use super::*;

#[test]
fn each_way_to_fail_is_rolled_back_with_its_cause_and_spares_the_other_slots() {
    let causes = [
        (CRASHES, "web.1 exited with code 3 after 12 ms"),
        (Behaviour::CANNOT_START, "web.1 could not start: no such file"),
        (Behaviour::NEVER_READY, "web.1 was not ready within 5 min"),
        (Behaviour::dies_after(4000), "web.1 exited with code 3 after 4 s"),
        (Behaviour::unhealthy_after(2000), "web.1 turned unhealthy"),
    ];
    for web in [server("web", 3), server("web", 3).stop_first(), server("web", 3).healthchecked()] {
        for (behaviour, cause) in causes {
            let mut world = deployed(&[&web]);
            let pids = world.pids("web");
            assert_eq!(world.up(&[&web.release("v2", behaviour)]), 3);
            assert_eq!(
                world.summary(),
                format!("rollout 2 failed and was rolled back to revision 1: {cause}")
            );
            assert_eq!(world.running("web"), "1:v1 2:v1 3:v1");
            assert_eq!(world.pids("web")[1..], pids[1..]);
        }
    }
}

#[test]
fn a_slot_that_never_gets_ready_shows_what_its_probe_said() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::NEVER_READY)]), 3);
    let failure = &world.rollout().failures[0];
    assert_eq!(failure.probe_output.as_deref(), Some("503 Service Unavailable"));
    assert_eq!(failure.instance, Some(world.runs("web", "v2")[0].id.clone()));
}

#[test]
fn a_server_that_exits_cleanly_has_failed() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD).stop_first()]);
    run_until_running(&mut world, "web", "1:v2");
    world.run_for(1000);
    world.exit("web", 1, 0);
    assert_eq!(world.wait(), 3);
}

#[test]
fn a_death_after_monitor_is_no_failure_but_success_waits_for_the_restart() {
    let web = server("web", 2).launch(|launch| launch.restart.delay = Some(Millis::seconds(20)));
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(7000).in_slots(&[1]).times(1))]), 0);
    assert_eq!(slots(&world.runs("web", "v2")), [1, 2, 1]);
    assert_eq!(world.routes()[0].backends.len(), 2);
}

#[test]
fn a_slot_that_dies_after_monitor_and_stays_down_fails_the_rollout() {
    let web =
        server("web", 2).launch(|launch| launch.restart.condition = model::policy::RestartCondition::None);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(7000).in_slots(&[1]))]), 3);
    assert_says(&world.summary(), "web.1 exited with code 3 after 7 s and is not restarted");
}

#[test]
fn failing_the_ready_check_for_a_moment_counts_inside_monitor_and_not_after() {
    for (after, code) in [(2000, 3), (7000, 0)] {
        let fate = rollwright_simulator::Fate::Stumbles { after: Millis(after), until: Millis(after + 500) };
        let web = server("web", 2);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", Behaviour { fate, ..GOOD }.in_slots(&[1]))]), code);
        assert_eq!(world.routes()[0].backends.len(), 2);
    }
}

#[test]
fn a_failed_first_deploy_leaves_running_what_started() {
    let mut world = World::default();
    let web = server("web", 3).release("v1", CRASHES.in_slots(&[2]));
    assert_eq!(world.up(&[&web]), 4);
    assert_says(&world.summary(), "no earlier revision to go back to: web.2 exited with code 3");
    world.run_for(1000);
    assert_eq!(world.routes()[0].backends.len(), 2);
    assert_eq!(world.rollback(None), 2);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
}

#[test]
fn pause_stops_at_the_failed_slot_however_long_it_is_left_and_however_often_it_is_asked() {
    let web = on_failure(&server("web", 3).stop_first(), Pause);
    let bad = web.release("v2", CRASHES);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    for _ in 0..2 {
        assert_eq!(world.up(&[&bad]), 4);
        world.run_for(600_000);
        assert_eq!(world.rollout().state, RolloutState::Paused);
        assert!(world.pids("web").ends_with(&pids[1..]));
        assert!(slots(&world.runs("web", "v2")).iter().all(|&slot| slot == 1));
    }
}

#[test]
fn the_same_file_tries_a_paused_rollout_again() {
    let web = on_failure(&server("web", 3), Pause);
    let flaky = web.release("v2", CRASHES.in_slots(&[2]).times(1));
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&flaky]), 4);
    assert_eq!(world.up(&[&flaky]), 0);
    assert_eq!((slots(&world.runs("web", "v2")), world.state().revisions.len()), (vec![1, 2, 2, 3], 2));
}

#[test]
fn continue_moves_every_stop_first_slot_and_ends_failed() {
    let web = on_failure(&server("web", 3).stop_first(), Pause);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES)]), 4);
    assert_eq!(world.up(&[&on_failure(&web, Continue).release("v3", CRASHES)]), 4);
    assert_eq!(world.rollout().state, RolloutState::Failed);
    assert_says(&world.summary(), "failure_action is continue");
    assert!(world.state().slots.values().all(|slot| slot.current.unwrap().revision.0 == 3));
}

#[test]
fn a_failed_start_first_slot_stays_on_its_old_instance() {
    let web = on_failure(&server("web", 3), Continue);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[2]))]), 4);
    assert_eq!((world.running("web").as_str(), world.pids("web")[1]), ("1:v2 2:v1 3:v2", pids[1]));
}

#[test]
fn the_action_fires_once_failures_exceed_the_ratio_and_not_when_they_meet_it() {
    for (ratio, code, tried) in [(0.4, 3, 3), (0.5, 4, 4)] {
        let web = server("web", 4).with(|spec| spec.update.max_failure_ratio = ratio);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[1, 3]))]), code);
        assert_eq!(world.runs("web", "v2").len(), tried);
    }
}

#[test]
fn going_back_after_alternate_failures_restores_the_three_slots_that_moved() {
    let web = server("web", 4).stop_first().with(|spec| spec.update.max_failure_ratio = 0.4);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[1, 3]))]), 3);
    assert_says(&world.summary(), "2 of 4 slots failed");
    let mut restored = slots(&world.runs("web", "v1")[4..]);
    restored.sort_unstable();
    assert_eq!(restored, [1, 2, 3]);
}

#[test]
fn a_tolerated_failure_ends_in_success_only_if_its_slot_has_recovered() {
    for (times, code) in [(1, 0), (usize::MAX, 4)] {
        let web = server("web", 4).stop_first().with(|spec| spec.update.max_failure_ratio = 0.3);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[1]).times(times))]), code);
        assert!(world.running("web").ends_with("2:v2 3:v2 4:v2"));
    }
}

#[test]
fn max_failed_slots_fires_on_reaching_its_count() {
    let web = server("web", 5).with(|spec| spec.max_failed_slots = Some(2));
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES)]), 3);
    assert_eq!(slots(&world.runs("web", "v2")), [1, 2]);
}

#[test]
fn a_slot_fails_only_when_it_has_used_up_max_attempts() {
    for behaviour in [CRASHES, Behaviour::NEVER_READY, Behaviour::unhealthy_after(1000)] {
        for (times, code) in [(2, 0), (3, 3)] {
            let web = server("web", 1).with(|spec| spec.max_attempts = 3);
            let mut world = deployed(&[&web]);
            assert_eq!(world.up(&[&web.release("v2", behaviour.times(times))]), code, "{behaviour:?}");
            assert_eq!(world.runs("web", "v2").len(), 3);
        }
    }
}

#[test]
fn a_service_that_misses_its_overall_deadline_is_rolled_back() {
    let web = server("web", 5).with(|spec| spec.deadline = Some(Millis::seconds(25)));
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::starts_in(10_000))]), 3);
    assert_says(&world.summary(), "web was not rolled within 25 s");
}

#[test]
fn a_failure_is_counted_before_the_next_slot_is_taken_up() {
    let web = server("web", 3).no_canary();
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::dies_after(150).in_slots(&[1]))]);
    // The manager hears at one go that the second slot is ready and that the first has died.
    world.run_until("two have started", |world| world.runs("web", "v2").len() == 2);
    world.inject(Fault::LinkBreaks(Millis(120)));
    assert_eq!(world.wait(), 3);
    assert!(!slots(&world.runs("web", "v2")).contains(&3));
}

#[test]
fn a_failure_inside_monitor_counts_however_late_it_is_heard_of() {
    for fault in [Fault::ReportsAreLate, Fault::LinkBreaks, Fault::DaemonDies, Fault::SupervisorIsAway] {
        let web = server("web", 1).no_canary();
        let mut world = deployed(&[&web]);
        world.begin(&[&web.release("v2", Behaviour::dies_after(4000).times(1))]);
        world.run_for(1000);
        world.inject(fault(Millis::seconds(60)));
        assert_eq!(world.wait(), 3);
        assert_says(&world.summary(), "web.1 exited with code 3 after 4 s");
    }
}
