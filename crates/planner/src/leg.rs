//! One service's part of a rollout, in one direction: its target, its policy, and what is left to do.

use std::collections::{BTreeMap, BTreeSet};

use model::policy::{Order, UpdatePolicy};
use model::rollout::{Direction, Rollout, RolloutKind, ServiceRollout};
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::slot_ranges::SlotRanges;
use model::spec::ServiceSpec;
use model::stack::Target;
use model::{Generation, Millis, NodeId, RevisionNumber, RolloutId, ServiceName, SlotNumber, Timestamp};

use crate::order::order;
use crate::reload::goes_on_under;
use crate::{Heard, StackState, trial};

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
    /// It goes stop-first for lack of room.
    pub is_cramped: bool,
    pub goes_back: bool,
    /// Whether a first batch would stand alone.
    pub canary: bool,
    /// Whether the slots that it replaces or reloads are put on trial.
    pub is_tried: bool,
    pub over_cap: BTreeSet<SlotNumber>,
    /// A trial of the target's launch has moved slots before, and has not passed.
    has_doubts: bool,
    /// Whether it goes forward to another count of the same launch as on the way back.
    pub only_resizes: bool,
    /// The revisions that have the target's launch. For a kind that changes no revision, all.
    same: BTreeSet<RevisionNumber>,
    /// The same for its placement.
    placed_alike: BTreeSet<RevisionNumber>,
    /// The revisions whose instances can go on under the target's launch.
    reloadable: BTreeSet<RevisionNumber>,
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
    /// Those of `replace` that need no new instance.
    pub reload: u32,
    /// On the target's launch, but down or unproven.
    pub retry: u32,
    pub remove: u32,
}

impl Survey {
    /// How many slots there are afterwards.
    pub fn result(self) -> u32 {
        self.occupied + self.add - self.remove
    }

    pub fn to_change(self) -> u32 {
        self.add + self.replace + self.retry
    }
}

impl Leg {
    pub fn of(state: &StackState, rollout: &Rollout, service: &ServiceRollout) -> Option<Self> {
        let target = service.target?;
        let mut leg =
            Self::new(state, rollout, &service.name, target, state.service(target.revision, &service.name)?);
        if service.is_cramped {
            leg.cramp();
        }
        Some(leg)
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
        let reloads = |number: &RevisionNumber| {
            rollout.kind.changes_revision()
                && (same.contains(number)
                    || state
                        .service(*number, name)
                        .is_some_and(|old| goes_on_under(&old.launch, &spec.launch)))
        };
        let reloadable = state.revisions.keys().copied().filter(reloads).collect();
        let is_placed_alike = |number: &RevisionNumber| {
            !rollout.kind.changes_revision()
                || state.service(*number, name).is_some_and(|old| old.placement == spec.placement)
        };
        let origin = state.stack.origins.get(name).filter(|origin| same.contains(&origin.revision));
        let leg = Self {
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
            is_cramped: false,
            goes_back,
            canary: !rollout.goes_back()
                && spec.canary.is_some()
                && policy.monitor > Millis::ZERO
                && state.stack.origins.contains_key(name),
            is_tried: trial::applies(state, rollout, name, spec),
            has_doubts: false,
            over_cap: BTreeSet::new(),
            only_resizes: rollout.kind == RolloutKind::Update
                && !goes_back
                && origin.is_some_and(|origin| origin.replicas != target.replicas),
            same,
            placed_alike: state.revisions.keys().copied().filter(is_placed_alike).collect(),
            reloadable,
            settled: state.stack.settled,
        };
        Self { has_doubts: leg.inherits_doubt(state), over_cap: leg.find_over_cap(state), ..leg }
    }

    pub fn is_on_target(&self, pin: Pin) -> bool {
        self.has_same_launch(pin.revision)
    }

    pub fn has_same_launch(&self, revision: RevisionNumber) -> bool {
        self.same.contains(&revision)
    }

    pub fn has_same_placement(&self, revision: RevisionNumber) -> bool {
        self.placed_alike.contains(&revision)
    }

    pub fn may_reload(&self, pin: Pin) -> bool {
        self.may_reload_from(pin.revision)
    }

    pub fn may_reload_from(&self, revision: RevisionNumber) -> bool {
        self.reloadable.contains(&revision)
    }

    /// Whether the slot has to go through the steps even if it is on the target and has lasted.
    pub fn doubts(&self, slot: &Slot) -> bool {
        self.has_doubts && !slot.stopped && slot.current.is_some_and(|pin| !pin.completed)
    }

