//! The `pre_start` steps that run once for a whole service: whether they are owed, and which slot runs them.
//!
//! A pin holds [`PreStartDuty::Service`] only until the node says that its steps have passed.

use std::collections::BTreeSet;

use model::hook::HookName;
use model::node::PinState;
use model::slot::{Pin, PreStartDuty, Slot};
use model::spec::Launch;
use model::wait::Wait;
use model::{RevisionNumber, ServiceName, SlotName};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::reload::goes_on_under;
use crate::{Heard, StackState};

/// Whether the steps have to pass before the leg may start an instance of this launch.
pub(crate) fn is_owed(state: &StackState, leg: &Leg, launch: &Launch) -> bool {
    if leg.goes_back || !launch.hooks.has_service_steps() {
        return false;
    }
    let is_alike = |number: &RevisionNumber| {
        state.service(*number, &leg.name).is_some_and(|s| goes_on_under(&s.launch, launch))
    };
    let alike: BTreeSet<_> = state.revisions.keys().copied().filter(is_alike).collect();
    let is_past_them = |pin: Pin| pin.pre_start != PreStartDuty::Service && alike.contains(&pin.revision);
    let runs_already = state
        .slots
        .any(&leg.name, |slot| slot.current.is_some() && !slot.stopped && slot.pins().any(is_past_them));

    let passed = state.stack.pre_started.get(&leg.name).map_or(&[][..], Vec::as_slice);
    let stays = !leg.kind.changes_revision()
        || state.stack.origins.get(&leg.name).is_some_and(|origin| alike.contains(&origin.revision));
    // An update that returns to an earlier launch cannot rely on what another's steps have changed since.
    let counted = if stays { passed.len() } else { 1 };
    !runs_already && !passed.iter().rev().take(counted).any(|revision| alike.contains(revision))
}

pub(crate) fn has_duty(slot: &Slot) -> bool {
    !slot.stopped && slot.pins().any(|pin| pin.pre_start == PreStartDuty::Service)
}

/// Says what each slot of a leg has to run. It is stale once a slot has been given the service's duty.
pub(crate) struct Gate {
    /// The revisions whose steps are owed.
    owed: BTreeSet<RevisionNumber>,
    /// Slots that are at such steps, be it an earlier launch's. Two migrations must not run side by side.
    at_work: Vec<SlotName>,
}

impl Gate {
    pub fn new(state: &StackState, heard: &Heard, leg: &Leg) -> Self {
        let owes = |number: &RevisionNumber| {
            leg.has_same_launch(*number)
                && state.service(*number, &leg.name).is_some_and(|spec| is_owed(state, leg, &spec.launch))
        };
        let owed: BTreeSet<_> = state.revisions.keys().copied().filter(owes).collect();
        if owed.is_empty() {
            return Self { owed, at_work: Vec::new() };
        }
        let is_at_work = |slot: &Slot| {
            let is_starting = !leg.is_leaving(slot) && leg.is_starting(slot);
            let is_at_step = matches!(heard.hook_at_hand(slot), Some(HookName::PreStart(_)));
            // An earlier rollout's pin comes to its steps once the old instance has ended.
            let is_held = |pin: Pin| {
                !pin.is_unplaced() && matches!(heard.pin_state(slot, pin), None | Some(PinState::Held))
            };
            let is_next = slot.current.is_some_and(is_held) && heard.unheard(slot).is_none();
            (has_duty(slot) && (is_starting || is_next || heard.is_busy(slot)))
                || (is_at_step && heard.is_busy(slot))
        };
        let at_work = state.slots.due_of(&leg.name, is_at_work).into_iter().map(|slot| slot.name.clone());
        Self { owed, at_work: at_work.collect() }
    }

    /// Whether no slot has to wait at it.
    pub fn is_open(&self) -> bool {
        self.at_work.is_empty()
    }

    pub fn duty(&self, leg: &Leg, slot: &Slot) -> Result<PreStartDuty, Wait> {
        if !self.owed.contains(&leg.revision_for(slot)) {
            return Ok(leg.usual_duty());
        }
        // The slot that is at them may go on, or have them cancelled by its next pin.
        match self.at_work.iter().find(|other| **other != slot.name) {
            Some(other) => Err(Wait::PreStart { slot: other.clone() }),
            None => Ok(PreStartDuty::Service),
        }
    }
}

impl Leg {
    pub fn usual_duty(&self) -> PreStartDuty {
        if self.goes_back { PreStartDuty::None } else { PreStartDuty::PerReplica }
    }
}

/// Records the steps that have passed, in a rollout or by a retry outside one, and relieves their pin.
pub(crate) fn note_passed(journal: &mut Journal) {
    let heard = journal.heard;
    for slot in journal.state.slots.due(has_duty).into_iter().cloned().collect::<Vec<_>>() {
        let reported = heard.slots.get(&slot.name).map_or(&[][..], |report| &report.pins);
        let has_passed = |pin: &Pin| {
            pin.pre_start == PreStartDuty::Service
                && reported.iter().any(|report| report.id == pin.id && report.is_pre_started)
        };
        let passed: Vec<_> = slot.pins().filter(has_passed).collect();
        if passed.is_empty() {
            continue;
        }
        journal.change_stack(|stack| {
            let revisions = stack.pre_started.entry(slot.name.service.clone()).or_default();
            for pin in passed.iter().rev() {
                revisions.retain(|revision| *revision != pin.revision);
                revisions.push(pin.revision);
            }
        });
        let relieve = |pin: Pin| {
            if has_passed(&pin) { Pin { pre_start: PreStartDuty::PerReplica, ..pin } } else { pin }
        };
        let (current, previous, why) =
            (slot.current.map(relieve), slot.previous.map(relieve), slot.stop_reason);
        journal.repin(slot, current, previous, why);
        journal.end_step();
    }
}

/// Before revisions are dropped, moves what is recorded of each to a kept one with such a launch.
pub(crate) fn outlive(journal: &mut Journal, dropped: &[RevisionNumber]) {
    let state = &*journal.state;
    let heir = |name: &ServiceName, old: RevisionNumber| {
        if !dropped.contains(&old) {
            return Some(old);
        }
        let launch = &state.service(old, name)?.launch;
        let mut kept = state.revisions.keys().rev().copied().filter(|number| !dropped.contains(number));
        kept.find(|&number| {
            state.service(number, name).is_some_and(|spec| goes_on_under(launch, &spec.launch))
        })
    };
    let mut record = state.stack.pre_started.clone();
    for (name, revisions) in &mut record {
        let mut seen = BTreeSet::new();
        let heirs = revisions.iter().rev().filter_map(|&old| heir(name, old));
        *revisions = heirs.filter(|&heir| seen.insert(heir)).collect();
        revisions.reverse();
    }
    record.retain(|_, revisions| !revisions.is_empty());
    if record != state.stack.pre_started {
        journal.change_stack(|stack| stack.pre_started = record);
    }
}
