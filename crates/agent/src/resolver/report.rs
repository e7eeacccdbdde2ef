//! What the manager is told of a slot.

use model::activity::{Activity, Hindrance, Work};
use model::instance::{Instance, InstanceState, Reload};
use model::node::{HookReport, PinReport, PinState, SlotReport};

use super::hooks::replaces;
use super::restart::Next;
use super::{PinRecord, Readiness, Run, SlotRecord};

impl SlotRecord {
    pub fn report(&self) -> SlotReport {
        let pin = |record: &PinRecord| PinReport {
            id: record.pin.id,
            state: self.pin_state(record),
            is_pre_started: self.next_pre_start(record).is_none(),
        };
        let is_unknown = self.comeback.hindrance == Some(Hindrance::Engine);
        let instance = |known: &Instance| Instance { ready: known.ready && !is_unknown, ..known.clone() };
        SlotReport {
            key: self.key.clone(),
            generation: self.generation,
            pins: self.pins.iter().map(pin).collect(),
            instances: self.instances().map(instance).collect(),
            resumed_at: self.comeback.resumed_at,
            activity: self.activity(),
            hooks: self.hook_report(),
        }
    }

    fn pin_state(&self, record: &PinRecord) -> PinState {
        match record.next {
            _ if record.pin.completed => PinState::Completed,
            Next::First => PinState::Held,
            _ if self.live().any(|instance| instance.pin == record.pin.id) => PinState::Active,
            Next::Restart { .. } if self.bars_instances(record.pin.id) => PinState::HookFailed,
            Next::Restart { at, .. } => PinState::Restarting { at },
            Next::Completed => PinState::Completed,
            Next::GaveUp => PinState::GaveUp,
        }
    }

    fn hook_report(&self) -> HookReport {
        let hooks = &self.hooks;
        let active = hooks.active.as_ref().filter(|active| !active.is_action()).map(|active| &active.run);
        // A run that is done has ended, and so replaces the last one of its hook.
        let done = active.filter(|run| run.end.is_some());
        HookReport {
            runs: hooks
                .ended
                .iter()
                .filter(|earlier| done.is_none_or(|run| !replaces(run, earlier)))
                .chain(active)
                .cloned()
                .collect(),
            failed: self.standing_failure().map(|failure| failure.failed.clone()),
            is_busy: hooks.is_busy,
            free_since: hooks.free_since,
            status: self.runs.iter().rev().find_map(|run| run.steps.status.clone()),
            actions: hooks.actions.iter().map(|action| action.report.clone()).collect(),
        }
    }

    pub fn activity(&self) -> Activity {
        if let Some(hindrance) = &self.comeback.hindrance {
            return Activity::Waiting(hindrance.clone());
        }
        if let Some(active) = &self.hooks.active {
            return Activity::Working(Work::Hook(active.run.hook.clone()));
        }
        let held_up = self.hook_hindrance().map(Activity::Waiting);
        let waiting = || self.other_hindrance().map(Activity::Waiting);
        held_up.or_else(|| self.work().map(Activity::Working)).or_else(waiting).unwrap_or_default()
    }

    /// What keeps a hook from running whose turn it is.
    fn hook_hindrance(&self) -> Option<Hindrance> {
        if let Some((hook, _)) = &self.hooks.locked_out {
            return Some(Hindrance::NodeLock { hook: hook.clone(), holder: None });
        }
        let setback = self.hooks.setback.as_ref().filter(|setback| setback.retry_at.is_some())?;
        Some(Hindrance::Retry { hook: setback.hook.clone(), at: setback.retry_at })
    }

    fn work(&self) -> Option<Work> {
        self.runs.iter().rev().find_map(|run| match run.instance.state {
            InstanceState::Preparing | InstanceState::Starting => Some(Work::Starting),
            InstanceState::Running => self.may_rewrite(run).then_some(Work::Reloading),
            InstanceState::Draining | InstanceState::Stopping => Some(Work::Stopping),
            InstanceState::Ended => None,
        })
    }

    fn other_hindrance(&self) -> Option<Hindrance> {
        if let Some(failure) = self.standing_failure().filter(|failure| !failure.is_retrying) {
            return Some(Hindrance::Retry { hook: failure.failed.hook.clone(), at: failure.failed.retry_at });
        }
        if self.runs.iter().any(|run| self.awaits_probe(run)) {
            return Some(Hindrance::Readiness);
        }
        self.pins.iter().find_map(|record| match self.pin_state(record) {
            PinState::Restarting { at } => Some(Hindrance::Restart { at }),
            _ => None,
        })
    }

    fn awaits_probe(&self, run: &Run) -> bool {
        let instance = &run.instance;
        let launch = self.launches.get(&instance.pin);
        instance.state == InstanceState::Running
            && (!instance.ready || instance.reload == Some(Reload::Probe))
            && launch.is_some_and(|launch| Readiness::of(launch, instance.address) != Readiness::Never)
    }
}
