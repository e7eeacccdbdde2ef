//! How a slot comes back after a reboot or the loss of its instance: behind the services that it depends on.

use model::activity::Hindrance;
use model::instance::{EndCause, Exit, InstanceState};
use model::node::Need;
use model::spec::Completion;
use model::{Generation, Millis, ServiceName, Timestamp};
use serde::{Deserialize, Serialize};

use super::failures::is_shutdown;
use super::restart::Next;
use super::{PinRecord, Run, SlotRecord};

/// A slot whose instances have failed this often is broken, and its dependents may do better without it.
const FAILURES: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Comeback {
    /// The least that it does not offer its dependents yet. `None` once they need not wait for it.
    pub unmet: Option<Need>,
    /// What it waits for itself.
    pub hindrance: Option<Hindrance>,
    /// When it was lost, or when it last stopped waiting.
    pub resumed_at: Option<Timestamp>,
    failures: u32,
}

impl SlotRecord {
    /// Call it after [`recover`](Self::recover) if the whole node may have been down. Until the next
    /// `resolve`, an instance that turns out to have been ended by a shutdown counts as lost.
    pub fn note_outage(&mut self, now: Timestamp) {
        for run in self.runs.iter_mut().filter(|run| !run.has_ended()) {
            run.is_doubted = true;
            run.is_deferred = run.instance.state <= InstanceState::Starting;
        }
        for index in 0..self.pins.len() {
            let record = &self.pins[index];
            let is_due = match record.next {
                Next::Restart { .. } => true,
                Next::GaveUp => self.was_shut_down(record.pin.id),
                Next::First | Next::Completed => false,
            };
            if is_due {
                self.pins[index].next = Next::Restart { at: now, delay: Millis::ZERO };
            }
        }
        if self.pins.iter().any(|record| self.is_open(record)) {
            self.begin_comeback(now);
        }
    }

    /// The last daemon may have seen the beginning of the shutdown, and taken it for the instance's doing.
    fn was_shut_down(&self, pin: Generation) -> bool {
        let latest = self.instances().filter(|instance| instance.pin == pin).last();
        let cause = latest.and_then(|instance| Some(&instance.end.as_ref()?.cause));
        matches!(cause, Some(&EndCause::Exited(exit)) if exit == Exit::Code(0) || is_shutdown(exit))
    }

    /// Whether an exit says nothing about the instance, as it went down with the node.
    pub(super) fn went_with_node(&self, run: &Run, exit: Exit) -> bool {
        let launch = self.launches.get(&run.instance.pin);
        run.is_doubted
            && match exit {
                Exit::Code(0) => launch.is_none_or(|launch| launch.completion != Completion::Required),
                Exit::Unknown | Exit::Signal(9) | Exit::Code(137) => true,
                exit => is_shutdown(exit),
            }
    }

    fn begin_comeback(&mut self, now: Timestamp) {
        let hindrance = self.comeback.hindrance.take();
        self.comeback =
            Comeback { unmet: Some(Need::Started), hindrance, resumed_at: Some(now), failures: 0 };
    }

    /// An instance of an assigned pin has ended.
    pub(super) fn note_end(&mut self, cause: &EndCause, at: Timestamp) {
        match cause {
            EndCause::Lost => self.begin_comeback(at),
            EndCause::Completed | EndCause::Stopped(_) => {}
            _ => self.comeback.failures += u32::from(self.comeback.unmet.is_some()),
        }
    }

    /// In place of `resolve`, while nothing is known of its containers. Returns when to call it again.
    pub fn await_engine(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.comeback.unmet?;
        let until = self.patience_ends(now).filter(|_| !self.pins.is_empty());
        self.hinder(until.map(|_| Hindrance::Engine), now);
        if until.is_none() {
            self.end_comeback();
        }
        until
    }

    /// Nothing waits for it any longer.
    pub fn end_comeback(&mut self) {
        (self.comeback.unmet, self.comeback.failures) = (None, 0);
    }

    /// Holds back whatever has yet to start, for as long as a dependency is `awaited`.
    pub(super) fn queue_behind(&mut self, awaited: Option<&ServiceName>, now: Timestamp) {
        let has_started = |run: &Run| {
            run.instance.state > InstanceState::Starting
                || (run.instance.state == InstanceState::Starting && !run.is_deferred)
        };
        let is_unstarted = |record: &PinRecord| {
            let mut runs =
                self.runs.iter().filter(|run| run.instance.pin == record.pin.id && !run.has_ended());
            self.is_open(record) && !runs.any(has_started)
        };
        let awaited = awaited.filter(|_| self.pins.iter().any(is_unstarted));
        self.hinder(awaited.map(|service| Hindrance::Dependency { service: service.clone() }), now);
        for run in &mut self.runs {
            run.is_doubted = false;
            run.is_deferred &= awaited.is_some();
        }
    }

    fn hinder(&mut self, hindrance: Option<Hindrance>, now: Timestamp) {
        if self.is_held_back() && hindrance.is_none() {
            self.comeback.resumed_at = Some(now);
        }
        self.comeback.hindrance = hindrance;
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.comeback.hindrance.is_some()
    }

    /// Notes how far it has come. Returns when its dependents stop waiting for it.
    pub(super) fn review_comeback(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.comeback.unmet?;
        let until = self.patience_ends(now);
        if self.is_serving()
            || !self.pins.iter().any(|record| self.is_open(record))
            || self.comeback.failures >= FAILURES
            || (until.is_none() && !self.is_held_back())
        {
            self.end_comeback();
            return None;
        }
        let runs = self.pins.iter().any(|record| self.running(record.pin.id).is_some());
        self.comeback.unmet = Some(if runs { Need::Ready } else { Need::Started });
        until.filter(|_| !self.is_held_back())
    }

    /// `None` once that time has come.
    fn patience_ends(&mut self, now: Timestamp) -> Option<Timestamp> {
        let since = self.comeback.resumed_at.as_mut()?;
        // A clock that was set back costs one more deadline at most.
        *since = now.min(*since);
        Some(*since + self.prerequisites.patience).filter(|&until| now < until)
    }

    /// Whether the pin has an instance, or is to get one with no help from a person or a rollout.
    fn is_open(&self, record: &PinRecord) -> bool {
        !record.pin.completed
            && !matches!(record.next, Next::Completed | Next::GaveUp)
            && !self.bars_instances(record.pin.id)
    }
}
