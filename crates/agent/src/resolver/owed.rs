//! The hooks that a slot's state calls for, and what passing one changes.

use model::hook::HookName;
use model::instance::{InstanceState, Reload};
use model::{Generation, RevisionNumber, Timestamp};
use serde::{Deserialize, Serialize};

use super::observe::make_ready;
use super::{Readiness, Run, SlotRecord};

/// A hook that should run. It is owed until a run of it is committed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Owed {
    pub hook: HookName,
    pub pin: Generation,
    pub revision: RevisionNumber,
    /// The one that it acts on or comes before.
    pub instance: Option<u64>,
}

/// How far an instance is with its hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Steps {
    /// It has its bundle and its ports, and waits for the hooks that come before a start.
    pub is_prepared: bool,
    /// This and `pre_stop` are the step that it waits for.
    pub post_start: Option<usize>,
    pub pre_stop: Option<usize>,
    pub status: Option<String>,
    /// `None` until `update_status` has run since it became ready or was reloaded.
    pub status_due: Option<Timestamp>,
}

impl Run {
    pub fn owes(&self, hook: HookName) -> Owed {
        let instance = &self.instance;
        Owed { hook, pin: instance.pin, revision: instance.revision, instance: Some(instance.number) }
    }
}

impl SlotRecord {
    /// The most urgent first, without actions and without those that a failure bars.
    pub(super) fn owed(&self, now: Timestamp) -> Vec<Owed> {
        let mut owed = Vec::from_iter(self.due_installation());
        owed.extend(self.runs.iter().filter_map(|run| Some(run.owes(self.owed_by(run)?))));
        owed.extend(self.due_removal());
        let is_due = |run: &&Run| run.steps.status_due.is_none_or(|at| at <= now);
        owed.extend(self.status_subject().filter(is_due).map(|run| run.owes(HookName::UpdateStatus)));
        owed.retain(|owed| !self.is_barred(&owed.hook, owed.pin));
        owed
    }

    fn owed_by(&self, run: &Run) -> Option<HookName> {
        let pin = run.instance.pin;
        match run.instance.state {
            InstanceState::Preparing if run.steps.is_prepared && self.is_installed_for(pin) => {
                self.next_pre_start(self.pin(pin)?).map(HookName::PreStart)
            }
            InstanceState::Running if self.is_assigned(pin) => {
                let reloads = run.instance.reload == Some(Reload::Hook) && self.is_installed_for(pin);
                run.steps.post_start.map(HookName::PostStart).or(reloads.then_some(HookName::ConfigChanged))
            }
            InstanceState::Stopping => run.steps.pre_stop.map(HookName::PreStop),
            _ => None,
        }
    }

    pub(super) fn next_in_line(&self, now: Timestamp) -> Option<Owed> {
        match self.owed(now).into_iter().next() {
            Some(owed) if owed.hook != HookName::UpdateStatus => Some(owed),
            status => self.due_action().or(status),
        }
    }

    /// The instance that `update_status` is about.
    fn status_subject(&self) -> Option<&Run> {
        let pin = self.pins.first()?.pin.id;
        self.launches.get(&pin)?.hooks.update_status.as_ref()?;
        self.running(pin).filter(|run| {
            run.instance.ready_at.is_some()
                && !run.is_paused
                && !matches!(run.instance.reload, Some(Reload::Files | Reload::Probe))
                && self.is_installed_for(pin)
        })
    }

    /// When `update_status` will be due, if it is not yet.
    pub(super) fn next_status(&mut self, now: Timestamp) -> Option<Timestamp> {
        let owed = self.status_subject()?.owes(HookName::UpdateStatus);
        let interval = self.launches.get(&owed.pin)?.hooks.update_status.as_ref()?.interval;
        let due = self.subject(&owed)?.steps.status_due.as_mut()?;
        // The clock may have been set back, or a reload may have shortened the interval.
        *due = (*due).min(now + interval);
        (now < *due).then_some(*due)
    }

    /// A failure leaves it due, so that its retry alone says when it runs again.
    fn schedule_status(&mut self, owed: &Owed, now: Timestamp) {
        let hooks = self.launches.get(&owed.pin).map(|launch| &launch.hooks);
        let due = hooks.and_then(|hooks| hooks.update_status.as_ref()).map(|status| now + status.interval);
        self.subject(owed).into_iter().for_each(|run| run.steps.status_due = due);
    }

