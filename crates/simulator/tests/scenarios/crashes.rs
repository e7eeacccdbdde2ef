use planner::StackState;

use super::*;

/// Kills the daemon after each stored step in turn, and expects what happens with no kill.
fn sweep(old: &[&Service], new: &[&Service], code: u8) {
    let run = |crash: Option<Fault>| {
        let mut world = deployed(old);
        let steps = world.steps_stored();
        crash.into_iter().for_each(|fault| world.inject(fault));
        assert_eq!(world.up(new), code);
        world.come_to_rest();
        let services = || old.iter().chain(new).map(|service| service.name.as_str());
        let starts: Vec<_> = services().map(|service| world.runs(service, "v1").len()).collect();
        let running: Vec<_> = services().map(|service| world.running(service)).collect();
        (world.steps_stored() - steps, (world.summary(), starts, running))
    };
    let (steps, expected) = run(None);
    assert!(steps > 10);
    for steps in 1..=steps {
        for away in [Millis(1), Millis::seconds(20)] {
            let crash = Fault::DaemonDiesAfterSteps { steps, away };
            assert_eq!(run(Some(crash.clone())).1, expected, "{crash:?}");
        }
    }
}

#[test]
fn a_good_rollout_ends_the_same_wherever_the_daemon_dies() {
    let (db, web) = (worker("db", 2), server("web", 3).after("db"));
    sweep(&[&db, &web], &[&db.release("v2", GOOD), &web.replicas(4).release("v2", GOOD)], 0);
}

#[test]
fn a_bad_rollout_ends_the_same_wherever_the_daemon_dies() {
    let (db, web, extra) = (worker("db", 2), server("web", 3).after("db"), worker("extra", 1));
    sweep(&[&db, &web], &[&db.release("v2", GOOD), &extra, &web.release("v2", CRASHES.in_slots(&[2]))], 3);
}

#[test]
fn failures_and_what_they_are_divided_by_outlast_every_crash() {
    let web = server("web", 4).with(|spec| spec.update.max_failure_ratio = 0.4);
    sweep(&[&web], &[&web.release("v2", CRASHES.in_slots(&[1, 4]))], 3);
    sweep(&[&web], &[&web.release("v2", CRASHES.in_slots(&[4]))], 4);
}

#[test]
fn a_restart_of_the_daemon_does_not_cut_the_last_monitor_period_short() {
    let web = server("web", 1).no_canary();
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::dies_after(4000))]);
    run_until_running(&mut world, "web", "1:v2");
    world.inject(Fault::DaemonDies(Millis(100)));
    assert_eq!(world.wait(), 3);
}

#[test]
fn a_restart_of_the_daemon_does_not_release_a_held_successor() {
    let db = worker("db", 1).release("v1", Behaviour::IGNORES_SIGNAL);
    let mut world = deployed(&[&db]);
    world.begin(&[&db.release("v2", GOOD)]);
    world.run_for(1000);
    world.inject(Fault::DaemonDies(Millis(100)));
    world.run_for(8000);
    assert_eq!(world.running("db"), "1:v1");
    assert_eq!(world.waits("db"), ["waiting for db.1 to drain and stop"]);
    assert_eq!(world.wait(), 0);
}

#[test]
fn an_exit_while_the_daemon_was_away_is_known_and_restarted_after_what_is_left_of_its_delay() {
    let mut world = deployed(&[&server("web", 2).launch(|launch| launch.restart.delay = Some(Millis(3000)))]);
    let pids = world.pids("web");
    world.inject(Fault::DaemonDies(Millis(2000)));
    world.exit("web", 1, 7);
    world.run_for(10_000);
    let runs = world.runs("web", "v1");
    assert_eq!((runs.len(), runs[2].started_at), (3, runs[0].ended_at() + Millis(3000)));
    assert_eq!(world.pids("web")[1], pids[1]);
    assert_says(
        &world.state().events.values().next_back().unwrap().message,
        "web.1 on revision 1 exited with code 7",
    );
}

#[test]
fn an_instance_that_got_ready_while_the_daemon_was_away_has_not_missed_its_deadline() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::starts_in(2000))]);
    world.run_for(1000);
    world.inject(Fault::DaemonDies(Millis::seconds(600)));
    assert_eq!(world.wait(), 0);
}

#[test]
fn a_slot_that_could_not_be_started_while_the_daemon_was_away_has_not_missed_its_deadline() {
    let web = server("web", 1).with(|spec| spec.ready_deadline = Millis::seconds(3));
    let mut world = deployed(&[&web]);
    world.inject(Fault::DaemonDiesAfterSteps { steps: 3, away: Millis::seconds(30) });
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
}

#[test]
fn a_reboot_in_the_middle_of_a_rollout_is_not_held_against_the_release() {
    for away in [5, 600] {
        let web = server("web", 3);
        let mut world = deployed(&[&web]);
        world.begin(&[&web.release("v2", GOOD)]);
        world.run_for(2000);
        world.inject(Fault::Reboot(Millis::seconds(away)));
        assert_eq!((world.wait(), world.running("web").as_str()), (0, "1:v2 2:v2 3:v2"));
    }
}

#[test]
fn a_lost_or_restored_store_stops_nothing_until_a_person_says_down() {
    for is_lost in [true, false] {
        let web = server("web", 2);
        let mut world = deployed(&[&web]);
        let store = if is_lost { StackState::new(name("shop")) } else { world.state().clone() };
        assert_eq!(world.up(&[&web.replicas(3).release("v2", GOOD)]), 0);
        let pids = world.pids("web");
        world.replace_store(store);
        world.run_for(600_000);
        assert_eq!((world.up(&[&web]), world.pids("web")), (2, pids));
        world.down();
        assert_eq!(world.running("web"), "");
        assert_eq!((world.up(&[&web]), world.running("web").as_str()), (0, "1:v1 2:v1"));
    }
}

#[test]
fn a_store_restored_from_before_a_scale_down_fills_the_slot_again_when_asked() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    let copy = world.state().clone();
    assert_eq!(world.scale("web", 1), 0);
    world.replace_store(copy);
    assert_eq!((world.up(&[&web]), world.running("web").as_str()), (0, "1:v1 2:v1"));
}
