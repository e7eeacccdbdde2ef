//! `pause`, `resume` and `abort`. Each changes nothing the second time.

use model::RolloutId;
use model::api::{ApiError, Steer};
use model::event::EventKind;
use model::rollout::{Direction, Phase, Rollout, RolloutState};
use model::slot::{Move, MoveState, Slot};

use crate::journal::Journal;
use crate::{Change, StackState, adoption, ending, hold, trial};

/// Ids count from 1.
const NO_ROLLOUT: RolloutId = RolloutId(0);

/// The rollout that a command is about.
pub(crate) fn subject(state: &StackState, steer: Steer) -> Result<&Rollout, ApiError> {
    let applies = |rollout: &&Rollout| match steer {
        Steer::Pause => !rollout.state.is_final(),
        // An earlier `resume` may have taken it to its end, which is then this one's outcome too.
        Steer::Resume => true,
        Steer::Abort => !rollout.state.is_final() || rollout.state == RolloutState::Aborted,
    };
    state.latest_rollout().filter(applies).ok_or_else(|| {
        let error = ApiError::refused(format!("{} has no rollout under way", state.stack.name));
        state.latest_rollout().into_iter().fold(error, |error, latest| error.hint(ending::summary(latest)))
    })
}

pub(crate) fn steer(journal: &mut Journal, steer: Steer) {
    let Some(rollout) = journal.state.unfinished_rollout().cloned().map(hold::released) else { return };
    let reason = rollout.reason.clone();
    match steer {
        Steer::Pause if rollout.state.is_moving() => {
            ending::end(journal, Rollout { held: true, ..rollout }, RolloutState::Paused, reason);
        }
        Steer::Resume if !rollout.state.is_moving() => resume(journal, rollout),
        Steer::Abort if adoption::is_under_way(journal.state) => adoption::abort(journal),
        Steer::Abort => {
            ending::settle_overlaps(journal);
            let left = "every slot stays as it is";
            let reason = reason.map_or(left.to_owned(), |why| format!("{why}; {left}"));
            ending::end(journal, rollout, RolloutState::Aborted, Some(reason));
        }
        Steer::Pause | Steer::Resume => {}
    }
}

/// Deadlines move on by the length of the pause. After a failure, the failed slots are tried again.
fn resume(journal: &mut Journal, mut rollout: Rollout) {
    let (now, pause) = (journal.now, journal.now.since(rollout.stopped_at.unwrap_or(journal.now)));
    let changed = |slot: &Slot| {
        let own = slot
            .last_move
            .as_ref()
            .filter(|m| m.rollout == rollout.id && m.direction == rollout.direction)?;
        let last_move = match own.state {
            MoveState::Starting => Some(Move { since: (own.since + pause).min(now), ..own.clone() }),
            // It stays failed, as of no rollout, so that its instance is not mistaken for one that may yet make it.
            MoveState::Failed(_) if !rollout.held => Some(Move { rollout: NO_ROLLOUT, ..own.clone() }),
            _ => return None,
        };
        Some(Slot { last_move, ..slot.clone() })
    };
    for slot in journal.state.slots.values().filter_map(changed).collect::<Vec<_>>() {
        journal.put(Change::Slot(slot));
        journal.end_step();
    }
    let (id, is_forward) = (rollout.id, rollout.direction == Direction::Forward);
    for service in &mut rollout.services {
        service.began_at = service.began_at.map(|began| if rollout.held { began + pause } else { now });
        service.block = None;
        let is_released = |slot: &Slot| slot.last_move.as_ref().is_some_and(|own| own.rollout == NO_ROLLOUT);
        if !rollout.held && journal.state.occupied(&service.name).any(is_released) {
            service.breach = None;
            // It queues for its turn again.
            if service.phase == Phase::Rolled {
                service.phase = Phase::Waiting;
            } else if service.phase == Phase::Rolling
                && is_forward
                && trial::revive(journal, id, &service.name)
            {
                service.phase = Phase::Canary;
            }
        }
    }
    if !rollout.held {
        let goes_back = rollout.direction == Direction::Back;
        rollout.reason = rollout.reason.filter(|_| goes_back).map(ending::without_later_cause);
        rollout.failures.truncate(usize::from(goes_back));
    }
    rollout.state = match rollout.direction {
        Direction::Forward => RolloutState::Running,
        Direction::Back => RolloutState::RollingBack,
    };
    (rollout.held, rollout.stopped_at, rollout.verdicts) = (false, None, None);
    journal.stack_event(EventKind::RolloutResumed, format!("rollout {} goes on", rollout.id));
    journal.put(Change::Rollout(rollout));
}
