//! Takes a rollout as far as it can go now.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use model::Millis;
use model::policy::FailureAction;
use model::wait::Wait;

use super::ahead::Before;
use super::pass::{Need, Pass, shortened};
use super::progress::{ABOVE_ALL, Halt, Kind, Rollout, State, Status};
use super::settings::Settings;
use super::view;
use super::watch::{self, Failure};

pub struct Drive<'p, 'a> {
    pub pass: &'p mut Pass<'a>,
    pub settings: &'p Settings,
    pub rollout: Rollout,
    pub target: String,
    /// What a pod below the partition comes back as.
    pub current: &'p str,
}

impl<'p, 'a> Drive<'p, 'a> {
    pub fn new(pass: &'p mut Pass<'a>, settings: &'p Settings, rollout: Rollout, current: &'p str) -> Self {
        let target = pass.progress.target.clone().unwrap_or_default();
        Self { pass, settings, rollout, target, current }
    }

    pub fn run(mut self) -> Result<(), Need> {
        let is_update = self.rollout.kind == Kind::Update;
        self.pass.progress.steps = if is_update { self.goals().len() as u32 } else { 0 };
        let before = Before::of(&self.rollout);
        self.catch_up();
        if let Some(status) = self.standstill() {
            self.stand(status);
            return Ok(());
        }
        self.end_pause();
        let (size, replicas) = (self.pass.progress.size, self.pass.places.replicas);
        self.rollout.is_upscale =
            (self.rollout.is_upscale || size < replicas) && self.pass.places.first_down().is_some();
        if replicas == 0 {
            (self.rollout.course.step, self.rollout.course.hold) = (None, None);
        }
        let was_past_steps = self.rollout.course.step.is_none();
        let wait = match self.judge_all() {
            Ok(wait) => wait,
            Err(failure) if is_update && self.settings.failure_action != FailureAction::Continue => {
                return self.fail(shortened(failure.cause));
            }
            Err(failure) => {
                self.overlook(failure);
                None
            }
        };
        self.pass.progress.size = replicas;
        let is_quick = self.is_quick();
        if self.rollout.course.step.is_none() {
            self.count_proven();
        }
        let outage = self.move_edge();
        let is_through = self.rollout.course.step.is_none() && self.rollout.watches.is_empty();
        if is_through && self.has_native_finished() {
            self.finish();
            return Ok(());
        }
        let stays_ahead = self.run_ahead(before, is_quick);
        self.pass.is_transient = stays_ahead
            || (is_through && was_past_steps && outage.is_none() && self.monitor() == Millis::ZERO);
        self.pass.set_partition(self.partition());
        self.unstick();
        self.pass.status = Some(self.status(wait, outage));
        self.pass.progress.rollout = Some(self.rollout);
        Ok(())
    }

    /// Why nothing may move. A bad annotation does not keep a set from going back.
    pub fn standstill(&self) -> Option<Status> {
        let is_on_delete = self.pass.strategy.partition.is_none();
        let fault = self.pass.progress.fault.as_ref().filter(|_| is_on_delete || !self.rollout.goes_back());
        Some(match (&self.rollout.halt, fault) {
            (Some(Halt::Failure(cause)), _) => {
                Status { exit_code: Some(Status::FAILED), ..Status::new(State::Paused, cause) }
            }
            (Some(Halt::NoWayBack(cause)), _) => {
                Status::new(State::Failed, format!("{cause}, and the last good template is gone"))
            }
            (_, Some(fault)) => Status::new(State::Paused, fault),
            (Some(Halt::Asked), _) => Status::new(State::Paused, "it waits for `rollwright kube resume`"),
            (None, None) => return None,
        })
    }

    fn stand(mut self, status: Status) {
        self.rollout.paused_since.get_or_insert(self.pass.now);
        self.rollout.ahead_until = None;
        self.pass.decision.checks.clear();
        self.pass.decision.wake_at = None;
        self.pass.set_partition(self.partition());
        self.pass.status = Some(status);
        self.pass.progress.rollout = Some(self.rollout);
    }

    fn end_pause(&mut self) {
        let Some(since) = self.rollout.paused_since.take() else { return };
        let (course, paused) = (&mut self.rollout.course, self.pass.now.since(since));
        // The course takes the time off its own clock. What its checks said before is too old to pass a step.
        course.stands_since = course.stands_since.or(Some(since));
        course.observed_at = None;
        for watch in self.rollout.watches.values_mut() {
            watch.since = watch.since.map(|since| since + paused);
        }
    }

