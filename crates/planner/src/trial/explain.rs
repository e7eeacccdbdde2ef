//! Puts a trial's steps into words, for `plan` and for events.

use model::api::CanaryPlan;
use model::canary::{Canary, Check, CheckProbe, OnNoEvidence, Share};
use model::course::{Course, Lack};
use model::event::EventKind;
use model::rollout::RolloutKind;
use model::spec::Completion;
use model::{Millis, ServiceName};

use super::{canary_of, is_proxied, unseen_because};
use crate::course::Goal;
use crate::journal::Journal;
use crate::leg::Leg;
use crate::{Heard, StackState};

/// How the service is put on trial: by this rollout if that does so, and otherwise by a later update.
pub(crate) fn plan(state: &StackState, heard: &Heard, leg: &Leg) -> Option<CanaryPlan> {
    let canary = canary_of(&leg.spec).filter(|_| leg.kind == RolloutKind::Update)?;
    let untried = |why: &str| Some(CanaryPlan { unjudged: Some(why.to_owned()), ..CanaryPlan::default() });
    if leg.spec.launch.completion == Completion::Required {
        return untried("it is a job, which only has to complete");
    }
    if leg.target.replicas == 0 {
        return untried("it has no replicas");
    }
    let is_replaced = leg.wanted(state).any(|slot| slot.pins().any(|pin| !leg.is_on_target(pin)));
    if is_replaced && !leg.has_candidate(state, heard) {
        return None;
    }
    let goals = goals(state, heard, leg, canary);
    let header = canary.preview.header.iter().map(|header| format!("header {}", header.name));
    let port = canary.preview.port.iter().map(|port| format!("port {}", port.listen));
    Some(CanaryPlan {
        steps: goals.iter().map(|goal| step(leg, goal)).collect(),
        unjudged: unseen_because(&leg.spec).map(str::to_owned).or_else(|| uncompared(state, leg, &goals)),
        checks: canary.checks.iter().map(check).collect(),
        previews: header.chain(port).collect(),
    })
}

fn goals(state: &StackState, heard: &Heard, leg: &Leg, canary: &Canary) -> Vec<Goal> {
    let is_now = leg.has_candidate(state, heard);
    leg.goals(state, canary, if is_now { leg.capacity(state, heard) } else { leg.target.replicas })
}

/// Why the canary never serves beside an old instance, if it never does.
fn uncompared(state: &StackState, leg: &Leg, goals: &[Goal]) -> Option<String> {
    let first = goals.first().filter(|first| first.traffic == Share::ALL && !leg.overlaps(state))?;
    let slots = if first.members == 1 { "its one slot" } else { "all its slots at once" };
    Some(format!("it {} {slots}, which leaves no old instance to compare with", in_place(state, leg)))
}

fn in_place(state: &StackState, leg: &Leg) -> &'static str {
    if leg.only_reloads(state) { "reloads" } else { "stops" }
}

/// Names each step that cannot have the traffic that it asks for, and a policy that is bound to apply.
pub(crate) fn plan_warnings(state: &StackState, heard: &Heard, leg: &Leg) -> Vec<String> {
    let Some(canary) = leg.spec.canary.as_ref().filter(|_| leg.has_candidate(state, heard)) else {
        return Vec::new();
    };
    let (name, capacity) = (&leg.name, leg.capacity(state, heard));
    let mut warnings = Vec::new();
    for (number, (stated, goal)) in (1..).zip(canary.steps.iter().zip(leg.goals(state, canary, capacity))) {
        let Some(asked) = stated.traffic else { continue };
        let outcome = if !is_proxied(&leg.spec) {
            "but no traffic goes through the proxy".to_owned()
        } else if asked == goal.traffic {
            continue;
        } else if leg.overlaps(state) {
            format!("and gets {}, as {} of {capacity} slots can carry no more", goal.traffic, goal.members)
        } else {
            let how = in_place(state, leg);
            format!("and gets {}: it {how} old instances, so its traffic follows its slots", goal.traffic)
        };
        warnings.push(format!("{name}: step {number} asks for {asked} of the traffic {outcome}"));
    }
    let policy = match canary.on_no_evidence {
        OnNoEvidence::Promote => None,
        OnNoEvidence::Hold => Some("holds it"),
        OnNoEvidence::Rollback => Some("fails it"),
    };
    if let Some(policy) = policy.filter(|_| canary.checks.is_empty() && unseen_because(&leg.spec).is_some()) {
        warnings.push(format!(
            "{name}: its requests cannot be judged and it has no check, so on_no_evidence {policy}"
        ));
    }
    warnings
}

fn step(leg: &Leg, goal: &Goal) -> String {
    let mut text = format!("{} {}", goal.members, if goal.members == 1 { "slot" } else { "slots" });
    if is_proxied(&leg.spec) {
        text += &format!(" with {} of the traffic", goal.traffic);
    }
    if goal.observe > Millis::ZERO {
        text += &format!(", for {}", goal.observe);
    }
    if goal.hold {
        text += if goal.observe > Millis::ZERO { " and then until `promote`" } else { ", until `promote`" };
    }
    if goal.traffic == Share::ALL && unseen_because(&leg.spec).is_none() {
        text += "; nothing is compared at 100%";
    }
    text
}

/// A command's arguments and a query's headers may be secret.
fn check(check: &Check) -> String {
    let what = match &check.probe {
        CheckProbe::Command(_) => "a command".to_owned(),
        CheckProbe::Prometheus(query) => {
            let bounds = [("at least", query.min), ("at most", query.max)];
            let bounds = bounds.iter().filter_map(|(word, bound)| Some(format!("{word} {}", (*bound)?)));
            format!("a Prometheus query, {}", bounds.collect::<Vec<_>>().join(" and "))
        }
    };
    format!("{}: {what}, every {} and at the end of each step", check.name, check.interval)
}

pub(super) fn step_name(canary: &Canary, step: Option<u32>) -> String {
    match step.filter(|_| !canary.steps.is_empty()) {
        Some(step) => format!("step {} of {}", step + 1, canary.steps.len()),
        None => "the first batch".to_owned(),
    }
}

pub(super) fn hold(name: &ServiceName, canary: &Canary, course: &Course) -> String {
    let why = match course.hold.as_ref().and_then(|hold| hold.lack.as_ref()) {
        None => String::new(),
        Some(Lack::Evidence) if canary.on_no_evidence == OnNoEvidence::Hold => {
            " by on_no_evidence".to_owned()
        }
        Some(Lack::Evidence) => " as it looked worse with all of the traffic".to_owned(),
        Some(Lack::Answer(check)) => format!(" as its check {check} gave no answer"),
    };
    format!("{name} is held at {}{why}", step_name(canary, course.step))
}

/// The first batch is announced by its slots.
pub(super) fn announce_step(journal: &mut Journal, leg: &Leg, course: &Course, goals: &[Goal]) {
    let canary = leg.spec.canary.as_ref().filter(|canary| !canary.steps.is_empty());
    let Some((canary, goal)) = canary.zip(course.step.and_then(|step| goals.get(step as usize))) else {
        return;
    };
    let message = format!("{}: {} is {}", leg.name, step_name(canary, course.step), step(leg, goal));
    journal.event(EventKind::CanaryStep, Some(&leg.name), None, message);
}
