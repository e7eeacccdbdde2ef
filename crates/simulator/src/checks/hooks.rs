//! Rules for the hooks that really run, and for what must have run before an instance or an outcome.

use std::collections::BTreeMap;

use model::hook::{HookName, Lock};
use model::node::Assignment;
use model::rollout::{Direction, Rollout, RolloutKind};
use model::slot::Slot;
use model::spec::Launch;
use model::{Generation, SlotName};

use super::{Checks, Scene};
use crate::file::{command, config};
use crate::{HookProcess, Process};

/// What the agent has been told of a slot, where that loosens a rule. Numbers are counts of hook runs so far.
#[derive(Default)]
pub(crate) struct Told(BTreeMap<SlotName, Leave>);

#[derive(Clone, Copy, Default)]
struct Leave {
    current: Option<Generation>,
    /// When it was last given up, after which it may be installed again.
    removed: Option<usize>,
    /// When it last had a launch with no upgrade hook, whose code counts as installed unseen, or lost an upgrade.
    unseen: Option<usize>,
    lacks_upgrade: bool,
    has_lacked_install: bool,
    has_skipped: bool,
}

impl Told {
    pub fn assign(&mut self, assignment: &Assignment, runs: usize) {
        let leave = self.0.entry(assignment.key.slot.clone()).or_default();
        let current = assignment.pins.first();
        if assignment.is_removed {
            leave.removed = Some(runs);
        }
        if leave.lacks_upgrade {
            leave.unseen = Some(runs);
        }
        leave.current = current.map(|assigned| assigned.pin.id);
        leave.lacks_upgrade = current.is_some_and(|assigned| assigned.launch.hooks.upgrade.is_none());
        leave.has_lacked_install |= current.is_some_and(|assigned| assigned.launch.hooks.install.is_none());
    }

    /// An upgrade was stored as pending and never ran, which the agent cannot know.
    pub fn lose_upgrade(&mut self, slot: &SlotName, runs: usize) {
        self.0.entry(slot.clone()).or_default().unseen = Some(runs);
    }

    /// `resolved --no-retry`.
    pub fn skip(&mut self, slot: &SlotName) {
        self.0.entry(slot.clone()).or_default().has_skipped = true;
    }

    fn of(&self, slot: &SlotName) -> Leave {
        self.0.get(slot).copied().unwrap_or_default()
    }
}

/// The latest install or upgrade among `runs`, unless the slot may have moved on without one.
fn last_change<'a>(runs: &'a [HookProcess], slot: &SlotName, leave: Leave) -> Option<&'a HookProcess> {
    let is_it =
        |run: &HookProcess| run.slot() == slot && matches!(run.hook, HookName::Install | HookName::Upgrade);
    let index = runs.iter().rposition(is_it)?;
    let is_stale = leave.removed.max(leave.unseen).is_some_and(|since| since > index)
        || leave.lacks_upgrade
        || leave.has_skipped
        || (runs[index].hook == HookName::Install && leave.has_lacked_install);
    (!is_stale).then_some(&runs[index])
}

fn is_installed(launch: &Launch, slot: &SlotName, scene: Scene) -> bool {
    last_change(&scene.machine.hooks.all, slot, scene.machine.told.of(slot))
        .is_none_or(|last| last.has_passed(scene.now) && last.launch.code() == launch.code())
}

impl Checks {
    /// The run at this index has just been started.
    pub fn hook_start(&self, index: usize, scene: Scene) {
        let (earlier, run) = (&scene.machine.hooks.all[..index], &scene.machine.hooks.all[index]);
        let (id, slot, now) = (&run.id, run.slot(), scene.now);
        for other in earlier.iter().filter(|other| other.is_alive(now)) {
            assert!(other.slot() != slot, "slot lock: {id} started while {} ran", other.id);
            let both_lock = run.script.lock == Lock::Node && other.script.lock == Lock::Node;
            assert!(!both_lock, "node lock: {id} started while {} ran", other.id);
        }
        let leave = scene.machine.told.of(slot);
        let is_finished =
            |other: &HookProcess| other.has_passed(now) && !other.is_lost && other.halted_at.is_none();
        let mut same =
            earlier.iter().enumerate().filter(|(_, other)| other.slot() == slot && other.hook == run.hook);
        let is_repeat = match run.hook {
            HookName::Install => {
                same.any(|(at, other)| is_finished(other) && leave.removed.is_none_or(|since| since <= at))
            }
            HookName::Upgrade => last_change(earlier, slot, leave)
                .is_some_and(|last| is_finished(last) && last.launch.code() == run.launch.code()),
            HookName::PreStart(_) | HookName::ConfigChanged => {
                same.any(|(_, other)| is_finished(other) && other.pin == run.pin)
            }
            HookName::PostStart(_) | HookName::PreStop(_) => same.any(|(_, other)| {
                is_finished(other) && (other.pin, &other.instance) == (run.pin, &run.instance)
            }),
            HookName::Action(_) => same.any(|(_, other)| other.arguments == run.arguments),
            HookName::UpdateStatus | HookName::Remove => false,
        };
        assert!(!is_repeat, "finished: {id} repeats its {}", run.hook);
        match run.hook {
            HookName::Action(_) => assert!(
                last_change(earlier, slot, leave).is_none_or(|last| last.has_passed(now)),
                "actions: {id} sees a slot that is half installed or half upgraded"
            ),
            HookName::PreStart(step) if !self.is_blind => self.may_pre_start(run, step, scene),
            HookName::Remove => {
                let runs = scene.machine.alive(now).any(|process| process.slot() == slot);
                assert!(!runs, "remove: {id} started while an instance ran");
            }
            _ => {}
        }
    }

