//! A rollout in which nothing can move before a `promote`. It shows as paused, and is still judged.

use model::ServiceName;
use model::rollout::{Rollout, RolloutState};

use crate::journal::Journal;
use crate::{Change, ending, trial};

/// Makes the rollout wait for these services, or go on if there are none.
pub(crate) fn wait_for(journal: &mut Journal, rollout: &Rollout, held: Vec<ServiceName>) {
    if held == rollout.awaits {
        return;
    }
    if held.is_empty() {
        journal.put(Change::Rollout(released(rollout.clone())));
        return journal.end_step();
    }
    let reason = trial::hold_reason(journal.state, &held);
    let rollout = Rollout { held: true, awaits: held, ..rollout.clone() };
    ending::end(journal, rollout, RolloutState::Paused, Some(reason));
}

/// The rollout as it was before its hold, if it is in one.
pub(crate) fn released(rollout: Rollout) -> Rollout {
    if rollout.awaits.is_empty() {
        return rollout;
    }
    Rollout {
        state: RolloutState::Running,
        held: false,
        awaits: Vec::new(),
        stopped_at: None,
        reason: None,
        verdicts: None,
        ..rollout
    }
}
