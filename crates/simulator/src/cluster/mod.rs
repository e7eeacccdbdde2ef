//! One stack on several nodes, each with its own clock, under leaders that come and go.
//!
//! Like a [`crate::World`], a [`Cluster`] panics when one of its rules is broken.

mod alarm;
mod healing;
mod host;
mod leader;
mod roster;
mod rules;
pub mod seeded;
mod truth;
mod user;

use std::collections::{BTreeMap, VecDeque};

use model::api::{Accepted, ApiError};
use model::instance::Exit;
use model::{Millis, NodeId, SlotName, Timestamp};
use planner::StackState;

use crate::clock::{self, Clocked, EPOCH};
use crate::{Request, Service, name};
use host::Host;
use leader::Leader;
pub use roster::NODE_TIMEOUT;
use roster::{ANSWER_WITHIN, Roster};
use rules::{Rules, Scene};
pub use truth::Gauge;

/// Far more than one instant can call for.
const TURNS_AT_ONCE: usize = 1_000;

/// Nodes go by their ids.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The leader dies now. After so long another node leads, if one can.
    LeaderDies(Millis),
    LeaderDiesAfterSteps {
        steps: usize,
        away: Millis,
    },
    /// Nothing passes for this long, and the leader finds out by its pings.
    Partition(u32, Millis),
    /// The same, but the leader knows at once.
    LinkBreaks(u32, Millis),
    ReportsAreLate(u32, Millis),
    /// Assignments, and the directory.
    MessagesAreLate(u32, Millis),
    DaemonDies(u32, Millis),
    SupervisorIsAway(u32, Millis),
    Reboot(u32, Millis),
    /// The slot's oldest process on each node exits with code 1.
    Exit(SlotName),
}

pub struct Cluster {
    /// The true time, which no node knows.
    now: Timestamp,
    hosts: BTreeMap<NodeId, Host>,
    roster: Roster,
    stored: StackState,
    steps_stored: usize,
    leader: Option<Leader>,
    /// The node that leads, or last did.
    seat: NodeId,
    elects_at: Option<Timestamp>,
    dies_at_step: Option<usize>,
    away_after_death: Millis,
    /// A client sends its request again until it has an answer.
    requests: VecDeque<Request>,
    requests_sent: u64,
    answer: Option<Result<Accepted, ApiError>>,
    /// Every service of every file, for the nodes that join.
    releases: Vec<Service>,
    rules: Rules,
    gauge: Option<Gauge>,
    tracing: bool,
}

impl Cluster {
    /// With a node for each skew, in milliseconds. The first leads.
    pub fn new(skews: &[i64], tracing: bool) -> Self {
        let mut cluster = Self {
            now: EPOCH,
            hosts: BTreeMap::new(),
            roster: Roster::default(),
            stored: StackState::new(name("shop")),
            steps_stored: 0,
            leader: None,
            seat: NodeId::FIRST,
            elects_at: Some(EPOCH),
            dies_at_step: None,
            away_after_death: Millis::ZERO,
            requests: VecDeque::new(),
            requests_sent: 0,
            answer: None,
            releases: Vec::new(),
            rules: Rules::default(),
            gauge: None,
            tracing,
        };
        for &skew in skews {
            cluster.join(skew);
        }
        cluster.run_until("every node is heard", Self::is_whole);
        cluster
    }

    fn host(&mut self, id: u32) -> &mut Host {
        self.hosts.get_mut(&NodeId(id)).unwrap_or_else(|| panic!("there is no node {id}"))
    }

    pub fn inject(&mut self, fault: Fault) {
        let now = self.now;
        self.trace(format_args!("! {fault:?}"));
        match fault {
            Fault::LeaderDies(away) => self.depose(away),
            Fault::LeaderDiesAfterSteps { steps, away } => {
                (self.dies_at_step, self.away_after_death) = (Some(self.steps_stored + steps), away);
            }
            Fault::Partition(id, length) => self.host(id).cut(now + length, now + ANSWER_WITHIN),
            Fault::LinkBreaks(id, length) => self.host(id).cut(now + length, now),
            Fault::ReportsAreLate(id, by) => self.host(id).link.to_manager.stalled_until = now + by,
            Fault::MessagesAreLate(id, by) => self.host(id).link.to_agent.stalled_until = now + by,
            Fault::DaemonDies(id, away) => self.host(id).crash(now, away),
            Fault::Reboot(id, away) => self.host(id).reboot(now, away),
            Fault::SupervisorIsAway(id, length) => {
                let host = self.host(id);
                (host.machine.supervisor_back_at, host.is_stirred) = (host.clock(now + length), true);
            }
            Fault::Exit(slot) => {
                for host in self.hosts.values_mut() {
                    host.machine.kill(&slot, Exit::Code(1), host.clock(now));
                    host.is_stirred = true;
                }
            }
        }
    }

