//! A pin that takes over a running instance: new files, `config_changed`, and its probe again.

use model::hook::HookName;
use model::hook_run::{HookEnd, HookFault, HookResult};
use model::instance::{InstanceState, Reload};
use model::spec::Launch;
use model::{Millis, Timestamp};

use super::restart::Next;
use super::{Readiness, Run, SlotRecord};

impl SlotRecord {
    /// Whether a pin of this launch would take over an instance, and so need no new one.
    pub fn would_reload(&self, next: &Launch) -> bool {
        let differs = |run: &Run| self.launches.get(&run.instance.pin).is_some_and(|own| **own != *next);
        self.runs.iter().any(|run| self.first_step(run, next).is_some() && differs(run))
    }

    /// Where a reload of the instance into `next` begins, if it can have one.
    fn first_step(&self, run: &Run, next: &Launch) -> Option<Reload> {
        let instance = &run.instance;
        let launch = self.launches.get(&instance.pin)?;
        if instance.state != InstanceState::Running || run.leaving.is_some() || !launch.reloads_into(next) {
            return None;
        }
        // What has never been ready may not stand being told to reload, and has no traffic to keep.
        let can_be_told = next.hooks.config_changed.is_some() && instance.ready_at.is_some();
        let is_stale = !launch.has_same_file_contents(next)
            || matches!(instance.reload, Some(Reload::Files | Reload::Hook));
        match can_be_told {
            true if is_stale || instance.reload == Some(Reload::Probe) => Some(Reload::Files),
            _ => (!is_stale).then_some(Reload::Probe),
        }
    }

    pub(super) fn take_over(&mut self, now: Timestamp) {
        let Some(record) = self.pins.first() else { return };
        let pin = record.pin;
        if !pin.reloads || pin.completed || record.next != Next::First || self.live().any(|i| i.pin == pin.id)
        {
            return;
        }
        let Some(next) = self.launches.get(&pin.id) else { return };
        let mut left =
            self.runs.iter().enumerate().rev().filter(|(_, run)| !self.is_assigned(run.instance.pin));
        let Some((index, step)) = left.find_map(|(index, run)| Some((index, self.first_step(run, next)?)))
        else {
            return;
        };
        let (record, run) = (&mut self.pins[0], &mut self.runs[index]);
        record.next = Next::Restart { at: now, delay: Millis::ZERO };
        record.attempts = record.attempts.saturating_add(1);
        run.steps.status.take_if(|_| next.hooks.update_status.is_none());
        let instance = &mut run.instance;
        (instance.pin, instance.revision, instance.attempt) = (pin.id, pin.revision, record.attempts);
        // The new pin does not answer for what went wrong before it.
        (instance.reload, instance.unhealthy_at, instance.failed_hooks) = (Some(step), None, 0);
        self.close_pre_start(pin.id);
    }

    /// Files change only while no hook or action could be reading them.
    pub(super) fn may_rewrite(&self, run: &Run) -> bool {
        let pin = run.instance.pin;
        run.instance.reload == Some(Reload::Files)
            && run.instance.state == InstanceState::Running
            && self.hooks.active.is_none()
            && self.is_assigned(pin)
            && self.is_installed_for(pin)
            && !self.is_barred(&HookName::ConfigChanged, pin)
    }

    /// It counts as a run of `config_changed` that could not start.
    pub(super) fn fail_rewrite(&mut self, index: usize, cause: String, now: Timestamp) {
        let (owed, fault) = (self.runs[index].owes(HookName::ConfigChanged), HookFault::CouldNotStart(cause));
        let end = HookEnd { at: now, result: HookResult::Failed(fault.clone()), line: None };
        let mut run = self.new_hook_run(&owed, now);
        self.fail(&owed, run.number, &fault, &end, now);
        run.end = Some(end);
        self.keep_run(run);
    }

    /// Ends a reload that has no probe to wait for.
    pub(super) fn finish_reload(&mut self, index: usize, now: Timestamp) {
        let run = &mut self.runs[index];
        if run.instance.reload == Some(Reload::Probe)
            && !run.is_paused
            && run.steps.post_start.is_none()
            && let Some(launch) = self.launches.get(&run.instance.pin)
            && matches!(Readiness::of(launch, run.instance.address), Readiness::Never | Readiness::Running)
        {
            run.end_reload(now);
        }
    }
}

impl Run {
    pub fn end_reload(&mut self, at: Timestamp) {
        (self.instance.reload, self.steps.status_due) = (Some(Reload::Done { at }), None);
    }
}
