//! `promote`: a person passes the present step.

use model::api::{ApiError, PromoteRequest};
use model::course::{Course, Standing, TrialRecord};
use model::event::EventKind;
use model::rollout::{Direction, Rollout};
use model::{ServiceName, Timestamp};

use super::drive::{Case, paused_since, store};
use super::{explain, members};
use crate::course::{self, Refusal};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::merge::no_such_service;
use crate::{Change, Heard, StackState, ending, hold};

/// A service takes up to three keys of a transaction.
const SERVICES_PER_STEP: usize = 32;
/// The ids of promotions are remembered up to this many. Only a recent one can still be sent again.
const KEPT_REQUESTS: usize = 64;

/// The services whose step a request passes. It changes nothing.
pub(crate) fn promoted(
    state: &StackState,
    heard: &Heard,
    request: &PromoteRequest,
) -> Result<Vec<ServiceName>, ApiError> {
    let targets = &state.stack.targets;
    if let Some(unknown) = request.services.iter().find(|name| !targets.contains_key(name)) {
        return Err(no_such_service(unknown, targets.keys()));
    }
    let nothing = || {
        let error = ApiError::refused(format!("{} has no canary to promote", state.stack.name));
        state.latest_rollout().into_iter().fold(error, |error, latest| error.hint(ending::summary(latest)))
    };
    let rollout = state.unfinished_rollout().filter(|open| open.direction == Direction::Forward);
    let rollout = rollout.ok_or_else(nothing)?;
    let (mut names, mut unready) = (Vec::new(), None);
    for name in targets.keys().filter(|name| request.services.is_empty() || request.services.contains(name)) {
        request.step.map_or(Ok(()), |meant| require_step(state, rollout, name, meant))?;
        let why = match attempt(state, heard, rollout, name, request.all, heard.as_of) {
            Ok(_) => {
                names.push(name.clone());
                continue;
            }
            Err(why) => why,
        };
        let error = refusal(name, &why);
        // Of services that were not named, those that are not at that point yet are passed by.
        match why {
            Refusal::NoStep if request.services.is_empty() => {}
            Refusal::NotReady if request.services.is_empty() => drop(unready.get_or_insert(error)),
            _ => return Err(error),
        }
    }
    if !rollout.is_judged() {
        let error = ApiError::refused(format!("cannot promote while rollout {} is paused", rollout.id));
        return Err(error.hint("go on with `rollwright resume`, or go back with `rollwright rollback`"));
    }
    if names.is_empty() { Err(unready.unwrap_or_else(nothing)) } else { Ok(names) }
}

/// Two people who promote the same step must not pass two.
fn require_step(
    state: &StackState,
    rollout: &Rollout,
    name: &ServiceName,
    meant: u32,
) -> Result<(), ApiError> {
    let step = super::of(state, rollout, name).and_then(|record| record.course.step).map(|index| index + 1);
    step.filter(|&step| step != meant).map_or(Ok(()), |step| {
        Err(ApiError::refused(format!("this was meant for step {meant}, but {name} is now at step {step}")))
    })
}

fn refusal(name: &ServiceName, why: &Refusal) -> ApiError {
    let (why, hint) = match why {
        Refusal::NoStep => {
            ("it is at no step of a canary".to_owned(), "`rollwright status` shows where it is")
        }
        Refusal::NotReady => {
            ("its canary is not wholly ready".to_owned(), "`rollwright status` shows what it waits for")
        }
        Refusal::Failed(failure) => (format!("its canary {failure}"), "go back with `rollwright rollback`"),
    };
    ApiError::refused(format!("cannot promote {name}: {why}")).hint(hint)
}

/// The course that promoting a service would lead to.
fn attempt<'a>(
    state: &'a StackState,
    heard: &Heard,
    rollout: &Rollout,
    name: &ServiceName,
    all: bool,
    now: Timestamp,
) -> Result<(Leg, &'a TrialRecord, Course), Refusal> {
    let record = super::of(state, rollout, name).filter(|record| record.standing != Standing::Dropped);
    let record = record.ok_or(Refusal::NoStep)?;
    let service = rollout.service(name);
    let leg = service.and_then(|service| Leg::of(state, rollout, service)).ok_or(Refusal::NoStep)?;
    let mut case = Case::new(state, heard, &leg, record).ok_or(Refusal::NoStep)?;
    if record.standing != Standing::Open || !members::are_up(state, heard, &leg) {
        case.members.ready_since = None;
    }
    let mut course = record.course.clone();
    case.show(heard, paused_since(rollout), record, now, |terms, facts| {
        course::promote(&mut course, terms, facts, all)
    })?;
    Ok((leg, record, course))
}

/// The request is stored with the first of the services, so that sending it again passes no second step.
pub(crate) fn promote(journal: &mut Journal, names: &[ServiceName], all: bool, requests: Vec<String>) {
    let Some(mut rollout) = journal.state.unfinished_rollout().cloned() else { return };
    rollout.requests.extend(requests);
    if rollout.requests.len() > KEPT_REQUESTS {
        rollout.requests.remove(KEPT_REQUESTS / 2);
    }
    let rollout = hold::released(rollout);
    journal.put(Change::Rollout(rollout.clone()));
    for chunk in names.chunks(SERVICES_PER_STEP) {
        for name in chunk {
            let state = &*journal.state;
            let Ok((leg, record, course)) = attempt(state, journal.heard, &rollout, name, all, journal.now)
            else {
                continue;
            };
            let Some(canary) = &leg.spec.canary else { continue };
            let (record, goals) = (record.clone(), leg.goals(state, canary, record.capacity));
            let step = explain::step_name(canary, record.course.step);
            let skips = all && record.course.step.is_some_and(|step| step as usize + 1 < goals.len());
            let rest = if skips { ", and the other steps are skipped" } else { "" };
            journal.event(
                EventKind::CanaryPromoted,
                Some(name),
                None,
                format!("{name}: {step} was promoted{rest}"),
            );
            store(journal, &leg, record, course, &goals);
        }
        journal.end_step();
    }
}
