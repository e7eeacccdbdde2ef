//! One stack on one machine, and the faults that can be dealt to it.

use model::instance::Exit;
use model::{Millis, SlotName, Timestamp};
use planner::StackState;

use crate::agent::Agent;
use crate::checks::{Checks, Scene};
use crate::clock::{self, Clocked, EPOCH};
use crate::link::Link;
use crate::machine::Machine;
use crate::manager::Manager;

#[derive(Clone, Debug)]
pub enum Fault {
    /// The daemon dies now, and is away for this long.
    DaemonDies(Millis),
    /// The daemon dies once it has stored so many more steps.
    DaemonDiesAfterSteps {
        steps: usize,
        away: Millis,
    },
    /// The same, counting the agent's steps: each store of a record, and each act whose result is not yet stored.
    DaemonDiesAfterAgentSteps {
        steps: usize,
        away: Millis,
    },
    /// The slot's hook gets a SIGTERM that the agent did not send.
    HookIsSignalled(SlotName),
    /// The slot's oldest process exits with this code.
    Exit(SlotName, i32),
    /// What is on the link is lost, and nothing passes for this long.
    LinkBreaks(Millis),
    ReportsAreLate(Millis),
    AssignmentsAreLate(Millis),
    /// Nothing starts or stops, no exit is heard of, and so the agent cannot vouch for the time.
    SupervisorIsAway(Millis),
    Reboot(Millis),
    /// What it has seen of a trial and not yet told is lost.
    ProxyRestarts,
    /// It serves on, but no report of a trial comes for this long.
    ProxyIsSilent(Millis),
}

/// One stack on one machine.
pub struct World {
    pub(crate) now: Timestamp,
    pub(crate) manager: Manager,
    pub(crate) agent: Agent,
    pub(crate) machine: Machine,
    pub(crate) link: Link,
    pub(crate) requests_sent: u64,
    daemon_back_at: Option<Timestamp>,
    has_rebooted: bool,
    away_after_crash: Millis,
    processes_checked: usize,
    hooks_checked: usize,
}

impl Default for World {
    /// It prints what happens, which the test harness shows for a test that fails.
    fn default() -> Self {
        Self::new(true)
    }
}

