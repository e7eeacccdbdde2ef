//! Hooks that take turns across the node.

use model::hook::Lock;
use rollwright_agent::resolver::NodeLock;

use super::hook_scene::*;
use super::*;

fn serial() -> Launch {
    let mut launch = with(1, &[Install, PreStart(0)]);
    launch.hooks.install.as_mut().unwrap().lock = Lock::Node;
    launch.hooks.pre_start[0].hook.lock = Lock::Node;
    launch
}

/// Slot 3 holds the lock, and then slots 2 and 1 have come, in that order.
fn contended() -> Vec<Scene> {
    let mut scenes: Vec<_> = (1..=3).map(Scene::empty).collect();
    for (now, index) in [(0, 2), (10, 1), (20, 0)] {
        scenes[index].now = now;
        scenes[index].assign([pin(1, &serial())]);
        scenes[index].prepare(1);
        hand_over(&mut scenes, now);
    }
    scenes
}

fn lock(scenes: &[Scene]) -> NodeLock {
    NodeLock::of(scenes.iter().map(|scene| &scene.record))
}

/// Returns the slots that run a hook then.
fn hand_over(scenes: &mut [Scene], now: u64) -> Vec<usize> {
    for index in 0..scenes.len() {
        scenes[index].context.may_take_node_lock = lock(scenes).may_take(scenes[index].record.key());
        scenes[index].at(now);
        scenes[index].context.may_take_node_lock = false;
    }
    (1..=scenes.len()).filter(|slot| scenes[slot - 1].hook().is_some()).collect()
}

#[test]
fn the_lock_goes_to_the_slot_that_has_waited_longest() {
    let mut scenes = contended();
    for (turn, slot) in [3, 2, 1, 3, 2, 1].into_iter().enumerate() {
        let now = 100 + turn as u64;
        assert_eq!(hand_over(&mut scenes, now), [slot]);
        scenes[slot - 1].done(Exit::Code(0));
        assert_eq!(hand_over(&mut scenes, now), [slot], "it is held until the commit");
        scenes[slot - 1].commit();
    }
    assert_eq!(lock(&scenes), NodeLock::default());
}

#[test]
fn a_wait_names_the_holder_and_counts_toward_no_timeout() {
    let mut scenes = contended();
    let holder = Some(scenes[2].record.key().clone());
    let report = lock(&scenes).explain(scenes[1].record.report());
    assert_eq!(report.activity, Activity::Waiting(Hindrance::NodeLock { hook: Install, holder }));
    assert_eq!((report.hooks.is_busy, scenes[1].wake_up), (true, None));
    scenes[2].pass(Install);
    assert_eq!(hand_over(&mut scenes, 2 * TIMEOUT), [2]);
    assert_eq!(scenes[1].wake_up, Some(Timestamp(3 * TIMEOUT)));
}

#[test]
fn a_wait_that_is_cancelled_is_no_failure_and_passes_the_turn_on() {
    let mut scenes = contended();
    let mut lock = lock(&scenes);
    scenes[1].leave([], StopReason::ScaledDown);
    assert_eq!((scenes[1].hooks().runs, scenes[1].hooks().failed), (vec![], None));
    assert!(scenes[1].record.is_vacant() && !lock.note(&scenes[1].record) && lock.next().is_none());
    scenes[2].pass(Install);
    assert!(lock.note(&scenes[2].record));
    assert_eq!(lock.next(), Some(scenes[0].record.key()));
}
