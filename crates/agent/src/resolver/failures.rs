//! What follows a run that did not pass: a failure that stands, or an interruption that is nobody's fault.

use model::hook::HookName;
use model::hook_run::{FailedHook, HookEnd, HookFault, HookResult, HookRun};
use model::instance::{Exit, InstanceState, Reload};
use model::{Generation, HookNumber, Millis, Timestamp};
use serde::{Deserialize, Serialize};

use super::owed::Owed;
use super::restart::Next;
use super::{Leaving, SlotRecord};

const FIRST_RETRY: Millis = Millis::seconds(1);
const LONGEST_RETRY: Millis = Millis::seconds(300);
const FIRST_REQUEUE: Millis = Millis(100);
const LONGEST_REQUEUE: Millis = Millis::seconds(5);
/// A hook that gets a signal more often than this in a row brings it on itself.
const EXCUSED_SIGNALS: u32 = 3;
/// Whatever keeps losing a hook must not keep a rollout from ending.
const EXCUSED_INTERRUPTIONS: u32 = 20;
const REMOVE_TRIES: u32 = 3;

/// One for each hook of each assigned pin at most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub failed: FailedHook,
    /// The hook may run again. The failure stands until it has passed.
    pub is_retrying: bool,
}

/// A hook that is queued again with no failure standing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setback {
    pub hook: HookName,
    pin: Generation,
    /// `None` once that time has come.
    pub retry_at: Option<Timestamp>,
    /// In a row, and how many of them by a signal.
    interruptions: u32,
    signals: u32,
}

/// SIGHUP, SIGINT and SIGTERM, which a shell reports as 143.
pub(super) fn is_shutdown(exit: Exit) -> bool {
    matches!(exit, Exit::Signal(1 | 2 | 15) | Exit::Code(143))
}

fn doubling(first: Millis, longest: Millis, count: u32) -> Millis {
    Millis(first.0 << count.saturating_sub(1).min(16)).min(longest)
}

impl Setback {
    fn is_of(&self, hook: &HookName, pin: Generation) -> bool {
        self.hook == *hook && self.pin == pin
    }
}

impl Failure {
    fn is_of(&self, hook: &HookName, pin: Generation) -> bool {
        self.failed.hook == *hook && self.failed.pin == pin
    }
}

impl SlotRecord {
    /// What an exit other than 0 means, when we did not cause it.
    pub(super) fn blame(&self, run: &HookRun, exit: Exit) -> HookResult {
        let before = self.hooks.setback.as_ref().filter(|setback| setback.is_of(&run.hook, run.pin));
        let (interruptions, signals) = before.map_or((0, 0), |before| (before.interruptions, before.signals));
        let is_excused = exit == Exit::Unknown || (is_shutdown(exit) && signals < EXCUSED_SIGNALS);
        if is_excused && interruptions < EXCUSED_INTERRUPTIONS {
            HookResult::Interrupted
        } else {
            HookResult::Failed(HookFault::Exited(exit))
        }
    }

    pub(super) fn requeue(&mut self, owed: &Owed, before: Option<Setback>, by_signal: bool, now: Timestamp) {
        let before = before.filter(|setback| setback.is_of(&owed.hook, owed.pin));
        let (interruptions, signals) = before.map_or((0, 0), |before| (before.interruptions, before.signals));
        self.hooks.setback = Some(Setback {
            hook: owed.hook.clone(),
            pin: owed.pin,
            retry_at: Some(now + doubling(FIRST_REQUEUE, LONGEST_REQUEUE, interruptions + 1)),
            interruptions: interruptions + 1,
            signals: signals + u32::from(by_signal),
        });
    }

    pub(super) fn is_set_back(&self, owed: &Owed) -> bool {
        let setback = self.hooks.setback.as_ref();
        setback.is_some_and(|setback| setback.is_of(&owed.hook, owed.pin) && setback.retry_at.is_some())
    }

    /// Ends the pause of a hook that was queued again, or says when it will end.
    pub(super) fn review_setback(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut setback = self.hooks.setback.take()?;
        self.owed(now).iter().find(|owed| setback.is_of(&owed.hook, owed.pin))?;
        setback.retry_at = setback.retry_at.filter(|at| now < *at).map(|at| at.min(now + LONGEST_REQUEUE));
        self.hooks.setback.insert(setback).retry_at
    }

    pub(super) fn fail(
        &mut self,
        owed: &Owed,
        run: HookNumber,
        fault: &HookFault,
        end: &HookEnd,
        now: Timestamp,
    ) {
        let earlier = self.hooks.failures.iter().find(|failure| failure.is_of(&owed.hook, owed.pin));
        let failed = FailedHook {
            run,
            hook: owed.hook.clone(),
            pin: owed.pin,
            at: end.at,
            fault: fault.clone(),
            line: end.line.clone(),
            failures: earlier.map_or(1, |earlier| earlier.failed.failures.saturating_add(1)),
            retry_at: None,
        };
        match owed.hook {
            HookName::Install | HookName::Upgrade | HookName::PreStart(_) => {
                let waiting = self.runs.iter().position(|run| {
                    run.instance.pin == owed.pin && run.instance.state == InstanceState::Preparing
                });
                if let Some(index) = waiting.filter(|_| self.is_assigned(owed.pin)) {
                    self.end(index, now, failed.cause());
                }
            }
            HookName::PostStart(_) => {
                // If its instance has ended meanwhile, that is the news.
                let Some(run) = self.subject(owed).filter(|run| run.leaving.is_none()) else { return };
                run.leaving = Some(Leaving { since: now, cause: failed.cause() });
            }
            HookName::ConfigChanged | HookName::UpdateStatus => {}
            HookName::PreStop(_) => {
                // Later steps may rely on this one.
                return self.subject(owed).into_iter().for_each(|run| run.steps.pre_stop = None);
            }
            HookName::Remove => return self.fail_removal(owed, now),
            HookName::Action(_) => return,
        }
        self.drop_failure(owed);
        self.hooks.failures.push(Failure { failed, is_retrying: false });
    }

