//! One node: its machine and its agent, which live by their own clock, and its end of the link.

use model::clock::Offset;
use model::node::ToAgent;
use model::{Millis, ServiceName, SlotName, Timestamp};

use crate::Process;
use crate::agent::Agent;
use crate::link::Link;
use crate::machine::Machine;

/// Times are true ones, except within the agent and the machine.
#[derive(Default)]
pub(super) struct Host {
    pub skew: Offset,
    /// By how much a leader's measure of its clock is wrong.
    pub error: Offset,
    pub agent: Agent,
    pub machine: Machine,
    pub link: Link,
    pub is_linked: bool,
    /// When the leader's pings find that the link has broken.
    pub is_missed_at: Option<Timestamp>,
    pub daemon_back_at: Option<Timestamp>,
    pub is_removed: bool,
    /// Something was done to it that its agent has yet to see.
    pub is_stirred: bool,
    pub processes_checked: usize,
    has_rebooted: bool,
    probing_since: Timestamp,
}

impl Host {
    pub fn clock(&self, now: Timestamp) -> Timestamp {
        self.skew.apply(now)
    }

    pub fn true_time(&self, own: Timestamp) -> Timestamp {
        self.skew.reversed().apply(own)
    }

    pub fn alive(&self, now: Timestamp) -> impl Iterator<Item = &Process> {
        self.machine.alive(self.clock(now))
    }

    pub fn serving(&self, service: &ServiceName, now: Timestamp) -> Vec<&SlotName> {
        let records = self.agent.records.iter().filter(|(slot, _)| slot.service == *service);
        let runs = |slot: &&SlotName| self.alive(now).any(|process| process.slot() == *slot);
        records.filter(|(_, record)| record.is_serving()).map(|(slot, _)| slot).filter(runs).collect()
    }

    pub fn cut(&mut self, until: Timestamp, is_missed_at: Timestamp) {
        self.link.break_until(until);
        if std::mem::take(&mut self.is_linked) {
            self.is_missed_at = Some(is_missed_at.min(until));
        }
    }

    pub fn crash(&mut self, now: Timestamp, away: Millis) {
        self.daemon_back_at = self.daemon_back_at.max(Some(now + away));
        self.cut(now + away, now);
    }

    pub fn reboot(&mut self, now: Timestamp, away: Millis) {
        self.machine.reboot(self.clock(now));
        self.has_rebooted = true;
        self.cut(now + away, now + super::roster::ANSWER_WITHIN);
        self.crash(now, away);
    }

    /// Returns whether it is time to dial the leader.
    pub fn wake(&mut self, now: Timestamp) -> bool {
        if self.daemon_back_at.take_if(|at| *at <= now).is_some() {
            self.probing_since = self.clock(now);
            if std::mem::take(&mut self.has_rebooted) {
                self.agent.note_reboot(self.probing_since);
            }
            self.agent.recover();
            self.is_stirred = true;
        }
        self.link.broken_until.take_if(|at| *at <= now);
        !self.is_linked && self.link.broken_until.is_none()
    }

    pub fn send(&mut self, message: ToAgent, now: Timestamp) {
        if self.is_linked {
            self.link.to_agent.send(message, now);
        }
    }

    /// Returns whether the agent had anything to do.
    pub fn turn(&mut self, now: Timestamp) -> bool {
        let own = self.clock(now);
        while let Some(message) = self.link.to_agent.receive(now) {
            self.agent.receive(message, &mut self.machine, own);
            self.is_stirred = true;
        }
        let is_due =
            std::mem::take(&mut self.is_stirred) || self.agent_wakes_at().is_some_and(|at| at <= now);
        if !is_due || self.daemon_back_at.is_some() {
            return false;
        }
        let report = self.agent.turn(&mut self.machine, own).ok().flatten();
        if let Some(mut report) = report.filter(|_| self.is_linked) {
            report.probing_since = self.probing_since;
            self.link.to_manager.send(report, now);
        }
        true
    }

    fn agent_wakes_at(&self) -> Option<Timestamp> {
        let own = self.agent.wake_at.into_iter().chain(self.machine.proxy.wake_at()).min();
        own.map(|at| self.true_time(at))
    }

    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        let agent = self.daemon_back_at.or_else(|| self.agent_wakes_at());
        let stalls = [self.link.to_agent.stalled_until, self.link.to_manager.stalled_until];
        let stalls = stalls.into_iter().filter(|&until| until > now);
        [agent, self.link.wake_at(), self.is_missed_at].into_iter().flatten().chain(stalls).min()
    }
}
