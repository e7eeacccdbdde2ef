use model::api::Action;
use model::rollout::RolloutKind;

use super::*;

fn reloading(replicas: u32) -> Service {
    server("web", replicas).config(1, Config::Good).hook(ConfigChanged, PASSES)
}

fn has_kept_every_route(world: &World) -> bool {
    world.runs("web", "v1").iter().all(|process| process.is_routed && process.unrouted_at.is_none())
}

#[test]
fn a_new_config_is_reloaded_in_batches_and_so_is_the_old_one_on_the_way_back() {
    for web in [reloading(3), reloading(3).stop_first()] {
        let mut world = deployed(&[&web]);
        let (pids, new) = (world.pids("web"), web.config(2, Config::Good));
        let plan = world.plan(&[&new]).services.remove(0);
        assert_eq!((plan.action, plan.slots_to_replace, plan.canary), (Action::Reload, 3, true));
        assert_eq!(
            [plan.reasons, plan.hooks],
            [["config site changed"], ["config_changed hook, in each slot"]]
        );

        assert_eq!(world.up(&[&new]), 0);
        let runs = world.hook_runs(&ConfigChanged);
        assert!(
            runs[0].ended_at() + MONITOR <= runs[1].started_at && runs[1].ended_at() <= runs[2].started_at
        );
        assert!(runs[2].ended_at() + MONITOR <= world.now());
        assert_eq!((world.rollback(None), world.hook_runs(&ConfigChanged).len()), (0, 6));
        assert!(world.pids("web") == pids && has_kept_every_route(&world));
    }
}

#[test]
fn a_config_that_the_hook_rejects_reaches_one_slot_which_goes_on_serving() {
    let web = reloading(3);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.config(2, Config::Rejected)]), 3);
    assert_says(&world.summary(), "web.1 failed its config_changed hook");
    assert_eq!(world.ran(&ConfigChanged), "1:v1 1:v1");
    assert!(has_kept_every_route(&world));
}

#[test]
fn an_instance_that_a_config_has_harmed_is_replaced_on_the_way_back() {
    let web = reloading(2);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.config(2, Config::Harmful)]), 3);
    assert!(world.pids("web")[0] != pids[0] && world.pids("web")[1] == pids[1]);
}

#[test]
fn a_change_of_hooks_alone_runs_none_and_replaces_nothing() {
    let web = reloading(2).hook(Upgrade, PASSES);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.hook(HookName::Action(name("backup")), PASSES).hook(Install, PASSES)]), 0);
    assert_eq!([ConfigChanged, Install, Upgrade].map(|hook| world.ran(&hook)), ["", "", ""]);
    assert!(has_kept_every_route(&world));
}

#[test]
fn without_the_hook_or_when_asked_to_the_instance_is_replaced() {
    let (plain, web) = (server("web", 1).config(1, Config::Good), reloading(1));
    let mut world = deployed(&[&plain]);
    assert_eq!(world.up(&[&plain.config(2, Config::Good)]), 0);
    assert_eq!(world.runs("web", "v1").len(), 2);

    let mut world = deployed(&[&web]);
    assert_eq!(world.up_with(&[&web.config(2, Config::Good)], |up| up.force_recreate = true), 0);
    assert_eq!(world.slots(RolloutKind::Restart, &[], None), 0);
    assert_eq!((world.runs("web", "v1").len(), world.ran(&ConfigChanged).as_str()), (3, ""));
}

#[test]
fn an_update_that_overtakes_a_reload_on_its_way_to_the_node_takes_no_slot_down() {
    let web = reloading(1);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.config(2, Config::Good)]);
    world.inject(Fault::LinkBreaks(Millis(100)));
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    assert!(world.runs("web", "v1")[0].unrouted_at >= world.runs("web", "v2")[0].ready_at);
}

#[test]
fn a_service_that_restarts_with_one_that_only_reloads_is_left_alone() {
    let app = worker("app", 1).after("web").with(|spec| spec.restarts_with = [name("web")].into());
    let (web, v2) = (reloading(1), reloading(1).release("v2", GOOD));
    let mut world = deployed(&[&web, &app]);
    // The last one reloads into a launch that a replacement had brought before.
    for (next, starts) in
        [(web.config(2, Config::Good), 1), (v2, 2), (web.config(3, Config::Good), 3), (web, 3)]
    {
        assert_eq!((world.up(&[&next, &app]), world.runs("app", "v1").len()), (0, starts));
        assert!(!world.plan(&[&next, &app]).changes);
    }
}
