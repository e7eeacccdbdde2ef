//! Which hooks run when all goes well, and in what order.

use model::spec::Completion;
use rollwright_agent::resolver::routes;

use super::hook_scene::*;
use super::*;

fn revisions(order: &HookOrder) -> (u64, u64) {
    (order.from.unwrap().0, order.revision.0)
}

#[test]
fn a_slots_life_has_each_hook_in_its_place() {
    let steps = [PreStart(0), PreStart(1), PostStart(0), PostStart(1), PreStop(0), PreStop(1)];
    let others = [Install, Upgrade, ConfigChanged, UpdateStatus, Remove];
    let mut scene = Scene::empty(1);
    scene.assign([pin(1, &with(1, &[&steps[..], &others].concat()))]);
    assert_eq!((scene.hook(), scene.activity()), (None, Activity::Working(Work::Starting)));
    scene.prepare(1);
    for hook in [Install, PreStart(0), PreStart(1)] {
        assert_eq!((scene.operation(1), scene.instance(1).state), (None, InstanceState::Preparing));
        assert_eq!(scene.activity(), Activity::Working(Work::Hook(hook.clone())));
        let order = scene.pass(hook);
        assert_eq!((order.instance, order.ports[&80], order.may_start), (None, 20_001, true));
    }
    scene.spawn(1);
    for step in 0..2 {
        scene.see(1, Observation::Ready);
        assert_eq!((scene.operation(1), scene.instance(1).ready), (None, false));
        assert_eq!(scene.pass(PostStart(step)).instance, Some(scene.record.id(1)));
    }
    assert_eq!((scene.hook(), scene.activity()), (None, Activity::Waiting(Hindrance::Readiness)));
    scene.see(1, Observation::Ready);
    assert_eq!(scene.pass(UpdateStatus).id.to_string(), "shop.web.1.h6");
    assert_eq!(scene.activity(), Activity::Idle);

    scene.leave([], StopReason::Removed);
    assert_eq!((scene.hook(), scene.activity()), (None, Activity::Working(Work::Stopping)));
    scene.see(1, Observation::Drained);
    for step in 0..2 {
        assert_eq!(scene.operation(1), None);
        scene.pass(PreStop(step));
    }
    assert_eq!((scene.operation(1), scene.hook()), (STOP, None));
    scene.exit(1, 0);
    assert!(!scene.record.is_vacant() && !scene.record.report().is_vacant());
    assert_eq!(scene.pass(Remove).instance, None);
    assert!(scene.record.is_vacant() && scene.record.report().is_vacant());
    assert!(scene.record.launches().is_empty());
}

#[test]
fn nothing_follows_a_run_until_it_is_committed() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.see_hook(HookObservation::Released);
    scene.run(Install);
    scene.done(Exit::Code(0));
    scene.done(Exit::Code(3));
    assert_eq!((scene.operation(1), scene.hooks().is_busy), (None, true));
    scene.commit();
    let before = scene.record.clone();
    scene.record.observe_hook(HookNumber(1), HookObservation::Ended(HookExit::Lost), Timestamp(0));
    assert_eq!((&scene.record, scene.operation(1)), (&before, Some(Operation::Start)));
}

#[test]
fn a_launch_without_hooks_is_not_stored_again_when_its_rollout_ends() {
    let (mut scene, launch) = (Scene::empty(1), with(1, &[]));
    let assignment = Assignment { is_moving: true, ..scene.assignment([pin(1, &launch)]) };
    scene.apply(assignment.clone());
    scene.bring_up(1);
    let before = scene.record.clone();
    scene.apply(Assignment { is_moving: false, ..assignment });
    assert_eq!((&scene.record, scene.wake_up, scene.hooks()), (&before, None, Default::default()));
    scene.leave([], StopReason::OnRequest);
    scene.settle();
    assert!(scene.record.launches().is_empty());
}

#[test]
fn an_instance_without_a_probe_is_ready_when_post_start_has_passed() {
    let mut scene = Scene::prepared(&Launch { ports: Vec::new(), ..with(1, &[PostStart(0)]) });
    scene.spawn(1);
    scene.at(700);
    assert!(!scene.instance(1).ready);
    scene.pass(PostStart(0));
    assert_eq!((scene.instance(1).ready, scene.instance(1).ready_at), (true, Some(Timestamp(700))));
}

#[test]
fn a_crash_restart_runs_only_post_start() {
    let mut scene = Scene::settled(&with(1, &[Install, Upgrade, PreStart(0), PostStart(0), PreStop(0)]));
    scene.exit(1, 1);
    assert_eq!(scene.activity(), Activity::Waiting(Hindrance::Restart { at: Timestamp(100) }));
    scene.wait();
    assert_eq!(scene.settle(), [PostStart(0)]);
}

