//! One slot as clients see it: what it is doing, and what its hooks and actions came to.

use model::activity::{Activity, Hindrance, Work};
use model::api::{FailedHookStatus, RunState, RunStatus, SlotActivity, SlotDetail, SlotStatus};
use model::hook::HookName;
use model::hook_run::{ActionReport, ActionState, FailedHook, HookFault, HookResult};
use model::instance::{EndCause, Exit};
use model::node::{PinState, SlotReport};
use model::slot::Slot;
use model::{HookNumber, InstanceId, SlotNumber, Timestamp};
use planner::Heard;

/// `report` is `None` until the node has heard of the slot.
pub(crate) fn status(slot: SlotNumber, report: Option<&SlotReport>) -> SlotStatus {
    let (activity, reason, hook) = match report.map(|report| &report.activity) {
        None => (SlotActivity::Waiting, Some("waiting for its node to take it up".to_owned()), None),
        Some(Activity::Idle) => (SlotActivity::Idle, None, None),
        Some(Activity::Working(work)) => {
            let hook = if let Work::Hook(hook) = work { Some(hook) } else { None };
            (SlotActivity::Working, Some(work.to_string()), hook)
        }
        Some(Activity::Waiting(hindrance)) => {
            let hook = match hindrance {
                Hindrance::NodeLock { hook, .. } | Hindrance::Retry { hook, .. } => Some(hook),
                _ => None,
            };
            (SlotActivity::Waiting, Some(hindrance.to_string()), hook)
        }
    };
    SlotStatus {
        slot,
        activity,
        reason,
        hook: hook.map(|hook| hook.key().to_owned()),
        status: report.and_then(|report| report.hooks.status.clone()),
        failed_hook: report.and_then(failed_hook),
        removed: false,
        stopped: false,
    }
}

fn failed_hook(report: &SlotReport) -> Option<FailedHookStatus> {
    let failed = report.hooks.failed.as_ref()?;
    Some(FailedHookStatus {
        hook: failed.hook.key().to_owned(),
        name: failed.hook.to_string(),
        reason: failed.fault.to_string(),
        line: failed.line.clone(),
        failures: failed.failures,
        retry_at: failed.retry_at,
        run: InstanceId::of_hook(report.key.clone(), failed.run),
    })
}

pub(crate) fn detail(slot: SlotNumber, report: Option<&SlotReport>) -> SlotDetail {
    let runs = report.into_iter().flat_map(|report| {
        let hooks = report.hooks.runs.iter();
        let hooks =
            hooks.map(|each| run(report, &each.hook, each.number, each.end.as_ref().map(|end| &end.result)));
        hooks.chain(report.hooks.actions.iter().map(|each| action(report, each)))
    });
    SlotDetail { status: status(slot, report), runs: runs.collect() }
}

fn run(report: &SlotReport, hook: &HookName, number: HookNumber, result: Option<&HookResult>) -> RunStatus {
    let (state, exit) = match result {
        None => (RunState::Running, None),
        Some(HookResult::Passed) => (RunState::Passed, Some(Exit::Code(0))),
        Some(HookResult::Failed(HookFault::Exited(exit))) => (RunState::Failed, Some(*exit)),
        Some(HookResult::Failed(_)) => (RunState::Failed, None),
        Some(HookResult::Cancelled) => (RunState::Cancelled, None),
        Some(HookResult::Interrupted) => (RunState::Interrupted, None),
    };
    RunStatus {
        run: Some(InstanceId::of_hook(report.key.clone(), number)),
        name: hook.to_string(),
        request: None,
        state,
        reason: result.map(HookResult::to_string),
        exit_code: exit.and_then(Exit::code),
        signal: exit.and_then(Exit::signal),
    }
}

fn action(report: &SlotReport, action: &ActionReport) -> RunStatus {
    let hook = HookName::Action(action.action.clone());
    let unstarted = |state, reason| RunStatus {
        run: None,
        name: hook.to_string(),
        request: None,
        state,
        reason,
        exit_code: None,
        signal: None,
    };
    let status = match &action.state {
        ActionState::Queued => unstarted(RunState::Queued, None),
        ActionState::Refused(why) => unstarted(RunState::Refused, Some(why.clone())),
        ActionState::Running(number) => run(report, &hook, *number, None),
        ActionState::Ended(number, result) => run(report, &hook, *number, Some(result)),
    };
    let name = if action.is_check { format!("check {}", action.action) } else { hook.to_string() };
    RunStatus { name, request: Some(action.request.clone()), ..status }
}

/// What a log calls a run: the hook's key, or the action's name.
pub(crate) fn label(report: &SlotReport, run: HookNumber) -> Option<String> {
    let hooks = report.hooks.runs.iter().map(|each| (each.number, each.hook.key()));
    let failed = report.hooks.failed.iter().map(|failed| (failed.run, failed.hook.key()));
    let ends = report.instances.iter().filter_map(|instance| match &instance.end.as_ref()?.cause {
        EndCause::HookFailed { run, hook, .. } => Some((*run, hook.key())),
        _ => None,
    });
    let actions = report.hooks.actions.iter().filter_map(|each| match each.state {
        ActionState::Running(number) | ActionState::Ended(number, _) => Some((number, each.action.as_str())),
        ActionState::Queued | ActionState::Refused(_) => None,
    });
    let mut known = hooks.chain(failed).chain(ends).chain(actions);
    known.find(|(number, _)| *number == run).map(|(_, label)| label.to_owned())
}

/// Why a slot has no instance, or which of its hooks has failed.
pub(crate) fn notes(heard: &Heard, slot: &Slot, now: Timestamp) -> impl Iterator<Item = String> + use<> {
    let failed = heard.slots.get(&slot.name).and_then(|report| report.hooks.failed.as_ref());
    let failed = failed.map(|failed| format!("{} {}", slot.name, failure(failed, now)));
    let absent = absence(heard, slot, failed.is_some(), now);
    absent.into_iter().chain(failed)
}