    pub(super) fn note_status(&mut self, owed: &Owed, line: Option<String>) {
        if let Some(run) = self.subject(owed) {
            run.steps.status = line;
        }
    }

    /// Its instance, unless that has ended or gone over to another pin.
    pub(super) fn subject(&mut self, owed: &Owed) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| {
            Some(run.instance.number) == owed.instance && run.instance.pin == owed.pin && !run.has_ended()
        })
    }

    pub(super) fn pass(&mut self, owed: &Owed, now: Timestamp) {
        self.drop_failure(owed);
        let Some(launch) = self.launches.get(&owed.pin).cloned() else { return };
        match (&owed.hook, self.subject(owed)) {
            (HookName::Install | HookName::Upgrade, _) => self.install(owed.pin, owed.revision),
            (HookName::PreStart(step), _) => self.hooks.pre_starts.pass(&launch, *step),
            (HookName::PostStart(step), Some(run)) => run.steps.post_start = Some(step + 1),
            (HookName::ConfigChanged, Some(run)) if run.instance.reload == Some(Reload::Hook) => {
                run.instance.reload = Some(Reload::Probe);
            }
            (HookName::UpdateStatus, _) => self.schedule_status(owed, now),
            (HookName::PreStop(step), Some(run)) => {
                run.steps.pre_stop = Some(step + 1).filter(|next| *next < launch.hooks.pre_stop.len());
            }
            (HookName::Remove, _) => self.uninstall(),
            _ => {}
        }
    }

    /// Moves an instance on once no hook is in its way.
    pub(super) fn advance(&mut self, index: usize, now: Timestamp) {
        let run = &self.runs[index];
        match run.instance.state {
            InstanceState::Preparing if run.steps.is_prepared => self.start_if_cleared(index),
            InstanceState::Running => {
                self.finish_post_start(index, now);
                self.finish_reload(index, now);
            }
            _ => {}
        }
    }

    fn start_if_cleared(&mut self, index: usize) {
        let pin = self.runs[index].instance.pin;
        // A step that was skipped in the middle of a retry may still be dying.
        let is_held = self
            .hooks
            .active
            .as_ref()
            .is_some_and(|a| matches!(a.run.hook, HookName::PreStart(_)) && a.run.pin == pin);
        if is_held || !self.is_installed_for(pin) || self.owed_by(&self.runs[index]).is_some() {
            return;
        }
        self.close_pre_start(pin);
        let has_steps = self.launches.get(&pin).is_some_and(|launch| !launch.hooks.post_start.is_empty());
        let run = &mut self.runs[index];
        run.instance.state = InstanceState::Starting;
        run.steps = Steps { post_start: has_steps.then_some(0), ..Steps::default() };
    }

    fn finish_post_start(&mut self, index: usize, now: Timestamp) {
        let run = &mut self.runs[index];
        let Some(step) = run.steps.post_start else { return };
        let record = self.pins.iter_mut().find(|record| record.pin.id == run.instance.pin);
        let Some((record, launch)) = record.zip(self.launches.get(&run.instance.pin)) else { return };
        run.steps.post_start =
            (step..launch.hooks.post_start.len()).find(|step| !record.skipped_post_start.contains(step));
        if run.steps.post_start.is_none() {
            record.skipped_post_start.clear();
            if !run.is_paused && Readiness::of(launch, run.instance.address) == Readiness::Running {
                make_ready(&mut run.instance, now);
            }
        }
    }

    /// Keeps `HookReport::is_busy` up to date.
    pub(super) fn note_business(&mut self, now: Timestamp) {
        let is_busy = self.is_busy(now);
        if std::mem::replace(&mut self.hooks.is_busy, is_busy) && !is_busy {
            self.hooks.free_since = Some(now);
        }
    }

    fn is_busy(&self, now: Timestamp) -> bool {
        // What may come again without end must not put a deadline off: routine status, and the
        // hooks of a previous pin that keeps crashing.
        let counts = |hook: &HookName, pin: Generation| match hook {
            HookName::UpdateStatus => self.status_subject().is_some_and(|run| run.steps.status_due.is_none()),
            HookName::Action(_) => self.replacement_awaits_action(),
            _ => self.is_current(pin) || !self.is_assigned(pin),
        };
        let active = self.hooks.active.as_ref();
        active.is_some_and(|active| counts(&active.run.hook, active.run.pin))
            || self.owed(now).iter().any(|owed| counts(&owed.hook, owed.pin))
            || self.has_upgrade_to_undo()
    }
}
