//! Sets a slot on its way to a leg's target.

use model::event::EventKind;
use model::instance::StopReason;
use model::node::PinState;
use model::policy::Order;
use model::rollout::RolloutKind;
use model::slot::{Move, MoveKind, MoveState, Pin, PreStartDuty, Slot};
use model::{NodeId, Timestamp};

use crate::Heard;
use crate::journal::Journal;
use crate::leg::Leg;
use crate::pre_start::Gate;
use crate::spot::Spot;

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
        slot.pins().filter(|_| self.kind.changes_revision() && !self.doubts(slot)).find(|&pin| {
            self.is_on_target(pin) && self.is_proven(heard, slot, pin) && !self.is_misplaced(heard, slot, pin)
        })
    }

    /// Whether the way back leads to work that has been completed in the slot.
    pub fn skips_work(&self, slot: &Slot) -> bool {
        self.goes_back && slot.completed.iter().any(|&done| self.has_same_launch(done))
    }

    /// A pin on the target that an earlier rollout started, and that may yet make it.
    pub fn adoptable(&self, heard: &Heard, slot: &Slot) -> Option<Pin> {
        let failed = slot.last_move.as_ref().is_some_and(|m| matches!(m.state, MoveState::Failed(_)));
        let is_starting = |pin| match heard.pin_state(slot, pin) {
            None | Some(PinState::Held) => true,
            Some(_) => heard.latest(slot, pin).is_some_and(|i| i.is_alive() && i.proving_since().is_none()),
        };
        let may_make_it =
            |pin| heard.is_up(slot, pin) || (slot.current == Some(pin) && !failed && is_starting(pin));
        let may_adopt = self.kind != RolloutKind::Restart && !slot.stopped;
        let is_clear = |pin: Pin| {
            let may_stay = !self.is_misplaced(heard, slot, pin) && !heard.nodes.is_lost(pin.node);
            let would_migrate = self.goes_back && pin.pre_start == PreStartDuty::Service;
            may_stay && !would_migrate && heard.failed_hook(slot, pin).is_none()
        };
        slot.pins().find(|&pin| may_adopt && self.is_on_target(pin) && may_make_it(pin) && is_clear(pin))
    }

    /// Whether it is too early to tell what a slot needs.
    pub fn is_unsettled(&self, heard: &Heard, slot: &Slot) -> bool {
        let Some(pin) = slot.current.filter(|_| !slot.stopped) else { return false };
        // Which launch its instance has is not known until the node has answered.
        let is_unanswered = pin.reloads && heard.pin_state(slot, pin).is_none();
        // A new pin would cancel the hook that is being tried again, only to begin it anew.
        let is_retrying = self.kind == RolloutKind::Update
            && !self.goes_back
            && self.is_on_target(pin)
            && heard.owes_hook(slot)
            && self.adoptable(heard, slot).is_none();
        is_unanswered || is_retrying
    }
}

/// Why a slot's instance is stopped, which is `otherwise` unless it still has not made the deadline that it missed.
fn stop_reason(heard: &Heard, slot: &Slot, otherwise: StopReason) -> StopReason {
    let Some(Move { is_late: true, state: MoveState::Failed(failure), .. }) = &slot.last_move else {
        return otherwise;
    };
    let latest = slot.current.and_then(|pin| heard.latest(slot, pin));
    let is_it = latest
        .zip(failure.instance.as_ref())
        .is_some_and(|(latest, id)| latest.number == id.number && latest.node == failure.node);
    if is_it && !heard.is_available(slot) { StopReason::DeadlineMissed } else { otherwise }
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
    journal.repin(
        Slot { last_move: Some(own), relocation: None, ..slot },
        Some(pin),
        None,
        leg.stop_reason(),
    );
    journal.end_step();
}

