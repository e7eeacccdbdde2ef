//! The one run of a hook or an action that a slot may have: pending, then done, then committed.

use std::collections::{BTreeMap, BTreeSet};

use model::hook::{Hook, HookName, Lock};
use model::hook_run::{HookEnd, HookFault, HookResult, HookRun};
use model::instance::{EndCause, Exit};
use model::{HookNumber, InstanceId, Millis, RevisionNumber, Timestamp};
use serde::{Deserialize, Serialize};

use super::actions::Action;
use super::failures::{Failure, Setback, is_shutdown};
use super::installation::Installed;
use super::owed::Owed;
use super::pre_start::PreStarts;
use super::{Context, HookExit, HookObservation, HookOperation, HookOrder, SlotRecord, is_default};

/// With no hooks, only `installed` is ever set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HookRecord {
    #[serde(skip_serializing_if = "is_default")]
    pub installed: Option<Installed>,
    #[serde(skip_serializing_if = "is_default")]
    pub pre_starts: PreStarts,
    #[serde(skip_serializing_if = "is_default")]
    pub last_number: HookNumber,
    #[serde(skip_serializing_if = "is_default")]
    pub active: Option<Box<Active>>,
    /// The committed runs that no later one [`replaces`], oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: Vec<HookRun>,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: Vec<Failure>,
    #[serde(skip_serializing_if = "is_default")]
    pub setback: Option<Setback>,
    /// The hook that waits for the node's lock, and since when the slot has.
    #[serde(skip_serializing_if = "is_default")]
    pub locked_out: Option<(HookName, Timestamp)>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub actions: Vec<Action>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_busy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub free_since: Option<Timestamp>,
}

/// Pending until its run has an end, and then done. Committing it takes it out of the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Active {
    pub run: HookRun,
    /// The instance that it acts on or comes before.
    pub instance: Option<u64>,
    pub lock: Lock,
    ports: BTreeMap<u16, u16>,
    from: Option<RevisionNumber>,
    arguments: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    check: Option<Hook>,
    timeout: Millis,
    deadline: Timestamp,
    may_start: bool,
    /// It ended as if it had been told to.
    is_signalled: bool,
    is_overruled: bool,
    halt: Option<Halt>,
}

/// The decision to end a run. It is made once, so no later change puts the end off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Halt {
    since: Timestamp,
    result: HookResult,
}

impl Active {
    pub fn is_action(&self) -> bool {
        matches!(self.run.hook, HookName::Action(_))
    }

    pub fn is_check(&self) -> bool {
        self.check.is_some()
    }

    pub fn halt(&mut self, result: HookResult, now: Timestamp) {
        if self.run.end.is_none() {
            self.halt.get_or_insert(Halt { since: now, result });
        }
    }

    /// A person has skipped its hook, so whatever comes of this try counts for nothing.
    pub fn overrule(&mut self, now: Timestamp) {
        self.halt(HookResult::Cancelled, now);
        self.is_overruled = true;
    }
}

impl SlotRecord {
    pub fn hook_operation(&self) -> Option<HookOperation> {
        let active = self.hooks.active.as_ref()?;
        let comes_before =
            matches!(active.run.hook, HookName::Install | HookName::Upgrade | HookName::PreStart(_));
        let order = HookOrder {
            id: self.hook_id(active.run.number),
            hook: active.run.hook.clone(),
            launch: self.launches.get(&active.run.pin)?.clone(),
            revision: active.run.revision,
            instance: active.instance.filter(|_| !comes_before).map(|number| self.id(number)),
            ports: active.ports.clone(),
            from: active.from,
            arguments: active.arguments.clone(),
            check: active.check.clone(),
            may_start: active.may_start,
        };
        Some(match (&active.run.end, &active.halt) {
            (Some(_), _) => HookOperation::Commit(order),
            (None, Some(_)) => HookOperation::Halt(order),
            (None, None) => HookOperation::Run(order),
        })
    }

    /// Follow it with `resolve`.
    pub fn observe_hook(&mut self, number: HookNumber, observation: HookObservation, now: Timestamp) {
        let Some(mut active) = self.hooks.active.take_if(|active| active.run.number == number) else {
            return;
        };
        match (observation, active.run.end.clone()) {
            (HookObservation::Released, Some(end)) => return self.commit(&active, end, now),
            (HookObservation::Ended(exit), None) => {
                active.is_signalled = matches!(exit, HookExit::Exited { exit, .. } if is_shutdown(exit));
                active.run.end = Some(self.judge(&active, exit, now));
            }
            _ => {}
        }
        self.hooks.active = Some(active);
    }

