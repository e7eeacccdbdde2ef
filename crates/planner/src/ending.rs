//! How a rollout turns back, pauses or ends, and what that means for the stack.

use std::collections::BTreeMap;

use model::event::EventKind;
use model::instance::StopReason;
use model::policy::FailureAction;
use model::rollout::{Direction, Failure, Phase, Rollout, RolloutKind, RolloutState};
use model::slot::{Pin, Slot};
use model::{RevisionNumber, ServiceName};

use crate::journal::Journal;
use crate::{Change, adoption, hold, keep, trial, work};

/// Enough to show a person. The failure counts come from the slots.
const FAILURES_SHOWN: usize = 10;
const FAILED_TOO: &str = "; the rollback failed too: ";

pub(crate) fn note_failure(journal: &mut Journal, failure: &Failure) {
    journal.slot_event(EventKind::SlotFailed, &failure.slot, format!("failed: it {}", failure.cause));
    if let Some(rollout) = journal.state.unfinished_rollout().filter(|r| r.failures.len() < FAILURES_SHOWN) {
        let mut rollout = rollout.clone();
        rollout.failures.push(failure.clone());
        journal.put(Change::Rollout(rollout));
    }
}

/// Carries out a failure action. Here `Continue` means that there is nothing to go on with.
pub(crate) fn fail(
    journal: &mut Journal,
    rollout: Rollout,
    culprit: &ServiceName,
    action: FailureAction,
    why: String,
) {
    if adoption::is_under_way(journal.state) {
        return adoption::fail(journal, why);
    }
    let rollout = hold::released(rollout);
    let reason = with_earlier_cause(&rollout, why);
    let has_no_way_back = match rollout.kind.changes_revision() {
        true => rollout.from.is_none() && !rollout.goes_back(),
        false => action == FailureAction::Rollback,
    };
    if action == FailureAction::Continue || has_no_way_back {
        let waiting = rollout
            .services
            .iter()
            .filter(|service| service.phase == Phase::Waiting && service.target.is_some());
        let waiting: Vec<_> = waiting.map(|service| service.name.as_str()).collect();
        let reason = match waiting.is_empty() || rollout.from.is_some() {
            true => reason,
            false => format!(
                "{reason}; {} did not get a turn, and `up` again goes on from here",
                waiting.join(", ")
            ),
        };
        settle_overlaps(journal);
        end(journal, rollout, RolloutState::Failed, Some(reason));
    } else if action == FailureAction::Pause || rollout.goes_back() {
        end(journal, rollout, RolloutState::Paused, Some(reason));
    } else {
        turn_back(journal, rollout, culprit, reason);
    }
}

fn with_earlier_cause(rollout: &Rollout, why: String) -> String {
    match &rollout.reason {
        Some(earlier) => format!("{earlier}{FAILED_TOO}{why}"),
        None => why,
    }
}

/// The reason that a rollout had when it turned back.
pub(crate) fn without_later_cause(reason: String) -> String {
    reason.rsplit_once(FAILED_TOO).map_or(reason.as_str(), |(earlier, _)| earlier).to_owned()
}

fn turn_back(journal: &mut Journal, mut rollout: Rollout, culprit: &ServiceName, reason: String) {
    let state = &*journal.state;
    let mut targets = state.stack.origins.clone();
    rollout.kept = keep::kept(state, journal.heard, &rollout, culprit);
    let kept = rollout.services.iter().filter(|service| rollout.kept.contains(&service.name));
    targets.extend(kept.filter_map(|service| Some((service.name.clone(), service.target?))));
    rollout.state = RolloutState::RollingBack;
    rollout.direction = Direction::Back;
    rollout.reason = Some(reason);
    rollout.services = work::to_go_back(state, journal.heard, &rollout, &targets);

    journal.stack_event(EventKind::RolloutRollingBack, summary(&rollout));
    journal.change_stack(|stack| {
        stack.revision = rollout.from.unwrap_or(stack.revision);
        stack.targets = targets;
    });
    journal.put(Change::Rollout(rollout));
    journal.end_step();
}

