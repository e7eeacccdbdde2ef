//! Drives the real planner as the daemon does, over a store that a crash can cut between any two steps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use model::api::{Accepted, ApiError};
use model::node::{Report, ToAgent};
use model::wait::Wait;
use model::{ServiceName, Timestamp};
use planner::{Change, Command, Heard, Proposal, StackState, Step};

use crate::check_runs::CheckRuns;
use crate::checks::{Checks, Scene};
use crate::machine::Machine;
use crate::name;

#[derive(Clone, Debug)]
pub enum Request {
    Command(Command),
    Down,
}

/// The daemon died before it had stored all of its steps, or before it acted on them.
pub(crate) struct Crashed;

pub(crate) struct Manager {
    pub stored: StackState,
    pub steps_stored: usize,
    /// The daemon dies once it has stored so many steps in all.
    pub crash_at_step: Option<usize>,
    /// A client sends its request again until it has an answer, so these outlive a crash.
    pub requests: VecDeque<Request>,
    pub answer: Option<Result<Accepted, ApiError>>,
    pub checks: Checks,
    pub check_runs: CheckRuns,
    pub tracing: bool,
    ports_chosen: u16,

    /// What the planner changes. It runs ahead of `stored` until its steps are in.
    working: StackState,
    pub heard: Heard,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    pub wake_at: Option<Timestamp>,
    pub outbox: Vec<ToAgent>,
    has_full_report: bool,
    asked_for_requests: bool,
}

impl Manager {
    pub fn new(tracing: bool) -> Self {
        let state = StackState::new(name("shop"));
        Self {
            stored: state.clone(),
            steps_stored: 0,
            crash_at_step: None,
            requests: VecDeque::new(),
            answer: None,
            checks: Checks::default(),
            check_runs: CheckRuns::default(),
            tracing,
            ports_chosen: 0,
            working: state,
            heard: Heard::default(),
            waits: BTreeMap::new(),
            wake_at: None,
            outbox: Vec::new(),
            has_full_report: false,
            asked_for_requests: false,
        }
    }

    /// Goes on from the store alone, as after a restart or a break in the link.
    pub fn start_over(&mut self) {
        self.working = self.stored.clone();
        (self.heard, self.wake_at) = (Heard::default(), None);
        (self.has_full_report, self.asked_for_requests) = (false, false);
        self.outbox.clear();
        self.check_runs.start_over();
    }

    pub fn turn(&mut self, now: Timestamp) {
        let is_due = self.wake_at.take_if(|at| *at <= now).is_some();
        let has_requests = !self.requests.is_empty() && !self.asked_for_requests;
        if is_due || has_requests {
            self.asked_for_requests = !self.requests.is_empty();
            self.outbox.push(ToAgent::Sync);
        }
    }

    pub fn receive(&mut self, report: Report, machine: &Machine, now: Timestamp) -> Result<(), Crashed> {
        for key in &report.forgotten {
            self.heard.forget(model::NodeId::FIRST, &key.slot);
        }
        report.slots.into_iter().for_each(|slot| self.heard.hear(model::NodeId::FIRST, slot));
        for mut trial in report.trials {
            if let Some(before) = self.heard.trials.remove(&trial.id.service).filter(|old| old.id == trial.id)
            {
                trial.evidence = before.evidence.into_iter().chain(trial.evidence).collect();
            }
            self.heard.trials.insert(trial.id.service.clone(), trial);
        }
        self.heard.checks = self.check_runs.results(now);
        if !std::mem::replace(&mut self.has_full_report, true) {
            self.outbox.push(ToAgent::Assign(planner::assignments_of(&self.working, model::NodeId::FIRST)));
        }
        let Some(as_of) = report.as_of else { return Ok(()) };
        self.heard.as_of = as_of;
        if std::mem::take(&mut self.asked_for_requests) {
            while let Some(request) = self.requests.front().cloned() {
                self.answer(request, machine, now)?;
                self.requests.pop_front();
            }
        }
        self.pass(machine, now)
    }

