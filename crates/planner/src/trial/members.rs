//! The slots that stand for a trial's canary.

use model::SlotNumber;
use model::Timestamp;
use model::course::{Standing, TrialRecord};
use model::slot::{Move, MoveState, Slot};

use crate::leg::Leg;
use crate::{Heard, StackState};

#[derive(Default)]
pub(crate) struct Members {
    /// Those that have not failed.
    count: u32,
    /// How many more slots the step may take up, of those that [`Self::takes_room`].
    pub room: u32,
    /// When the last became ready, once the step has all that it can get.
    pub(super) ready_since: Option<Timestamp>,
    /// One that has not completed.
    pub(super) running: Option<SlotNumber>,
    /// Whether any slot is still to be taken up.
    has_queue: bool,
    /// Whether one is on a node that is not heard.
    pub(super) is_unheard: bool,
}

impl Members {
    /// `None` unless the leg is in the steps of a trial.
    pub fn of(state: &StackState, heard: &Heard, leg: &Leg) -> Option<Self> {
        let record = leg.trial(state).filter(|record| record.standing == Standing::Open)?;
        let goals = leg.goals(state, leg.spec.canary.as_ref()?, record.capacity);
        Some(Self::count(state, heard, leg, goals.get(record.course.step? as usize)?.members))
    }

    /// A stated step counts the slots on the new revision, so one that is there already joins it freely.
    /// A first batch counts those that it takes up.
    pub fn takes_room(leg: &Leg, slot: &Slot) -> bool {
        !leg.has_steps() || !slot.current.is_some_and(|pin| leg.is_on_target(pin))
    }

    /// A member whose failure the file tolerates is made up again, while there is a slot left for that.
    pub(super) fn count(state: &StackState, heard: &Heard, leg: &Leg, wanted: u32) -> Self {
        let is_there = |slot: &Slot| {
            leg.wants(slot) && !leg.has_failed(slot) && !slot.stopped && !Self::takes_room(leg, slot)
        };
        let on_target = state.slots.sum(&leg.name, |slot| is_there(slot).into());
        let on_target = u32::try_from(on_target).unwrap_or(u32::MAX);
        let joins = leg.has_queued(state, heard, is_there);
        let mut members = Self { has_queue: leg.has_queued(state, heard, |_| true), ..Self::default() };
        let (mut is_starting, mut last_ready) = (false, None);
        for (slot, own) in leg.canaries(state).into_iter().filter(|(slot, _)| !leg.has_failed(slot)) {
            members.count += 1;
            members.is_unheard |= heard.unheard(slot).is_some();
            match own.state {
                MoveState::Monitoring { ready_at } => {
                    last_ready = last_ready.max(Some(ready_at));
                    members.running.get_or_insert(slot.name.number);
                }
                MoveState::Complete { ready_at } => last_ready = last_ready.max(Some(ready_at)),
                MoveState::Starting | MoveState::Failed(_) => is_starting = true,
            }
        }
        // Slots that an earlier rollout has moved may fill the step, but it needs one of its own to watch.
        members.room =
            wanted.saturating_sub(on_target.max(members.count)).max(u32::from(members.count == 0 && !joins));
        let is_full = !joins && (members.room == 0 || !members.has_queue);
        members.ready_since = last_ready.filter(|_| is_full && !is_starting);
        members
    }
}

/// Every slot has failed or needed no move, so the steps have nothing to go on with.
pub(crate) fn has_no_members(state: &StackState, heard: &Heard, leg: &Leg) -> bool {
    Members::of(state, heard, leg).is_some_and(|members| members.count == 0 && !members.has_queue)
}

/// By the latest report, which the stored moves may not have caught up with.
pub(super) fn are_up(state: &StackState, heard: &Heard, leg: &Leg) -> bool {
    let is_sound = |(slot, own): (&Slot, &Move)| match slot.current {
        Some(pin) if !leg.has_failed(slot) => {
            heard.is_up(slot, pin) && heard.latest(slot, pin).is_none_or(|i| i.attempt == own.attempt)
        }
        _ => true,
    };
    leg.canaries(state).into_iter().all(is_sound)
}

pub(super) fn has_baseline(state: &StackState, record: &TrialRecord) -> bool {
    let is_old = |slot: &Slot| slot.pins().any(|pin| !record.revisions.contains(&pin.revision));
    state.slots.any(&record.id.service, |slot| !slot.stopped && is_old(slot))
}
