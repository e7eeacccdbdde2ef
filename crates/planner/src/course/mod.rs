//! Takes a canary through its steps: observation, checks, holds and the deadline.
//!
//! It knows nothing of what the canary's members are, or of how they get traffic. Its driver keeps a
//! [`Course`], brings as many members up as the present [`Goal`] asks, and calls [`advance`] with the
//! [`Facts`] whenever one of them changes. It stores the course before it acts on the [`Turn`], and
//! calls again if the course has changed.

mod checks;
mod goals;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use model::api::Verdict;
use model::canary::{Canary, OnNoEvidence, Share};
pub use model::course::{Course, CourseFailure, Hold, Lack};
use model::trial::CheckResult;
use model::wait::Wait;
use model::{Millis, Timestamp};

pub use goals::{Goal, Shape, goals};

/// From its start, an observation is extended no further than this for a suspicion or a missing answer.
pub const LONGEST_DOUBT: Millis = Millis::seconds(60);

/// What is asked of a canary.
pub struct Terms<'a> {
    pub canary: &'a Canary,
    /// From [`goals`].
    pub goals: &'a [Goal],
    /// Whether anything judges the canary's requests.
    pub is_judged: bool,
}

pub struct Facts<'a> {
    /// Only stamps what is stored.
    pub now: Timestamp,
    /// The other facts are complete up to this time. It decides whether a time has passed.
    pub as_of: Timestamp,
    /// While paused, no step passes and no deadline runs. A failure is still found.
    pub paused_since: Option<Timestamp>,
    /// When the last of the step's members became ready. `None` unless all are there and ready.
    pub ready_since: Option<Timestamp>,
    /// Since when they have been watched under the step's traffic. `None` until that is in force.
    pub watched_since: Option<Timestamp>,
    pub finding: &'a Finding,
    /// The finding rests on evidence that was asked for at or after this time.
    pub found_at: Timestamp,
    /// What came of a run, by the check's name and the run's number.
    pub result: &'a dyn Fn(&str, u32) -> Option<CheckResult>,
}

/// A verdict, with the numbers behind it or why there are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub decision: Option<Decision>,
    pub wait: Option<Wait>,
    /// Gather the facts again at this time.
    pub wake_at: Option<Timestamp>,
    /// The runs whose results are awaited: each check's index, and the run's number.
    pub runs: Vec<(usize, u32)>,
}

/// The course has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Passed,
    Held,
    Failed,
}

/// Why a step cannot be promoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoStep,
    NotReady,
    Failed(CourseFailure),
}

/// A course at its first step.
pub fn begin(now: Timestamp) -> Course {
    Course {
        step: Some(0),
        step_began_at: now,
        observed_at: None,
        hold: None,
        counts_from: now,
        stands_since: None,
        checks: BTreeMap::new(),
        failure: None,
    }
}

impl Terms<'_> {
    /// `None` once the steps are over.
    pub fn goal(&self, course: &Course) -> Option<&Goal> {
        self.goals.get(course.step? as usize)
    }

    /// Whether a step can end with too little evidence.
    fn needs_evidence(&self, goal: &Goal) -> bool {
        let is_one_sided = goal.traffic == Share::NONE || goal.traffic == Share::ALL;
        let is_only_a_hold = goal.hold && goal.observe == Millis::ZERO;
        !is_only_a_hold && if self.is_judged { !is_one_sided } else { self.canary.checks.is_empty() }
    }
}

