//! What a trial's evidence comes to, and how that is told.

use std::ops::Range;

use judge::{Evidence, Side};
use model::ServiceName;
use model::api::{CanaryStatus, CheckState, CheckStatus, LatencyBucket, SideStatus, Verdict};
use model::canary::Canary;
use model::course::{CourseFailure, Standing, TrialRecord};
use model::rollout::{Rollout, RolloutState};
use model::trial::{CheckResult, Sides, Split, TrialReport};

use super::explain;
use crate::course::{Finding, verdict_words};
use crate::{Heard, StackState};

/// A proxy that keeps dying must not grow a record past what one write can hold.
const STORED_LIVES: usize = 32;
/// The sum of the lives beyond those. It stands in for them only while the proxies are not heard.
const OTHER_LIVES: &str = "*";
/// A summary gives the numbers of so many services, and counts the rest.
const SERVICES_TOLD: usize = 3;

/// The node's latest word on a trial, unless what is stored is later.
pub(super) fn fresh_report<'a>(heard: &'a Heard, record: &TrialRecord) -> Option<&'a TrialReport> {
    heard
        .trials
        .get(&record.id.service)
        .filter(|report| report.id == record.id && report.at >= record.evidence_at)
}

/// The evidence of a trial that has failed or is closed stays as it was then.
fn news<'a>(heard: &'a Heard, record: &TrialRecord) -> Option<&'a TrialReport> {
    fresh_report(heard, record)
        .filter(|_| record.standing == Standing::Open && record.course.failure.is_none())
}

pub(super) fn keep_evidence(heard: &Heard, record: &mut TrialRecord) {
    let Some(report) = news(heard, record) else { return };
    record.evidence.remove(OTHER_LIVES);
    record.evidence.extend(report.evidence.clone());
    record.evidence_at = report.at;
    let excess = record.evidence.len().saturating_sub(STORED_LIVES);
    if excess > 0 {
        let weight = |(life, seen): (&String, &Evidence)| (seen.tally(Side::Canary).requests, life.clone());
        let mut lives: Vec<_> = record.evidence.iter().map(weight).collect();
        lives.sort();
        let mut others = Evidence::default();
        let dropped = lives.iter().take(excess + 1).filter_map(|(_, life)| record.evidence.remove(life));
        dropped.for_each(|evidence| others.merge(&evidence));
        record.evidence.insert(OTHER_LIVES.to_owned(), others);
    }
}

fn evidence(heard: &Heard, record: &TrialRecord) -> Evidence {
    let reported = news(heard, record).map(|report| &report.evidence);
    let stored = record
        .evidence
        .iter()
        .filter(|(life, _)| reported.is_none_or(|r| *life != OTHER_LIVES && !r.contains_key(*life)));
    let mut all = Evidence::default();
    stored.chain(reported.into_iter().flatten()).for_each(|(_, evidence)| all.merge(evidence));
    all
}

fn canary<'a>(state: &'a StackState, record: &TrialRecord) -> Option<&'a Canary> {
    state.service(record.revision, &record.id.service)?.canary.as_ref()
}

pub(super) fn finding(state: &StackState, heard: &Heard, record: &TrialRecord) -> Finding {
    let finding = judged(state, heard, record);
    if record.standing == Standing::Open { finding } else { finding.at_last() }
}

fn judged(state: &StackState, heard: &Heard, record: &TrialRecord) -> Finding {
    if let Some(CourseFailure::Worse(numbers)) = &record.course.failure {
        return Finding { verdict: Verdict::Worse, reason: numbers.clone() };
    }
    let spec = state.service(record.revision, &record.id.service);
    if let Some(why) = spec.and_then(super::unseen_because) {
        let reason = format!("its requests cannot be judged, as {why}");
        return Finding { verdict: Verdict::NotEnoughEvidence, reason };
    }
    let settings = canary(state, record).map(|canary| canary.judge).unwrap_or_default();
    let judged = judge::verdict(&evidence(heard, record), &settings);
    let verdict = match judged {
        judge::Verdict::Worse(..) => Verdict::Worse,
        judge::Verdict::Suspicious(..) => Verdict::Suspicious,
        judge::Verdict::NoHarmSeen(..) => Verdict::NoHarmSeen,
        judge::Verdict::NotEnoughEvidence(..) => Verdict::NotEnoughEvidence,
    };
    Finding { verdict, reason: judged.to_string() }
}