/// Ends a rollout that ran its course. `setback` says what did not reach its target.
pub(crate) fn conclude(journal: &mut Journal, rollout: Rollout, setback: Option<String>) {
    if let Some(setback) = setback {
        if adoption::is_under_way(journal.state) {
            journal.put(Change::Rollout(rollout));
            return adoption::fail(journal, setback);
        }
        let reason = with_earlier_cause(&rollout, setback);
        return end(journal, rollout, RolloutState::Failed, Some(reason));
    }
    if !rollout.kind.changes_revision() {
        return end(journal, rollout, RolloutState::Succeeded, None);
    }
    relabel(journal);
    adoption::complete(journal);
    journal.change_stack(|stack| {
        stack.origins = stack.targets.clone();
        stack.settled = stack.generation;
        stack.pre_started.retain(|name, _| stack.origins.contains_key(name));
        if rollout.direction == Direction::Forward {
            match stack.good.iter().position(|&good| good == rollout.to) {
                Some(index) => stack.good.truncate(index + 1),
                None => stack.good.push(rollout.to),
            }
        }
    });
    let state = match rollout.direction {
        Direction::Forward => RolloutState::Succeeded,
        Direction::Back if rollout.kept.is_empty() => RolloutState::RolledBack,
        Direction::Back => RolloutState::Failed,
    };
    let stopped = journal.state.slots.values().filter(|slot| slot.stopped).count();
    let still_stopped =
        (stopped > 0).then(|| format!("not counting {stopped} that `rollwright stop` has stopped"));
    let mut reason = rollout.reason.clone().or(still_stopped);
    if let (Some(reason), Some(from), false) = (&mut reason, rollout.from, rollout.kept.is_empty()) {
        let kept: Vec<_> = rollout.kept.iter().map(ServiceName::as_str).collect();
        *reason += &format!(
            "; keep_on_rollback left {} as deployed, and the rest is on revision {from}",
            kept.join(", ")
        );
    }
    end(journal, rollout, state, reason);
}

/// Stores a final state, or a pause.
pub(crate) fn end(journal: &mut Journal, rollout: Rollout, state: RolloutState, reason: Option<String>) {
    let rollout = if state.is_final() { hold::released(rollout) } else { rollout };
    let mut rollout = Rollout { state, reason, stopped_at: Some(journal.now), ..rollout };
    if state == RolloutState::Succeeded {
        rollout.services.iter_mut().for_each(|service| service.phase = Phase::Rolled);
    }
    rollout.verdicts = trial::verdicts(journal.state, journal.heard, &rollout);
    let kind = if state.is_final() { EventKind::RolloutEnded } else { EventKind::RolloutPaused };
    journal.stack_event(kind, summary(&rollout));
    journal.put(Change::Rollout(rollout));
    // Superseding and aborting are stored together with the command that causes them.
    if !matches!(state, RolloutState::Superseded | RolloutState::Aborted) {
        journal.end_step();
    }
}

/// No rollout will finish these start-first moves, so each slot keeps one pin: the new one if it is up,
/// unless its trial bars it and the old one still serves.
pub(crate) fn settle_overlaps(journal: &mut Journal) {
    let overlapping: Vec<Slot> = journal
        .state
        .slots
        .values()
        .filter(|slot| slot.previous.is_some() && !slot.is_relocating())
        .cloned()
        .collect();
    for slot in overlapping {
        let is_barred = trial::bars(journal.state, &slot)
            && slot.previous.is_some_and(|pin| journal.heard.is_ready(&slot, pin));
        let (pin, why) = if journal.heard.is_current_up(&slot) && !is_barred {
            (slot.current, StopReason::Replaced)
        } else {
            (slot.previous, StopReason::Withdrawn)
        };
        journal.repin(Slot { last_move: None, ..slot }, pin, None, why);
        journal.end_step();
    }
}

