//! Hooks that fail, run out of time, are cancelled or are interrupted.

use model::policy::RestartCondition;

use super::hook_scene::*;
use super::*;

const CODE_3: HookFault = HookFault::Exited(Exit::Code(3));

#[test]
fn a_failure_before_the_start_ends_the_instance_and_spends_no_restart() {
    for hook in [Install, PreStart(0)] {
        let mut launch = with(1, std::slice::from_ref(&hook));
        launch.restart.condition = RestartCondition::None;
        let mut scene = Scene::prepared(&launch);
        let run = scene.fail(hook.clone()).number();
        assert_eq!(scene.cause(1), EndCause::HookFailed { run, hook: hook.clone(), fault: CODE_3 });
        assert_eq!((scene.state(1), scene.hooks().is_busy), (PinState::HookFailed, false));
        let at = Some(Timestamp(1000));
        assert_eq!(scene.activity(), Activity::Waiting(Hindrance::Retry { hook: hook.clone(), at }));
        scene.wait();
        assert_eq!((scene.failed().retry_at, scene.failed().line), (None, Some("at 0".into())));
        assert_eq!((scene.settle(), scene.hooks().failed, scene.instance(2).ready), (vec![hook], None, true));
        assert!(scene.record.hook_runs().contains(&run), "the instance that it ended still names it");
    }
}

#[test]
fn retries_double_from_a_second_to_five_minutes() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    for (before, seconds) in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].into_iter().enumerate() {
        scene.fail(Install);
        let (failed, at) = (scene.failed(), Some(Timestamp(scene.now + seconds * 1000)));
        assert_eq!((failed.failures as usize, failed.retry_at, scene.wake_up), (before + 1, at, at));
        scene.wait();
        scene.prepare(before as u64 + 2);
    }
    assert!(scene.record.hook_runs().len() <= 6);
}

#[test]
fn a_clock_that_was_set_back_costs_one_more_delay() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.at(50_000);
    scene.fail(Install);
    scene.at(0);
    assert_eq!(scene.wake_up, Some(Timestamp(1000)));
}

#[test]
fn in_a_rollout_nothing_is_retried_unasked() {
    let (mut scene, launch) = (Scene::empty(1), with(1, &[Install]));
    scene.roll([pin(1, &launch)]);
    scene.prepare(1);
    scene.fail(Install);
    scene.at(86_400_000);
    assert_eq!((scene.live(), scene.wake_up), (vec![], None));
    assert_eq!(scene.activity(), Activity::Waiting(Hindrance::Retry { hook: Install, at: None }));

    scene.order(SlotOrder::Resolve { run: HookNumber(9), retry: true });
    assert_eq!(scene.live(), [0; 0]);
    scene.resolved(true);
    scene.prepare(2);
    scene.fail(Install);
    scene.order(SlotOrder::Resolve { run: HookNumber(1), retry: true });
    assert_eq!((scene.live(), scene.failed().failures), (vec![], 2));
    scene.assign([pin(1, &launch)]);
    assert_eq!(scene.wake_up, Some(Timestamp(86_402_000)));
}

#[test]
fn no_retry_takes_a_hook_as_passed() {
    let mut scene = Scene::prepared(&with(1, &[Install, PreStart(0), PreStart(1)]));
    for (number, hook) in [(2, Install), (3, PreStart(0))] {
        scene.fail(hook);
        scene.resolved(false);
        assert_eq!(scene.hooks().failed, None);
        scene.prepare(number);
    }
    assert_eq!(scene.settle(), [PreStart(1)]);
}

#[test]
fn no_retry_overrules_a_retry_that_is_under_way() {
    for hook in [Install, PreStart(0)] {
        let mut scene = Scene::prepared(&with(1, std::slice::from_ref(&hook)));
        scene.fail(hook);
        scene.wait();
        scene.prepare(2);
        scene.done(Exit::Code(3));
        scene.resolved(false);
        assert_eq!(scene.operation(2), None);
        scene.commit();
        assert_eq!((scene.operation(2), scene.hooks().failed), (Some(Operation::Start), None));
    }
}

#[test]
fn a_failed_post_start_stops_its_instance_and_a_skip_lasts_for_one_start() {
    let mut scene = Scene::prepared(&with(1, &[PostStart(0), PostStart(1), PreStop(0)]));
    scene.spawn(1);
    for step in 0..2 {
        let (run, number) = (scene.fail(PostStart(step)).number(), step as u64 + 1);
        assert_eq!((scene.settle(), scene.state(1)), (vec![PreStop(0)], PinState::HookFailed));
        assert_eq!(scene.cause(number), EndCause::HookFailed { run, hook: PostStart(step), fault: CODE_3 });
        scene.resolved(false);
        scene.start(number + 1);
    }
    assert_eq!((scene.settle(), scene.instance(3).ready), (vec![], true));
    scene.exit(3, 1);
    scene.wait();
    assert_eq!(scene.settle(), [PostStart(0), PostStart(1)]);
}