    fn answer(&mut self, request: Request, machine: &Machine, now: Timestamp) -> Result<(), Crashed> {
        let Request::Command(command) = request else {
            let steps = planner::remove(&mut self.working, &self.heard, Default::default(), now);
            return self.store(&steps, machine, now);
        };
        let promoting = if let Command::Promote(request) = &command { Some(request.clone()) } else { None };
        let proposal = match self.propose(command) {
            Ok(proposal) => proposal,
            Err(error) => {
                self.trace(now, format_args!("refused: {error}"));
                self.answer = Some(Err(error));
                return Ok(());
            }
        };
        let plan = proposal.plan.clone();
        let (rollout, steps) = planner::accept(&mut self.working, &self.heard, proposal, now);
        self.checks.trials.promoting = promoting;
        let stored = self.store(&steps, machine, now);
        self.checks.trials.promoting = None;
        stored?;
        self.answer = Some(Ok(Accepted { rollout, plan }));
        Ok(())
    }

    /// Chooses each port that neither the file nor an earlier revision has, and proposes with those.
    fn propose(&mut self, mut command: Command) -> Result<Proposal, ApiError> {
        let proposal = planner::propose(&self.working, &self.heard, &command)?;
        let Command::Up(request) = &mut command else { return Ok(proposal) };
        for (name, service) in &mut request.spec.services {
            let merged = proposal.spec.services.get(name).into_iter().flat_map(|spec| &spec.launch.ports);
            for (index, _) in merged.enumerate().filter(|(_, port)| port.host_port().is_none()) {
                self.ports_chosen += 1;
                Arc::make_mut(&mut service.launch).ports[index].chosen = Some(30_000 + self.ports_chosen);
            }
        }
        planner::propose(&self.working, &self.heard, &command)
    }

    fn pass(&mut self, machine: &Machine, now: Timestamp) -> Result<(), Crashed> {
        planner::catch_up(&mut self.working, &mut self.heard);
        let pass = planner::pass(&mut self.working, &self.heard, now);
        self.store(&pass.steps, machine, now)?;
        if !pass.steps.is_empty() {
            let again = planner::pass(&mut self.working, &self.heard, now);
            assert_eq!(again.steps, [], "idle pass: a pass with nothing new wrote something");
            assert_eq!(again.wake_at, pass.wake_at, "idle pass: it asks to be woken at another time");
            assert_eq!(again.checks, pass.checks, "idle pass: it asks for other checks");
        }
        self.check_runs.follow(pass.checks, &self.working, machine, now);
        self.wake_at = pass.wake_at.into_iter().chain(self.check_runs.wake_at(now)).min();
        self.waits = pass.waits;
        let vacant: Vec<_> =
            self.heard.to_forget(&self.working).map(|(_, report)| report.key.clone()).collect();
        if !vacant.is_empty() {
            self.outbox.push(ToAgent::Forget(vacant));
        }
        if pass.removed {
            self.trace(now, format_args!("the stack is removed"));
            assert_eq!(machine.alive(now).count(), 0, "leak: the stack is removed while a process runs");
            assert_eq!(machine.hooks.alive(now).count(), 0, "leak: the stack is removed while a hook runs");
            self.working = StackState::new(self.working.stack.name.clone());
            (self.stored, self.checks) = (self.working.clone(), Checks::default());
        }
        Ok(())
    }

    fn store(&mut self, steps: &[Step], machine: &Machine, now: Timestamp) -> Result<(), Crashed> {
        for step in steps {
            let before = Checks::before(&self.stored, step);
            for change in &step.0 {
                if let Change::Event(event) = change {
                    self.trace(now, format_args!("{}", event.message));
                }
                self.stored.apply(change.clone());
            }
            let check_runs = &self.check_runs.all;
            self.checks
                .step(&before, Scene { state: &self.stored, heard: &self.heard, check_runs, machine, now });
            self.steps_stored += 1;
            if self.crash_at_step.take_if(|at| *at <= self.steps_stored).is_some() {
                return Err(Crashed);
            }
        }
        let assignments = planner::assignments(&self.working, steps);
        let assignments: Vec<_> = assignments.into_iter().map(|(_, assignment)| assignment).collect();
        if !assignments.is_empty() {
            self.outbox.push(ToAgent::Assign(assignments));
        }
        Ok(())
    }

    pub fn check_store(&self) {
        assert!(
            self.working == self.stored,
            "steps: the planner changed something that it did not write down"
        );
    }

    pub fn trace(&self, now: Timestamp, what: std::fmt::Arguments) {
        if self.tracing {
            crate::clock::trace(now, what);
        }
    }
}
