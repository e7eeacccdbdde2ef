//! Drives the real resolver against the fake machine.

use std::collections::{BTreeMap, BTreeSet};

use agent::resolver::{Context, Observation, Operation, SlotRecord, routes};
use model::instance::{Instance, InstanceState};
use model::node::{Report, SlotReport, ToAgent};
use model::{Millis, SlotKey, SlotName, Timestamp};

use crate::Process;
use crate::machine::Machine;

/// Between a start and the news of it, so that a crash can fall there.
const SPAWN: Millis = Millis(1);

#[derive(Default)]
pub(crate) struct Agent {
    /// Stored before anything is done about them, so a crash keeps them.
    pub records: BTreeMap<SlotName, SlotRecord>,
    pub wake_at: Option<Timestamp>,
    unresolved: BTreeSet<SlotName>,
    restarts: BTreeMap<SlotName, Timestamp>,
    unreported: BTreeSet<SlotName>,
    reported: BTreeMap<SlotName, SlotReport>,
    forgotten: Vec<SlotKey>,
    owes_report: bool,
    vouched: bool,
}

impl Agent {
    /// Drops all but the records, as after a restart or a break in the link.
    pub fn start_over(&mut self) {
        let records = std::mem::take(&mut self.records);
        let unresolved = records.keys().cloned().collect();
        *self = Self { records, unresolved, owes_report: true, ..Self::default() };
    }

    pub fn receive(&mut self, message: ToAgent, machine: &mut Machine) {
        match message {
            ToAgent::Assign(assignments) => {
                for assignment in assignments {
                    let name = assignment.key.slot.clone();
                    let new = || SlotRecord::new(assignment.key.clone());
                    if self.records.entry(name.clone()).or_insert_with(new).assign(assignment).is_ok() {
                        self.unresolved.insert(name);
                    }
                }
            }
            ToAgent::Forget(keys) => {
                for key in keys {
                    if self.records.get(&key.slot).is_none_or(SlotRecord::is_vacant) {
                        self.records.remove(&key.slot);
                        self.reported.remove(&key.slot);
                        machine.forget_slot(&key);
                        self.forgotten.push(key);
                    }
                }
            }
            ToAgent::Sync | ToAgent::DeleteData(_) | ToAgent::Provide(_) => self.owes_report = true,
        }
    }

    /// Does all that is due, and says what changed.
    pub fn turn(&mut self, machine: &mut Machine, now: Timestamp) -> Option<Report> {
        let due = self.restarts.iter().filter(|(_, at)| **at <= now);
        self.unresolved.extend(due.map(|(name, _)| name.clone()));
        loop {
            self.resolve(machine, now);
            self.operate(machine, now);
            if self.unresolved.is_empty() {
                return self.report((now >= machine.supervisor_back_at).then_some(now));
            }
        }
    }

    fn resolve(&mut self, machine: &mut Machine, now: Timestamp) {
        if self.unresolved.is_empty() {
            return;
        }
        for name in std::mem::take(&mut self.unresolved) {
            let mut siblings = self.records.iter().filter(|(other, _)| other.service == name.service);
            let context = Context { service_is_serving: siblings.any(|(_, record)| record.is_serving()) };
            match self.records.get_mut(&name).and_then(|record| record.resolve(now, context)) {
                Some(at) => self.restarts.insert(name.clone(), at),
                None => self.restarts.remove(&name),
            };
            self.unreported.insert(name);
        }
        machine.publish(routes(self.records.values()), now);
    }

    fn operate(&mut self, machine: &mut Machine, now: Timestamp) {
        let mut times: Vec<_> = self.restarts.values().copied().chain([machine.supervisor_back_at]).collect();
        for (name, record) in &mut self.records {
            let operations = record.operations();
            let mut seen = Vec::new();
            for instance in record.live() {
                let operation = operations.iter().find(|(number, _)| *number == instance.number);
                for (at, observation) in expect(machine, record, instance, operation.map(|(_, op)| *op), now)
                {
                    if at <= now {
                        seen.push((instance.number, observation));
                        break;
                    }
                    times.push(at);
                }
            }
            for (number, observation) in seen {
                record.observe(number, observation, now);
                if !record.is_live(number) {
                    machine.forget(record.id(number));
                }
                self.unresolved.insert(name.clone());
            }
        }
        self.wake_at = times.into_iter().filter(|&at| at > now).min();
    }