impl World {
    pub fn new(tracing: bool) -> Self {
        Self {
            now: EPOCH,
            manager: Manager::new(tracing),
            agent: Agent::default(),
            machine: Machine::default(),
            link: Link::default(),
            requests_sent: 0,
            daemon_back_at: None,
            has_rebooted: false,
            away_after_crash: Millis::ZERO,
            processes_checked: 0,
            hooks_checked: 0,
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        let now = self.now;
        match &fault {
            Fault::Exit(slot, code) => self.trace(format_args!("! {slot} exits with code {code}")),
            _ => self.trace(format_args!("! {fault:?}")),
        }
        match fault {
            Fault::DaemonDies(away) => self.crash(away),
            Fault::DaemonDiesAfterSteps { steps, away } => {
                self.manager.crash_at_step = Some(self.manager.steps_stored + steps);
                self.away_after_crash = away;
            }
            Fault::DaemonDiesAfterAgentSteps { steps, away } => {
                self.agent.crash_at_step = Some(self.agent.steps + steps);
                self.away_after_crash = away;
            }
            Fault::HookIsSignalled(slot) => self.machine.hooks.signal(&slot, now),
            Fault::Exit(slot, code) => self.machine.kill(&slot, Exit::Code(code), now),
            Fault::LinkBreaks(length) => self.link.break_until(now + length),
            Fault::ReportsAreLate(by) => self.link.to_manager.stalled_until = now + by,
            Fault::AssignmentsAreLate(by) => self.link.to_agent.stalled_until = now + by,
            Fault::SupervisorIsAway(length) => self.machine.supervisor_back_at = now + length,
            Fault::ProxyRestarts => self.machine.proxy.restart(now),
            Fault::ProxyIsSilent(length) => self.machine.proxy.silent_until = now + length,
            Fault::Reboot(away) => {
                self.machine.reboot(now);
                self.has_rebooted = true;
                self.crash(away);
            }
        }
    }

    /// Restarts the daemon on another manager's store, such as an old copy or an empty one.
    pub fn replace_store(&mut self, state: StackState) {
        self.manager.stored = state;
        self.manager.checks = Checks::blind();
        self.crash(Millis(1));
    }

    fn crash(&mut self, away: Millis) {
        self.daemon_back_at = self.daemon_back_at.max(Some(self.now + away));
        self.link.break_until(self.now + away);
    }

    pub fn run_for(&mut self, ms: u64) {
        clock::run_for(self, Millis(ms));
    }

    /// Panics if the condition does not come about.
    pub fn run_until(&mut self, what: &str, is_met: impl Fn(&Self) -> bool) {
        clock::run_until(self, what, is_met);
    }

    fn turn(&mut self) {
        let now = self.now;
        self.machine.proxy.serve(&self.machine.routes, &self.machine.processes, now);
        if self.daemon_back_at.take_if(|at| *at <= now).is_some() {
            self.trace(format_args!("the daemon is back"));
            if std::mem::take(&mut self.has_rebooted) {
                self.agent.note_reboot(now);
            }
            self.agent.recover();
        }
        if self.daemon_back_at.is_some() {
            return;
        }
        if self.link.broken_until.take_if(|at| *at <= now).is_some() {
            self.agent.start_over();
            self.manager.start_over();
        }
        while let Some(message) = self.link.to_agent.receive(now) {
            self.agent.receive(message, &mut self.machine, now);
        }
        let report = self.agent.turn(&mut self.machine, now);
        self.check_machine();
        let Ok(report) = report else {
            self.trace(format_args!("! the daemon dies after the agent's step {}", self.agent.steps));
            return self.crash(self.away_after_crash);
        };
        if self.link.broken_until.is_some() {
            return;
        }
        if let Some(report) = report {
            self.link.to_manager.send(report, now);
        }
        while let Some(report) = self.link.to_manager.receive(now) {
            if self.manager.receive(report, &self.machine, now).is_err() {
                self.trace(format_args!("! the daemon dies after step {}", self.manager.steps_stored));
                return self.crash(self.away_after_crash);
            }
        }
        self.manager.turn(now);
        for message in self.manager.outbox.drain(..) {
            self.link.to_agent.send(message, now);
        }
    }

    fn check_machine(&mut self) {
        let Manager { stored, heard, checks, check_runs, .. } = &self.manager;
        let scene = Scene {
            state: stored,
            heard,
            check_runs: &check_runs.all,
            machine: &self.machine,
            now: self.now,
        };
        for (index, run) in self.machine.hooks.all.iter().enumerate().skip(self.hooks_checked) {
            self.trace(format_args!(
                "  {} runs the {} of {} for pin {}",
                run.id,
                run.hook,
                run.release(),
                run.pin
            ));
            checks.hook_start(index, scene);
        }
        self.hooks_checked = self.machine.hooks.all.len();
        for process in &self.machine.processes[self.processes_checked..] {
            self.trace(format_args!("  {} starts {} for pin {}", process.id, process.release(), process.pin));
            checks.start(process, scene);
        }
        checks.service_levels(&self.agent.records, scene);
        checks.routes_carry_trials(scene);
        self.processes_checked = self.machine.processes.len();
    }

    /// Waits until all that was told to stop has, then checks that nothing else is left.
    pub fn come_to_rest(&mut self) {
        self.run_until("every process belongs to a stored pin", |world| {
            let slots = &world.manager.stored.slots;
            let is_pinned = |process: &crate::Process| {
                slots.get(process.slot()).is_some_and(|slot| slot.pins().any(|pin| pin.id == process.pin))
            };
            world.link.is_idle() && world.machine.alive(world.now).all(is_pinned)
        });
        self.manager.check_store();
        for (_, assignment) in planner::all_assignments(&self.manager.stored) {
            let slot = &assignment.key.slot;
            let is_told =
                self.agent.records.get(slot).is_none_or(|record| record.trial() == assignment.trial.as_ref());
            assert!(is_told || self.manager.checks.is_blind, "trial: {slot} was not told of the stored one");
        }
    }

    pub(crate) fn trace(&self, what: std::fmt::Arguments) {
        self.manager.trace(self.now, what);
    }
}

impl Clocked for World {
    const PATIENCE: Millis = Millis::seconds(3 * 3600);

    fn time(&self) -> Timestamp {
        self.now
    }

    fn next_time(&self) -> Option<Timestamp> {
        let manager = self.manager.wake_at.filter(|_| self.link.broken_until.is_none());
        let times = [self.agent.wake_at, manager, self.link.wake_at(), self.machine.proxy.wake_at()];
        self.daemon_back_at.or(times.into_iter().flatten().min()).map(|next| next.max(self.now))
    }

    fn turn_at(&mut self, now: Timestamp) {
        self.now = now;
        self.turn();
    }

    fn waits(&self) -> String {
        format!("{:?}", self.manager.waits)
    }
}
