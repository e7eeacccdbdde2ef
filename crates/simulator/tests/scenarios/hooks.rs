use model::hook_run::{ActionState, HookResult};
use model::rollout::RolloutKind;

use super::*;

fn backup() -> HookName {
    HookName::Action(name("backup"))
}

fn with_all_hooks(service: &Service) -> Service {
    let hooks = [Install, Upgrade, PreStart(0), PostStart(0), ConfigChanged, PreStop(0), Remove];
    hooks.into_iter().fold(service.clone(), |service, hook| service.hook(hook, PASSES))
}

#[test]
fn a_slots_hooks_run_in_order_and_each_makes_one_event() {
    let web = with_all_hooks(&server("web", 1).stop_first()).hook(UpdateStatus, PASSES);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    let steps = world.steps_stored();
    world.run_for(100_000);
    assert_eq!(world.steps_stored(), steps, "a passing update_status is no news");
    assert_eq!(world.scale("web", 0), 0);
    let events = events(&world);
    let runs = events.lines().filter_map(|line| line.strip_prefix("web.1: its ")?.strip_suffix(" passed"));
    assert_eq!(
        runs.map(|run| run.replace(" of revision ", "@")).collect::<Vec<_>>().join(", "),
        "install hook@1, pre_start step 1@1, post_start step 1@1, pre_stop step 1@1, upgrade hook@2, \
         pre_start step 1@2, post_start step 1@2, pre_stop step 1@2, remove hook@2"
    );
}

#[test]
fn a_failed_hook_fails_its_slot_and_names_its_run_and_its_last_line() {
    for hook in [Upgrade, PreStart(0), PostStart(0), UpdateStatus] {
        let web = server("web", 2).hook(Upgrade, PASSES);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", GOOD).hook(hook.clone(), FAILS)]), 3);
        let says = format!("web.1 failed its {hook}, which exited with code 1 (no such table)");
        assert_says(&world.summary(), &says);
        assert_eq!(world.rollout().failures[0].instance, Some(world.hook_runs(&hook)[0].id.clone()));
        assert_eq!((world.running("web").as_str(), world.ran(&Upgrade).as_str()), ("1:v1 2:v1", "1:v2 1:v1"));
    }
}

#[test]
fn max_attempts_gives_a_hook_further_tries() {
    let web = server("web", 1).with(|spec| spec.max_attempts = 3);
    let mut world = deployed(&[&web.hook(Install, FAILS.times(2))]);
    assert_eq!(world.ran(&Install), "1:v1 1:v1 1:v1");
    assert_eq!(world.up(&[&web.release("v2", GOOD).hook(Upgrade, Script::HANGS)]), 3);
    assert_says(&world.summary(), "its upgrade hook, which timed out");
    assert_eq!(world.ran(&Upgrade), "1:v2 1:v2 1:v2");
}

#[test]
fn the_ready_deadline_does_not_run_during_a_hook_or_the_wait_for_the_nodes_lock() {
    let slow = PASSES.takes(20_000).locks_node();
    let web = server("web", 2).hook(Install, slow).with(|spec| spec.ready_deadline = Millis::seconds(3));
    let mut world = World::default();
    world.begin(&[&web]);
    world.run_for(10_000);
    let lock = "waiting for web.2 to get the node's lock for its install hook";
    assert_eq!(world.waits("web"), ["waiting for web.1 to finish its install hook", lock]);
    assert_eq!(world.wait(), 0);

    assert_eq!(world.up(&[&web.release("v2", Behaviour::NEVER_READY).hook(Upgrade, slow)]), 3);
    let upgraded = world.hook_runs(&Upgrade)[0].ended_at();
    assert_eq!(world.rollout().failures[0].at, upgraded + Millis::seconds(3));
}

