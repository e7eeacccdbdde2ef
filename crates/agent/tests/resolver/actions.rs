//! Actions: their queue, what they wait for, and what ends them.

use model::hook_run::ActionOrder;
use model::limits::{KEPT_ACTIONS, QUEUED_ACTIONS};

use super::hook_scene::*;
use super::*;

fn ended(number: u64, result: HookResult) -> ActionState {
    ActionState::Ended(HookNumber(number), result)
}

#[test]
fn actions_run_in_order_and_once_each() {
    let mut scene = Scene::settled(&with(1, &[backup()]));
    ["a", "b", "a"].into_iter().for_each(|request| scene.ask(request));
    assert_eq!(
        (scene.action("a"), scene.action("b")),
        (ActionState::Running(HookNumber(1)), ActionState::Queued)
    );
    assert!(!scene.hooks().is_busy);
    let order = scene.fail(backup());
    assert_eq!((order.arguments, order.instance), (vec!["a".to_owned()], Some(scene.record.id(1))));
    assert_eq!(scene.pass(backup()).arguments, ["b"]);
    scene.ask("b");
    assert_eq!(scene.action("a"), ended(1, HookResult::Failed(HookFault::Exited(Exit::Code(3)))));
    assert_eq!((scene.hook(), scene.hooks().failed, scene.hooks().runs), (None, None, vec![]));
}

#[test]
fn lifecycle_hooks_come_before_actions_and_actions_before_update_status() {
    let mut scene = Scene::prepared(&with(1, &[Install, PostStart(0), UpdateStatus, backup()]));
    scene.ask("a");
    scene.pass(Install);
    scene.spawn(1);
    scene.ask("b");
    scene.pass(PostStart(0));
    scene.see(1, Observation::Ready);
    assert_eq!(scene.settle(), [backup(), backup(), UpdateStatus]);
}

#[test]
fn the_queue_and_the_history_are_bounded() {
    let mut scene = Scene::settled(&with(1, &[backup()]));
    scene.ask("first");
    scene.settle();
    (0..100).for_each(|number| scene.ask(&number.to_string()));
    assert_eq!(scene.action("99"), refused("it has 8 actions queued already"));
    assert_eq!(scene.action("first"), ended(1, HookResult::Passed));
    assert_eq!(scene.settle().len(), 1 + QUEUED_ACTIONS);
    assert_eq!(scene.hooks().actions.len(), KEPT_ACTIONS);
    assert_eq!(scene.action("8"), ended(10, HookResult::Passed));
}

#[test]
fn an_action_never_sees_a_half_installed_slot() {
    let mut scene = Scene::prepared(&with(1, &[Install, backup()]));
    scene.ask("waits");
    assert_eq!(scene.action("waits"), ActionState::Queued);
    scene.fail(Install);
    scene.ask("late");
    for request in ["waits", "late"] {
        assert_eq!(scene.action(request), refused("its install hook has failed"));
    }
}

#[test]
fn the_slot_is_closed_to_actions_from_when_an_upgrade_is_owed() {
    let old = with(1, &[Upgrade, backup()]);
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &with(2, &[Upgrade, backup()])), pin(1, &old)]);
    scene.ask("a");
    assert_eq!((scene.operation(2), scene.hook()), (Some(Operation::Prepare), None));
    scene.prepare(2);
    scene.lose_hook();
    assert_eq!((scene.hook(), scene.action("a")), (None, ActionState::Queued));
    scene.wait();
    scene.pass(Upgrade);
    scene.spawn(2);
    assert_eq!(scene.run(backup()).instance, Some(scene.record.id(2)));
}