fn failure(failed: &FailedHook, now: Timestamp) -> String {
    let mut text = failed.cause().to_string();
    if failed.failures > 1 {
        text += &format!(" ({} failures in a row)", failed.failures);
    }
    if let Some(at) = failed.retry_at {
        text += &format!(", and tries again in {}", at.since(now));
    }
    text + &last_words(failed.line.as_deref())
}

/// To follow a statement about a hook.
pub(crate) fn last_words(line: Option<&str>) -> String {
    line.map(|line| format!("; it said: {line}")).unwrap_or_default()
}

fn absence(heard: &Heard, slot: &Slot, has_failed_hook: bool, now: Timestamp) -> Option<String> {
    let pin = slot.current?;
    if slot.stopped {
        return Some(format!(
            "{} is stopped, and `rollwright start` starts it on revision {}",
            slot.name, pin.revision
        ));
    }
    // Its activity says so.
    let is_behind_dependency =
        matches!(heard.slots.get(&slot.name)?.activity, Activity::Waiting(Hindrance::Dependency { .. }));
    let outlook = match heard.pin_state(slot, pin)? {
        PinState::HookFailed if has_failed_hook => return None,
        PinState::GaveUp | PinState::HookFailed => "is not restarted".to_owned(),
        PinState::Restarting { at } if at <= now && is_behind_dependency => return None,
        PinState::Restarting { at } => format!("restarts in {}", at.since(now)),
        PinState::Held | PinState::Active | PinState::Completed => return None,
    };
    Some(format!("{} {} and {outlook}", slot.name, heard.latest(slot, pin)?.ending()?))
}

#[cfg(test)]
pub(crate) mod tests {
    use model::hook_run::{HookEnd, HookRun};
    use model::{Generation, Millis, RevisionNumber};
    use serde_json::json;

    use super::*;

    pub fn report() -> SlotReport {
        let key = "shop.web.1.1".parse::<InstanceId>().unwrap().key;
        serde_json::from_value(json!({"key": key, "generation": 1, "pins": [], "instances": []})).unwrap()
    }

    pub fn ended(number: u64, hook: HookName, code: i32) -> HookRun {
        let fault = HookFault::Exited(Exit::Code(code));
        let result = if code == 0 { HookResult::Passed } else { HookResult::Failed(fault) };
        HookRun {
            number: HookNumber(number),
            hook,
            pin: Generation(1),
            revision: RevisionNumber(1),
            started_at: Timestamp(0),
            end: Some(HookEnd { at: Timestamp(1), result, line: Some("no disk".to_owned()) }),
        }
    }

    fn failing() -> SlotReport {
        let (mut report, hook, at) = (report(), HookName::PreStart(1), Some(Timestamp(4000)));
        report.activity = Activity::Waiting(Hindrance::Retry { hook: hook.clone(), at });
        report.hooks.failed = Some(FailedHook {
            run: HookNumber(3),
            hook,
            pin: Generation(1),
            at: Timestamp(0),
            fault: HookFault::Exited(Exit::Code(7)),
            line: Some("no disk".to_owned()),
            failures: 2,
            retry_at: at,
        });
        report
    }

    #[test]
    fn a_slot_that_waits_is_told_from_an_idle_one() {
        assert_eq!(
            json!(status(SlotNumber(1), Some(&report()))),
            json!({"slot": 1, "activity": "idle", "reason": null, "hook": null, "status": null, "failed_hook": null})
        );
        let waiting = json!(status(SlotNumber(1), Some(&failing())));
        assert_eq!((&waiting["activity"], &waiting["hook"]), (&json!("waiting"), &json!("pre_start")));
        assert_eq!(waiting["failed_hook"]["run"], "shop.web.1.h3");
        assert_eq!(status(SlotNumber(1), None).activity, SlotActivity::Waiting);
    }

    #[test]
    fn a_failed_hook_gets_a_note_with_its_outlook_and_its_last_line() {
        let (report, mut heard) = (failing(), Heard::default());
        let slot = Slot::vacant(report.key.slot.clone());
        heard.slots.insert(slot.name.clone(), report);
        assert_eq!(
            Vec::from_iter(notes(&heard, &slot, Timestamp(0))),
            ["web.1 failed its pre_start step 2, which exited with code 7 (2 failures in a row), \
              and tries again in 4 s; it said: no disk"]
        );
    }

    #[test]
    fn only_a_run_that_ended_by_itself_has_an_exit_code() {
        let mut report = report();
        report.hooks.runs = vec![ended(1, HookName::Install, 0)];
        let failed = |fault| ActionState::Ended(HookNumber(2), HookResult::Failed(fault));
        let states = [
            failed(HookFault::Exited(Exit::Code(7))),
            failed(HookFault::TimedOut(Millis(1))),
            ActionState::Refused("no".to_owned()),
        ];
        let action = |state| ActionReport {
            request: "r".to_owned(),
            action: "backup".parse().unwrap(),
            state,
            is_check: false,
            line: None,
        };
        report.hooks.actions = states.map(action).into();
        let runs = detail(SlotNumber(1), Some(&report)).runs;
        assert_eq!(
            Vec::from_iter(runs.iter().map(|run| (run.state, run.exit_code))),
            [
                (RunState::Passed, Some(0)),
                (RunState::Failed, Some(7)),
                (RunState::Failed, None),
                (RunState::Refused, None)
            ]
        );
        let labels = [1, 2, 3].map(|run| label(&report, HookNumber(run)));
        assert_eq!(labels, [Some("install".to_owned()), Some("backup".to_owned()), None]);
    }
}