pub(crate) fn take_up(
    journal: &mut Journal,
    leg: &Leg,
    slot: Slot,
    kind: MoveKind,
    pre_start: PreStartDuty,
    spot: Spot,
) {
    let heard = journal.heard;
    // The steps that a rollback does not repeat have never run on another node.
    let is_elsewhere = slot.current.is_some_and(|pin| pin.node != spot.node);
    let pre_start =
        if is_elsewhere && pre_start == PreStartDuty::None { PreStartDuty::PerReplica } else { pre_start };
    let fresh = Pin {
        id: journal.next_generation(&slot.name),
        revision: leg.revision_for(&slot),
        pre_start,
        reloads: leg.reloads(heard, &slot),
        exclusive: spot.order == Order::StopFirst,
        completed: leg.skips_work(&slot),
        node: spot.node,
    };
    if fresh.completed || (slot.stopped && leg.kind.changes_revision()) {
        return restore(journal, leg, slot, Pin { reloads: false, ..fresh });
    }
    let adopted = leg.adoptable(heard, &slot);
    let pin = adopted.unwrap_or(fresh);
    // Of two that serve, the older has proved more.
    let mut others = slot.previous.into_iter().chain(slot.current).filter(|other| other.id != pin.id);
    let overlaps = spot.order == Order::StartFirst && !slot.stopped && !fresh.reloads;
    // Nothing is stopped for a pin that has no node yet.
    let stays = |&other: &Pin| match pin.is_unplaced() {
        true => !slot.stopped && other.node != NodeId::NOWHERE && !heard.is_spent(&slot, other),
        false => overlaps && heard.is_ready(&slot, other),
    };
    let previous = others.find(stays);

    let attempt = heard.latest(&slot, pin).map_or(1, |instance| instance.attempt);
    let own = Move { attempt, ..leg.new_move(kind, journal.now, MoveState::Starting) };
    let what = match (slot.current, adopted) {
        (None, _) => "starts on",
        _ if slot.stopped => "starts on",
        _ if leg.kind == RolloutKind::Restart => "restarts on",
        (_, Some(_)) => "is already on its way to",
        (Some(old), None) if leg.is_on_target(old) => "is tried again on",
        _ if pin.reloads && leg.goes_back => "reloads back to",
        _ if pin.reloads => "reloads to",
        _ if leg.goes_back => "goes back to",
        _ => "moves to",
    };
    let batch = match kind {
        MoveKind::Canary if leg.has_steps() => ", as a canary",
        MoveKind::Canary => ", in the first batch",
        _ => "",
    };
    let tight =
        if spot.is_tight && spot.order == Order::StopFirst { ", stop-first for lack of room" } else { "" };
    journal.slot_event(
        EventKind::SlotTakenUp,
        &slot.name,
        format!("{what} revision {}{}{batch}{tight}", pin.revision, heard.nodes.aside(pin.node)),
    );
    // An instance that `stop` is still ending keeps that reason.
    let why = if slot.stopped { slot.stop_reason } else { stop_reason(heard, &slot, leg.stop_reason()) };
    journal.repin(
        Slot { stopped: false, last_move: Some(own), relocation: None, ..slot },
        Some(pin),
        previous,
        why,
    );
    journal.end_step();
}

/// Fills the vacancies, all at once unless `pre_start` is owed. Returns whether any had to wait.
pub(crate) fn add_slots(journal: &mut Journal, leg: &Leg) -> bool {
    let free = leg.vacancies(journal.state, journal.heard);
    if free.is_empty() {
        return false;
    }
    let gate = Gate::new(journal.state, journal.heard, leg);
    for slot in free {
        match gate.duty(leg, &slot) {
            Ok(duty) => {
                let spot = leg.spot(journal, &slot);
                take_up(journal, leg, slot, MoveKind::Add, duty, spot);
                if duty != PreStartDuty::Service {
                    continue;
                }
            }
            Err(wait) => journal.wait(&leg.name, wait),
        }
        return true;
    }
    false
}

pub(crate) fn vacate(journal: &mut Journal, slot: Slot, why: StopReason) {
    journal.slot_event(EventKind::SlotRemoved, &slot.name, "is no longer wanted");
    let why = stop_reason(journal.heard, &slot, why);
    journal.repin(Slot { stopped: false, relocation: None, ..slot }, None, None, why);
    journal.end_step();
}
