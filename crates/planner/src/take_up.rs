//! Sets a slot on its way to a leg's target.

use model::event::EventKind;
use model::instance::StopReason;
use model::node::PinState;
use model::policy::Order;
use model::rollout::RolloutKind;
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::{SlotName, SlotNumber, Timestamp};

use crate::Heard;
use crate::journal::Journal;
use crate::leg::Leg;

impl Leg {
    pub fn stop_reason(&self) -> StopReason {
        match self.kind {
            _ if self.goes_back => StopReason::RolledBack,
            RolloutKind::Restart | RolloutKind::Start => StopReason::Restarted,
            _ => StopReason::Replaced,
        }
    }

    /// A pin of the slot that is on the target and has nothing left to prove.
    pub fn restorable(&self, heard: &Heard, slot: &Slot) -> Option<Pin> {
        slot.pins()
            .filter(|_| self.kind.changes_revision())
            .find(|&pin| self.is_on_target(pin) && self.is_proven(heard, slot, pin))
    }

    /// A pin on the target that an earlier rollout started, and that may yet make it.
    fn adoptable(&self, heard: &Heard, slot: &Slot) -> Option<Pin> {
        let failed = slot.last_move.as_ref().is_some_and(|m| matches!(m.state, MoveState::Failed(_)));
        let is_starting = |pin| match heard.pin_state(slot, pin) {
            None | Some(PinState::Held) => true,
            Some(_) => heard.latest(slot, pin).is_some_and(|i| i.is_alive() && i.ready_at.is_none()),
        };
        let may_make_it =
            |pin| heard.is_up(slot, pin) || (slot.current == Some(pin) && !failed && is_starting(pin));
        let may_adopt = self.kind != RolloutKind::Restart && !slot.stopped;
        slot.pins().find(|&pin| may_adopt && self.is_on_target(pin) && may_make_it(pin))
    }
}

/// Keeps `pin` and lets the slot's other pin go. Nothing starts, so this takes no place in a batch.
pub(crate) fn restore(journal: &mut Journal, leg: &Leg, slot: Slot, pin: Pin) {
    let own =
        leg.new_move(MoveKind::Restore, journal.now, MoveState::Complete { ready_at: Timestamp::default() });
    let what = match (slot.stopped, pin.completed) {
        (true, _) => "stays stopped, and will start on",
        (false, true) => "does not repeat its completed work on",
        (false, false) => "stays on",
    };
    journal.slot_event(EventKind::SlotTakenUp, &slot.name, format!("{what} revision {}", pin.revision));
    journal.repin(Slot { last_move: Some(own), ..slot }, Some(pin), None, leg.stop_reason());
    journal.end_step();
}

pub(crate) fn take_up(journal: &mut Journal, leg: &Leg, slot: Slot, kind: MoveKind) {
    let heard = journal.heard;
    // Trying a slot again does not put it on a revision that is still on trial.
    let revision =
        slot.current.filter(|&pin| leg.is_on_target(pin)).map_or(leg.target.revision, |pin| pin.revision);
    let fresh = Pin {
        id: journal.next_generation(&slot.name),
        revision,
        exclusive: leg.order == Order::StopFirst,
        completed: leg.goes_back && slot.completed.iter().any(|&done| leg.has_same_launch(done)),
    };
    if fresh.completed || (slot.stopped && leg.kind.changes_revision()) {
        return restore(journal, leg, slot, fresh);
    }
    let adopted = leg.adoptable(heard, &slot);
    let pin = adopted.unwrap_or(fresh);
    // Of two that serve, the older has proved more.
    let mut others = slot.previous.into_iter().chain(slot.current).filter(|other| other.id != pin.id);
    let previous =
        others.find(|&other| leg.order == Order::StartFirst && !slot.stopped && heard.is_ready(&slot, other));

    let attempt = heard.latest(&slot, pin).map_or(1, |instance| instance.attempt);
    let own = Move { attempt, ..leg.new_move(kind, journal.now, MoveState::Starting) };
    let what = match (slot.current, adopted) {
        (None, _) => "starts on",
        _ if slot.stopped => "starts on",
        _ if leg.kind == RolloutKind::Restart => "restarts on",
        (_, Some(_)) => "is already on its way to",
        (Some(old), None) if leg.is_on_target(old) => "is tried again on",
        _ if leg.goes_back => "goes back to",
        _ => "moves to",
    };
    let batch = if kind == MoveKind::Canary { ", in the first batch" } else { "" };
    journal.slot_event(
        EventKind::SlotTakenUp,
        &slot.name,
        format!("{what} revision {}{batch}", pin.revision),
    );
    // An instance that `stop` is still ending keeps that reason.
    let why = if slot.stopped { slot.stop_reason } else { leg.stop_reason() };
    journal.repin(Slot { stopped: false, last_move: Some(own), ..slot }, Some(pin), previous, why);
    journal.end_step();
}

/// Fills the lowest free numbers, all at once.
pub(crate) fn add_slots(journal: &mut Journal, leg: &Leg) {
    let missing = leg.missing(u32::try_from(leg.wanted(journal.state).count()).unwrap_or(u32::MAX)) as usize;
    let slot = |number| {
        let name = SlotName { service: leg.name.clone(), number: SlotNumber(number) };
        journal.state.slots.get(&name).cloned().unwrap_or_else(|| Slot::vacant(name))
    };
    let free: Vec<Slot> = (1..).map(slot).filter(|slot| slot.current.is_none()).take(missing).collect();
    for slot in free {
        take_up(journal, leg, slot, MoveKind::Add);
    }
}

pub(crate) fn vacate(journal: &mut Journal, slot: Slot, why: StopReason) {
    journal.slot_event(EventKind::SlotRemoved, &slot.name, "is no longer wanted");
    journal.repin(Slot { stopped: false, ..slot }, None, None, why);
    journal.end_step();
}