    fn may_pre_start(&self, run: &HookProcess, step: usize, scene: Scene) {
        let id = &run.id;
        // A rollback to the revision that a slot was on its way to tries again what that move still owed.
        let is_own = |other: &&HookProcess| other.slot() == run.slot() && other.launch == run.launch;
        let own = || scene.machine.hooks.all.iter().filter(is_own);
        let is_carried_on = run.launch.hooks.pre_start[step].per_replica
            && own().any(|other| self.pins.get(&other.pin).is_some_and(|facts| !facts.goes_back))
            && !scene.machine.processes.iter().any(|it| it.slot() == run.slot() && it.launch == run.launch);
        assert!(!self.pins[&run.pin].goes_back || is_carried_on, "pre_start: {id} runs in a rollback");
        let has_started = scene.machine.processes.iter().any(|process| process.pin == run.pin);
        assert!(!has_started, "pre_start: {id} runs for a pin that has had an instance");
        // Those that were pinned later were not there to be seen.
        let is_established = |process: &Process| {
            let slot = scene.state.slots.get(process.slot()).filter(|slot| !slot.stopped);
            process.pin < run.pin && slot.is_some_and(|slot| slot.pins().any(|pin| pin.id == process.pin))
        };
        // One that was let past a failed step by hand does not show that the step has been done.
        let is_proof = |process: &Process| {
            let has_passed = |other: &HookProcess| {
                (&other.hook, &other.launch) == (&run.hook, &run.launch) && other.has_passed(scene.now)
            };
            !scene.machine.told.of(process.slot()).has_skipped
                || scene.machine.hooks.all.iter().any(has_passed)
        };
        let is_needless = !run.launch.hooks.pre_start[step].per_replica
            && scene
                .machine
                .alive(scene.now)
                .any(|process| process.launch == run.launch && is_established(process) && is_proof(process));
        assert!(!is_needless, "pre_start: {id} runs for a launch that is in service");
    }

    /// A process has just been started.
    pub(super) fn hooks_came_first(&self, process: &Process, scene: Scene) {
        let (id, slot, launch) = (&process.id, process.slot(), &process.launch);
        let (runs, leave) = (&scene.machine.hooks.all, scene.machine.told.of(slot));
        let passed = || runs.iter().filter(|run| run.has_passed(scene.now));

        let installs = |run: &&HookProcess| {
            run.slot() == slot && matches!(run.hook, HookName::Install | HookName::Remove)
        };
        let has_install = passed()
            .rfind(installs)
            .is_some_and(|run| run.hook == HookName::Install || run.is_lost || run.halted_at.is_some());
        assert!(has_install || leave.has_lacked_install || leave.has_skipped, "install: {id} came first");
        assert!(
            leave.current != Some(process.pin) || is_installed(launch, slot, scene),
            "upgrade: {id} came first"
        );

        let is_alike = |other: &Launch| {
            command(other) == command(launch)
                && other.hooks.pre_start == launch.hooks.pre_start
                && other.recreated == launch.recreated
        };
        let is_waived = self.pins.values().any(|facts| facts.goes_back && is_alike(&facts.launch))
            || scene
                .machine
                .told
                .0
                .iter()
                .any(|(other, leave)| other.service == slot.service && leave.has_skipped);
        for (index, step) in launch.hooks.pre_start.iter().enumerate().filter(|_| !is_waived) {
            let has_run = passed().any(|run| {
                run.hook == HookName::PreStart(index)
                    && is_alike(&run.launch)
                    && (!step.per_replica || run.slot() == slot)
            });
            assert!(has_run, "pre_start: {id} started before step {} had passed", index + 1);
        }
    }

    /// The rollout has just said that all went well.
    pub(super) fn hooks_are_done(&self, rollout: &Rollout, scene: Scene) {
        let claim = || planner::summary(rollout);
        let has_moved = |slot: &Slot| slot.last_move.as_ref().is_some_and(|own| own.rollout == rollout.id);
        let slots = rollout.services.iter().flat_map(|service| scene.state.slots_of(&service.name));
        for slot in slots.filter(|slot| !slot.stopped && rollout.kind != RolloutKind::Stop) {
            let name = &slot.name;
            let Some(pin) = slot.current else {
                let is_busy = scene.machine.hooks.alive(scene.now).any(|run| run.slot() == name);
                assert!(!is_busy, "outcome: {}, but a hook runs in the vacant {name}", claim());
                continue;
            };
            let is_new = !self.settled_pins.contains(&pin.id) && has_moved(slot);
            let is_forward = rollout.kind.changes_revision() && rollout.direction == Direction::Forward;
            if !is_forward && !has_moved(slot) {
                continue;
            }
            let failed = scene.heard.failed_hook(slot, pin).map(|failed| &failed.hook);
            let counts = |hook: &HookName| is_forward || is_new || *hook != HookName::UpdateStatus;
            assert!(!failed.is_some_and(counts), "outcome: {}, but a hook of {name} has failed", claim());
            let launch = scene.launch(name, pin);
            assert!(
                pin.completed || is_installed(launch, name, scene),
                "outcome: {}, but {name} is not upgraded",
                claim()
            );
            let mut serving = scene.machine.alive(scene.now).filter(|process| process.pin == pin.id);
            let is_stale = serving.any(|process| process.loaded.as_ref() != config(launch));
            assert!(
                !is_stale || scene.machine.told.of(name).has_skipped,
                "outcome: {}, but {name} has another config",
                claim()
            );
        }
    }
}
