//! Shows a canary's pods to the planner's course, and carries out what that decides.

use model::Timestamp;
use model::api::Verdict;
use model::canary::CheckProbe;
use model::wait::Wait;
use planner::course::{self, Course, Decision, Facts, Finding, Goal, Lack, Refusal, Shape, Terms};

use super::CheckOrder;
use super::drive::Drive;

impl Drive<'_, '_> {
    pub fn goals(&self) -> Vec<Goal> {
        let members = self.pass.places.replicas;
        let shape = Shape { members, first_batch: 1, monitor: self.monitor(), overlaps: false };
        course::goals(&self.settings.canary, shape)
    }

    /// The lowest place that the rollout may take up for now.
    pub fn floor(&self) -> u32 {
        let goal = self.rollout.course.step.and_then(|step| self.goals().get(step as usize).copied());
        goal.map_or(0, |goal| self.pass.places.replicas.saturating_sub(goal.members))
    }

    fn ready_since(&self) -> Option<Timestamp> {
        let mut times = self.watches().map(|(_, watch)| watch.ready.as_ref().map(|seen| seen.at));
        let latest = times.try_fold(None, |latest: Option<Timestamp>, at| Some(latest.max(Some(at?))))?;
        latest.filter(|_| self.rollout.edge <= self.floor())
    }

    fn run_id(&self, check: &str, number: u32) -> String {
        format!("{}/{}/{check}/{number}", self.pass.progress.number, self.rollout.began_at.0)
    }

    fn show<T>(&mut self, to: impl FnOnce(&mut Course, &Terms, &Facts) -> T) -> T {
        let (canary, goals, now) = (&self.settings.canary, self.goals(), self.pass.now);
        let mut course = self.rollout.course.clone();
        // The annotations may have lost steps or checks since.
        if course.step.take_if(|step| *step as usize >= goals.len()).is_some() {
            course.hold = None;
        }
        course.checks.retain(|name, _| canary.checks.iter().any(|check| check.name == *name));
        let facts = Facts {
            now,
            as_of: now,
            paused_since: None,
            ready_since: self.ready_since(),
            watched_since: Some(Timestamp::default()),
            finding: &Finding { verdict: Verdict::NotEnoughEvidence, reason: "it has no check".to_owned() },
            found_at: now,
            result: &|check, number| self.pass.situation.results.get(&self.run_id(check, number)).cloned(),
        };
        let outcome = to(&mut course, &Terms { canary, goals: &goals, is_judged: false }, &facts);
        self.rollout.course = course;
        outcome
    }

    /// Passes all the steps that can be passed now. The error is why the canary has failed.
    pub fn take_steps(&mut self) -> Result<Option<Wait>, String> {
        loop {
            let step = self.step_name();
            let turn = self.show(course::advance);
            if let Some(failure) = self.rollout.course.failure.take() {
                return Err(format!("the canary {failure}"));
            }
            match turn.decision {
                Some(Decision::Held) => self.pass.tell("CanaryHeld", self.hold_words()),
                Some(_) => self.pass.tell("CanaryPassed", format!("{step} has passed")),
                None => {
                    turn.wake_at.into_iter().for_each(|at| self.pass.wake(at));
                    self.pass.decision.checks = turn.runs.iter().filter_map(|&run| self.order(run)).collect();
                    return Ok(turn.wait);
                }
            }
        }
    }

    fn order(&self, (index, number): (usize, u32)) -> Option<CheckOrder> {
        let check = self.settings.canary.checks.get(index)?;
        let CheckProbe::Prometheus(mut query) = check.probe.clone() else { return None };
        let baseline = self.pass.progress.good.as_deref().unwrap_or_default();
        query.query = query.query.replace("{{revision}}", &self.target).replace("{{baseline}}", baseline);
        Some(CheckOrder { id: self.run_id(&check.name, number), query })
    }

    pub fn promote(&mut self, all: bool) -> Result<(), String> {
        // A failure that is found here must be found again by the pass that acts on it.
        let before = self.rollout.clone();
        let step = self.step_name();
        let promoted = match self.review() {
            Some(failure) => Err(failure.cause),
            None => self.show(|course, terms, facts| course::promote(course, terms, facts, all)).map_err(
                |refusal| match refusal {
                    Refusal::NoStep => "its steps are over, or it has none".to_owned(),
                    Refusal::NotReady => format!("the pods of {step} are not all ready"),
                    Refusal::Failed(failure) => format!("the canary {failure}"),
                },
            ),
        };
        match promoted {
            Ok(()) => self.pass.tell(
                "Promoted",
                format!("{step} was promoted{}", if all { ", and all after it" } else { "" }),
            ),
            Err(_) => self.rollout = before,
        }
        promoted
    }

    pub fn step_name(&self) -> String {
        let steps = self.settings.canary.steps.len();
        match self.rollout.course.step.filter(|_| steps > 0) {
            Some(step) => format!("step {} of {steps}", step.saturating_add(1)),
            None => "the canary".to_owned(),
        }
    }

    pub fn hold_words(&self) -> String {
        let why = match self.rollout.course.hold.as_ref().and_then(|hold| hold.lack.as_ref()) {
            None => String::new(),
            Some(Lack::Evidence) => " by on-no-evidence".to_owned(),
            Some(Lack::Answer(check)) => format!(" as its check {check} gave no answer"),
        };
        format!("{} is held{why}, and waits for `rollwright kube promote`", self.step_name())
    }
}