    /// Of the slot's next pin. Trying a slot again does not put it on a revision that is still on trial.
    pub fn revision_for(&self, slot: &Slot) -> RevisionNumber {
        slot.current
            .filter(|&pin| self.is_on_target(pin) && self.has_same_placement(pin.revision))
            .map_or(self.target.revision, |pin| pin.revision)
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
            is_late: false,
            fails_service: false,
        }
    }

    pub fn is_leaving(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|m| m.kind == MoveKind::Remove)
    }

    pub fn is_starting(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|m| m.state == MoveState::Starting)
    }

    pub fn has_starting(&self, state: &StackState) -> bool {
        self.due(state, |slot| self.is_starting(slot)).next().is_some()
    }

    pub fn has_failed(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|m| matches!(m.state, MoveState::Failed(_)))
    }

    /// Toward how many a stop-first update may have down at once.
    pub fn counts_as_down(&self, heard: &Heard, slot: &Slot) -> bool {
        !heard.is_available(slot) && !self.has_failed(slot) && !self.does_without(heard, slot)
    }

    /// The slots that count toward the replicas.
    pub fn wanted<'a>(&'a self, state: &'a StackState) -> impl Iterator<Item = &'a Slot> {
        state.occupied(&self.name).filter(|slot| !self.is_leaving(slot))
    }

    /// Those of them that are due, which none at rest may be.
    pub fn due<'a, F: Fn(&Slot) -> bool>(
        &self,
        state: &'a StackState,
        is_due: F,
    ) -> impl Iterator<Item = &'a Slot> + use<'a, F> {
        state.slots.due_of(&self.name, |slot| self.wants(slot) && is_due(slot)).into_iter()
    }

    /// Those of them that its canary or its first batch has taken up.
    pub fn canaries<'a>(&self, state: &'a StackState) -> Vec<(&'a Slot, &'a Move)> {
        let is_one = |slot: &Slot| {
            self.wants(slot) && self.own_move(slot).is_some_and(|own| own.kind == MoveKind::Canary)
        };
        let slots = state.slots.first_due(&self.name, usize::MAX, is_one, is_one);
        slots.into_iter().filter_map(|slot| Some((slot, self.own_move(slot)?))).collect()
    }

    pub fn wants(&self, slot: &Slot) -> bool {
        slot.current.is_some() && !self.is_leaving(slot)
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

    /// Up with no failed hook, and past its monitor period or cleared by an earlier rollout.
    pub fn is_proven(&self, heard: &Heard, slot: &Slot, pin: Pin) -> bool {
        let cleared = (slot.previous == Some(pin) && pin.id <= self.settled)
            || slot.last_move.as_ref().is_some_and(|m| matches!(m.state, MoveState::Complete { .. }));
        let ready_at = heard.latest(slot, pin).and_then(|instance| instance.proving_since());
        let outlasted = ready_at
            .is_some_and(|at| heard.as_of.since(self.monitored_from(heard, at)) >= self.policy.monitor);
        let has_lasted = heard.is_completed(slot, pin) || (heard.is_up(slot, pin) && (cleared || outlasted));
        slot.stopped || (has_lasted && heard.failed_hook(slot, pin).is_none())
    }

    /// Untouched by this leg, and not as it should be.
    pub fn needs_move(&self, heard: &Heard, slot: &Slot) -> bool {
        let is_clean = |pin| {
            self.is_on_target(pin)
                && (slot.previous.is_none() || slot.is_relocating())
                && !self.is_misplaced(heard, slot, pin)
                && (self.does_without(heard, slot)
                    || slot.previous.iter().chain([&pin]).any(|&pin| self.is_proven(heard, slot, pin)))
        };
        let is_due = match self.kind {
            RolloutKind::Update | RolloutKind::Rollback => {
                self.doubts(slot) || !slot.current.is_some_and(is_clean)
            }
            RolloutKind::Restart => !self.does_without(heard, slot),
            RolloutKind::Start => {
                slot.stopped || !(heard.is_available(slot) || self.does_without(heard, slot))
            }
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
        if self.is_global() {
            slots.retain(|slot| self.is_spare(heard, slot));
            return slots;
        }
        // Data belongs to a slot's number, so a stateful service always has the numbers from 1 up.
        if self.spec.launch.is_stateful() {
            slots.retain(|slot| slot.name.number.0 > self.target.replicas);
            return slots;
        }
        if slots.len() <= self.target.replicas as usize {
            return Vec::new();
        }
        // As in Swarm, the nodes that have the most give up slots first.
        let mut counts = BTreeMap::new();
        let rank = |slot: &&Slot| {
            (slot.name.number, *counts.entry(slot.node).and_modify(|n| *n += 1).or_insert(0_u32))
        };
        let ranks: BTreeMap<_, _> = slots.iter().map(rank).collect();
        slots.sort_by_cached_key(|slot| {
            let is_idle = slot.stopped || !heard.is_available(slot);
            let is_leaving = heard.nodes.is_drained(slot.node) || slot.node == NodeId::NOWHERE;
            (
                self.goes_back && !self.leaves_alone(slot),
                self.is_over_cap(slot),
                is_idle,
                is_leaving,
                ranks.get(&slot.name.number),
            )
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
                let same =
                    slot.pins().all(|pin| self.is_on_target(pin) && !self.is_misplaced(heard, slot, pin));
                *(if same { &mut survey.retry } else { &mut survey.replace }) += 1;
                let is_spared = slot.stopped && slot.pins().all(|pin| self.may_reload(pin));
                survey.reload += u32::from(!same && (is_spared || self.reloads(heard, slot)));
            }
        }
        let add = match self.is_global() {
            true => u32::try_from(self.vacancies(state, heard).len()).unwrap_or(u32::MAX),
            false => self.missing(survey.occupied - survey.remove),
        };
        Survey { add, ..survey }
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
