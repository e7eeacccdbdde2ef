//! What a person can ask of a cluster, and see in it.

use std::sync::Arc;

use model::api::{Accepted, ApiError, Steer};
use model::clock::Offset;
use model::cluster::{Availability, Contact, NodeFacts, NodeRecord};
use model::placement::Resources;
use model::rollout::Rollout;
use model::{Digest, Millis, NodeId, Timestamp};
use planner::{Command, Remaining, StackState};

use super::host::Host;
use super::roster::Entry;
use super::{Cluster, Gauge};
use crate::file::up_request;
use crate::{Process, Request, Service, name};

/// Nodes. A change to one is stored at once.
impl Cluster {
    /// Adds a node with one core, whose clock is so many milliseconds ahead. Returns its id.
    pub fn join(&mut self, skew: i64) -> u32 {
        let id = NodeId(self.hosts.len() as u32 + 1);
        self.trace(format_args!("> node {id} joins, {skew} ms ahead"));
        let host = format!("n{id}");
        let facts =
            NodeFacts { resources: Resources { cpu_millis: 1000, memory_bytes: 0 }, ..Default::default() };
        let record = NodeRecord::alone(name(&host), facts);
        let contact = Contact { key: Digest::from([0; 32]), host, control_port: 7420, traffic_port: 7421 };
        let record = NodeRecord { id, contact: Some(contact), ..record };
        self.roster.entries.insert(id, Entry { record, offset: None });
        self.roster.instant = self.now;
        self.roster.unlink(id);
        let host: &mut Host = self.hosts.entry(id).or_default();
        host.skew = Offset(skew);
        self.releases.iter().for_each(|service| host.machine.learn(service));
        id.0
    }

    fn edit(&mut self, id: u32, change: impl FnOnce(&mut NodeRecord)) {
        let Some(entry) = self.roster.entries.get_mut(&NodeId(id)) else { panic!("there is no node {id}") };
        change(&mut entry.record);
        self.roster.has_changed = true;
    }

    pub fn label(&mut self, id: u32, key: &str, value: &str) {
        self.trace(format_args!("> label {id} {key}={value}"));
        self.edit(id, |record| drop(record.labels.insert(key.to_owned(), value.to_owned())));
    }

    pub fn set_availability(&mut self, id: u32, availability: Availability, moves_stateful: bool) {
        self.trace(format_args!("> node {id}: {availability:?}, moves stateful: {moves_stateful}"));
        self.edit(id, |record| (record.availability, record.moves_stateful) = (availability, moves_stateful));
    }

    /// Waits like `node drain`, and returns why slots stay.
    pub fn drain(&mut self, id: u32, moves_stateful: bool) -> Vec<String> {
        self.set_availability(id, Availability::Drain, moves_stateful);
        self.await_drain(id)
    }

    pub fn await_drain(&mut self, id: u32) -> Vec<String> {
        let is_over =
            |cluster: &Self| cluster.remaining(id).is_some_and(|all| all.iter().all(|it| it.is_stuck));
        self.run_until("the drain ends", is_over);
        self.remaining(id).into_iter().flatten().map(|remaining| remaining.why).collect()
    }

    fn remaining(&self, id: u32) -> Option<Vec<Remaining>> {
        let leader = self.leader.as_ref().filter(|leader| leader.is_settled())?;
        Some(planner::remaining(&leader.state, &leader.heard, NodeId(id)))
    }

    /// `node rm --force`, with the machine switched off first.
    pub fn remove(&mut self, id: u32) {
        assert!(NodeId(id) != self.seat && self.nodes().len() > 2, "node {id} has to stay");
        self.trace(format_args!("> node {id} is removed"));
        let now = self.now;
        let host = self.host(id);
        host.reboot(now, Millis::ZERO);
        host.is_removed = true;
        self.roster.entries.remove(&NodeId(id));
        self.roster.members.remove(&NodeId(id));
        self.roster.has_changed = true;
    }
}

/// Commands. Those that return a number wait for the outcome, and return its exit code.
impl Cluster {
    pub(super) fn request_id(&mut self) -> Option<String> {
        self.requests_sent += 1;
        Some(format!("request-{}", self.requests_sent))
    }

    pub(super) fn up_command(&mut self, file: &[&Service]) -> Command {
        for &service in file {
            self.hosts.values_mut().for_each(|host| host.machine.learn(service));
            self.releases.push(service.clone());
        }
        let mut request = up_request(file, self.request_id());
        for (name, spec) in &mut request.spec.services {
            let first = self.releases.iter().position(|service| service.name == *name).unwrap_or(0);
            let ports = Arc::make_mut(&mut spec.launch).ports.iter_mut();
            ports
                .filter(|port| port.published.is_none())
                .for_each(|port| port.chosen = Some(30_000 + first as u16));
        }
        request.remove_orphans = true;
        Command::Up(request)
    }

    /// `up --no-wait`.
    pub fn begin(&mut self, file: &[&Service]) -> Result<Accepted, ApiError> {
        let command = self.up_command(file);
        self.requests.push_back(Request::Command(command));
        self.run_until("the command is answered", |cluster| cluster.requests.is_empty());
        self.answer.take().unwrap_or_else(|| panic!("the command got no answer"))
    }

    pub fn up(&mut self, file: &[&Service]) -> u8 {
        self.begin(file).map_or(2, |accepted| if accepted.rollout.is_some() { self.wait() } else { 0 })
    }

    pub fn resume(&mut self) -> u8 {
        self.requests.push_back(Request::Command(Command::Steer(Steer::Resume)));
        self.wait()
    }

    pub fn wait(&mut self) -> u8 {
        self.run_until("the rollout ends or waits for a person", |cluster| {
            cluster.requests.is_empty()
                && cluster.stored.latest_rollout().is_none_or(|it| !it.state.is_moving())
        });
        self.stored.latest_rollout().and_then(Rollout::exit_code).unwrap_or(0)
    }
}

/// What can be seen.
impl Cluster {
    /// The true time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn state(&self) -> &StackState {
        &self.stored
    }

    pub fn steps_stored(&self) -> usize {
        self.steps_stored
    }

    pub fn nodes(&self) -> Vec<u32> {
        self.roster.entries.keys().map(|id| id.0).collect()
    }

    pub fn summary(&self) -> String {
        self.stored.latest_rollout().map(planner::summary).unwrap_or_default()
    }

    /// A service's live processes by slot, release and node: "1:v1@2 1:v2@3 2:v1@1".
    pub fn running(&self, service: &str) -> String {
        let mut labels = Vec::new();
        for (id, host) in &self.hosts {
            let alive = host.alive(self.now).filter(|process| process.slot().service.as_str() == service);
            labels.extend(alive.map(|it| format!("{}:{}@{id}", it.slot().number, it.release())));
        }
        labels.sort();
        labels.join(" ")
    }

    /// How many processes have ever run a release.
    pub fn starts(&self, service: &str, release: &str) -> usize {
        let is_it =
            |process: &&Process| (process.slot().service.as_str(), process.release()) == (service, release);
        self.hosts.values().flat_map(|host| &host.machine.processes).filter(is_it).count()
    }

    /// Begins to measure what a service's clients meet.
    pub fn watch(&mut self, service: &str) {
        self.gauge = Some(Gauge::new(name(service)));
    }

    pub fn gauge(&self) -> &Gauge {
        self.gauge.as_ref().unwrap_or_else(|| panic!("no service is watched"))
    }
}