    /// What it had not yet sent is lost. The nodes find its successor one by one.
    fn depose(&mut self, away: Millis) {
        self.leader = None;
        self.elects_at = Some(self.now + away);
        for (id, host) in &mut self.hosts {
            let finds_it_after = Millis((u64::from(id.0) * 731 + self.steps_stored as u64 * 97) % 2_000);
            host.cut(self.now + away + finds_it_after, self.now);
            host.is_missed_at = None;
        }
    }

    /// The next node that has been heard before, as a manager's join ends only then.
    fn elect(&mut self) {
        let able = self.roster.entries.iter().filter(|(_, entry)| entry.offset.is_some()).map(|(&id, _)| id);
        self.seat = able.clone().find(|&id| id > self.seat).or(able.min()).unwrap_or(self.seat);
        self.trace(format_args!("node {} leads", self.seat));
        self.roster.take_over(self.seat, self.hosts[&self.seat].skew);
        self.leader = Some(Leader::new(self.stored.clone(), self.now));
    }

    pub fn run_for(&mut self, ms: u64) {
        clock::run_for(self, Millis(ms));
    }

    /// Panics if the condition does not come about.
    pub fn run_until(&mut self, what: &str, is_met: impl Fn(&Self) -> bool) {
        clock::run_until(self, what, is_met);
    }

    fn turn(&mut self) {
        for _ in 0..TURNS_AT_ONCE {
            self.roster.instant = self.now;
            if self.elects_at.take_if(|at| *at <= self.now).is_some() {
                self.elect();
            }
            self.turn_nodes();
            self.turn_leader();
            if self.next_time().is_none_or(|next| next > self.now) {
                return;
            }
        }
        panic!("stuck: time stands still");
    }

    fn turn_nodes(&mut self) {
        let (now, mut has_acted) = (self.now, false);
        for (&id, host) in self.hosts.iter_mut().filter(|(_, host)| !host.is_removed) {
            if host.is_missed_at.take_if(|at| *at <= now).is_some() {
                self.roster.unlink(id);
            }
            if host.wake(now) && self.leader.is_some() {
                host.agent.start_over();
                (host.is_linked, host.is_stirred) = (true, true);
                let error = if id == self.seat { Default::default() } else { host.error };
                self.roster.link(id, host.skew.plus(error));
            }
            has_acted |= host.turn(now);
        }
        if has_acted {
            self.check_machines();
        }
    }

    fn turn_leader(&mut self) {
        let Some(mut leader) = self.leader.take() else { return };
        for (&id, host) in &mut self.hosts {
            while let Some(report) = host.link.to_manager.receive(self.now) {
                leader.hear(&mut self.roster, id, report);
            }
        }
        if self.lead(&mut leader).is_err() {
            self.trace(format_args!("! the leader dies after step {}", self.steps_stored));
            return self.depose(self.away_after_death);
        }
        self.leader = Some(leader);
        for (id, message) in std::mem::take(&mut self.roster.outbox) {
            let now = self.now;
            self.host(id.0).send(message, now);
        }
    }

    fn check_machines(&mut self) {
        let scene = Scene { state: &self.stored, hosts: &self.hosts, now: self.now };
        for (&id, host) in &self.hosts {
            for process in &host.machine.processes[host.processes_checked..] {
                let (release, pin) = (process.release(), process.pin);
                self.trace(format_args!("  {} starts {release} on node {id} for pin {pin}", process.id));
                self.rules.start(id, process, scene);
            }
        }
        self.rules.service_levels(scene);
        self.gauge.iter_mut().for_each(|gauge| gauge.read(scene));
        self.hosts.values_mut().for_each(|host| host.processes_checked = host.machine.processes.len());
    }

    fn trace(&self, what: std::fmt::Arguments) {
        if self.tracing {
            clock::trace(self.now, what);
        }
    }
}

impl Clocked for Cluster {
    const PATIENCE: Millis = Millis::seconds(3600);

    fn time(&self) -> Timestamp {
        self.now
    }

    fn next_time(&self) -> Option<Timestamp> {
        let leader = self.leader.as_ref().map_or(self.elects_at, |leader| leader.wake_at(&self.roster));
        self.hosts
            .values()
            .filter(|host| !host.is_removed)
            .filter_map(|host| host.wake_at(self.now))
            .chain(leader)
            .min()
    }

    fn turn_at(&mut self, now: Timestamp) {
        self.now = now;
        self.turn();
    }

    fn waits(&self) -> String {
        self.stored.slots.values().for_each(|slot| self.trace(format_args!("{slot:?}")));
        format!("{:?}", self.leader.as_ref().map(|leader| &leader.waits))
    }
}