#[test]
fn a_crash_loop_that_runs_post_start_does_not_put_the_deadline_off_for_ever() {
    let web = server("web", 2).no_canary().hook(PostStart(0), PASSES.takes(5));
    let web = web.launch(|launch| launch.restart.delay = Some(Millis(500)));
    let web = web.with(|spec| (spec.update.monitor, spec.update.delay) = (Millis(0), Millis(2000)));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    run_until_running(&mut world, "web", "1:v2 2:v1");
    world.behave("web", "v2", CRASHES);
    world.exit("web", 1, 1);
    assert_eq!(world.wait(), 3);
}

#[test]
fn an_instance_that_is_stopped_for_missing_its_deadline_says_so() {
    for web in [server("web", 1), server("web", 1).stop_first()] {
        let web = web.with(|spec| spec.max_attempts = 2);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", Behaviour::NEVER_READY)]), 3);
        assert_eq!(events(&world).matches("web.1 on revision 2 missed its deadline").count(), 2);
    }
}

#[test]
fn a_rollback_while_a_hook_is_in_error_succeeds_only_once_every_slot_has_the_old_code() {
    for web in [server("web", 3), server("web", 3).stop_first()] {
        let web = on_failure(&web.no_canary().hook(Upgrade, PASSES.takes(7000)), FailureAction::Pause);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", GOOD).hook(Upgrade, FAILS.in_slots(&[2]))]), 4);
        assert_eq!((world.rollback(None), world.running("web").as_str()), (0, "1:v1 2:v1 3:v1"));
        let runs = world.hook_runs(&Upgrade);
        for slot in [1, 2] {
            let last = runs.iter().rfind(|run| run.slot().number.0 == slot).unwrap();
            assert_eq!((last.release(), last.from.map(|from| from.0)), ("v1", Some(2)));
            assert!(last.has_passed(world.rollout().stopped_at.unwrap()));
        }
    }
}

#[test]
fn a_rollback_is_not_called_clean_while_the_upgrade_on_the_way_back_stands_failed() {
    let web = server("web", 1).hook(Upgrade, FAILS.takes(3000));
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES).hook(Upgrade, PASSES)]), 4);
    assert_says(&world.summary(), "the rollback failed too: web.1 failed its upgrade hook");
    let request = world.act("web", 1, "backup");
    world.run_until("the action is answered", |world| world.action("web", 1, &request).is_some());
    assert_eq!(
        world.action("web", 1, &request),
        Some(&ActionState::Refused("its upgrade hook has failed".into()))
    );

    let pids = world.pids("web");
    assert_eq!(world.up(&[&web]), 4);
    world.mend(&Upgrade);
    assert_eq!((world.up(&[&web]), world.pids("web")), (0, pids));
}

#[test]
fn a_status_that_fails_after_the_monitor_period_takes_nothing_back_but_is_no_success() {
    let web = server("web", 2).no_canary().with(|spec| spec.update.delay = Millis::seconds(30));
    let mut world = deployed(&[&web]);
    let late = FAILS.takes(6000).in_slots(&[1]);
    assert_eq!(world.up(&[&web.release("v2", GOOD).hook(UpdateStatus, late)]), 4);
    assert_says(&world.summary(), "web.1 failed its update_status hook");
    assert_eq!(world.running("web"), "1:v2 2:v2");
}

#[test]
fn down_waits_for_remove_and_is_not_held_up_by_hooks_that_fail() {
    let mut world = deployed(&[&server("web", 1).hook(PreStop(0), Script::HANGS).hook(Remove, FAILS)]);
    world.down();
    assert_eq!((world.ran(&PreStop(0)).as_str(), world.ran(&Remove).as_str()), ("1:v1", "1:v1 1:v1 1:v1"));
}

