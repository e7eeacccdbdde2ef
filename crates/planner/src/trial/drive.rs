//! Gathers the facts for a trial's course, and stores and carries out what it decides.

use model::api::Verdict;
use model::canary::{Canary, Check, CheckProbe};
use model::course::{Standing, TrialRecord};
use model::event::EventKind;
use model::rollout::Rollout;
use model::trial::{CheckOrder, CheckRun, Split};
use model::wait::Wait;
use model::{Millis, SlotNumber, Timestamp};

use super::findings::{finding, fresh_report, keep_evidence};
use super::{Members, explain, is_proxied, unseen_because};
use crate::course::{self, Decision, Facts, Finding, Goal, Terms};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::{Change, Heard, StackState};

/// The proxies hold the evidence too, so only that of one that dies with the daemon can be lost.
const STORE_EVERY: Millis = Millis::seconds(3);

/// All that a course is shown of a trial.
pub(super) struct Case<'a> {
    canary: &'a Canary,
    pub goals: Vec<Goal>,
    is_judged: bool,
    pub members: Members,
    pub finding: Finding,
    followed_at: Option<Timestamp>,
    watched_since: Option<Timestamp>,
    found_at: Timestamp,
}

impl<'a> Case<'a> {
    pub fn new(state: &StackState, heard: &Heard, leg: &'a Leg, record: &TrialRecord) -> Option<Self> {
        let canary = leg.spec.canary.as_ref()?;
        let mut goals = leg.goals(state, canary, record.capacity);
        let goal = record.course.step.and_then(|step| goals.get_mut(step as usize));
        let members = goal.as_ref().map(|goal| Members::count(state, heard, leg, goal.members));
        let members = members.unwrap_or_default();
        if let Some(goal) = goal.filter(|_| members.ready_since.is_some() && members.running.is_none()) {
            // All have completed, so there is nothing left to watch.
            goal.observe = Millis::ZERO;
        }
        let report = fresh_report(heard, record).filter(|report| report.edition == record.edition);
        let followed_at = record.followed_at.or(report.map(|report| report.at));
        let (watched_since, found_at) = match is_proxied(&leg.spec) {
            true => (followed_at, report.map_or(Timestamp::default(), |report| report.at)),
            false => (Some(Timestamp::default()), heard.as_of),
        };
        Some(Self {
            canary,
            goals,
            is_judged: unseen_because(&leg.spec).is_none(),
            members,
            finding: finding(state, heard, record),
            followed_at,
            watched_since: watched_since.map(|since| leg.monitored_from(heard, since)),
            found_at,
        })
    }

    pub fn show<T>(
        &self,
        heard: &Heard,
        paused_since: Option<Timestamp>,
        record: &TrialRecord,
        now: Timestamp,
        to: impl FnOnce(&Terms, &Facts) -> T,
    ) -> T {
        let result = |check: &str, number| {
            heard.checks.get(&CheckRun { trial: record.id.clone(), check: check.to_owned(), number }).cloned()
        };
        let facts = Facts {
            now,
            as_of: heard.as_of,
            paused_since,
            ready_since: self.members.ready_since,
            watched_since: self.watched_since,
            finding: &self.finding,
            found_at: self.found_at,
            result: &result,
        };
        to(&Terms { canary: self.canary, goals: &self.goals, is_judged: self.is_judged }, &facts)
    }
}

pub(super) fn paused_since(rollout: &Rollout) -> Option<Timestamp> {
    rollout.stopped_at.filter(|_| !rollout.is_judged())
}

/// Takes the leg's trial one decision further. A failure is only stored: its action is the rollout's to fire.
/// One that is held up by a dependency stands still, and has its whole deadline afterwards.
pub(crate) fn drive(journal: &mut Journal, rollout: &Rollout, leg: &Leg, is_held_up: bool) {
    let (state, heard) = (&*journal.state, journal.heard);
    let Some(record) = leg.trial(state) else { return };
    if record.standing == Standing::Closed && rollout.is_judged() {
        let (step, capacity, inherits) = (record.course.step, record.capacity, record.inherits);
        super::open(journal, leg, step, capacity, inherits && step.is_some());
        return journal.end_step();
    }
    let is_open = record.standing == Standing::Open && record.course.failure.is_none();
    let Some(case) = is_open.then(|| Case::new(state, heard, leg, record)).flatten() else { return };
    // A step is neither passed nor begun anew on the strength of a member that is not heard.
    let is_unheard = case.members.is_unheard && case.finding.verdict != Verdict::Worse;
    if is_unheard || heard.holds_back(state, &leg.name) {
        return;
    }
    let mut course = record.course.clone();
    if course.stands_since.is_none() {
        course.counts_from = course.counts_from.max(heard.resumed_at(state));
    }
    let stands_since = paused_since(rollout).or(is_held_up.then_some(record.course.counts_from));
    let turn = case.show(heard, stands_since, record, journal.now, |terms, facts| {
        course::advance(&mut course, terms, facts)
    });

    let is_due = fresh_report(heard, record).is_some_and(|report| {
        report.at.since(record.evidence_at) >= STORE_EVERY
            && report.evidence.iter().any(|(life, evidence)| record.evidence.get(life) != Some(evidence))
    });
    let is_followed = course.step.is_some() && case.followed_at != record.followed_at;
    if course != record.course || is_followed || is_due {
        let record = TrialRecord { followed_at: case.followed_at, ..record.clone() };
        if let Some(decision) = turn.decision {
            announce(journal, leg, &record, &course, &case, decision);
        }
        store(journal, leg, record, course, &case.goals);
        return journal.end_step();
    }
    // Members that have all completed leave a command nowhere to run, which is no answer.
    let slot = case.members.running.unwrap_or(SlotNumber(1));
    let order =
        |&(index, number): &(usize, u32)| Some(order(record, case.canary.checks.get(index)?, number, slot));
    let orders = turn.runs.iter().filter_map(order).collect();
    journal.want_checks(orders);
    turn.wake_at.into_iter().for_each(|at| journal.wake(at));
    turn.wait.into_iter().for_each(|wait| journal.wait(&leg.name, wait));
}