/// For the summary of a rollout that has just ended, or has stopped for a person.
pub(crate) fn verdicts(state: &StackState, heard: &Heard, rollout: &Rollout) -> Option<String> {
    let has_outcome = rollout.state == RolloutState::Succeeded || !rollout.awaits.is_empty();
    let is_in_reason = |record: &TrialRecord| match &record.course.failure {
        Some(failure @ (CourseFailure::Worse(_) | CourseFailure::NoEvidence(_))) => {
            let told = format!("{} {failure}", record.id.service);
            rollout.reason.as_ref().is_some_and(|reason| reason.contains(&told))
        }
        _ => false,
    };
    // That a canary had no requests adds nothing to why its rollout failed.
    let matters = |record: &&TrialRecord| {
        record.id.rollout == rollout.id
            && !is_in_reason(record)
            && (has_outcome || evidence(heard, record).tally(Side::Canary).requests > 0)
    };
    // A suspicion keeps its rank when the trial is over, so that other services cannot crowd it out.
    let found = |record| (record, judged(state, heard, record));
    let mut findings: Vec<_> = state.trials.values().filter(matters).map(found).collect();
    let ranks = [Verdict::Worse, Verdict::Suspicious, Verdict::NoHarmSeen, Verdict::NotEnoughEvidence];
    findings.sort_by_key(|(record, finding)| {
        (!rollout.awaits.contains(&record.id.service), ranks.iter().position(|rank| *rank == finding.verdict))
    });
    let (told, rest) = findings.split_at(findings.len().min(SERVICES_TOLD));
    let tell = |(record, finding): &(&TrialRecord, Finding)| {
        let is_over = rollout.state.is_final() || record.standing != Standing::Open;
        format!(
            "{}: {}",
            record.id.service,
            if is_over { finding.clone().at_last() } else { finding.clone() }
        )
    };
    let mut parts: Vec<_> = told.iter().map(tell).collect();
    parts.extend(ranks.into_iter().filter_map(|verdict| {
        let count = rest.iter().filter(|(_, finding)| finding.verdict == verdict).count();
        (count > 0).then(|| format!("{count} more: {}", verdict_words(verdict)))
    }));
    // The counting goes on in a hold, and this text does not.
    let when = if rollout.awaits.is_empty() { "" } else { "as the hold began, " };
    (!parts.is_empty()).then(|| format!("{when}{}", parts.join("; ")))
}

/// Why a rollout waits for `promote`.
pub(crate) fn hold_reason(state: &StackState, held: &[ServiceName]) -> String {
    let hold = |name| {
        let record = state.trials.get(name)?;
        Some(explain::hold(name, canary(state, record)?, &record.course))
    };
    let mut parts: Vec<_> = held.iter().take(SERVICES_TOLD).filter_map(hold).collect();
    parts.extend((held.len() > SERVICES_TOLD).then(|| format!("{} more", held.len() - SERVICES_TOLD)));
    parts.join(", and ")
}

pub(crate) fn status(state: &StackState, heard: &Heard, record: &TrialRecord) -> Option<CanaryStatus> {
    let (canary, course) = (canary(state, record)?, &record.course);
    let count = |is_canary: bool| {
        heard.sum(state, &record.id.service, |slot| {
            let instances = heard.slots.get(&slot.name).into_iter().flat_map(|report| &report.instances);
            let ready = instances.filter(|instance| instance.ready && !heard.nodes.is_lost(instance.node));
            ready.filter(|instance| record.revisions.contains(&instance.revision) == is_canary).count()
        })
    };
    let ready = Sides { baseline: count(false) as usize, canary: count(true) as usize };
    let evidence = evidence(heard, record);
    let side = |side, revision, ready| {
        let tally = evidence.tally(side);
        SideStatus {
            revision,
            ready: u32::try_from(ready).unwrap_or(u32::MAX),
            requests: tally.requests,
            errors: tally.errors,
            slow: tally.slow,
            p50_ms: tally.p50_us.map(ms),
            p99_ms: tally.p99_us.map(ms),
            latencies: Vec::new(),
        }
    };
    let check = |name: &String| {
        let (state, detail) = match course.checks.get(name).and_then(|runs| runs.result.clone()) {
            None => (CheckState::Pending, None),
            Some(CheckResult::Passed(seen)) => (CheckState::Passed, Some(seen)),
            Some(CheckResult::Failed(seen)) => (CheckState::Failed, Some(seen)),
            Some(CheckResult::NoAnswer(seen)) => (CheckState::NoAnswer, Some(seen)),
        };
        CheckStatus { name: name.clone(), state, detail }
    };
    let reported = fresh_report(heard, record).filter(|_| record.split.is_some());
    let reported = reported
        .filter(|_| state.service(record.revision, &record.id.service).is_some_and(super::is_proxied));
    let traffic = match reported {
        Some(report) => report.share.fraction(),
        None => record.split.unwrap_or(Split::Even).fraction(record.capacity, ready),
    };
    let Finding { verdict, reason } = finding(state, heard, record);
    Some(CanaryStatus {
        step: course.step.map(|step| step + 1),
        steps: u32::try_from(canary.steps.len().max(1)).unwrap_or(u32::MAX),
        held: course.hold.is_some() && record.standing == Standing::Open,
        traffic,
        baseline: side(Side::Baseline, record.baseline, ready.baseline),
        canary: side(Side::Canary, record.revision, ready.canary),
        verdict,
        reason,
        checks: canary.checks.iter().map(|each| check(&each.name)).collect(),
        slow_after_ms: evidence.slow_after_us().map(ms),
    })
}

/// The baseline's and the canary's. A status leaves them out unless asked, as they are long.
pub fn latencies(
    state: &StackState,
    heard: &Heard,
    service: &ServiceName,
) -> Option<[Vec<LatencyBucket>; 2]> {
    let evidence = evidence(heard, state.trials.get(service)?);
    let bucket = |(us, requests): (Range<u64>, _)| LatencyBucket {
        from_ms: ms(us.start),
        to_ms: ms(us.end),
        requests,
    };
    let of = |side| evidence.latencies(side).map(bucket).collect();
    Some([Side::Baseline, Side::Canary].map(of))
}

fn ms(us: u64) -> f64 {
    us as f64 / 1000.0
}
