//! A pin that takes over a running instance.

use super::hook_scene::*;
use super::*;

fn reloadable() -> Launch {
    with(1, &[PreStart(0), PostStart(0), ConfigChanged, UpdateStatus, PreStop(0), backup()])
}

fn step(scene: &Scene) -> Reload {
    assert!(scene.instance(1).ready, "it keeps its traffic");
    scene.instance(1).reload.unwrap()
}

#[test]
fn a_reload_rewrites_tells_and_probes_the_same_instance() {
    let mut scene = Scene::settled(&reloadable());
    let next = configured(&reloadable(), 2);
    assert!(scene.record.would_reload(&next) && !scene.record.would_reload(&reloadable()));
    scene.roll([reloading(2, &next)]);
    let instance = scene.instance(1);
    assert_eq!((instance.pin, instance.revision, instance.attempt), (Generation(2), RevisionNumber(2), 1));
    assert_eq!(
        (step(&scene), scene.operation(1), scene.hook()),
        (Reload::Files, Some(Operation::Rewrite), None)
    );
    assert_eq!(scene.activity(), Activity::Working(Work::Reloading));
    scene.see(1, Observation::Rewritten);
    scene.see(1, Observation::Ready);
    assert_eq!(step(&scene), Reload::Hook);
    assert_eq!(*scene.pass(ConfigChanged).launch, next);
    assert_eq!(
        (step(&scene), scene.operation(1), scene.hook()),
        (Reload::Probe, Some(Operation::Watch), None)
    );
    scene.at(40);
    scene.see(1, Observation::Ready);
    assert_eq!((step(&scene), scene.settle()), (Reload::Done { at: Timestamp(40) }, vec![UpdateStatus]));
    assert_eq!((scene.live(), scene.record.launches().len()), (vec![1], 1));

    scene.exit(1, 1);
    scene.wait();
    assert_eq!((scene.settle(), scene.instance(2).attempt), (vec![PostStart(0), UpdateStatus], 2));
    scene.leave([exclusive(3, &next)], StopReason::Restarted);
    assert!(!scene.settle().contains(&PreStart(0)));
}

#[test]
fn a_change_of_hooks_alone_only_probes() {
    let mut scene = Scene::settled(&with(1, &[UpdateStatus]));
    scene.roll([reloading(2, &with(1, &[Remove]))]);
    assert_eq!((step(&scene), scene.hooks().status), (Reload::Probe, None));

    let worker = |hooks| Launch { ports: Vec::new(), ..with(1, hooks) };
    let mut scene = Scene::settled(&worker(&[]));
    scene.roll([reloading(2, &worker(&[Remove]))]);
    assert_eq!(step(&scene), Reload::Done { at: Timestamp(0) });
}

#[test]
fn with_no_instance_to_take_over_the_pin_starts_one() {
    let next = configured(&with(1, &[ConfigChanged]), 2);
    let mut crashed = Scene::settled(&with(1, &[ConfigChanged]));
    crashed.exit(1, 1);
    let mut never_ready = Scene::prepared(&with(1, &[ConfigChanged]));
    never_ready.spawn(1);
    for mut scene in [crashed, never_ready, Scene::settled(&with(2, &[ConfigChanged]))] {
        scene.roll([reloading(2, &next)]);
        assert_eq!((scene.settle(), scene.live(), scene.instance(2).reload), (vec![], vec![2], None));
    }
}

#[test]
fn a_failed_config_changed_leaves_the_instance_serving_until_a_rollback_reloads_it() {
    let mut scene = Scene::settled(&reloadable());
    scene.roll([reloading(2, &configured(&reloadable(), 2))]);
    scene.see(1, Observation::Rewritten);
    scene.fail(ConfigChanged);
    assert_eq!(
        (step(&scene), scene.failed().hook, scene.state(2)),
        (Reload::Hook, ConfigChanged, PinState::Active)
    );
    scene.leave([reloading(3, &reloadable())], StopReason::RolledBack);
    assert_eq!((step(&scene), scene.hooks().failed), (Reload::Files, None));
    assert_eq!(scene.settle(), [ConfigChanged, UpdateStatus]);
}

#[test]
fn a_rollback_is_not_blamed_for_the_ill_health_that_it_mends() {
    for is_noticed_before in [true, false] {
        let mut scene = Scene::settled(&configured(&reloadable(), 2));
        let not_ready = || Observation::NotReady { output: "503".into() };
        if is_noticed_before {
            scene.see(1, not_ready());
        }
        scene.leave([reloading(2, &reloadable())], StopReason::RolledBack);
        scene.see(1, not_ready());
        scene.settle();
        assert_eq!((step(&scene), scene.instance(1).unhealthy_at), (Reload::Done { at: Timestamp(0) }, None));
    }
}

#[test]
fn an_unfinished_reload_is_begun_anew_by_the_next() {
    let next = configured(&reloadable(), 2);
    let mut scene = Scene::settled(&reloadable());
    scene.roll([reloading(2, &next)]);
    scene.see(1, Observation::Rewritten);
    scene.roll([reloading(3, &next)]);
    assert_eq!((scene.is_halting(), step(&scene)), (true, Reload::Files));
    assert_ne!(scene.operation(1), Some(Operation::Rewrite), "the old hook may still read them");
    scene.end_hook(Exit::Code(0));
    assert_eq!(scene.settle(), [ConfigChanged, UpdateStatus]);
}

#[test]
fn files_that_cannot_be_rewritten_are_a_failure_of_config_changed() {
    let mut scene = Scene::settled(&reloadable());
    scene.assign([reloading(2, &configured(&reloadable(), 2))]);
    scene.see(1, Observation::CouldNotRewrite("disk full".into()));
    let failed = scene.failed();
    assert_eq!((failed.hook, failed.fault), (ConfigChanged, HookFault::CouldNotStart("disk full".into())));
    assert_ne!(scene.operation(1), Some(Operation::Rewrite));
    scene.wait();
    scene.see(1, Observation::Rewritten);
    scene.fail(ConfigChanged);
    assert_eq!(scene.failed().failures, 2);
    scene.resolved(false);
    assert_eq!((step(&scene), scene.hooks().failed), (Reload::Probe, None));
}

#[test]
fn a_new_instance_needs_no_config_changed() {
    let mut scene = Scene::settled(&reloadable());
    scene.assign([reloading(2, &configured(&reloadable(), 2))]);
    scene.see(1, Observation::Rewritten);
    scene.fail(ConfigChanged);
    scene.exit(1, 1);
    scene.wait();
    assert_eq!((scene.hooks().failed, scene.settle()), (None, vec![PostStart(0), UpdateStatus]));
}

#[test]
fn files_do_not_change_under_a_running_action() {
    let mut scene = Scene::settled(&reloadable());
    ["a", "b"].into_iter().for_each(|request| scene.ask(request));
    scene.leave([reloading(2, &configured(&reloadable(), 2))], StopReason::RolledBack);
    assert_eq!((scene.operation(1), scene.hooks().is_busy), (None, true));
    assert_eq!(scene.settle(), [backup(), ConfigChanged, backup(), UpdateStatus]);
}