#[test]
fn a_post_start_is_not_blamed_for_the_crash_of_its_instance() {
    let mut scene = Scene::prepared(&with(1, &[PostStart(0)]));
    scene.spawn(1);
    scene.exit(1, 1);
    assert!(scene.is_halting());
    scene.end_hook(Exit::Code(3));
    assert_eq!((scene.result(PostStart(0)), scene.hooks().failed), (HookResult::Interrupted, None));
    assert_eq!(scene.state(1), PinState::Restarting { at: Timestamp(100) });
}

#[test]
fn a_new_revision_gets_past_a_failure() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.fail(Install);
    scene.roll([exclusive(2, &with(2, &[Install, Upgrade]))]);
    assert_eq!((scene.hooks().failed, scene.settle()), (None, vec![Install]));
}

#[test]
fn a_slot_that_never_got_installed_has_nothing_to_remove() {
    let mut scene = Scene::prepared(&with(1, &[Install, Remove]));
    scene.fail(Install);
    scene.leave([], StopReason::Removed);
    assert!(scene.record.is_vacant() && scene.record.report().is_vacant());
}

#[test]
fn a_failed_upgrade_back_leaves_the_old_instance_serving_but_bars_a_new_one() {
    let old = with(1, &[Upgrade]);
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &with(2, &[Upgrade])), pin(1, &old)]);
    scene.prepare(2);
    scene.fail(Upgrade);
    scene.leave([pin(1, &old)], StopReason::Withdrawn);
    scene.fail(Upgrade);
    assert_eq!((scene.failed().pin, scene.instance(1).ready), (Generation(1), true));
    scene.exit(1, 1);
    scene.at(9000);
    assert_eq!((scene.state(1), scene.live()), (PinState::HookFailed, vec![]));
}

#[test]
fn a_failed_update_status_leaves_the_instance_serving_and_blocks_nothing() {
    let mut scene = Scene::settled(&with(1, &[UpdateStatus, PreStop(0), backup()]));
    scene.wait();
    scene.fail(UpdateStatus);
    assert_eq!((scene.instance(1).ready, scene.wake_up), (true, Some(Timestamp(INTERVAL + 1000))));
    scene.ask("a");
    scene.pass(backup());
    scene.wait();
    scene.pass(UpdateStatus);
    assert_eq!((scene.hooks().failed, scene.wake_up), (None, Some(Timestamp(2 * INTERVAL + 1000))));
}

#[test]
fn update_status_gives_way_to_any_other_failure() {
    let old = with(1, &[PostStart(0)]);
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &with(1, &[UpdateStatus])), pin(1, &old)]);
    scene.bring_up(2);
    scene.fail(UpdateStatus);
    scene.exit(1, 1);
    scene.wait();
    scene.start(3);
    scene.fail(PostStart(0));
    assert_eq!(scene.failed().hook, PostStart(0));
    scene.roll([pin(2, &with(1, &[UpdateStatus]))]);
    assert_eq!(scene.failed().hook, UpdateStatus);
}

#[test]
fn a_failed_pre_stop_is_recorded_and_the_stop_goes_on() {
    let mut scene = Scene::settled(&with(1, &[PreStop(0), PreStop(1)]));
    scene.leave([], StopReason::OnRequest);
    scene.see(1, Observation::Drained);
    scene.fail(PreStop(0));
    assert_eq!((scene.operation(1), scene.hook(), scene.hooks().failed), (STOP, None, None));
    assert_eq!(scene.result(PreStop(0)), HookResult::Failed(CODE_3));
}

#[test]
fn remove_is_given_up_after_three_tries() {
    let mut scene = Scene::settled(&with(1, &[Remove]));
    scene.leave([], StopReason::Removed);
    scene.exit(1, 0);
    for at in [1000, 3000] {
        scene.fail(Remove);
        let retry = Hindrance::Retry { hook: Remove, at: Some(Timestamp(at)) };
        assert_eq!((scene.activity(), scene.record.is_vacant()), (Activity::Waiting(retry), false));
        scene.wait();
    }
    scene.fail(Remove);
    assert_eq!((scene.record.is_vacant(), scene.hooks().failed, scene.wake_up), (true, None, None));
}