    /// Call it on a record that was loaded from the store.
    pub fn recover(&mut self) {
        if let Some(active) = &mut self.hooks.active {
            active.may_start = false;
        }
        self.infer_installation();
    }

    pub fn hook_id(&self, number: HookNumber) -> InstanceId {
        InstanceId::of_hook(self.key.clone(), number)
    }

    /// The runs that it names, whose logs must stay.
    pub fn hook_runs(&self) -> BTreeSet<HookNumber> {
        let hooks = &self.hooks;
        let runs = hooks.ended.iter().chain(hooks.active.as_ref().map(|active| &active.run));
        let causes = self.runs.iter().filter_map(|run| {
            let ended = run.instance.end.as_ref().map(|end| &end.cause);
            match ended.or(run.leaving.as_ref().map(|leaving| &leaving.cause))? {
                EndCause::HookFailed { run, .. } => Some(*run),
                _ => None,
            }
        });
        runs.map(|run| run.number)
            .chain(hooks.failures.iter().map(|failure| failure.failed.run))
            .chain(hooks.actions.iter().filter_map(Action::run))
            .chain(causes)
            .collect()
    }

    /// No new run gets this number or a lower one.
    pub fn skip_hook_numbers(&mut self, through: HookNumber) {
        self.hooks.last_number = self.hooks.last_number.max(through);
    }

    /// Begins the hook or the action whose turn it is, or notes what it waits for.
    pub(super) fn begin_next(&mut self, now: Timestamp, context: Context) {
        let waited_since = self.hooks.locked_out.take().map(|(_, since)| since);
        if self.hooks.active.is_some() || self.runs.iter().any(|run| self.may_rewrite(run)) {
            return;
        }
        let Some(owed) = self.next_in_line(now).filter(|owed| !self.is_set_back(owed)) else { return };
        // What comes before an instance needs the dependencies as much as the instance does.
        if self.is_held_back()
            && matches!(owed.hook, HookName::Install | HookName::Upgrade | HookName::PreStart(_))
        {
            return;
        }
        let Some(hook) = self.definition(&owed) else {
            return;
        };
        let (lock, timeout) = (hook.lock, hook.timeout);
        if lock == Lock::Node && !context.may_take_node_lock {
            self.hooks.locked_out = Some((owed.hook, waited_since.unwrap_or(now)));
            return;
        }
        let run = self.new_hook_run(&owed, now);
        let from = self.unsettle_installation(&owed);
        let (arguments, check) = match owed.hook {
            HookName::Action(_) => self.begin_action(run.number),
            _ => Default::default(),
        };
        let instance = owed.instance.and_then(|number| self.instance(number));
        self.hooks.active = Some(Box::new(Active {
            run,
            instance: owed.instance,
            lock,
            ports: instance.map(|instance| instance.ports.clone()).unwrap_or_default(),
            from,
            arguments,
            check,
            timeout,
            deadline: now + timeout,
            may_start: true,
            is_signalled: false,
            is_overruled: false,
            halt: None,
        }));
    }

    pub(super) fn new_hook_run(&mut self, owed: &Owed, now: Timestamp) -> HookRun {
        self.hooks.last_number = self.hooks.last_number.next();
        HookRun {
            number: self.hooks.last_number,
            hook: owed.hook.clone(),
            pin: owed.pin,
            revision: owed.revision,
            started_at: now,
            end: None,
        }
    }

    /// Halts a run that is no longer wanted or out of time. Returns when its time is up.
    pub(super) fn police_run(&mut self, now: Timestamp) -> Option<Timestamp> {
        let unwanted = self.why_unwanted(self.hooks.active.as_ref()?, now);
        let active = self.hooks.active.as_mut()?;
        // A clock that was set back costs one more timeout at most.
        active.deadline = active.deadline.min(now + active.timeout);
        let late =
            (now >= active.deadline).then_some(HookResult::Failed(HookFault::TimedOut(active.timeout)));
        if let Some(result) = unwanted.or(late) {
            active.halt(result, now);
        }
        (active.halt.is_none() && active.run.end.is_none()).then_some(active.deadline)
    }

