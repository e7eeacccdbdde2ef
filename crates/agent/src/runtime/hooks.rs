//! One task for each slot's hook, and the clearing of runs that no record needs.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use model::hook_run::SlotOrder;
use model::{HookNumber, InstanceId, SlotKey};
use supervisor::Process;

use super::node::{Event, Node, Urgency};
use crate::resolver::{HookObservation, HookOperation, SlotRecord};
use crate::task::Task;

/// Stays after its task has finished, so that the operation is not begun again.
pub struct HookTask {
    operation: (HookNumber, Discriminant<HookOperation>),
    _task: Task,
}

/// Runs that no record knows, as after the store was lost. They are left to end, and then cleared.
#[derive(Default)]
pub struct StrayRuns(BTreeMap<InstanceId, Remains>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Remains {
    Process,
    Container,
    /// It has ended.
    Traces,
}

impl StrayRuns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps a record from reusing their numbers.
    pub fn skip_numbers(&self, record: &mut SlotRecord) {
        let last = InstanceId { key: record.key().clone(), number: u64::MAX };
        let highest = self.0.range(record.id(0)..=last).next_back();
        record.skip_hook_numbers(highest.and_then(|(id, _)| id.hook_number()).unwrap_or_default());
    }

    pub fn cleared(&mut self, id: &InstanceId) {
        self.0.remove(id);
    }
}

impl Node {
    pub fn order(&mut self, key: &SlotKey, order: SlotOrder) {
        let now = self.now;
        self.edit(key, Urgency::Decision, |record| record.order(order, now));
    }

    pub fn carry_out_hook(&mut self, key: &SlotKey) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        let Some(wanted) = slot.current.hook_operation() else { return slot.hook = None };
        let operation = (wanted.order().number(), discriminant(&wanted));
        if slot.hook.as_ref().is_some_and(|task| task.operation == operation) {
            return;
        }
        // A run that is to be halted must not go on starting.
        slot.hook = None;
        let (drivers, events) = (self.drivers.clone(), self.events.clone());
        let task = Task::spawn(async move {
            let observation = match &wanted {
                HookOperation::Run(order) => HookObservation::Ended(drivers.run_hook(order).await),
                HookOperation::Halt(order) => HookObservation::Ended(drivers.halt_hook(order).await),
                HookOperation::Commit(order) => {
                    drivers.release_hook(order).await;
                    HookObservation::Released
                }
            };
            let _ = events.send(Event::Hook(wanted.order().id.clone(), observation)).await;
        });
        slot.hook = Some(HookTask { operation, _task: task });
    }

    pub fn observe_hook(&mut self, id: &InstanceId, observation: HookObservation) {
        let (number, now) = (id.hook_number().unwrap_or_default(), self.now);
        self.edit(&id.key, Urgency::Decision, |record| record.observe_hook(number, observation, now));
    }

    /// Takes all the runs that the supervisor holds.
    pub fn hooks_listed(&mut self, processes: Vec<Process>) {
        let is_listed = |id: &InstanceId| processes.iter().any(|process| process.instance == *id);
        let strays = self.stray_runs.0.iter().filter(|(_, remains)| **remains == Remains::Process);
        let gone: Vec<_> = strays.map(|(id, _)| id.clone()).filter(|id| !is_listed(id)).collect();
        gone.iter().for_each(|id| self.found_run(id, Remains::Traces));
        for process in &processes {
            let remains = if process.exit.is_some() { Remains::Traces } else { Remains::Process };
            self.found_run(&process.instance, remains);
        }
        self.drivers.hooks_listed(processes);
    }

    pub fn hook_process_ended(&mut self, id: &InstanceId) {
        self.found_run(id, Remains::Traces);
    }

    /// The ledger has news of a run, or the run has files.
    pub fn square_hook(&mut self, id: &InstanceId) {
        let ledger = self.drivers.containers.ledger();
        let is_running = ledger.started(id).is_some_and(|entry| entry.container.is_running());
        drop(ledger);
        // An exec has files and no container. Its end comes from the supervisor.
        if self.stray_runs.0.get(id) != Some(&Remains::Process) {
            self.found_run(id, if is_running { Remains::Container } else { Remains::Traces });
        }
    }

    fn found_run(&mut self, id: &InstanceId, remains: Remains) {
        let Some(number) = id.hook_number() else { return };
        let records = || self.slots.get(&id.key).into_iter().flat_map(|slot| [&slot.current, &slot.stored]);
        if records().any(|record| record.hook_operation().is_some_and(|wanted| wanted.order().id == *id)) {
            return;
        }
        let (drivers, events, run) = (self.drivers.clone(), self.events.clone(), id.clone());
        if records().any(|record| record.hook_runs().contains(&number)) {
            // It is committed, so only its log is to stay.
            if remains == Remains::Traces {
                tokio::spawn(async move {
                    drivers.containers.clear(&run).await;
                    drivers.forget(&run).await;
                });
            }
            return;
        }
        if !self.chores.forgetting.contains(&id.key) {
            self.edit(&id.key, Urgency::Decision, |record| record.skip_hook_numbers(number));
        }
        let before = self.stray_runs.0.insert(id.clone(), remains);
        if remains == Remains::Traces && before != Some(remains) {
            tokio::spawn(async move {
                drivers.clear_hook(&run).await;
                let _ = events.send(Event::StrayRunCleared(run)).await;
            });
        }
    }

    /// Clears the runs that the stored record has ceased to name.
    pub fn tidy_hooks(&self, before: &SlotRecord, after: &SlotRecord) {
        let (named, kept) = (before.hook_runs(), after.hook_runs());
        for id in named.difference(&kept).map(|number| before.hook_id(*number)) {
            let drivers = self.drivers.clone();
            tokio::spawn(async move { drivers.clear_hook(&id).await });
        }
    }
}