/// Makes one decision at most.
pub fn advance(course: &mut Course, terms: &Terms, facts: &Facts) -> Turn {
    let mut turn = Turn::default();
    if course.failure.is_some() {
        return turn;
    }
    keep_time(course, facts);
    let decided = match terms.goal(course) {
        _ if facts.finding.verdict == Verdict::Worse => {
            Err(CourseFailure::Worse(facts.finding.reason.clone()))
        }
        Some(goal) => take_step(course, terms, goal, facts, &mut turn),
        None => Ok(None),
    };
    // A step that can be decided comes before the deadline: being seen late is not the canary's fault.
    let deadline = terms.canary.deadline.filter(|_| course.step.is_some() && course.stands_since.is_none());
    let decided = match (decided, deadline) {
        (Ok(None), Some(length)) if turn.has_come(course.counts_from + length, facts) => {
            Err(CourseFailure::Late(length))
        }
        (decided, _) => decided,
    };
    let decision = match decided {
        Ok(None) => return turn,
        Ok(Some(decision)) => decision,
        Err(failure) => {
            (course.failure, course.hold) = (Some(failure), None);
            Decision::Failed
        }
    };
    keep_time(course, facts);
    Turn { decision: Some(decision), ..Turn::default() }
}

/// Passes the present step on a person's word, and with `all` the rest too.
pub fn promote(course: &mut Course, terms: &Terms, facts: &Facts, all: bool) -> Result<(), Refusal> {
    let mut judged = course.clone();
    advance(&mut judged, terms, &Facts { paused_since: Some(facts.now), ..*facts });
    if let Some(failure) = judged.failure {
        return Err(Refusal::Failed(failure));
    }
    course.step.ok_or(Refusal::NoStep)?;
    facts.ready_since.ok_or(Refusal::NotReady)?;
    next_step(course, terms, facts.now);
    course.step = course.step.filter(|_| !all);
    keep_time(course, facts);
    Ok(())
}

fn keep_time(course: &mut Course, facts: &Facts) {
    match course.hold.as_ref().map(|hold| hold.since).or(facts.paused_since) {
        Some(since) => course.stands_since = course.stands_since.or(Some(since.max(course.counts_from))),
        None => {
            let stood = course.stands_since.take().map_or(Millis::ZERO, |since| facts.now.since(since));
            course.counts_from = course.counts_from + stood;
        }
    }
}

fn next_step(course: &mut Course, terms: &Terms, now: Timestamp) {
    course.step = course.step.map(|step| step + 1).filter(|&step| (step as usize) < terms.goals.len());
    course.step_began_at = now;
    observe_anew(course);
}

fn observe_anew(course: &mut Course) {
    (course.observed_at, course.hold) = (None, None);
    checks::start_over(course);
}

fn take_step(
    course: &mut Course,
    terms: &Terms,
    goal: &Goal,
    facts: &Facts,
    turn: &mut Turn,
) -> Result<Option<Decision>, CourseFailure> {
    checks::hear(course, facts)?;
    let decided_at = course.hold.as_ref().map(|hold| hold.since).or(course.observed_at);
    // A member that went down, or was replaced unseen, has to be watched from the start.
    let ready_since = facts.ready_since.filter(|&since| decided_at.is_none_or(|at| since <= at));
    let Some(ready_since) = ready_since else {
        observe_anew(course);
        keep_time(course, facts);
        return Ok(None);
    };
    let Some(watched_since) = facts.watched_since else {
        turn.wait_for_news(ready_since.max(course.step_began_at), facts);
        return Ok(None);
    };
    if course.hold.is_some() {
        checks::repeat(course, terms, facts, turn);
        turn.wait = Some(Wait::Promote);
        return Ok(None);
    }
    let start = ready_since.max(watched_since).max(course.step_began_at);
    let limit = start + goal.observe.max(LONGEST_DOUBT);
    if !is_observed(course, terms, goal, start, limit, facts, turn) || facts.paused_since.is_some() {
        course.observed_at = None;
        checks::repeat(course, terms, facts, turn);
        return Ok(None);
    }
    let observed_at = *course.observed_at.get_or_insert(facts.now.max(facts.as_of));
    let lack = match checks::conclude(course, terms, observed_at, limit, facts, turn) {
        checks::Conclusion::Awaited => return Ok(None),
        checks::Conclusion::Unanswered { name, .. } if terms.canary.on_no_evidence == OnNoEvidence::Hold => {
            Some(Lack::Answer(name))
        }
        checks::Conclusion::Unanswered { name, seen } => return Err(CourseFailure::NoAnswer { name, seen }),
        checks::Conclusion::Passed => lack_of_evidence(terms, goal, facts.finding)?,
    };
    if lack.is_some() || goal.hold {
        course.hold = Some(Hold { since: facts.now.max(facts.as_of), lack });
        return Ok(Some(Decision::Held));
    }
    next_step(course, terms, facts.now);
    Ok(Some(Decision::Passed))
}