    fn judge_all(&mut self) -> Result<Option<Wait>, Failure> {
        if let Some(failure) = self.review() {
            return Err(failure);
        }
        let wait = self.take_steps().map_err(|cause| Failure { cause, is_lasting: false })?;
        let (places, course) = (&self.pass.places, &self.rollout.course);
        let is_all_up = (0..places.replicas).all(|place| places.is_ready_at(place, &self.target));
        let runs = !is_all_up && !self.rollout.goes_back() && course.stands_since.is_none();
        match self.settings.deadline.filter(|_| runs && self.rollout.overlooked.is_none()) {
            Some(deadline) if self.pass.has_come(course.counts_from + deadline) => {
                let cause = format!("the rollout was not through within its deadline of {deadline}");
                Err(Failure { cause, is_lasting: self.rollout.kind != Kind::Update })
            }
            _ => Ok(wait),
        }
    }

    fn fail(mut self, cause: String) -> Result<(), Need> {
        self.pass.warn("RolloutFailed", cause.clone());
        self.rollout.halt = Some(match self.pass.progress.good.clone() {
            _ if self.settings.failure_action == FailureAction::Pause => Halt::Failure(cause),
            None => Halt::NoWayBack(cause),
            Some(good) => match self.pass.template_of(&good)? {
                None => Halt::NoWayBack(cause),
                Some(template) => {
                    turn_back(self.pass, good, template, Some(cause));
                    return Ok(());
                }
            },
        });
        if let Some(status) = self.standstill() {
            self.stand(status);
        }
        Ok(())
    }

    /// Goes on, as it was told to or as there is nowhere else to go.
    fn overlook(&mut self, failure: Failure) {
        let (rollout, cause) = (&mut self.rollout, shortened(failure.cause));
        let mut is_news = false;
        if rollout.kind == Kind::Update && rollout.overlooked.is_none() {
            (rollout.course.step, rollout.course.hold) = (None, None);
            (rollout.overlooked, is_news) = (Some(cause.clone()), true);
            self.pass.decision.checks.clear();
        }
        if failure.is_lasting && rollout.stuck.is_none() {
            (rollout.stuck, is_news) = (Some(cause.clone()), true);
        }
        if is_news {
            self.pass.warn(if rollout.goes_back() { "RollbackFailed" } else { "RolloutFailed" }, cause);
        }
    }

    /// Both views must agree, as either may be the older.
    fn has_native_finished(&self) -> bool {
        let places = &self.pass.places;
        let (updated, ready) = view::counts(self.pass.set);
        self.current == self.target
            && updated >= places.replicas
            && ready as usize >= places.pods().filter(|(_, pod)| pod.is_ready).count()
            && (0..places.replicas).all(|place| places.at(place, &self.target).is_some())
    }

    fn finish(self) {
        let (event, outcome) = self.outcome();
        let Self { pass, target, .. } = self;
        pass.tell(event, outcome.reason.clone());
        let progress = &mut pass.progress;
        if progress.good.as_ref() != Some(&target) {
            progress.previous = progress.good.replace(target);
        }
        // With no history, only the copy lets a person go back from here.
        let has_history = pass.set.spec.as_ref().is_none_or(|spec| spec.revision_history_limit != Some(0));
        progress.kept.take_if(|kept| has_history || Some(&kept.revision) != progress.previous.as_ref());
        progress.outcome = Some(outcome.clone());
        pass.status =
            Some(progress.fault.as_ref().map_or(outcome, |fault| Status::new(State::Paused, fault)));
        pass.set_partition(ABOVE_ALL);
    }
}

/// Restores a template. Its pods follow once the native controller has seen it.
pub fn turn_back(pass: &mut Pass, to: String, template: PodTemplateSpec, cause: Option<String>) {
    let doing = format!("going back to revision {to}");
    let reason = cause.as_ref().map_or(doing.clone(), |cause| format!("{cause}; {doing}"));
    let mut rollout = Rollout::new(Kind::Rollback(cause), pass.now);
    for place in (0..pass.places.extent()).filter(|&place| pass.places.at(place, &to).is_none()) {
        watch::begin(&mut rollout, &pass.places, place, &to, pass.now);
    }
    pass.tell("RollingBack", reason.clone());
    pass.status = Some(Status::new(State::RollingBack, reason));
    pass.template = Some(template);
    pass.decision.checks.clear();
    pass.set_partition(ABOVE_ALL);
    let progress = &mut pass.progress;
    progress.from = progress.target.replace(to.clone());
    (progress.good, progress.rollout, progress.outcome) = (Some(to), Some(rollout), None);
}
