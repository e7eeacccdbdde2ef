use model::Millis;
use model::policy::{RestartCondition, RestartPolicy};
use model::spec::Completion;

use super::*;

fn with(condition: RestartCondition, delay: u64, max_attempts: u32, window: Option<u64>) -> Launch {
    let restart =
        RestartPolicy { condition, delay: Some(Millis(delay)), max_attempts, window: window.map(Millis) };
    Launch { restart, ..worker() }
}

#[test]
fn the_condition_decides_and_a_slot_that_gave_up_waits_for_a_new_pin() {
    use RestartCondition::{Any, None as Never, OnFailure};
    for (condition, code, restarts) in [
        (Any, 0, true),
        (Any, 1, true),
        (OnFailure, 0, false),
        (OnFailure, 1, true),
        (Never, 0, false),
        (Never, 1, false),
    ] {
        let launch = with(condition, 0, 0, None);
        let mut scene = Scene::running(&launch);
        scene.exit(1, code);
        assert_eq!(scene.cause(1), EndCause::Exited(Exit::Code(code)));
        if !restarts {
            scene.at(1_000_000);
            scene.assign([pin(1, &launch)]);
            assert_eq!((scene.state(1), scene.live()), (PinState::GaveUp, vec![]));
            scene.assign([pin(2, &launch)]);
        }
        assert_eq!((scene.live(), scene.instance(2).attempt), (vec![2], if restarts { 2 } else { 1 }));
    }
}

#[test]
fn the_delay_counts_from_the_failure_and_not_from_hearing_of_it() {
    let mut scene = Scene::running(&with(RestartCondition::Any, 100, 0, None));
    scene.at(70);
    scene.see(1, Observation::Exited { exit: Exit::Signal(9), at: Timestamp(10) });
    scene.at(109);
    assert_eq!(
        (scene.state(1), scene.wake_up),
        (PinState::Restarting { at: Timestamp(110) }, Some(Timestamp(110)))
    );
    scene.at(110);
    assert_eq!((scene.live(), scene.wake_up), (vec![2], None));
}

#[test]
fn a_replacement_whose_exit_is_heard_of_late_leaves_the_manager_time_to_withdraw_it() {
    // A longer delay has that time in it, and a file that asks for none gets none.
    for (delay, restarts_at) in [(100, Some(250)), (30, Some(180)), (5_000, Some(5_010)), (0, None)] {
        let launch = with(RestartCondition::Any, delay, 0, None);
        let mut scene = Scene::running(&launch);
        let hold_until = Some(Timestamp(60_000));
        scene.apply(Assignment { hold_until, ..scene.assignment([pin(1, &launch)]) });
        scene.at(150);
        scene.see(1, Observation::Exited { exit: Exit::Code(3), at: Timestamp(10) });
        assert_eq!(scene.live().is_empty(), restarts_at.is_some());
        assert_eq!(scene.wake_up, restarts_at.map(Timestamp));
    }
}

#[test]
fn a_clock_that_is_set_back_costs_one_delay_at_most() {
    let mut scene = Scene::running(&with(RestartCondition::Any, 100, 0, None));
    scene.at(1_000_000);
    scene.exit(1, 1);
    scene.at(5);
    assert_eq!(scene.wake_up, Some(Timestamp(105)));
}

#[test]
fn attempts_count_per_pin() {
    let launch = with(RestartCondition::Any, 0, 1, None);
    let mut scene = Scene::running(&launch);
    scene.exit(1, 1);
    scene.see(2, Observation::CouldNotStart("no such file".into()));
    assert_eq!(scene.state(1), PinState::GaveUp);
    scene.assign([pin(2, &launch)]);
    scene.bring_up(3);
    scene.exit(3, 1);
    assert_eq!(scene.live(), [4]);
}

#[test]
fn the_window_looks_back_from_the_failure() {
    for (at, state) in [(499, PinState::GaveUp), (500, PinState::Active)] {
        let mut scene = Scene::running(&with(RestartCondition::Any, 0, 1, Some(500)));
        scene.exit(1, 1);
        scene.bring_up(2);
        scene.at(60_000);
        scene.see(2, Observation::Exited { exit: Exit::Code(1), at: Timestamp(at) });
        assert_eq!(scene.state(1), state);
    }
}

#[test]
fn without_a_delay_restarts_back_off_until_an_instance_lasts() {
    let mut scene = Scene::running(&worker());
    let lifetimes = [0, 0, 0, 9_999, 0, 0, 0, 0, 0, 0, 0, 10_000, 0];
    let delays = (1..).zip(lifetimes).map(|(number, lifetime)| {
        scene.at(scene.now + lifetime);
        scene.exit(number, 1);
        let delay = scene.wake_up.unwrap().0 - scene.now;
        scene.at(scene.now + delay);
        scene.bring_up(number + 1);
        delay
    });
    assert_eq!(
        delays.collect::<Vec<_>>(),
        [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000, 100, 200]
    );
}

#[test]
fn completed_work_is_not_run_again() {
    for completion in [Completion::Allowed, Completion::Required] {
        let launch = Launch { completion, ..with(RestartCondition::Any, 0, 0, None) };
        let mut scene = Scene::running(&launch);
        scene.exit(1, 1);
        scene.bring_up(2);
        scene.exit(2, 0);
        scene.see(2, Observation::Lost);
        scene.assign([]);
        scene.assign([pin(1, &launch)]);
        assert_eq!(
            (scene.cause(2), scene.state(1), scene.live()),
            (EndCause::Completed, PinState::Completed, vec![])
        );
    }
}

#[test]
fn a_reboot_restarts_at_once_whatever_the_policy_and_spends_no_attempt() {
    let mut scene = Scene::running(&with(RestartCondition::None, 5000, 0, None));
    scene.see(1, Observation::Lost);
    assert_eq!((scene.cause(1), scene.live()), (EndCause::Lost, vec![2]));

    let mut scene = Scene::running(&with(RestartCondition::Any, 0, 1, None));
    scene.see(1, Observation::Lost);
    scene.bring_up(2);
    scene.exit(2, 1);
    assert_eq!(scene.live(), [3]);
}

#[test]
fn an_old_instance_that_crashes_during_a_rollout_returns_on_its_own_pin() {
    let old = with(RestartCondition::Any, 0, 0, None);
    let mut scene = Scene::running(&old);
    scene.assign([pin(2, &web()), pin(1, &old)]);
    scene.bring_up(2);
    let sibling = scene.instance(2).clone();
    scene.exit(1, 1);
    assert_eq!((scene.instance(3).revision, &**scene.record.launch(3).unwrap()), (RevisionNumber(1), &old));
    assert_eq!(scene.instance(2), &sibling);
}

#[test]
fn an_exit_that_is_told_twice_counts_once() {
    let mut scene = Scene::running(&worker());
    scene.exit(1, 1);
    let once = scene.record.clone();
    scene.exit(1, 1);
    assert_eq!(scene.record, once);
}