/// Stores a course with the latest evidence, and with the split that follows from it.
pub(super) fn store(
    journal: &mut Journal,
    leg: &Leg,
    mut record: TrialRecord,
    course: course::Course,
    goals: &[Goal],
) {
    if course.step != record.course.step {
        explain::announce_step(journal, leg, &course, goals);
    }
    let split = match course.failure {
        Some(_) => Split::Withdrawn,
        None => leg.split(journal.state, course.step.and_then(|step| goals.get(step as usize))),
    };
    keep_evidence(journal.heard, &mut record);
    record.course = course;
    journal.put(match record.split == Some(split) {
        true => Change::Findings(record),
        false => Change::Trial(super::routing::reroute(record, Some(split))),
    });
}

fn announce(
    journal: &mut Journal,
    leg: &Leg,
    before: &TrialRecord,
    course: &course::Course,
    case: &Case,
    decision: Decision,
) {
    let name = &leg.name;
    let step = explain::step_name(case.canary, before.course.step);
    let finding = case.finding.clone().at_last();
    let (kind, message) = match (decision, &course.failure) {
        (_, Some(failure)) => (EventKind::CanaryFailed, format!("the canary of {name} {failure}")),
        (Decision::Held, _) => {
            (EventKind::CanaryHeld, format!("{}; {finding}", explain::hold(name, case.canary, course)))
        }
        _ => {
            let goal = before.course.step.and_then(|step| case.goals.get(step as usize));
            let observed = goal.map_or(Millis::ZERO, |goal| goal.observe);
            let checks = if case.canary.checks.is_empty() { "" } else { " and met its checks" };
            let is_cleared = finding.verdict == Verdict::NoHarmSeen;
            let kind = if is_cleared { EventKind::CanaryPassed } else { EventKind::CanaryUnproven };
            (kind, format!("{name}: {step} stayed healthy for {observed}{checks}; {finding}"))
        }
    };
    journal.event(kind, Some(name), None, message);
}

fn order(record: &TrialRecord, check: &Check, number: u32, slot: SlotNumber) -> CheckOrder {
    let mut probe = check.probe.clone();
    if let CheckProbe::Prometheus(query) = &mut probe {
        *query = query.filled(&record.id.stack, &record.id.service, record.revision, record.baseline);
    }
    CheckOrder { id: CheckRun { trial: record.id.clone(), check: check.name.clone(), number }, probe, slot }
}

/// Whether the proxies have been heard since the last old instance ended. Till then `worse` may be on its way.
pub(crate) fn has_last_word(journal: &mut Journal, leg: &Leg) -> bool {
    let (state, heard) = (&*journal.state, journal.heard);
    let is_judged = |record: &&TrialRecord| record.standing == Standing::Open && is_proxied(&leg.spec);
    let Some(record) = leg.trial(state).filter(is_judged) else { return true };
    let reports = state.slots_of(&leg.name).filter_map(|slot| heard.slots.get(&slot.name));
    let old =
        reports.flat_map(|report| &report.instances).filter(|i| !record.revisions.contains(&i.revision));
    let ended_at = old.filter_map(|instance| Some(instance.end.as_ref()?.at)).max();
    // A reload ends no instance.
    let is_reloaded =
        |slot| heard.latest(slot, slot.current?).filter(|i| i.reload.is_some())?.proving_since();
    let Some(due) = ended_at.max(leg.wanted(state).filter_map(is_reloaded).max()) else { return true };
    if fresh_report(heard, record).is_some_and(|report| report.at >= due) {
        return true;
    }
    journal.wake(course::ask_again_at(due, heard.as_of));
    journal.wait(&leg.name, Wait::Proxy);
    false
}
