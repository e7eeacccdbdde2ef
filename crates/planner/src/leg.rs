//! One service's part of a rollout, in one direction: its target, its policy, and what is left to do.

use std::collections::BTreeSet;

use model::api::ServiceProgress;
use model::policy::{Order, UpdatePolicy};
use model::rollout::{Direction, Rollout, RolloutKind, ServiceRollout};
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::slot_ranges::SlotRanges;
use model::spec::ServiceSpec;
use model::stack::Target;
use model::{Generation, Millis, RevisionNumber, RolloutId, ServiceName, Timestamp};

use crate::{Heard, StackState};

pub(crate) struct Leg {
    pub rollout: RolloutId,
    pub kind: RolloutKind,
    pub direction: Direction,
    pub name: ServiceName,
    pub target: Target,
    pub spec: ServiceSpec,
    pub policy: UpdatePolicy,
    pub order: Order,
    pub order_reason: String,
    pub goes_back: bool,
    /// Whether a first batch would stand alone.
    pub canary: bool,
    /// Whether it goes forward to another count of the same launch as on the way back.
    pub only_resizes: bool,
    /// The revisions that have the target's launch. For a kind that changes no revision, all.
    same: BTreeSet<RevisionNumber>,
    /// Pins up to this generation were there when a rollout last ended well.
    settled: Generation,
    slots: Option<SlotRanges>,
}

/// How many slots a leg has to change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey {
    pub occupied: u32,
    pub add: u32,
    pub replace: u32,
    /// On the target's launch, but down or unproven.
    pub retry: u32,
    pub remove: u32,
}

impl Survey {
    pub fn to_change(self) -> u32 {
        self.add + self.replace + self.retry
    }
}

impl Leg {
    pub fn of(state: &StackState, rollout: &Rollout, service: &ServiceRollout) -> Option<Self> {
        let target = service.target?;
        Some(Self::new(state, rollout, &service.name, target, state.service(target.revision, &service.name)?))
    }

    /// `spec` is passed in, as a plan's revision is not stored yet.
    pub fn new(
        state: &StackState,
        rollout: &Rollout,
        name: &ServiceName,
        target: Target,
        spec: &ServiceSpec,
    ) -> Self {
        let goes_back = rollout.goes_back() && !rollout.kept.contains(name);
        let policy = if goes_back { &spec.rollback } else { &spec.update };
        let (order, order_reason) = order(spec, policy);
        let same = match rollout.kind.changes_revision() {
            true => state.revisions_with(name, &spec.launch),
            false => state.revisions.keys().copied().collect(),
        };
        let origin = state.stack.origins.get(name).filter(|origin| same.contains(&origin.revision));
        Self {
            rollout: rollout.id,
            kind: rollout.kind,
            slots: rollout.slots.clone(),
            direction: rollout.direction,
            name: name.clone(),
            target,
            spec: spec.clone(),
            policy: policy.clone(),
            order,
            order_reason,
            goes_back,
            canary: !rollout.goes_back()
                && spec.canary
                && policy.monitor > Millis::ZERO
                && state.stack.origins.contains_key(name),
            only_resizes: rollout.kind == RolloutKind::Update
                && !goes_back
                && origin.is_some_and(|origin| origin.replicas != target.replicas),
            same,
            settled: state.stack.settled,
        }
    }

    pub fn is_on_target(&self, pin: Pin) -> bool {
        self.has_same_launch(pin.revision)
    }

    pub fn has_same_launch(&self, revision: RevisionNumber) -> bool {
        self.same.contains(&revision)
    }

    /// How many slots may be in progress at once.
    pub fn parallelism(&self) -> usize {
        if self.policy.parallelism == 0 { usize::MAX } else { self.policy.parallelism as usize }
    }

