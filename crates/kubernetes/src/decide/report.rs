//! A set as a person sees it, from nothing but the set.

use k8s_openapi::api::apps::v1::StatefulSet;
use model::api::{CheckState, CheckStatus};
use model::course::CheckRuns;
use model::trial::CheckResult;

use super::progress::{Progress, State};
use super::view::{self, Mode, REASON, STATE};
use super::{REQUEST, Report, quarks, settings};

/// `None` for a set that has not opted in.
pub fn report(set: &StatefulSet) -> Option<Report> {
    let key = if view::mode(set)? == Mode::Quarks { quarks::STATE } else { STATE };
    let progress = Progress::read(set).unwrap_or_default();
    let update = view::revisions(set).map(|(_, update)| update);
    let is_taken_in = match update {
        Some(update) => progress.target.as_deref() == Some(update),
        // Our own latest write holds no news.
        None => progress.target.is_some() && progress.generation == view::generation(set),
    };
    let written = view::annotation(set, key);
    let is_ours = key == STATE || progress.quarks.map(State::name) == written;
    let may_be_mended = progress.faulty.is_some_and(|faulty| faulty != settings::fingerprint(set));
    let state = written.filter(|_| is_taken_in && is_ours && !may_be_mended);
    let reason = match state {
        Some(_) => view::annotation(set, REASON),
        None => Some("the controller has yet to take in the latest change"),
    };
    let is_settled = state.is_some() && view::annotation(set, REQUEST).is_none();
    let state = state.unwrap_or(State::Pending.name());
    let is_next = update.is_some() && !is_taken_in && progress.target.is_some();
    let name = set.metadata.name.clone().unwrap_or_default();
    let course = progress.rollout.as_ref().map(|rollout| &rollout.course).filter(|_| !is_next);
    let (updated, ready) = view::counts(set);
    Some(Report {
        namespace: set.metadata.namespace.clone().unwrap_or_default(),
        summary: format!(
            "{name} is {state}{}",
            reason.map(|reason| format!(": {reason}")).unwrap_or_default()
        ),
        name,
        state: state.to_owned(),
        reason: reason.map(str::to_owned),
        exit_code: progress.exit_code.filter(|_| is_settled),
        rollout: progress.number.saturating_add(is_next.into()),
        replicas: view::replicas(set),
        ready,
        updated,
        step: course.and_then(|course| course.step).map(|step| step.saturating_add(1)),
        steps: progress.steps,
        checks: course.iter().flat_map(|course| &course.checks).map(check).collect(),
        from: if is_next { progress.good } else { progress.from },
        to: update.map(str::to_owned).or(progress.target),
        answer: progress.answer,
    })
}

fn check((name, runs): (&String, &CheckRuns)) -> CheckStatus {
    let (state, detail) = match runs.result.clone() {
        None => (CheckState::Pending, None),
        Some(CheckResult::Passed(seen)) => (CheckState::Passed, Some(seen)),
        Some(CheckResult::Failed(seen)) => (CheckState::Failed, Some(seen)),
        Some(CheckResult::NoAnswer(seen)) => (CheckState::NoAnswer, Some(seen)),
    };
    CheckStatus { name: name.clone(), state, detail }
}
