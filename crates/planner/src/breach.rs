//! What a service's failures, its trial and its deadline come to.

use model::course::Standing;
use model::policy::FailureAction;
use model::rollout::{Failure, Phase, RolloutKind, ServiceRollout};
use model::slot::{MoveState, Slot};
use model::spec::Completion;
use model::trial::Split;

use crate::journal::Journal;
use crate::leg::Leg;
use crate::trial;

pub(crate) fn failures<'a>(
    journal: &'a Journal,
    leg: &'a Leg,
) -> impl Iterator<Item = (&'a Slot, &'a Failure)> {
    leg.due(journal.state, |slot| leg.has_failed(slot)).filter_map(|slot| match &leg.own_move(slot)?.state {
        MoveState::Failed(failure) => Some((slot, failure)),
        _ => None,
    })
}

/// Why a service that has been rolled cannot be depended on, if it cannot.
pub(crate) fn unusable(journal: &Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if leg.spec.launch.completion != Completion::Required {
        return service.breach.clone().filter(|_| !service.changed);
    }
    // `continue` and a ratio ask to go on regardless, but nothing may start on a job that did not complete.
    let is_completed = |slot: &Slot| {
        slot.current.is_some_and(|pin| leg.is_on_target(pin) && journal.heard.is_completed(slot, pin))
    };
    failures(journal, leg).find(|(slot, _)| !is_completed(slot)).map(|(_, failure)| failure.to_string())
}

/// Why its failed slots fire the service's failure action, if they do.
pub(crate) fn breach(journal: &Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if leg.kind == RolloutKind::Stop {
        return None;
    }
    let counted = || failures(journal, leg).filter(|(slot, _)| leg.answers_for(slot));
    let count = u32::try_from(counted().count()).unwrap_or(u32::MAX);
    if let Some((_, first)) = counted().min_by_key(|(_, failure)| failure.at)
        && leg.is_breached(count, service.to_change)
    {
        return Some(match count {
            1 => first.to_string(),
            _ => format!("{first} ({count} of {} slots failed)", service.to_change.max(count)),
        });
    }
    None
}

pub(crate) fn missed_deadline(journal: &mut Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    let is_timed = service.phase != Phase::Rolled && !leg.goes_back && leg.kind != RolloutKind::Stop;
    let deadline = leg.spec.deadline.filter(|_| is_timed && service.breach.is_none())?;
    // A trial keeps the time, as only it knows of holds.
    let from = match leg.trial(journal.state).map(|record| &record.course) {
        Some(course) if course.hold.is_some() => return None,
        course => service.began_at?.max(course.map(|course| course.counts_from).unwrap_or_default()),
    };
    if journal.heard.holds_back(journal.state, &leg.name) {
        return None;
    }
    let from = from.max(journal.heard.resumed_at(journal.state));
    journal.has_passed(from, deadline).then(|| {
        let wait = leg.wanted(journal.state).find_map(|slot| journal.heard.node_wait(slot));
        let why = wait.map(|wait| format!(", {wait}")).unwrap_or_default();
        format!("{} was not rolled within {deadline}{why}", leg.name)
    })
}

/// Closes the leg's trial in the open step if it has failed, and says how.
pub(crate) fn end_failed_trial(journal: &mut Journal, leg: &Leg) -> Option<String> {
    let record = leg.trial(journal.state).filter(|record| record.standing == Standing::Open)?;
    let reason = format!("the canary of {} {}", leg.name, record.course.failure.as_ref()?);
    match leg.policy.failure_action {
        FailureAction::Continue => trial::close(journal, &leg.name, Standing::Dropped, None),
        _ => trial::close(journal, &leg.name, Standing::Closed, Some(Split::Withdrawn)),
    }
    Some(reason)
}

/// Why a service that was rolled to the end is not wholly on its target, if it is not.
pub(crate) fn setback(journal: &Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if let Some(breach) = &service.breach {
        return Some(if service.changed {
            format!("{breach}, and failure_action is continue")
        } else {
            breach.clone()
        });
    }
    let has_recovered = |slot: &Slot| {
        slot.current.is_some_and(|pin| {
            leg.is_on_target(pin)
                && leg.is_proven(journal.heard, slot, pin)
                && !leg.is_misplaced(journal.heard, slot, pin)
        })
    };
    let (slot, failure) = failures(journal, leg).find(|(slot, _)| !has_recovered(slot))?;
    if leg.kind == RolloutKind::Stop {
        return Some(format!("{failure} after it was started by hand; the other slots have stopped"));
    }
    if !leg.answers_for(slot) {
        return Some(format!("{failure}; the new count stands"));
    }
    Some(format!("{failure}; the file tolerates that, so the other slots went ahead"))
}