#[test]
fn a_hook_that_runs_out_of_time_is_halted_and_has_failed() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    assert_eq!(scene.wake_up, Some(Timestamp(TIMEOUT)));
    scene.wait();
    assert!(scene.is_halting());
    scene.end_hook(Exit::Code(0));
    assert_eq!(scene.failed().fault, HookFault::TimedOut(Millis(TIMEOUT)));
}

#[test]
fn a_hook_that_could_not_start_has_failed() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.see_hook(HookObservation::Ended(HookExit::CouldNotStart("no such file".into())));
    scene.commit();
    assert_eq!(scene.failed().fault, HookFault::CouldNotStart("no such file".into()));
}

#[test]
fn a_hook_whose_pin_leaves_is_cancelled_and_gone_before_the_next_instance_starts() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.roll([pin(2, &with(2, &[]))]);
    scene.prepare(2);
    assert_eq!((scene.is_halting(), scene.operation(2)), (true, None));
    scene.end_hook(Exit::Code(3));
    assert_eq!((scene.result(Install), scene.hooks().failed), (HookResult::Cancelled, None));
    assert_eq!((scene.operation(2), scene.record.launches().len()), (Some(Operation::Start), 1));
}

#[test]
fn changes_while_a_hook_is_halted_are_kept_and_do_not_put_its_end_off() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.roll([exclusive(2, &with(2, &[Install]))]);
    let halt = scene.record.hook_operation();
    for id in 3..6 {
        scene.at(id * 1000);
        scene.roll([exclusive(id, &with(id, &[Install]))]);
        assert_eq!(scene.record.hook_operation(), halt);
    }
    let exit = HookExit::Exited { exit: Exit::Code(3), at: Timestamp(1), line: None };
    scene.see_hook(HookObservation::Ended(exit));
    scene.commit();
    assert_eq!(scene.result(Install), HookResult::Cancelled);
    scene.prepare(2);
    assert_eq!(scene.run(Install).revision, RevisionNumber(5));
}

#[test]
fn a_change_between_two_steps_keeps_the_second_from_running() {
    let mut scene = Scene::prepared(&with(1, &[PreStart(0), PreStart(1)]));
    scene.done(Exit::Code(0));
    scene.leave([], StopReason::OnRequest);
    scene.commit();
    assert_eq!((scene.hook(), scene.result(PreStart(0))), (None, HookResult::Passed));
}

#[test]
fn an_interrupted_hook_is_queued_again_unblamed_until_it_brings_that_on_itself() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    for exit in [Exit::Signal(15), Exit::Unknown, Exit::Signal(1), Exit::Code(143)] {
        let number = scene.run(Install).number();
        scene.end_hook(exit);
        assert_eq!((scene.result(Install), scene.hooks().failed), (HookResult::Interrupted, None));
        assert_eq!((scene.hook(), scene.hooks().is_busy, scene.live()), (None, true, vec![1]));
        scene.wait();
        assert_eq!(scene.run(Install).number(), number.next());
    }
    scene.end_hook(Exit::Signal(2));
    assert_eq!(scene.failed().fault, HookFault::Exited(Exit::Signal(2)));
}

#[test]
fn a_hook_that_is_killed_is_excused_only_if_the_daemon_died_too() {
    let killed = HookResult::Failed(HookFault::Exited(Exit::Signal(9)));
    for (daemon_died, result) in [(true, HookResult::Interrupted), (false, killed)] {
        let mut scene = Scene::prepared(&with(1, &[Install]));
        if daemon_died {
            scene.record.recover();
        }
        scene.end_hook(Exit::Signal(9));
        assert_eq!(scene.result(Install), result);
    }
}

#[test]
fn interruptions_are_forgotten_once_the_hook_has_ended_by_itself() {
    let mut scene = Scene::settled(&with(1, &[UpdateStatus]));
    for _ in 0..3 {
        for _ in 0..3 {
            scene.wait();
            scene.end_hook(Exit::Signal(15));
        }
        scene.wait();
        scene.pass(UpdateStatus);
        assert_eq!((scene.hooks().failed, scene.activity()), (None, Activity::Idle));
    }
}

#[test]
fn a_pre_stop_that_is_always_lost_does_not_keep_its_instance() {
    let mut scene = Scene::settled(&with(1, &[PreStop(0)]));
    scene.leave([], StopReason::OnRequest);
    scene.see(1, Observation::Drained);
    for _ in 0..20 {
        scene.lose_hook();
        scene.wait();
    }
    scene.lose_hook();
    assert_eq!(scene.operation(1), STOP);
}
