//! A stop-first canary that may not stop while a slot is down for which its step has no room. Only that slot's
//! own restart can free it, so it waits no longer than an instance may take to get ready.

use model::rollout::Block;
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
    let (state, heard, deadline) = (&*journal.state, journal.heard, leg.spec.ready_deadline);
    let Some(awaited) = state.slots.get(&down) else { return };
    // The hooks of later attempts do count, or a crash loop would put the deadline off for ever.
    if let Some(wait) = heard.hook_wait(awaited).filter(|_| heard.is_at_first_hooks(awaited)) {
        store(journal, leg, None);
        return journal.wait(&leg.name, wait);
    }
    let pin = awaited.current.map(|pin| pin.id);
    let last_moved = leg.canaries(state).iter().map(|(_, own)| own.since).max().unwrap_or_default();
    // Another slot takes the time over, or slots that are down in turns would put it off too.
    let goes_on = |it: &Block| it.since >= last_moved && (it.slot != down.number || it.pin == pin);
    let since = stored(journal, leg).filter(goes_on).map_or(journal.now.max(last_moved), |it| it.since);
    // Nobody restarts a slot while its node's daemon is away.
    let from = since.max(began_at).max(heard.resumed_at(state)).max(heard.probing_since);
    store(journal, leg, Some(Block { slot: down.number, pin, since }));
    if !journal.has_passed(from, deadline) {
        return journal.wait(&leg.name, Wait::Ready { slot: down, until: from + deadline });
    }
    let cause = format!("could not be replaced within {deadline}: it may not stop while {down} is down");
    fail_untouched(journal, leg, slot, MoveKind::Canary, cause);
}

/// The slot may come back at a time when the canary cannot move for another reason.
pub(crate) fn forget_if_lifted(journal: &mut Journal, leg: &Leg) {
    let Some(block) = stored(journal, leg) else { return };
    let awaited = journal.state.slots.get(&SlotName { service: leg.name.clone(), number: block.slot });
    if !awaited.is_some_and(|slot| leg.counts_as_down(journal.heard, slot)) {
        store(journal, leg, None);
    }
}

fn stored(journal: &Journal, leg: &Leg) -> Option<Block> {
    journal.state.unfinished_rollout()?.service(&leg.name)?.block
}

fn store(journal: &mut Journal, leg: &Leg, block: Option<Block>) {
    if stored(journal, leg) == block {
        return;
    }
    let Some(mut rollout) = journal.state.unfinished_rollout().cloned() else { return };
    rollout.services.iter_mut().filter(|it| it.name == leg.name).for_each(|it| it.block = block);
    journal.put(Change::Rollout(rollout));
    journal.end_step();
}