    fn why_unwanted(&self, active: &Active, now: Timestamp) -> Option<HookResult> {
        let pin = active.run.pin;
        let subject = active.instance.and_then(|number| self.run(number)).filter(|run| !run.has_ended());
        let must_stop = subject.is_some_and(|run| run.leaving.is_some());
        let is_wanted = match active.run.hook {
            HookName::Install | HookName::Upgrade => self.is_current(pin),
            HookName::PreStart(_) => self.is_assigned(pin),
            HookName::PostStart(_) | HookName::ConfigChanged | HookName::UpdateStatus => {
                if subject.is_none() && self.is_assigned(pin) {
                    return Some(HookResult::Interrupted);
                }
                self.is_assigned(pin) && !must_stop
            }
            // A `pre_stop` may well be what ends its instance.
            HookName::PreStop(_) | HookName::Remove => true,
            HookName::Action(_) if active.is_check() => return self.why_check_is_unwanted(active, now),
            HookName::Action(_) => {
                let pin = subject.map_or(pin, |run| run.instance.pin);
                !must_stop && (self.is_assigned(pin) || self.is_planned_replacement())
            }
        };
        (!is_wanted).then_some(HookResult::Cancelled)
    }

    fn judge(&self, active: &Active, exit: HookExit, now: Timestamp) -> HookEnd {
        let halted = active.halt.as_ref();
        match exit {
            HookExit::Exited { exit, at, line } => {
                // An exit from before we decided to halt it is its own, however late we hear of it.
                let result = match (halted.filter(|halt| at >= halt.since), exit) {
                    (Some(halt), _) => halt.result.clone(),
                    (None, Exit::Code(0)) => HookResult::Passed,
                    // What killed the last daemon may have killed it too.
                    (None, Exit::Signal(9)) if !active.may_start => self.blame(&active.run, Exit::Unknown),
                    (None, exit) => self.blame(&active.run, exit),
                };
                HookEnd { at, result, line }
            }
            HookExit::CouldNotStart(cause) => {
                let failed = HookResult::Failed(HookFault::CouldNotStart(cause));
                HookEnd { at: now, result: halted.map_or(failed, |halt| halt.result.clone()), line: None }
            }
            HookExit::Lost => {
                // After a restart, its time may have run out only because the machine was off.
                let halted = halted.filter(|halt| active.may_start || halt.result == HookResult::Cancelled);
                let result =
                    halted.map_or_else(|| self.blame(&active.run, Exit::Unknown), |halt| halt.result.clone());
                HookEnd { at: now, result, line: None }
            }
        }
    }

    fn commit(&mut self, active: &Active, end: HookEnd, now: Timestamp) {
        let run = &active.run;
        if active.is_action() {
            return self.end_action(run.number, end);
        }
        let owed =
            Owed { hook: run.hook.clone(), pin: run.pin, revision: run.revision, instance: active.instance };
        let before = self.hooks.setback.take();
        match &end.result {
            _ if active.is_overruled => {}
            HookResult::Passed => self.pass(&owed, now),
            HookResult::Failed(fault) => self.fail(&owed, run.number, fault, &end, now),
            HookResult::Interrupted => self.requeue(&owed, before, active.is_signalled, now),
            HookResult::Cancelled => {}
        }
        if run.hook == HookName::UpdateStatus
            && matches!(end.result, HookResult::Passed | HookResult::Failed(_))
        {
            self.note_status(&owed, end.line);
        }
        self.keep_run(run.clone());
    }

    pub(super) fn keep_run(&mut self, run: HookRun) {
        self.hooks.ended.retain(|earlier| !replaces(&run, earlier));
        self.hooks.ended.push(run);
    }
}

/// A failure that ended no instance outlasts the way back, so that its log can still say why that was taken.
pub(super) fn replaces(run: &HookRun, earlier: &HookRun) -> bool {
    let has_failed = |run: &HookRun| matches!(run.end, Some(HookEnd { result: HookResult::Failed(_), .. }));
    let explains = matches!(earlier.hook, HookName::ConfigChanged | HookName::UpdateStatus)
        && has_failed(earlier)
        && earlier.pin != run.pin
        && !has_failed(run);
    earlier.hook == run.hook && !explains
}
