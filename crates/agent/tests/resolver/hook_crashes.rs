//! The agent starts again with only what it had stored.

use std::collections::BTreeMap;

use super::hook_scene::*;
use super::*;

#[test]
fn a_run_that_is_found_again_is_waited_for_and_never_started_twice() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    let before = scene.run(Install);
    scene.restart();
    assert_eq!(scene.run(Install), HookOrder { may_start: false, ..before });
}

#[test]
fn a_run_that_finished_meanwhile_keeps_its_result_past_its_timeout() {
    let mut scene = Scene::prepared(&with(1, &[Install]));
    scene.now = 3 * TIMEOUT;
    scene.restart();
    let exit = HookExit::Exited { exit: Exit::Code(0), at: Timestamp(2 * TIMEOUT), line: None };
    scene.see_hook(HookObservation::Ended(exit));
    scene.commit();
    assert_eq!((scene.result(Install), scene.operation(1)), (HookResult::Passed, Some(Operation::Start)));
}

#[test]
fn a_run_that_went_with_the_machine_has_not_timed_out_and_comes_first() {
    let old = with(1, &[Upgrade, PostStart(0)]);
    let mut scene = Scene::settled(&old);
    scene.roll([pin(2, &with(2, &[Upgrade])), pin(1, &old)]);
    scene.prepare(2);
    scene.now = 3 * TIMEOUT;
    scene.restart();
    scene.see(1, Observation::Lost);
    scene.lose_hook();
    assert_eq!((scene.result(Upgrade), scene.hooks().failed), (HookResult::Interrupted, None));
    scene.start(3);
    assert_eq!(scene.hook(), None);
    scene.wait();
    assert_eq!(scene.run(Upgrade).from, Some(RevisionNumber(1)));
}

/// When the agent dies, with regard to the operation of the step that it had stored.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Death {
    BeforeActing,
    AfterActing,
}

/// Takes a slot through its whole life, with one death of the agent. Returns the hooks that were started,
/// or `None` if the life has fewer steps.
fn life(dies_at: usize, death: Death) -> Option<Vec<HookName>> {
    let hooks = [
        Install,
        Upgrade,
        PreStart(0),
        PostStart(0),
        ConfigChanged,
        UpdateStatus,
        PreStop(0),
        Remove,
        backup(),
    ];
    let (first, second) = (with(1, &hooks), with(2, &hooks));
    let changes: [&dyn Fn(&mut Scene); 6] = [
        &|scene| scene.roll([pin(1, &first)]),
        &|scene| scene.roll([pin(2, &second), pin(1, &first)]),
        &|scene| scene.roll([pin(2, &second)]),
        &|scene| scene.roll([reloading(3, &configured(&second, 3))]),
        &|scene| scene.ask("a"),
        &|scene| scene.leave([], StopReason::Removed),
    ];
    let (mut scene, mut steps) = (Scene::empty(1), 0);
    // What the supervisor holds, which outlives the agent.
    let (mut held, mut started) = (BTreeMap::new(), Vec::new());
    for change in changes {
        change(&mut scene);
        while scene.activity() != Activity::Idle {
            assert_eq!(scene.hooks().failed, None);
            let dies = steps == dies_at;
            steps += 1;
            if dies && death == Death::BeforeActing {
                scene.restart();
            }
            let observation = scene.record.hook_operation().map(|operation| match operation {
                HookOperation::Run(order) => {
                    if order.may_start {
                        assert!(held.is_empty(), "{} starts beside {held:?}", order.id);
                        held.insert(order.id.clone(), Timestamp(scene.now));
                        started.push(order.hook);
                    }
                    let exited = |&at| HookExit::Exited { exit: Exit::Code(0), at, line: None };
                    HookObservation::Ended(held.get(&order.id).map_or(HookExit::Lost, exited))
                }
                HookOperation::Commit(order) => {
                    held.remove(&order.id);
                    HookObservation::Released
                }
                HookOperation::Halt(order) => panic!("{} is halted", order.id),
            });
            match (observation, scene.next_observation()) {
                _ if dies && death == Death::AfterActing => scene.restart(),
                (Some(observation), _) => scene.see_hook(observation),
                (None, Some((number, observation))) => scene.see(number, observation),
                (None, None) => scene.wait(),
            }
        }
    }
    assert!(scene.record.is_vacant() && held.is_empty());
    if !started.contains(&backup()) {
        assert!(matches!(scene.action("a"), ActionState::Ended(_, HookResult::Interrupted)));
    }
    (dies_at < steps).then_some(started)
}

#[test]
fn each_hook_runs_once_whichever_stored_step_the_agent_dies_at() {
    let start = [PreStart(0), PostStart(0), UpdateStatus];
    let rest = [PreStop(0), ConfigChanged, UpdateStatus, backup(), PreStop(0), Remove];
    let all = [&[Install][..], &start, &[Upgrade], &start, &rest].concat();
    let without_action: Vec<_> = all.iter().filter(|hook| **hook != backup()).cloned().collect();
    for (death, lost_actions) in [(Death::BeforeActing, 1), (Death::AfterActing, 0)] {
        let lives: Vec<_> = (0..).map_while(|step| life(step, death)).collect();
        assert!(lives.len() > 2 * all.len());
        let others: Vec<_> = lives.into_iter().filter(|started| *started != all).collect();
        assert_eq!(others, vec![without_action.clone(); lost_actions], "{death:?}");
    }
}
