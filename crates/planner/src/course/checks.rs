//! When a canary's checks run, and what their results come to.

use model::course::CheckRuns;
use model::trial::CheckResult;
use model::wait::Wait;
use model::{Millis, Timestamp};

use super::{Course, CourseFailure, Facts, Terms, Turn};

/// After a last run that gave no answer, unless the check's interval is shorter.
const RETRY: Millis = Millis::seconds(2);
/// A long observation leaves no time for retries, and one lost run should not undo it.
const FEWEST_TRIES: u32 = 2;

pub(super) enum Conclusion {
    Awaited,
    Passed,
    Unanswered { name: String, seen: String },
}

/// Gives up the runs that are under way. Their numbers are not used again.
pub(super) fn start_over(course: &mut Course) {
    for runs in course.checks.values_mut() {
        (runs.asked_at, runs.answered_at, runs.unanswered) = (None, None, 0);
    }
}

pub(super) fn hear(course: &mut Course, facts: &Facts) -> Result<(), CourseFailure> {
    for (name, runs) in course.checks.iter_mut().filter(|(_, runs)| is_awaited(runs)) {
        let Some(result) = (facts.result)(name, runs.number) else { continue };
        let is_last = course.observed_at.is_some() && runs.asked_at >= course.observed_at;
        let is_unanswered = is_last && matches!(result, CheckResult::NoAnswer(_));
        runs.unanswered = if is_unanswered { runs.unanswered.saturating_add(1) } else { 0 };
        (runs.answered_at, runs.result) = (Some(facts.now), Some(result.clone()));
        if let CheckResult::Failed(seen) = result {
            return Err(CourseFailure::Check { name: name.clone(), seen });
        }
    }
    Ok(())
}

/// Runs each check at once, and then at its interval.
pub(super) fn repeat(course: &mut Course, terms: &Terms, facts: &Facts, turn: &mut Turn) {
    for (index, check) in terms.canary.checks.iter().enumerate() {
        let runs = course.checks.entry(check.name.clone()).or_default();
        run(index, runs, Some(check.interval), facts, turn);
    }
}

/// Runs each check once more after the observation, and again until `limit` if it gives no answer.
pub(super) fn conclude(
    course: &mut Course,
    terms: &Terms,
    observed_at: Timestamp,
    limit: Timestamp,
    facts: &Facts,
    turn: &mut Turn,
) -> Conclusion {
    let mut conclusion = Conclusion::Passed;
    for (index, check) in terms.canary.checks.iter().enumerate() {
        let runs = course.checks.entry(check.name.clone()).or_default();
        let is_last = runs.asked_at >= Some(observed_at) && !is_awaited(runs);
        let gap = match runs.result.as_ref().filter(|_| is_last) {
            Some(CheckResult::Passed(_)) => continue,
            Some(CheckResult::NoAnswer(seen))
                if runs.unanswered >= FEWEST_TRIES && turn.has_come(limit, facts) =>
            {
                return Conclusion::Unanswered { name: check.name.clone(), seen: seen.clone() };
            }
            Some(_) => Some(check.interval.min(RETRY)),
            None => None,
        };
        run(index, runs, gap, facts, turn);
        if matches!(conclusion, Conclusion::Passed) {
            turn.wait = Some(Wait::Check { check: check.name.clone() });
            conclusion = Conclusion::Awaited;
        }
    }
    conclusion
}

fn is_awaited(runs: &CheckRuns) -> bool {
    runs.asked_at.is_some() && runs.answered_at.is_none()
}

/// Asks for a run once `gap` has passed since the last one ended. Runs of one check never overlap.
fn run(index: usize, runs: &mut CheckRuns, gap: Option<Millis>, facts: &Facts, turn: &mut Turn) {
    let due = runs.answered_at.zip(gap).map(|(at, gap)| at + gap);
    if !is_awaited(runs) && due.is_none_or(|due| turn.has_come(due, facts)) {
        runs.number += 1;
        (runs.asked_at, runs.answered_at) = (Some(facts.now.max(facts.as_of)), None);
    }
    if is_awaited(runs) {
        turn.runs.push((index, runs.number));
    }
}