    fn fail_removal(&mut self, owed: &Owed, now: Timestamp) {
        let tries = self.count_failed_removal();
        if tries >= REMOVE_TRIES {
            return self.uninstall();
        }
        self.hooks.setback = Some(Setback {
            hook: HookName::Remove,
            pin: owed.pin,
            retry_at: Some(now + doubling(FIRST_RETRY, LONGEST_REQUEUE, tries)),
            interruptions: 0,
            signals: 0,
        });
    }

    pub(super) fn drop_failure(&mut self, owed: &Owed) {
        self.hooks.failures.retain(|failure| !failure.is_of(&owed.hook, owed.pin));
    }

    /// Whether the hook has failed, and may not run again yet.
    pub(super) fn is_barred(&self, hook: &HookName, pin: Generation) -> bool {
        self.hooks.failures.iter().any(|failure| failure.is_of(hook, pin) && !failure.is_retrying)
    }

    /// Whether such a hook is one that a new instance of the pin would need.
    pub(super) fn bars_instances(&self, pin: Generation) -> bool {
        self.hooks.failures.iter().any(|Failure { failed, is_retrying }| {
            failed.pin == pin
                && !is_retrying
                && !matches!(failed.hook, HookName::ConfigChanged | HookName::UpdateStatus)
        })
    }

    /// The one to report.
    pub(super) fn standing_failure(&self) -> Option<&Failure> {
        self.hooks.failures.iter().min_by_key(|Failure { failed, .. }| {
            (failed.hook == HookName::UpdateStatus, !self.is_current(failed.pin), failed.hook.clone())
        })
    }

    /// Drops the failures that no retry could mend, and lets the others retry. Returns when the next may.
    pub(super) fn review_failures(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut failures = std::mem::take(&mut self.hooks.failures);
        failures.retain(|failure| self.is_still_needed(&failure.failed));
        for Failure { failed, is_retrying } in &mut failures {
            let delay = doubling(FIRST_RETRY, LONGEST_RETRY, failed.failures);
            // A clock that was set back costs one more delay at most.
            let at = failed.retry_at.unwrap_or(failed.at + delay).min(now + delay);
            *is_retrying |= !self.is_moving && at <= now;
            failed.retry_at = (!self.is_moving && !*is_retrying).then_some(at);
        }
        self.hooks.failures = failures;
        self.hooks.failures.iter().filter_map(|failure| failure.failed.retry_at).min()
    }

    fn is_still_needed(&self, failed: &FailedHook) -> bool {
        let Some(record) = self.pin(failed.pin) else { return false };
        let running = self.running(failed.pin);
        match failed.hook {
            HookName::Install | HookName::Upgrade => self.is_current(failed.pin),
            HookName::PreStart(step) => self.next_pre_start(record) == Some(step),
            HookName::PostStart(_) => !matches!(record.next, Next::Completed | Next::GaveUp),
            // A new instance starts with the new files.
            HookName::ConfigChanged => {
                running.is_some_and(|run| matches!(run.instance.reload, Some(Reload::Files | Reload::Hook)))
            }
            HookName::UpdateStatus => {
                self.is_current(failed.pin) && running.is_some_and(|run| run.instance.ready_at.is_some())
            }
            HookName::PreStop(_) | HookName::Remove | HookName::Action(_) => false,
        }
    }

    /// A person has the hook of that run tried again now, or taken as passed.
    pub(super) fn resolve_failure(&mut self, run: HookNumber, retry: bool, now: Timestamp) {
        let Some(failure) = self.hooks.failures.iter_mut().find(|failure| failure.failed.run == run) else {
            return;
        };
        if retry {
            failure.is_retrying = true;
            return;
        }
        let (hook, pin) = (failure.failed.hook.clone(), failure.failed.pin);
        if let Some(active) = self.hooks.active.as_mut().filter(|a| a.run.hook == hook && a.run.pin == pin) {
            active.overrule(now);
        }
        let instance = self.running(pin).map(|run| run.instance.number);
        let Some(record) = self.pins.iter_mut().find(|record| record.pin.id == pin) else { return };
        let owed = Owed { hook, pin, revision: record.pin.revision, instance };
        match owed.hook {
            HookName::PostStart(step) => {
                record.skipped_post_start.insert(step);
                self.drop_failure(&owed);
            }
            HookName::ConfigChanged => {
                self.subject(&owed).into_iter().for_each(|run| run.instance.reload = Some(Reload::Probe));
                self.drop_failure(&owed);
            }
            _ => self.pass(&owed, now),
        }
    }
}
