//! The rules that hold in every run. None of them works out what the planner should have done:
//! each looks at what was done, and panics with its own name first if that was not allowed.

mod hooks;
mod moves;
mod outcome;
mod processes;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::course::TrialRecord;
use model::policy::{Order, UpdatePolicy};
use model::rollout::{Rollout, ServiceRollout};
use model::slot::{Move, MoveState, Pin, Slot};
use model::spec::{Launch, ServiceSpec};
use model::stack::Target;
use model::{Generation, RolloutId, ServiceName, SlotName, Timestamp};
use planner::{Change, Heard, StackState, Step};

use crate::CheckProcess;
use crate::machine::Machine;
pub(crate) use hooks::Told;
use processes::Level;
use trials::Trials;

#[derive(Default)]
pub(crate) struct Checks {
    /// The store was replaced, so what was stored before says nothing about what runs.
    pub is_blind: bool,
    pub trials: Trials,
    pins: BTreeMap<Generation, PinFacts>,
    /// The targets and the pins when a rollout last succeeded or was rolled back.
    settled_targets: BTreeMap<ServiceName, Target>,
    settled_pins: BTreeSet<Generation>,
    levels: BTreeMap<ServiceName, Level>,
    /// Services that some rollout was allowed to run twice in a slot.
    may_overlap: BTreeSet<ServiceName>,
}

/// What was true when a pin was first stored.
struct PinFacts {
    launch: Arc<Launch>,
    rollout: RolloutId,
    is_stop_first: bool,
    goes_back: bool,
    reloads: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub state: &'a StackState,
    /// A decision is judged by what could be known when it was made.
    pub heard: &'a Heard,
    pub check_runs: &'a [CheckProcess],
    pub machine: &'a Machine,
    pub now: Timestamp,
}

/// What a step is about to overwrite.
pub(crate) struct Before {
    pub slots: Vec<Slot>,
    /// Each rollout that the step writes, if it was there.
    pub rollouts: Vec<(RolloutId, Option<Rollout>)>,
    trials: Vec<(ServiceName, Option<TrialRecord>)>,
}

/// What the file asks of one service in the unfinished rollout.
struct Terms<'a> {
    rollout: &'a Rollout,
    service: &'a ServiceRollout,
    spec: &'a ServiceSpec,
    policy: &'a UpdatePolicy,
    replicas: usize,
    parallelism: usize,
    is_stop_first: bool,
}

impl Checks {
    pub fn blind() -> Self {
        Self { is_blind: true, ..Self::default() }
    }

    pub fn before(state: &StackState, step: &Step) -> Before {
        let mut before = Before { slots: Vec::new(), rollouts: Vec::new(), trials: Vec::new() };
        for change in &step.0 {
            match change {
                Change::Slot(Slot { name, .. }) => {
                    before.slots.push(state.slots.get(name).cloned().unwrap_or(Slot::vacant(name.clone())));
                }
                Change::Rollout(new) => before.rollouts.push((new.id, state.rollouts.get(&new.id).cloned())),
                Change::Trial(new) | Change::Findings(new) => {
                    let name = &new.id.service;
                    before.trials.push((name.clone(), state.trials.get(name).cloned()));
                }
                _ => {}
            }
        }
        before
    }

    /// `scene` has the state after the step.
    pub fn step(&mut self, before: &Before, scene: Scene) {
        if self.is_blind {
            return;
        }
        for old in &before.slots {
            self.slot_changed(old, &scene.state.slots[&old.name], scene);
        }
        for (name, old) in &before.trials {
            self.trial_changed(old.as_ref(), &scene.state.trials[name], scene);
        }
        for (id, old) in &before.rollouts {
            self.trials_allow(old.as_ref(), &scene.state.rollouts[id], scene);
            self.rollout_changed(old.as_ref(), &scene.state.rollouts[id], scene);
        }
        self.keep_time(scene);
        if scene.state.stack.removal.is_some() {
            self.levels.clear();
        }
    }
}

impl Scene<'_> {
    fn launch(&self, slot: &SlotName, pin: Pin) -> &Arc<Launch> {
        match self.state.service(pin.revision, &slot.service) {
            Some(spec) => &spec.launch,
            None => panic!("history: {slot} is pinned to revision {}, which is not kept", pin.revision),
        }
    }

    fn is_serving(&self, slot: &Slot) -> bool {
        slot.pins().any(|pin| self.heard.is_ready(slot, pin))
    }

    fn is_up(&self, slot: &Slot) -> bool {
        self.is_serving(slot) || slot.pins().any(|pin| self.heard.is_up(slot, pin))
    }
}

impl<'a> Terms<'a> {
    /// `None` for a service that the rollout removes or does not answer for.
    fn of(state: &'a StackState, rollout: &'a Rollout, name: &ServiceName) -> Option<Self> {
        let service = rollout.services.iter().find(|service| service.name == *name)?;
        let target = service.target?;
        let spec = state.service(target.revision, name)?;
        let goes_back = rollout.goes_back() && !rollout.kept.contains(name);
        let policy = if goes_back { &spec.rollback } else { &spec.update };
        let is_stop_first = match policy.order.or(spec.update.order) {
            _ if spec.launch.exclusive_because().is_some() => true,
            Some(order) => order == Order::StopFirst,
            None => spec.launch.is_stateful() || spec.launch.tcp_targets().next().is_none(),
        };
        let parallelism = if policy.parallelism == 0 { usize::MAX } else { policy.parallelism as usize };
        let replicas = target.replicas as usize;
        Some(Self { rollout, service, spec, policy, replicas, parallelism, is_stop_first })
    }

    fn own<'s>(&self, slot: &'s Slot) -> Option<&'s Move> {
        let Rollout { id, direction, .. } = *self.rollout;
        slot.last_move.as_ref().filter(|own| own.rollout == id && own.direction == direction)
    }

    fn has_failed(&self, slot: &Slot) -> bool {
        self.own(slot).is_some_and(|own| matches!(own.state, MoveState::Failed(_)))
    }
}