#[test]
fn an_instance_that_had_not_started_gets_no_pre_stop() {
    let mut scene = Scene::prepared(&with(1, &[PreStop(0)]));
    scene.assign([]);
    scene.see(1, Observation::Started { pid: 100, at: Timestamp(0) });
    assert_eq!((scene.operation(1), scene.hook()), (STOP, None));
}

#[test]
fn stop_first_waits_for_a_pre_stop_that_outlives_its_instance() {
    let mut scene = Scene::settled(&with(1, &[PreStop(0)]));
    scene.assign([exclusive(2, &with(2, &[]))]);
    scene.see(1, Observation::Drained);
    scene.exit(1, 0);
    assert_eq!(scene.state(2), PinState::Held);
    scene.pass(PreStop(0));
    assert_eq!(scene.live(), [2]);
}

#[test]
fn install_runs_once_and_again_after_a_removal() {
    let launch = with(1, &[Install, Remove]);
    let mut scene = Scene::settled(&launch);
    scene.leave([], StopReason::OnRequest);
    assert_eq!(scene.settle(), []);
    assert_eq!(routes([&scene.record]), []);
    scene.assign([pin(1, &launch)]);
    assert_eq!(scene.settle(), []);
    scene.leave([], StopReason::ScaledDown);
    assert_eq!(scene.settle(), [Remove]);
    scene.assign([pin(2, &launch)]);
    assert_eq!(scene.settle(), [Install]);
}

#[test]
fn an_install_hook_that_is_added_later_does_not_run_but_a_remove_hook_does() {
    let mut scene = Scene::settled(&with(1, &[]));
    scene.assign([exclusive(2, &with(1, &[Install, Upgrade, Remove]))]);
    assert_eq!(scene.settle(), []);
    scene.leave([], StopReason::OnRequest);
    scene.settle();
    scene.leave([], StopReason::Removed);
    assert_eq!(scene.pass(Remove).revision, RevisionNumber(2));
}

#[test]
fn a_record_from_before_hooks_is_installed_if_it_runs() {
    let mut scene = Scene::running(&with(1, &[]));
    let mut stored = serde_json::to_value(&scene.record).unwrap();
    stored.as_object_mut().unwrap().remove("hooks").unwrap();
    scene.record = serde_json::from_value(stored).unwrap();
    scene.record.recover();
    scene.assign([exclusive(2, &with(2, &[Install, Upgrade]))]);
    assert_eq!(scene.settle(), [Upgrade]);
}

#[test]
fn a_slot_that_is_wanted_again_finishes_its_removal_and_is_installed_anew() {
    let launch = with(1, &[Install, Remove]);
    let mut scene = Scene::settled(&launch);
    scene.leave([], StopReason::ScaledDown);
    scene.exit(1, 0);
    scene.assign([pin(2, &launch)]);
    scene.prepare(2);
    assert_eq!(scene.operation(2), None);
    assert_eq!(scene.settle(), [Remove, Install]);
}

#[test]
fn upgrade_follows_the_code_both_ways() {
    let mut scene = Scene::settled(&with(1, &[Upgrade]));
    scene.assign([exclusive(2, &with(2, &[Upgrade]))]);
    assert_eq!(scene.hook(), None, "the old instance goes first");
    scene.exit(1, 0);
    scene.prepare(2);
    assert_eq!(revisions(&scene.pass(Upgrade)), (1, 2));
    scene.settle();

    let mut back = exclusive(3, &with(1, &[Upgrade]));
    back.pin.revision = RevisionNumber(1);
    scene.assign([back.clone()]);
    scene.exit(2, 0);
    scene.prepare(3);
    let order = scene.pass(Upgrade);
    assert_eq!((revisions(&order), order.launch), ((2, 1), back.launch));
}

#[test]
fn a_slot_that_is_withdrawn_to_its_old_instance_is_upgraded_back() {
    let (old, new) = (with(1, &[Upgrade, UpdateStatus]), with(2, &[Upgrade]));
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &new), pin(1, &old)]);
    assert_eq!(scene.settle(), [Upgrade]);
    scene.at(INTERVAL);
    scene.leave([pin(1, &old)], StopReason::Withdrawn);
    assert_eq!((scene.hook(), scene.hooks().is_busy), (None, true));
    scene.exit(2, 0);
    let order = scene.pass(Upgrade);
    assert_eq!((revisions(&order), order.instance, scene.instance(1).ready), ((2, 1), None, true));
    assert_eq!((scene.settle(), scene.hooks().is_busy), (vec![UpdateStatus], false));
}