#[test]
fn a_restart_lets_an_action_finish_and_a_reboot_does_not_run_one_again() {
    let web = server("web", 1).stop_first().hook(backup(), PASSES.takes(600_000));
    let mut world = deployed(&[&web]);
    let request = world.act("web", 1, "backup");
    run_until_in(&mut world, &backup(), 1);
    assert_eq!(world.slots(RolloutKind::Restart, &[], None), 0);
    assert!(matches!(world.action("web", 1, &request), Some(ActionState::Ended(_, HookResult::Passed))));

    let request = world.act("web", 1, "backup");
    run_until_in(&mut world, &backup(), 2);
    world.inject(Fault::Reboot(Millis(1000)));
    world.run_for(60_000);
    assert!(matches!(world.action("web", 1, &request), Some(ActionState::Ended(_, HookResult::Interrupted))));
    assert_eq!(world.ran(&backup()), "1:v1 1:v1");
}

#[test]
fn a_hook_that_a_reboot_cuts_off_runs_again_and_is_not_held_against_the_release() {
    for hook in [Upgrade, PreStart(0), PostStart(0)] {
        let web = server("web", 1);
        let mut world = deployed(&[&web]);
        world.begin(&[&web.release("v2", GOOD).hook(hook.clone(), PASSES.takes(1000))]);
        run_until_in(&mut world, &hook, 1);
        world.inject(Fault::Reboot(Millis::seconds(7200)));
        assert_eq!((world.wait(), world.ran(&hook).as_str()), (0, "1:v2 1:v2"));
    }
}

#[test]
fn every_hook_runs_as_often_wherever_the_manager_or_the_agent_dies() {
    let web = with_all_hooks(&server("web", 2).config(1, Config::Good));
    let good = web.release("v2", GOOD);
    let updates = [
        (good.replicas(3), 0),
        (good.stop_first().replicas(1), 0),
        (good.hook(PostStart(0), FAILS.in_slots(&[2])), 3),
        (web.config(2, Config::Good), 0),
        (web.config(2, Config::Rejected), 3),
    ];
    for (new, code) in updates {
        let run = |crash: Option<Fault>| {
            let mut world = World::new(false);
            assert_eq!(world.up(&[&web]), 0);
            let before = (world.steps_stored(), world.agent_steps());
            crash.clone().into_iter().for_each(|fault| world.inject(fault));
            assert_eq!(world.up(&[&new]), code, "{crash:?}: {}", world.summary());
            let hooks = [Install, Upgrade, PreStart(0), PostStart(0), ConfigChanged, PreStop(0), Remove];
            let steps = (world.steps_stored() - before.0, world.agent_steps() - before.1);
            (steps, (world.running("web"), hooks.map(|hook| world.hook_runs(&hook).len())))
        };
        let ((manager, agent), expected) = run(None);
        let away = Millis(700);
        let crashes = (1..=manager).map(|steps| Fault::DaemonDiesAfterSteps { steps, away });
        for crash in crashes.chain((1..=agent).map(|steps| Fault::DaemonDiesAfterAgentSteps { steps, away }))
        {
            assert_eq!(run(Some(crash.clone())).1, expected, "{crash:?}");
        }
    }
}

#[test]
fn a_plan_lists_the_hooks_that_will_run_and_says_which_have_changed() {
    let web = server("web", 2).hook(PreStop(0), PASSES).hook(backup(), PASSES);
    let mut world = deployed(&[&web]);
    let new = with_all_hooks(&web.release("v2", GOOD)).hook(PreStart(1), PASSES).per_replica(1);
    let plan = world.plan(&[&new.replicas(3).hook(backup(), FAILS)]);
    assert_eq!(
        plan.services[0].hooks,
        [
            "install hook, in each new slot",
            "upgrade hook, in each slot",
            "pre_start step 1, once",
            "pre_start step 2, in each slot",
            "post_start step 1, after each start",
            "pre_stop step 1, before each stop",
        ]
    );
    assert_says(&plan.services[0].reasons.join("; "), "remove hook added; action backup changed");
    assert_says(&plan.warnings.join("; "), "web: its new install hook runs only in new slots");
    assert_eq!(world.plan(&[&web]).services[0].hooks, [""; 0]);
}
