//! Drives the real resolver against the fake machine.

use std::collections::{BTreeMap, BTreeSet};

use agent::resolver::{Comebacks, Context, NodeLock, Observation, Operation, SlotRecord, routes, trials};
use model::directory::Directory;
use model::hook_run::SlotOrder;
use model::instance::{Instance, InstanceState, Reload};
use model::node::{Report, SlotReport, ToAgent};
use model::trial::TrialReport;
use model::{InstanceId, Millis, SlotKey, SlotName, Timestamp};

use crate::Process;
use crate::machine::Machine;
use crate::manager::Crashed;

/// Between a start and the news of it, so that a crash can fall there.
const SPAWN: Millis = Millis(1);
/// Far more than one instant can call for.
const ROUNDS: usize = 1_000;

#[derive(Default)]
pub(crate) struct Agent {
    /// Stored before anything is done about them, so a crash keeps them.
    pub records: BTreeMap<SlotName, SlotRecord>,
    /// Stored too. Empty on a machine that is alone.
    pub directory: Directory,
    pub wake_at: Option<Timestamp>,
    /// Stores, and acts whose result is yet to be stored. The daemon dies once there are so many.
    pub steps: usize,
    pub crash_at_step: Option<usize>,
    lock: NodeLock,
    comebacks: Comebacks,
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
        let (lock, steps, crash_at_step) = (NodeLock::of(records.values()), self.steps, self.crash_at_step);
        let comebacks = Comebacks::of(records.values());
        *self = Self {
            records,
            directory: std::mem::take(&mut self.directory),
            unresolved,
            lock,
            comebacks,
            steps,
            crash_at_step,
            owes_report: true,
            ..Self::default()
        };
    }

    /// The daemon has started again.
    pub fn recover(&mut self) {
        self.records.values_mut().for_each(SlotRecord::recover);
        self.start_over();
    }

    /// Before `recover`. It learns at once that every instance that had started is gone.
    pub fn note_reboot(&mut self, now: Timestamp) {
        for record in self.records.values_mut() {
            record.note_outage(now);
            let started = record.live().filter(|instance| instance.started_at.is_some());
            for number in started.map(|instance| instance.number).collect::<Vec<_>>() {
                record.observe(number, Observation::Lost, now);
            }
        }
    }

    pub fn receive(&mut self, message: ToAgent, machine: &mut Machine, now: Timestamp) {
        match message {
            ToAgent::Assign(assignments) => {
                for assignment in assignments {
                    let name = assignment.key.slot.clone();
                    machine.told.assign(&assignment, machine.hooks.all.len());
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
            ToAgent::Order(key, order) => {
                if matches!(order, SlotOrder::Resolve { retry: false, .. }) {
                    machine.told.skip(&key.slot);
                }
                if let Some(record) = self.records.get_mut(&key.slot) {
                    record.order(order, now);
                    self.unresolved.insert(key.slot);
                }
            }
            ToAgent::Sync | ToAgent::DeleteData(_) | ToAgent::Provide(_) => self.owes_report = true,
            ToAgent::Directory(update) => {
                self.directory.apply(&update, now);
                self.follow_trials(machine, now);
            }
            ToAgent::Peers(_) => {}
        }
    }

    /// Does all that is due, and says what changed.
    pub fn turn(&mut self, machine: &mut Machine, now: Timestamp) -> Result<Option<Report>, Crashed> {
        let due = self.restarts.iter().filter(|(_, at)| **at <= now);
        self.unresolved.extend(due.map(|(name, _)| name.clone()));
        for _ in 0..ROUNDS {
            if !self.unresolved.is_empty() {
                self.resolve(now);
                self.step()?;
                machine.publish(routes(self.records.values()), now);
                self.follow_trials(machine, now);
            }
            let stored = self.crash_at_step.map(|_| self.records.clone());
            let ended = self.operate(machine, now);
            if self.unresolved.is_empty() {
                let trials = machine.proxy.reports(&machine.routes, self.owes_report, now);
                return Ok(self.report((now >= machine.supervisor_back_at).then_some(now), trials));
            }
            // It has acted, and has yet to store what it saw.
            if self.step().is_err() {
                self.records = stored.unwrap_or_default();
                return Err(Crashed);
            }
            ended.into_iter().for_each(|id| machine.forget(id));
        }
        panic!("stuck: the resolver never comes to rest in {:?}", self.unresolved)
    }

    /// Every node has each trial, with a slot of it or not. The later word on one counts.
    fn follow_trials(&self, machine: &mut Machine, now: Timestamp) {
        let listed = self.directory.listings().filter_map(|(.., listing)| listing.terms.trial.as_ref());
        let mut all: Vec<_> = trials(self.records.values()).into_values().chain(listed).collect();
        all.sort_by_key(|&trial| (&trial.id.service, std::cmp::Reverse((trial.id.began_at, trial.edition))));
        all.dedup_by(|a, b| a.id.service == b.id.service);
        machine.proxy.follow(all.into_iter(), now);
    }

    fn step(&mut self) -> Result<(), Crashed> {
        self.steps += 1;
        self.crash_at_step.take_if(|at| *at <= self.steps).map_or(Ok(()), |_| Err(Crashed))
    }

    fn resolve(&mut self, now: Timestamp) {
        while let Some(name) = self.unresolved.pop_first() {
            let mut siblings = self.records.iter().filter(|(other, _)| other.service == name.service);
            let service_is_serving = siblings.any(|(_, record)| record.is_serving());
            let Some(record) = self.records.get_mut(&name) else {
                self.restarts.remove(&name);
                continue;
            };
            let context =
                Context { service_is_serving, may_take_node_lock: self.lock.may_take(record.key()) };
            match record.resolve_behind(self.comebacks.awaited_by(record).as_ref(), now, context) {
                Some(at) => self.restarts.insert(name.clone(), at),
                None => self.restarts.remove(&name),
            };
            self.lock.note(record);
            self.comebacks.note(record);
            self.unresolved.extend(self.comebacks.take_due().into_iter().map(|key| key.slot));
            self.unresolved.extend(self.lock.next().map(|key| key.slot.clone()));
            self.unreported.insert(name);
        }
    }

    /// Returns the instances that it has seen end.
    fn operate(&mut self, machine: &mut Machine, now: Timestamp) -> Vec<InstanceId> {
        let mut times: Vec<_> = self.restarts.values().copied().chain([machine.supervisor_back_at]).collect();
        let mut ended = Vec::new();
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
            match machine.expect_of_hook(record, now) {
                Some((at, order, observation)) if at <= now => {
                    record.observe_hook(order.number(), observation, now);
                    self.unresolved.insert(name.clone());
                }
                later => times.extend(later.map(|(at, ..)| at)),
            }
            for (number, observation) in seen {
                record.observe(number, observation, now);
                self.comebacks.note(record);
                if !record.is_live(number) {
                    ended.push(record.id(number));
                }
                self.unresolved.insert(name.clone());
            }
        }
        self.wake_at = times.into_iter().filter(|&at| at > now).min();
        ended
    }

    fn report(&mut self, as_of: Option<Timestamp>, trials: Vec<TrialReport>) -> Option<Report> {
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
        let has_news = is_owed || !slots.is_empty() || !forgotten.is_empty() || !trials.is_empty();
        has_news.then(|| Report { as_of, slots, trials, forgotten, ..Report::default() })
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
    if let (Some(_), Some(launch)) = (instance.reload, record.launch(instance.number)) {
        machine.follow_reload(&id, instance, launch);
    }
    match (operation, record.launch(instance.number), machine.process(&id)) {
        (Some(Operation::Prepare), Some(launch), _) => {
            let ports = launch.tcp_targets().map(|target| (target, 40_000)).collect();
            return vec![(now, Observation::Prepared { ports })];
        }
        (None, ..) if instance.state <= InstanceState::Starting => return Vec::new(),
        (Some(Operation::Rewrite), ..) => {
            machine.rewrite(&id);
            return vec![(now, Observation::Rewritten)];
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
    let is_awaited = !instance.ready || instance.reload == Some(Reload::Probe);
    match process.ready_at {
        Some(at) if is_awaited && unhealthy_at.is_none_or(|at| now < at) => Some((at, Observation::Ready)),
        None if instance.probe_output.is_none() => Some((now, Observation::ProbeFailed { output: output() })),
        _ if process.launch.ready.is_none() => {
            Some((unhealthy_at?, Observation::Unhealthy { output: output() }))
        }
        _ if instance.ready => Some((unhealthy_at?, Observation::NotReady { output: output() })),
        _ => Some((process.well_again_at?.max(process.ready_at?), Observation::Ready)),
    }
}