/// Puts slots that needed no change on their target's number, so that older revisions can go.
fn relabel(journal: &mut Journal) {
    let mut labels: BTreeMap<_, (Slot, RevisionNumber)> = BTreeMap::new();
    let state = &*journal.state;
    for (name, target) in &state.stack.targets {
        let Some(spec) = state.service(target.revision, name) else { continue };
        let same = state.revisions_with(name, &spec.launch);
        let is_due = |pin: Pin| pin.revision != target.revision && same.contains(&pin.revision);
        let due = state.slots_of(name).filter(|slot| slot.current.is_some_and(is_due));
        labels.extend(due.map(|slot| (slot.name.clone(), (slot.clone(), target.revision))));
    }
    for (slot, revision) in labels.into_values() {
        let (current, previous, why) =
            (slot.current.map(|pin| Pin { revision, ..pin }), slot.previous, slot.stop_reason);
        journal.repin(slot, current, previous, why);
        journal.end_step();
    }
}

/// A rollout's state and its cause, as one statement.
pub fn summary(rollout: &Rollout) -> String {
    let Rollout { id, to, .. } = rollout;
    let from = rollout.from.unwrap_or(*to);
    let (doing, done) = match rollout.kind {
        RolloutKind::Start => ("starting", "running and ready"),
        RolloutKind::Stop => ("stopping", "stopped"),
        _ => ("restarting", "restarted and ready"),
    };
    let changes_revision = rollout.kind.changes_revision();
    let statement = match rollout.state {
        RolloutState::Paused if !rollout.awaits.is_empty() => {
            "is paused until `rollwright promote`".to_owned()
        }
        RolloutState::Paused if rollout.held => "is paused until `rollwright resume`".to_owned(),
        RolloutState::Running if !changes_revision => format!("is {doing} slots"),
        RolloutState::Succeeded if !changes_revision => format!("succeeded: the chosen slots are {done}"),
        RolloutState::Failed if !changes_revision => format!("failed while {doing} slots"),
        RolloutState::Running if rollout.kind == RolloutKind::Rollback => {
            format!("is going back to revision {to}")
        }
        RolloutState::Running if rollout.from == Some(*to) => {
            format!("is working on the slots of revision {to}")
        }
        RolloutState::Running => format!("is moving to revision {to}"),
        // Only an adoption has a way back without an earlier revision.
        RolloutState::RollingBack if rollout.from.is_none() => "is going back to Docker Compose".to_owned(),
        RolloutState::RolledBack if rollout.from.is_none() => {
            "failed and was rolled back to Docker Compose".to_owned()
        }
        RolloutState::RollingBack => format!("failed and is rolling back to revision {from}"),
        RolloutState::Succeeded if rollout.kind == RolloutKind::Rollback => {
            format!("succeeded: back on revision {to}, with every slot ready")
        }
        RolloutState::Succeeded => format!("succeeded: every slot is ready on revision {to}"),
        RolloutState::RolledBack => format!("failed and was rolled back to revision {from}"),
        RolloutState::Paused => "failed and is paused".to_owned(),
        RolloutState::Failed if rollout.from.is_none() && rollout.direction == Direction::Forward => {
            "failed, with no earlier revision to go back to".to_owned()
        }
        RolloutState::Failed if rollout.goes_back() => "failed".to_owned(),
        RolloutState::Failed => "failed and was not rolled back".to_owned(),
        RolloutState::Aborted => "was aborted".to_owned(),
        RolloutState::Superseded => "was superseded".to_owned(),
    };
    let after =
        |mark, part: &Option<String>| part.as_ref().map(|part| format!("{mark} {part}")).unwrap_or_default();
    format!("rollout {id} {statement}{}{}", after(':', &rollout.reason), after(';', &rollout.verdicts))
}