/// Whether the observation is over, by evidence from its end or later.
fn is_observed(
    course: &Course,
    terms: &Terms,
    goal: &Goal,
    start: Timestamp,
    limit: Timestamp,
    facts: &Facts,
    turn: &mut Turn,
) -> bool {
    let mut end = start + goal.observe;
    if is_suspected_alone(goal, facts.finding) {
        // No proof can come, and every user is on the canary meanwhile.
        end = end.min(start + LONGEST_DOUBT);
    }
    let is_compared = goal.traffic != Share::NONE && goal.traffic != Share::ALL;
    if facts.finding.verdict == Verdict::Suspicious && is_compared && facts.as_of >= end {
        end = limit;
        turn.wait = Some(Wait::Suspicion { until: end });
    } else if terms.canary.steps.is_empty() {
        turn.wait = Some(Wait::Canary { until: end });
    } else {
        let steps = u32::try_from(terms.goals.len()).unwrap_or(u32::MAX);
        turn.wait = course.step.map(|step| Wait::Step { step: step + 1, steps, until: end });
    }
    if !turn.has_come(end, facts) {
        return false;
    }
    if facts.found_at < end {
        turn.wait_for_news(end, facts);
    }
    facts.found_at >= end
}

fn lack_of_evidence(terms: &Terms, goal: &Goal, finding: &Finding) -> Result<Option<Lack>, CourseFailure> {
    let is_suspected = is_suspected_alone(goal, finding);
    let is_lacking = finding.verdict != Verdict::NoHarmSeen && terms.needs_evidence(goal);
    match terms.canary.on_no_evidence {
        _ if !is_suspected && !is_lacking => Ok(None),
        OnNoEvidence::Promote if !is_suspected => Ok(None),
        OnNoEvidence::Promote | OnNoEvidence::Hold => Ok(Some(Lack::Evidence)),
        OnNoEvidence::Rollback => Err(CourseFailure::NoEvidence(finding.clone().at_last().reason)),
    }
}

/// With all of the traffic a canary is never proven worse, so a suspicion is the strongest alarm there is.
fn is_suspected_alone(goal: &Goal, finding: &Finding) -> bool {
    goal.traffic == Share::ALL && finding.verdict == Verdict::Suspicious
}

/// When to ask again for news that has been due since then: soon at first, and then less often.
pub fn ask_again_at(due: Timestamp, as_of: Timestamp) -> Timestamp {
    as_of + as_of.since(due).clamp(Millis(5), Millis::seconds(1))
}

impl Turn {
    fn wake(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn has_come(&mut self, time: Timestamp, facts: &Facts) -> bool {
        if facts.as_of < time {
            self.wake(time);
        }
        facts.as_of >= time
    }

    fn wait_for_news(&mut self, due: Timestamp, facts: &Facts) {
        self.wait = Some(Wait::Proxy);
        self.wake(ask_again_at(due, facts.as_of));
    }
}

impl Finding {
    /// What it comes to once nobody watches any more. A suspicion is neither proof nor a pass.
    pub fn at_last(self) -> Self {
        if self.verdict != Verdict::Suspicious {
            return self;
        }
        Self { verdict: Verdict::NotEnoughEvidence, reason: format!("a suspicion remains: {}", self.reason) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", verdict_words(self.verdict), self.reason)
    }
}

pub(crate) fn verdict_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Worse => "worse",
        Verdict::Suspicious => "suspicious",
        Verdict::NoHarmSeen => "no harm seen",
        Verdict::NotEnoughEvidence => "not enough evidence",
    }
}
