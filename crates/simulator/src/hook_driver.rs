//! The machine's side of hooks: runs that outlive the daemon, start once, and are gone after a reboot.

use std::collections::{BTreeMap, BTreeSet};

use agent::resolver::{HookExit, HookObservation, HookOperation, HookOrder, SlotRecord};
use model::hook::HookName;
use model::instance::Exit;
use model::{Generation, InstanceId, Millis, SlotKey, SlotName, Timestamp};

use crate::machine::Machine;
use crate::{Config, HookProcess, Life, Outcome, Script};

const GRACE: Millis = Millis::seconds(10);

#[derive(Default)]
pub(crate) struct HookRuns {
    /// By command.
    pub scripts: BTreeMap<Vec<String>, Script>,
    /// All that ever ran, oldest first. One that could not start ends at once.
    pub all: Vec<HookProcess>,
    /// Those that the supervisor has not been told to let go of, as indexes into `all`.
    known: BTreeMap<InstanceId, usize>,
    started: BTreeSet<InstanceId>,
}

impl HookRuns {
    pub fn alive(&self, now: Timestamp) -> impl Iterator<Item = &HookProcess> {
        self.known.values().map(|&index| &self.all[index]).filter(move |run| run.is_alive(now))
    }

    /// As when the system shuts down.
    pub fn signal(&mut self, slot: &SlotName, now: Timestamp) {
        for run in self.all.iter_mut().filter(|run| run.slot() == slot) {
            run.life.end_by(Exit::Signal(15), now);
        }
    }

    pub fn reboot(&mut self, now: Timestamp) {
        for index in std::mem::take(&mut self.known).into_values() {
            self.all[index].life.end_by(Exit::Unknown, now);
            self.all[index].is_lost = true;
        }
    }

    /// The slot's runs count from 1 again, and after `down` so do pins.
    pub fn forget_slot(&mut self, key: &SlotKey) {
        self.started.retain(|id| id.key != *key);
        self.all.iter_mut().filter(|run| run.id.key == *key).for_each(|run| run.life.pin = Generation(0));
    }
}

impl Machine {
    /// Carries out a slot's hook operation. Returns what will be seen of it, and when.
    pub fn expect_of_hook(
        &mut self,
        record: &SlotRecord,
        now: Timestamp,
    ) -> Option<(Timestamp, HookOrder, HookObservation)> {
        let operation = record.hook_operation().filter(|_| now >= self.supervisor_back_at)?;
        let order = match operation {
            HookOperation::Commit(order) => {
                self.hooks.known.remove(&order.id);
                return Some((now, order, HookObservation::Released));
            }
            HookOperation::Run(order) => {
                if order.may_start && !self.hooks.known.contains_key(&order.id) {
                    self.start_hook(record, &order, now);
                }
                order
            }
            HookOperation::Halt(order) => {
                if let Some(run) = self.hooks.known.get(&order.id).map(|&index| &mut self.hooks.all[index]) {
                    match (*run.halted_at.get_or_insert(now), run.script.ignores_signal) {
                        (at, true) => run.life.end_by(Exit::Signal(9), at + GRACE),
                        (at, false) => run.life.end_by(Exit::Signal(15), at + Millis(1)),
                    }
                }
                order
            }
        };
        let Some(run) = self.hooks.known.get(&order.id).map(|&index| &self.hooks.all[index]) else {
            if order.hook == HookName::Upgrade && !self.hooks.started.contains(&order.id) {
                self.told.lose_upgrade(&order.id.key.slot, self.hooks.all.len());
            }
            return Some((now, order, HookObservation::Ended(HookExit::Lost)));
        };
        let (exit, at) = run.exit?;
        let line = Some(if exit == Exit::Code(1) { "no such table" } else { "all is well" }.to_owned());
        let exit = match exit {
            Exit::Code(127) => HookExit::CouldNotStart("no such file".to_owned()),
            exit => HookExit::Exited { exit, at, line },
        };
        Some((at, order, HookObservation::Ended(exit)))
    }

    fn start_hook(&mut self, record: &SlotRecord, order: &HookOrder, now: Timestamp) {
        let id = &order.id;
        assert!(self.hooks.started.insert(id.clone()), "started twice: {id} has run before");
        let Some(hook) = order.launch.hooks.get(&order.hook) else { panic!("hooks: {id} is not defined") };
        let script = self.hooks.scripts[&hook.command];
        let is_same =
            |run: &&HookProcess| run.id.key == id.key && run.hook == order.hook && run.script == script;
        let is_chosen = script.slots & (1 << (id.key.slot.number.0 % 32)) != 0
            && self.hooks.all.iter().filter(is_same).count() < script.times;
        let mut outcome = if is_chosen { script.outcome } else { Outcome::Passes };
        if order.hook == HookName::ConfigChanged && outcome == Outcome::Passes {
            let Some(instance) = &order.instance else { panic!("reload: {id} has no instance to act on") };
            if self.load_config(instance, now) == Config::Rejected {
                outcome = Outcome::Fails;
            }
        }
        let pin =
            record.report().hooks.runs.iter().find(|run| run.number == order.number()).map(|run| run.pin);
        self.hooks.known.insert(id.clone(), self.hooks.all.len());
        let exit = match outcome {
            Outcome::Passes => Some((Exit::Code(0), now + script.length)),
            Outcome::Fails => Some((Exit::Code(1), now + script.length)),
            Outcome::CannotStart => Some((Exit::Code(127), now)),
            Outcome::Hangs => None,
        };
        let (pin, launch) = (pin.unwrap_or_default(), order.launch.clone());
        self.hooks.all.push(HookProcess {
            life: Life { id: id.clone(), pin, launch, started_at: now, exit },
            hook: order.hook.clone(),
            revision: order.revision,
            from: order.from,
            instance: order.instance.clone(),
            arguments: order.arguments.clone(),
            script,
            halted_at: None,
            is_lost: false,
        });
    }
}
