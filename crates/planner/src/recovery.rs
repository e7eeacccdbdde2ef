//! Slots that needed no move, or were complete, and are down.

use model::Timestamp;
use model::instance::{EndCause, Instance};
use model::node::PinState;
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};

use crate::Change;
use crate::classify::{Rules, failure};
use crate::journal::Journal;
use crate::leg::Leg;

/// A slot that goes down more often than this within one rollout has failed, so that the rollout ends.
pub(crate) const RELAPSES: u32 = 3;

pub(crate) fn judge_recovery(
    journal: &mut Journal,
    leg: &Leg,
    rules: Rules,
    slot: &Slot,
    pin: Pin,
    own: &Move,
) -> MoveState {
    let heard = journal.heard;
    let latest = heard.latest(slot, pin);
    let how = latest.and_then(Instance::ending).unwrap_or_else(|| "stopped being ready".to_owned());
    // Hooks put the deadline off, but not for as long as a crash loop runs them.
    let is_looping = latest.is_some_and(|latest| latest.attempt > own.attempt + RELAPSES);
    let since = if is_looping {
        own.since.max(heard.resumed_at(journal.state))
    } else {
        heard.free_since(slot, own.since)
    };
    let is_timed =
        rules.deadlines && heard.comeback_wait(slot).is_none() && (is_looping || !heard.is_busy(slot));
    let cause = if heard.is_up(slot, pin) {
        return MoveState::Complete { ready_at: Timestamp::default() };
    } else if let Some(failure) = heard.hook_failure(slot, pin).filter(|_| !heard.is_busy(slot)) {
        return MoveState::Failed(failure);
    } else if heard.pin_state(slot, pin) == Some(PinState::GaveUp) {
        format!("{how} and is not restarted")
    } else if own.failed_attempts > RELAPSES {
        format!("{how}, and has gone down {} times during this rollout", own.failed_attempts)
    } else if is_timed && journal.has_passed_on(pin.node, since, leg.spec.ready_deadline) {
        format!("{how} and was not ready again within {}", leg.spec.ready_deadline)
    } else {
        return MoveState::Starting;
    };
    MoveState::Failed(failure(journal, slot, latest, journal.now, cause))
}

/// Waits again for slots that need no move and are down, so that success is true when it is said.
pub(crate) fn watch_relapses(journal: &mut Journal, leg: &Leg, untouched_too: bool) {
    let is_down = |slot: &Slot| {
        let is_done =
            leg.own_move(slot).map_or(untouched_too, |m| matches!(m.state, MoveState::Complete { .. }));
        is_done
            && !leg.leaves_alone(slot)
            && !journal.heard.is_current_up(slot)
            && !slot.is_relocating()
            && journal.heard.unheard(slot).is_none()
    };
    let down: Vec<Slot> = leg.due(journal.state, is_down).cloned().collect();
    for slot in down {
        let earlier =
            leg.own_move(&slot).filter(|m| m.kind == MoveKind::Recover).map_or(0, |m| m.failed_attempts);
        let latest = slot.current.and_then(|pin| journal.heard.latest(&slot, pin));
        let instances = journal.heard.report(&slot).into_iter().flat_map(|report| &report.instances);
        let last_end = instances.filter_map(|instance| instance.end.as_ref()).max_by_key(|end| end.sequence);
        let is_lost = latest.is_some_and(|latest| latest.ready_at.is_none() || latest.end.is_some())
            && last_end.is_some_and(|end| end.cause == EndCause::Lost);
        let own = Move {
            attempt: latest.map_or(1, |instance| instance.attempt),
            failed_attempts: earlier + u32::from(!is_lost),
            ..leg.new_move(MoveKind::Recover, journal.now, MoveState::Starting)
        };
        journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
        journal.end_step();
    }
}
