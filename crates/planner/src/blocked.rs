//! A stop-first canary that may not stop while a slot is down for which its step has no room. Only that slot's
//! own restart can free it, so it waits no longer than an instance may take to get ready.

use model::slot::{MoveKind, Slot};
use model::wait::Wait;
use model::{SlotName, Timestamp};

use crate::Change;
use crate::classify::fail_untouched;
use crate::journal::Journal;
use crate::leg::Leg;

pub(crate) fn wait_or_fail(
    journal: &mut Journal,
    leg: &Leg,
    slot: Slot,
    down: SlotName,
    began_at: Timestamp,
) {
    let Some(since) = blocked_since(journal, leg) else { return };
    let (state, heard, deadline) = (&*journal.state, journal.heard, leg.spec.ready_deadline);
    // Nobody restarts a slot while its node's daemon is away.
    let mut from = since.max(began_at).max(heard.resumed_at(state)).max(heard.probing_since);
    if let Some(awaited) = state.slots.get(&down) {
        if let Some(wait) = heard.hook_wait(awaited).filter(|_| heard.is_at_first_hooks(awaited)) {
            return journal.wait(&leg.name, wait);
        }
        // The hooks of later attempts do count, or a crash loop would put the deadline off for ever.
        if awaited.current.and_then(|pin| heard.latest(awaited, pin)).is_some_and(|it| it.attempt == 1) {
            from = heard.free_since(awaited, from);
        }
    }
    if !journal.has_passed(from, deadline) {
        return journal.wait(&leg.name, Wait::Ready { slot: down, until: from + deadline });
    }
    let cause = format!("could not be replaced within {deadline}: it may not stop while {down} is down");
    fail_untouched(journal, leg, slot, MoveKind::Canary, cause);
}

/// `None` if the wait begins now, which takes a step. No report can tell when: a node forgets old instances.
fn blocked_since(journal: &mut Journal, leg: &Leg) -> Option<Timestamp> {
    let last_moved = leg.canaries(journal.state).iter().map(|(_, own)| own.since).max().unwrap_or_default();
    let mut rollout = journal.state.unfinished_rollout()?.clone();
    let service = rollout.services.iter_mut().find(|service| service.name == leg.name)?;
    if let Some(since) = service.blocked_since.filter(|&since| since >= last_moved) {
        return Some(since);
    }
    service.blocked_since = Some(journal.now.max(last_moved));
    journal.put(Change::Rollout(rollout));
    journal.end_step();
    None
}