#[test]
fn an_action_is_refused_where_it_could_never_run() {
    let mut scene = Scene::settled(&with(1, &[]));
    scene.ask("a");
    assert_eq!(scene.action("a"), refused("its revision 1 has no action backup"));
    scene.leave([], StopReason::OnRequest);
    scene.ask("b");
    assert_eq!(scene.action("b"), refused("it is stopped"));

    let mut scene = Scene::empty(1);
    scene.assign([pin(1, &with(1, &[backup()]))]);
    scene.ask("c");
    scene.see(1, Observation::CouldNotStart("no bundle".into()));
    assert_eq!(scene.action("c"), refused("it has yet to be installed"));
}

#[test]
fn an_interrupted_action_is_not_run_again_and_leaves_a_hooks_failure_standing() {
    let mut scene = Scene::empty(1);
    scene.roll([pin(1, &with(1, &[PreStart(0), backup()]))]);
    scene.prepare(1);
    scene.fail(PreStart(0));
    let failed = scene.failed();
    scene.ask("a");
    assert_eq!(scene.run(backup()).instance, None);
    scene.restart();
    scene.lose_hook();
    assert_eq!(
        (scene.action("a"), scene.hook(), scene.wake_up),
        (ended(2, HookResult::Interrupted), None, None)
    );
    scene.ask("b");
    scene.pass(backup());
    assert_eq!((scene.failed(), scene.state(1)), (failed, PinState::HookFailed));
}

#[test]
fn a_planned_replacement_waits_for_a_running_action() {
    for reason in [StopReason::Replaced, StopReason::Restarted] {
        let launch = with(1, &[backup()]);
        let mut scene = Scene::settled(&launch);
        scene.ask("a");
        scene.ask("b");
        scene.leave([exclusive(2, &launch)], reason);
        assert_eq!((scene.instance(1).ready, scene.hooks().is_busy), (true, true));
        scene.at(50);
        scene.pass(backup());
        assert_eq!((scene.instance(1).state, scene.hook()), (InstanceState::Draining, None));
        assert_eq!(scene.hooks().free_since, Some(Timestamp(50)));
        scene.exit(1, 0);
        scene.start(2);
        assert_eq!(scene.run(backup()).instance, Some(scene.record.id(2)));
    }
}

#[test]
fn any_other_stop_cancels_an_action() {
    let launch = with(1, &[backup()]);
    let stops: [&dyn Fn(&mut Scene); 3] = [
        &|scene| scene.leave([], StopReason::OnRequest),
        &|scene| scene.leave([exclusive(2, &launch)], StopReason::RolledBack),
        &|scene| scene.see(1, Observation::Unhealthy { output: "sick".into() }),
    ];
    for stop in stops {
        let mut scene = Scene::settled(&launch);
        scene.ask("a");
        stop(&mut scene);
        assert_eq!((scene.is_halting(), scene.instance(1).ready), (true, false));
        scene.end_hook(Exit::Signal(15));
        assert_eq!(scene.action("a"), ended(1, HookResult::Cancelled));
    }
}

#[test]
fn a_person_can_cancel_an_action_that_waits_or_runs() {
    let mut scene = Scene::settled(&with(1, &[backup()]));
    ["a", "b"].into_iter().for_each(|request| scene.ask(request));
    for request in ["unknown", "b"] {
        scene.order(SlotOrder::CancelAction { request: request.into() });
        assert!(!scene.is_halting());
    }
    scene.order(SlotOrder::CancelAction { request: "a".into() });
    scene.end_hook(Exit::Signal(15));
    assert_eq!((scene.action("a"), scene.hook()), (ended(1, HookResult::Cancelled), None));
    assert_eq!(scene.action("b"), refused("the action was cancelled before its turn"));
}

#[test]
fn an_action_that_a_hook_asks_for_never_waits() {
    let mut scene = Scene::settled(&with(1, &[backup()]));
    for request in ["a", "b"] {
        scene.order(SlotOrder::Act(ActionOrder { at_once: true, ..act(request) }));
    }
    assert_eq!(scene.action("a"), ActionState::Running(HookNumber(1)));
    assert_eq!(scene.action("b"), refused("a hook asked, and would have to wait for its action backup"));
}