    pub fn own_move<'a>(&self, slot: &'a Slot) -> Option<&'a Move> {
        slot.last_move.as_ref().filter(|m| m.rollout == self.rollout && m.direction == self.direction)
    }

    pub fn new_move(&self, kind: MoveKind, since: Timestamp, state: MoveState) -> Move {
        Move {
            rollout: self.rollout,
            direction: self.direction,
            kind,
            since,
            attempt: 1,
            failed_attempts: 0,
            state,
        }
    }

    pub fn is_leaving(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|m| m.kind == MoveKind::Remove)
    }

    pub fn has_failed(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|m| matches!(m.state, MoveState::Failed(_)))
    }

    /// The slots that count toward the replicas.
    pub fn wanted<'a>(&'a self, state: &'a StackState) -> impl Iterator<Item = &'a Slot> {
        state.occupied(&self.name).filter(|slot| !self.is_leaving(slot))
    }

    /// A rollback after a failure answers only for the slots that moved, and the other kinds for those chosen.
    pub fn leaves_alone(&self, slot: &Slot) -> bool {
        if !self.kind.changes_revision() {
            let is_chosen = self.slots.as_ref().is_none_or(|slots| slots.contains(slot.name.number));
            return !is_chosen
                || (self.kind == RolloutKind::Stop
                    && self.own_move(slot).is_some_and(|m| m.kind == MoveKind::Restore));
        }
        self.goes_back && self.direction == Direction::Back && slot.pins().all(|pin| pin.id <= self.settled)
    }

    /// When an instance's monitor period counts from. For one with checks, time in which nobody ran
    /// them proves nothing, so the period starts again with the agent.
    pub fn monitored_from(&self, heard: &Heard, ready_at: Timestamp) -> Timestamp {
        let launch = &self.spec.launch;
        let has_checks = launch.ready.is_some() || launch.healthcheck.is_some();
        if has_checks { ready_at.max(heard.probing_since) } else { ready_at }
    }

    /// Up, and past its monitor period or cleared by an earlier rollout.
    pub fn is_proven(&self, heard: &Heard, slot: &Slot, pin: Pin) -> bool {
        let cleared = (slot.previous == Some(pin) && pin.id <= self.settled)
            || slot.last_move.as_ref().is_some_and(|m| matches!(m.state, MoveState::Complete { .. }));
        let ready_at = heard.latest(slot, pin).and_then(|instance| instance.ready_at);
        let outlasted = ready_at
            .is_some_and(|at| heard.as_of.since(self.monitored_from(heard, at)) >= self.policy.monitor);
        slot.stopped || heard.is_completed(slot, pin) || (heard.is_ready(slot, pin) && (cleared || outlasted))
    }

    /// Untouched by this leg, and not as it should be.
    pub fn needs_move(&self, heard: &Heard, slot: &Slot) -> bool {
        let is_clean =
            |pin| self.is_on_target(pin) && slot.previous.is_none() && self.is_proven(heard, slot, pin);
        let is_due = match self.kind {
            RolloutKind::Update | RolloutKind::Rollback => !slot.current.is_some_and(is_clean),
            RolloutKind::Restart => true,
            RolloutKind::Start => slot.stopped || !heard.is_available(slot),
            // Completed work has nothing to stop, and a later `start` must not repeat it.
            RolloutKind::Stop => {
                !slot.stopped && !slot.current.is_some_and(|pin| heard.is_completed(slot, pin))
            }
        };
        is_due && self.own_move(slot).is_none() && !self.leaves_alone(slot)
    }

    /// The slots that are one too many, given those already marked to go.
    pub fn excess<'a>(&'a self, state: &'a StackState, heard: &Heard) -> Vec<&'a Slot> {
        let mut slots: Vec<_> = self.wanted(state).filter(|_| self.kind.changes_revision()).collect();
        // Data belongs to a slot's number, so a stateful service always has the numbers from 1 up.
        if self.spec.launch.is_stateful() {
            slots.retain(|slot| slot.name.number.0 > self.target.replicas);
            return slots;
        }
        if slots.len() <= self.target.replicas as usize {
            return Vec::new();
        }
        slots.sort_by_key(|slot| {
            (self.goes_back && !self.leaves_alone(slot), slot.stopped || !heard.is_available(slot))
        });
        slots.split_off(self.target.replicas as usize)
    }

    pub fn survey(&self, state: &StackState, heard: &Heard) -> Survey {
        let excess: BTreeSet<_> = self.excess(state, heard).iter().map(|slot| slot.name.number).collect();
        let mut survey = Survey::default();
        for slot in state.occupied(&self.name) {
            survey.occupied += 1;
            if excess.contains(&slot.name.number) {
                survey.remove += 1;
            } else if self.needs_move(heard, slot) {
                let same = slot.pins().all(|pin| self.is_on_target(pin));
                *(if same { &mut survey.retry } else { &mut survey.replace }) += 1;
            }
        }
        Survey { add: self.missing(survey.occupied - survey.remove), ..survey }
    }

    /// How many slots to add to so many.
    pub fn missing(&self, wanted: u32) -> u32 {
        if self.kind.changes_revision() { self.target.replicas.saturating_sub(wanted) } else { 0 }
    }

    /// A slot that was down before a resize is no reason to take the new ones away again.
    pub fn answers_for(&self, slot: &Slot) -> bool {
        !self.only_resizes || self.own_move(slot).is_some_and(|own| own.kind == MoveKind::Add)
    }

    /// Whether so many failed slots fire the failure action.
    pub fn is_breached(&self, failed: u32, to_change: u32) -> bool {
        let ratio = self.policy.max_failure_ratio;
        let over_ratio = f64::from(failed) / f64::from(to_change.max(1)) > ratio;
        match self.spec.max_failed_slots.filter(|&count| count > 0) {
            // The default ratio of 0 would fire first, and make any count meaningless.
            Some(count) => failed >= count || (ratio > 0.0 && over_ratio),
            None => over_ratio,
        }
    }
}

fn order(spec: &ServiceSpec, policy: &UpdatePolicy) -> (Order, String) {
    if let Some(reason) = spec.launch.exclusive_because() {
        return (Order::StopFirst, reason);
    }
    // A service that cannot run twice on the way forward cannot on the way back.
    let (order, reason) = match policy.order.or(spec.update.order) {
        Some(order) => (order, "the file says so"),
        None if spec.launch.is_stateful() => (Order::StopFirst, "it keeps data"),
        None if spec.launch.tcp_targets().next().is_none() => (Order::StopFirst, "it has no TCP port"),
        None => (Order::StartFirst, "it has a TCP port and keeps no data"),
    };
    (order, reason.to_owned())
}

/// How far a service has come. The caller adds the waits of the last pass.
pub fn progress(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    service: &ServiceRollout,
) -> ServiceProgress {
    let (mut ready, mut failed) = (0, 0);
    if let Some(leg) = Leg::of(state, rollout, service) {
        for slot in leg.wanted(state) {
            let is_ready = |pin| leg.is_on_target(pin) && heard.is_up(slot, pin);
            ready += u32::from(!slot.stopped && slot.current.is_some_and(is_ready));
            failed += u32::from(leg.has_failed(slot));
        }
    }
    ServiceProgress {
        name: service.name.clone(),
        phase: service.phase,
        revision: service.target.map(|target| target.revision),
        replicas: service.target.map_or(0, |target| target.replicas),
        ready,
        failed,
        waits: Vec::new(),
    }
}