    fn report(&mut self, as_of: Option<Timestamp>) -> Option<Report> {
        let mut slots = Vec::new();
        for name in std::mem::take(&mut self.unreported) {
            let Some(report) = self.records.get(&name).map(SlotRecord::report) else { continue };
            if self.reported.get(&name) != Some(&report) {
                self.reported.insert(name, report.clone());
                slots.push(report);
            }
        }
        let forgotten = std::mem::take(&mut self.forgotten);
        let is_owed = std::mem::take(&mut self.owes_report) || self.vouched != as_of.is_some();
        self.vouched = as_of.is_some();
        let has_news = is_owed || !slots.is_empty() || !forgotten.is_empty();
        has_news.then(|| Report { as_of, slots, forgotten, ..Report::default() })
    }
}

/// Carries out an instance's operation. Returns what will be seen of it and when, the most urgent first.
fn expect(
    machine: &mut Machine,
    record: &SlotRecord,
    instance: &Instance,
    operation: Option<Operation>,
    now: Timestamp,
) -> Vec<(Timestamp, Observation)> {
    let id = record.id(instance.number);
    let supervised = now.max(machine.supervisor_back_at);
    match (operation, record.launch(instance.number), machine.process(&id)) {
        (Some(Operation::Prepare), Some(launch), _) => {
            let ports = launch.tcp_targets().map(|target| (target, 40_000)).collect();
            return vec![(now, Observation::Prepared { ports })];
        }
        (Some(Operation::Start), Some(launch), None) => {
            if supervised > now {
                return Vec::new();
            }
            if !machine.start(id.clone(), instance, launch, now) {
                return vec![(now, Observation::CouldNotStart("no such file".to_owned()))];
            }
        }
        (Some(Operation::Stop { signal, grace }), _, Some(_)) if supervised == now => {
            machine.stop(&id, signal, grace, now);
        }
        _ => {}
    }
    let Some(process) = machine.process(&id) else { return vec![(supervised, Observation::Lost)] };
    if instance.pid.is_none() && instance.state != InstanceState::Draining {
        let started = Observation::Started { pid: process.pid, at: process.started_at };
        return vec![(supervised.max(process.started_at + SPAWN), started)];
    }
    let exited = process.exit.map(|(exit, at)| (at.max(supervised), Observation::Exited { exit, at }));
    let other = match operation {
        Some(Operation::Watch) if process.is_alive(now) => probe(process, instance, now),
        Some(Operation::Drain { until }) => {
            let idle_at = process.unrouted_at.map_or(now, |at| at + process.behaviour.request);
            Some((idle_at.min(until), Observation::Drained))
        }
        _ => None,
    };
    exited.into_iter().chain(other).collect()
}

fn probe(process: &Process, instance: &Instance, now: Timestamp) -> Option<(Timestamp, Observation)> {
    let unhealthy_at = process.unhealthy_at.filter(|_| process.well_again_at.is_none_or(|at| now < at));
    let output = || "503 Service Unavailable".to_owned();
    match process.ready_at {
        Some(at) if !instance.ready && unhealthy_at.is_none_or(|at| now < at) => {
            Some((at, Observation::Ready))
        }
        None if instance.probe_output.is_none() => Some((now, Observation::ProbeFailed { output: output() })),
        _ if process.launch.ready.is_none() => {
            Some((unhealthy_at?, Observation::Unhealthy { output: output() }))
        }
        _ if instance.ready => Some((unhealthy_at?, Observation::NotReady { output: output() })),
        _ => Some((process.well_again_at?.max(process.ready_at?), Observation::Ready)),
    }
}
