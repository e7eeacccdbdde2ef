//! When a slot's instances are made and told to stop, and how long they are remembered.

use model::instance::{End, EndCause, Instance, InstanceState};
use model::limits::KEPT_ENDED_INSTANCES;
use model::{Generation, Millis, RevisionNumber, Timestamp};
use serde::{Deserialize, Serialize};

use super::owed::Steps;
use super::restart::Next;
use super::{Context, NO_PIN, PinRecord, SlotRecord, is_default, routes};

const DRAIN: Millis = Millis::seconds(30);
/// Requests are being held meanwhile, so the last ready instance gets less time.
const DRAIN_ALONE: Millis = Millis::seconds(5);

/// An instance, with what the manager need not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    pub instance: Instance,
    pub leaving: Option<Leaving>,
    pub drain_until: Option<Timestamp>,
    /// The `--timeout` of the command that took its pin away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_grace: Option<Millis>,
    #[serde(default)]
    pub is_paused: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Steps,
    /// It may have gone down with the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_doubted: bool,
    /// The node went down before it had started, and now its dependencies come first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_deferred: bool,
}

/// The decision to stop an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Leaving {
    pub since: Timestamp,
    pub cause: EndCause,
}

impl SlotRecord {
    pub(super) fn retire_if_unwanted(&mut self, index: usize, now: Timestamp, context: Context) {
        let pin = self.runs[index].instance.pin;
        let assigned = self.is_assigned(pin);
        let launch = self.launches.get(&pin);
        let routed = launch.is_none_or(|launch| launch.declared_ports().next().is_some());
        // Calls to its name may have reached it before it was ready.
        let named = launch.is_some_and(|launch| routes::is_named(launch));
        let usual = if context.service_is_serving || self.is_serving() { DRAIN } else { DRAIN_ALONE };
        let has_pre_stop = launch.is_some_and(|launch| !launch.hooks.pre_stop.is_empty());
        let stays = assigned || self.is_kept_by_action(self.runs[index].instance.number);
        let run = &mut self.runs[index];
        if !run.instance.is_alive() || (stays && run.leaving.is_none()) {
            return;
        }
        let stopped = Leaving { since: now, cause: EndCause::Stopped(self.stop_reason) };
        let cause = run.leaving.get_or_insert(stopped).cause.clone();
        run.instance.ready = false;
        run.steps.pre_stop = (has_pre_stop && run.instance.state == InstanceState::Running).then_some(0);
        if run.instance.state == InstanceState::Preparing {
            self.end(index, now, cause);
        } else if (routed && run.instance.ready_at.is_some()) || (named && run.instance.address.is_some()) {
            run.instance.state = InstanceState::Draining;
            run.drain_until = Some(now + self.drain.unwrap_or(usual));
        } else {
            run.instance.state = InstanceState::Stopping;
        }
    }

    /// Gives a pin an instance if one is due, or says when it will be.
    pub(super) fn fill(&mut self, index: usize, now: Timestamp) -> Option<Timestamp> {
        let pin = self.pins[index].pin;
        // An adopted process may be anything, such as the writer of this slot's data.
        let adopted = self.live().any(|instance| instance.pin == NO_PIN);
        if pin.completed
            || adopted
            || self.is_held_back()
            || self.live().any(|instance| instance.pin == pin.id)
            || self.bars_instances(pin.id)
        {
            return None;
        }
        let occupied = self.runs_anything();
        let record = &mut self.pins[index];
        match &mut record.next {
            Next::Completed | Next::GaveUp => return None,
            Next::First if pin.exclusive && occupied => return None,
            Next::First => {}
            Next::Restart { at, delay } => {
                // A clock that was set back costs one more delay at most.
                *at = (*at).min(now + *delay);
                if now < *at {
                    return Some(*at);
                }
            }
        }
        record.next = Next::Restart { at: now, delay: Millis::ZERO };
        record.attempts = record.attempts.saturating_add(1);
        self.last_number += 1;
        let mut run = Run::new(self.last_number, pin.id, record.attempts, pin.revision, now);
        if let Some(before) = self.instances().filter(|instance| instance.pin == pin.id).last() {
            let by_hook = matches!(before.end, Some(End { cause: EndCause::HookFailed { .. }, .. }));
            run.instance.failed_hooks = before.failed_hooks.saturating_add(by_hook.into());
        }
        self.runs.push(run);
        None
    }

    pub(super) fn end(&mut self, index: usize, at: Timestamp, cause: EndCause) {
        if self.is_assigned(self.runs[index].instance.pin) {
            self.note_end(&cause, at);
        }
        let run = &mut self.runs[index];
        (run.leaving, run.drain_until, run.steps) = Default::default();
        let instance = &mut run.instance;
        if let Some(record) = self.pins.iter_mut().find(|record| record.pin.id == instance.pin)
            && let Some(launch) = self.launches.get(&instance.pin)
            && record.next != Next::First
        {
            let lifetime = instance.started_at.map_or(Millis::ZERO, |started| at.since(started));
            record.next = record.restarts.after(&launch.restart, &cause, at, lifetime);
        }
        self.last_end += 1;
        instance.state = InstanceState::Ended;
        instance.ready = false;
        instance.end = Some(End { sequence: self.last_end, at, cause });
    }

    /// For an end that is heard of only `now`. It matters in a planned replacement, which may be called off.
    pub(super) fn put_off_restart(&mut self, index: usize, now: Timestamp) {
        let pin = self.runs[index].instance.pin;
        if self.hold_until.is_some()
            && let Some(record) = self.pins.iter_mut().find(|record| record.pin.id == pin)
        {
            record.next.leave_time_to_answer(now);
        }
    }

    pub(super) fn prune_instances(&mut self) {
        let latest = |pin: &PinRecord| self.instances().filter(|instance| instance.pin == pin.pin.id).last();
        let latest: Vec<u64> = self.pins.iter().filter_map(latest).map(|instance| instance.number).collect();
        // By the order of their ends: an old instance that has only just ended is still news.
        let mut ends: Vec<(u64, u64)> = self
            .instances()
            .filter_map(|instance| Some((instance.end.as_ref()?.sequence, instance.number)))
            .collect();
        let excess = ends.len().saturating_sub(KEPT_ENDED_INSTANCES);
        ends.retain(|(_, number)| !latest.contains(number));
        ends.sort_unstable();
        ends.truncate(excess);
        self.runs.retain(|run| ends.iter().all(|(_, number)| *number != run.instance.number));
    }
}

impl Run {
    pub fn new(number: u64, pin: Generation, attempt: u32, revision: RevisionNumber, now: Timestamp) -> Self {
        Self {
            instance: Instance::new(number, pin, attempt, revision, now),
            leaving: None,
            drain_until: None,
            stop_grace: None,
            is_paused: false,
            steps: Steps::default(),
            is_doubted: false,
            is_deferred: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.instance.end.is_some()
    }
}