#[test]
fn a_half_upgraded_slot_comes_from_where_it_was_heading() {
    let old = with(1, &[Upgrade]);
    for (next, wanted) in [(1, (2, 1)), (2, (1, 2)), (3, (2, 3))] {
        let mut scene = Scene::settled(&old);
        scene.roll([pin(2, &with(2, &[Upgrade])), pin(1, &old)]);
        scene.prepare(2);
        scene.fail(Upgrade);
        let mut assigned = pin(7, &with(next, &[Upgrade]));
        assigned.pin.revision = RevisionNumber(next);
        scene.roll([assigned, pin(1, &old)]);
        scene.prepare(3);
        assert_eq!((scene.hooks().failed, revisions(&scene.pass(Upgrade))), (None, wanted));
    }
}

#[test]
fn a_previous_pin_restarts_without_an_upgrade_and_keeps_no_deadline_off() {
    let old = with(1, &[Upgrade, PostStart(0)]);
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &with(2, &[Upgrade])), pin(1, &old)]);
    scene.settle();
    scene.exit(1, 1);
    scene.wait();
    scene.start(3);
    assert_eq!((scene.hook(), scene.hooks().is_busy), (Some(PostStart(0)), false));
}

#[test]
fn completed_work_is_upgraded_back_without_an_instance() {
    let job = |code| Launch { completion: Completion::Required, ..with(code, &[Upgrade]) };
    let mut scene = Scene::settled(&job(2));
    scene.exit(1, 0);
    let mut back = exclusive(2, &job(1));
    back.pin.completed = true;
    scene.roll([back]);
    assert_eq!((scene.settle(), scene.live()), (vec![Upgrade], vec![]));
}

#[test]
fn a_pin_runs_the_pre_start_steps_of_its_duty() {
    let mut launch = with(1, &[PreStart(0), PreStart(1)]);
    launch.hooks.pre_start[0].per_replica = false;
    for (duty, steps) in [
        (PreStartDuty::Service, vec![PreStart(0), PreStart(1)]),
        (PreStartDuty::PerReplica, vec![PreStart(1)]),
        (PreStartDuty::None, vec![]),
    ] {
        let mut scene = Scene::empty(1);
        scene.assign([on_duty(pin(1, &launch), duty)]);
        assert_eq!(scene.record.report().pins[0].is_pre_started, steps.is_empty());
        assert_eq!(scene.settle(), steps);
        assert!(scene.record.report().pins[0].is_pre_started);
        scene.leave([exclusive(2, &launch)], StopReason::Restarted);
        assert_eq!(scene.settle(), [], "a restart runs none");
    }
}

#[test]
fn pre_start_steps_that_passed_are_repeated_only_after_another_launch() {
    let launch = with(1, &[PreStart(0), PreStart(1)]);
    let mut scene = Scene::prepared(&launch);
    scene.pass(PreStart(0));
    scene.fail(PreStart(1));
    scene.roll([exclusive(2, &launch)]);
    assert_eq!(scene.settle(), [PreStart(1)]);
    scene.roll([exclusive(3, &with(2, &[]))]);
    scene.settle();
    scene.roll([exclusive(4, &launch)]);
    assert_eq!(scene.settle(), [PreStart(0), PreStart(1)]);
}

#[test]
fn update_status_runs_when_ready_and_then_by_its_interval() {
    let mut scene = Scene::prepared(&with(1, &[UpdateStatus]));
    scene.spawn(1);
    scene.see(1, Observation::Ready);
    assert!(scene.hooks().is_busy, "a rollout waits for the first");
    scene.at(5);
    scene.pass(UpdateStatus);
    assert_eq!(
        (scene.hooks().status.unwrap(), scene.wake_up),
        ("at 5".into(), Some(Timestamp(5 + INTERVAL)))
    );
    scene.wait();
    assert_eq!((scene.hooks().is_busy, scene.hooks().free_since), (false, Some(Timestamp(5))));
    scene.pass(UpdateStatus);
    assert_eq!((scene.hooks().status.unwrap(), scene.hooks().runs.len()), ("at 20005".into(), 1));
    assert_eq!(scene.record.hook_runs(), [HookNumber(2)].into());
    scene.exit(1, 1);
    assert_eq!(scene.hooks().status, None);
}

#[test]
fn numbers_in_use_are_skipped() {
    let mut scene = Scene::empty(1);
    scene.record.skip_hook_numbers(HookNumber(7));
    scene.assign([pin(1, &with(1, &[Install]))]);
    scene.prepare(1);
    assert_eq!(scene.run(Install).number(), HookNumber(8));
}
