//! What the node's reports of hooks mean for a rollout: failures, waits and events.

use model::activity::{Activity, Hindrance, Work};
use model::event::EventKind;
use model::hook::HookName;
use model::hook_run::{ActionState, FailedHook, HookResult};
use model::instance::{EndCause, Instance};
use model::node::SlotReport;
use model::rollout::{Failure, Rollout, RolloutKind};
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::wait::Wait;
use model::{Generation, HookNumber, InstanceId, NodeId, Timestamp};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::recovery::RELAPSES;
use crate::{Change, Heard};

impl Heard {
    pub fn failed_hook(&self, slot: &Slot, pin: Pin) -> Option<&FailedHook> {
        let report = self.report_on(pin.node, &slot.name).filter(|_| !self.nodes.is_lost(pin.node))?;
        report.hooks.failed.as_ref().filter(|failed| failed.pin == pin.id)
    }

    /// The failure that stands against a pin, as a failure of its slot.
    pub(crate) fn hook_failure(&self, slot: &Slot, pin: Pin) -> Option<Failure> {
        let (report, failed) = (self.report_on(pin.node, &slot.name)?, self.failed_hook(slot, pin)?);
        Some(failure(report, pin.node, failed.run, failed.at, &failed.cause(), failed.line.as_deref()))
    }

    /// The same, told by the instance that it ended. The hook may have passed since.
    pub(crate) fn ended_by_hook(&self, slot: &Slot, instance: &Instance) -> Option<Failure> {
        let (report, end) = (self.report_on(instance.node, &slot.name)?, instance.end.as_ref()?);
        let EndCause::HookFailed { run, .. } = end.cause else { return None };
        let known = report.hooks.runs.iter().find(|known| known.number == run);
        let line = known.and_then(|known| known.end.as_ref()?.line.as_deref());
        Some(failure(report, instance.node, run, end.at, &end.cause, line))
    }

    pub(crate) fn is_busy(&self, slot: &Slot) -> bool {
        self.report(slot).is_some_and(|report| report.hooks.is_busy)
    }

    /// When a ready deadline counts from, given when the move began.
    pub(crate) fn free_since(&self, slot: &Slot, since: Timestamp) -> Timestamp {
        let free = self.report(slot).and_then(|report| report.hooks.free_since.max(report.resumed_at));
        free.map_or(since, |free| free.max(since))
    }

    /// Whether its first instance is still at hooks that have not failed, which no ready deadline counts.
    pub(crate) fn is_at_first_hooks(&self, slot: &Slot) -> bool {
        self.is_busy(slot)
            && slot.current.is_some_and(|pin| {
                self.failed_hook(slot, pin).is_none()
                    && self.latest(slot, pin).is_some_and(|it| it.attempt == 1)
            })
    }

    /// The hook that the slot runs, or is about to.
    pub(crate) fn hook_at_hand(&self, slot: &Slot) -> Option<&HookName> {
        match &self.report(slot)?.activity {
            Activity::Working(Work::Hook(hook))
            | Activity::Waiting(Hindrance::NodeLock { hook, .. } | Hindrance::Retry { hook, .. }) => {
                Some(hook)
            }
            _ => None,
        }
    }

    /// Whether the slot is busy with more than the hooks around one instance, which a crash loop runs for ever.
    pub(crate) fn owes_hook(&self, slot: &Slot) -> bool {
        self.is_busy(slot)
            && !matches!(self.hook_at_hand(slot), Some(HookName::PostStart(_) | HookName::PreStop(_)))
    }

    /// The wait for a hook that holds the slot up, if one does.
    pub(crate) fn hook_wait(&self, slot: &Slot) -> Option<Wait> {
        let hook = self.hook_at_hand(slot).filter(|_| self.is_busy(slot) || slot.current.is_none())?.clone();
        let is_queued = matches!(self.report(slot)?.activity, Activity::Waiting(Hindrance::NodeLock { .. }));
        let slot = slot.name.clone();
        Some(if is_queued { Wait::Lock { slot, hook } } else { Wait::Hook { slot, hook } })
    }
}

fn failure(
    report: &SlotReport,
    node: NodeId,
    run: HookNumber,
    at: Timestamp,
    cause: &EndCause,
    line: Option<&str>,
) -> Failure {
    Failure {
        slot: report.key.slot.clone(),
        instance: Some(InstanceId::of_hook(report.key.clone(), run)),
        node,
        at,
        cause: with_line(cause.to_string(), line),
        probe_output: None,
    }
}

fn with_line(statement: String, line: Option<&str>) -> String {
    match line {
        Some(line) => format!("{statement} ({})", line.trim()),
        None => statement,
    }
}

fn is_moved_by(slot: &Slot, rollout: &Rollout) -> bool {
    slot.last_move.as_ref().is_some_and(|own| own.rollout == rollout.id)
}

/// Whether no slot owes a hook any more, such as the upgrade on the way back.
pub(crate) fn wait_for_owed(journal: &mut Journal, rollout: &Rollout) -> bool {
    let heard = journal.heard;
    // The agent tries a failed hook again without end, except in a slot that a rollout is at work on.
    let is_retried = |slot: &Slot| {
        !is_moved_by(slot, rollout) && slot.pins().any(|pin| heard.failed_hook(slot, pin).is_some())
    };
    // An upgrade may be queued behind the `post_start` of an old instance that has crashed.
    let is_young =
        |slot: &Slot| slot.pins().all(|pin| heard.latest(slot, pin).is_none_or(|i| i.attempt <= RELAPSES));
    // Or behind that of a pin which an earlier rollout withdrew.
    let runs_for_withdrawn = |slot: &Slot| {
        let mut runs = heard.report(slot).into_iter().flat_map(|report| &report.hooks.runs);
        runs.any(|run| run.end.is_none() && slot.pins().all(|pin| pin.id != run.pin))
    };
    // Each instance of a crash loop owes a first `update_status`, and several such loops may never rest together.
    let is_looping = |slot: &Slot| {
        let is_unwatched =
            |own: &Move| own.kind == MoveKind::Restore || matches!(own.state, MoveState::Failed(_));
        heard.hook_at_hand(slot) == Some(&HookName::UpdateStatus)
            && !is_young(slot)
            && (slot.last_move.as_ref().is_some_and(is_unwatched) || !is_moved_by(slot, rollout))
    };
    let owes = |slot: &Slot| {
        (heard.owes_hook(slot) && !is_looping(slot))
            || (heard.is_busy(slot)
                && ((is_moved_by(slot, rollout) && is_young(slot)) || runs_for_withdrawn(slot)))
    };
    let owing = journal.state.slots.due(|slot| owes(slot) && !is_retried(slot));
    let wait = |slot: &Slot| (slot.name.service.clone(), heard.hook_wait(slot));
    let waits: Vec<_> = owing.into_iter().map(wait).collect();
    let is_done = waits.is_empty();
    for (service, wait) in waits {
        wait.into_iter().for_each(|wait| journal.wait(&service, wait));
    }
    is_done
}

/// A failed hook that keeps the rollout from saying that all went well.
pub(crate) fn standing_failure(journal: &Journal, rollout: &Rollout, leg: &Leg) -> Option<Failure> {
    let heard = journal.heard;
    let has_failed = |slot: &Slot| slot.current.is_some_and(|pin| heard.failed_hook(slot, pin).is_some());
    leg.due(journal.state, has_failed).filter(|_| leg.kind != RolloutKind::Stop).find_map(|slot| {
        let pin = slot.current?;
        let hook = &heard.failed_hook(slot, pin)?.hook;
        let answers = match leg.leaves_alone(slot) {
            // Withdrawn to its old instance: the rollout answers for undoing its upgrade.
            true => is_moved_by(slot, rollout) && *hook != HookName::UpdateStatus,
            false => leg.kind.changes_revision() || is_moved_by(slot, rollout),
        };
        heard.hook_failure(slot, pin).filter(|_| answers)
    })
}

/// Makes one event of each run that has ended, but for the `update_status` that passes all day long.
pub(crate) fn note_runs(journal: &mut Journal) {
    let heard = journal.heard;
    for (node, report) in heard.reports_astir(journal.state) {
        let name = &report.key.slot;
        if report.hooks.runs.is_empty() && report.hooks.actions.is_empty() {
            continue;
        }
        let Some(mut slot) = journal.state.slots.get(name).cloned() else { continue };
        let Some((arrived, ends, noted)) = slot.noted_on(node).filter(|(at, ..)| report.generation >= *at)
        else {
            continue;
        };
        let mut ended = ended_runs(report, arrived, noted);
        ended.sort_by_key(|(number, ..)| *number);
        let Some(&(last, ..)) = ended.last() else { continue };
        for (_, kind, statement) in ended {
            journal.event(kind, Some(&name.service), Some(name), format!("{name}: its {statement}"));
        }
        slot.note_on(node, ends, last);
        journal.put(Change::Slot(slot));
        journal.end_step();
    }
}

pub(crate) fn ended_runs(
    report: &SlotReport,
    arrived: Generation,
    noted: HookNumber,
) -> Vec<(HookNumber, EventKind, String)> {
    let is_failure = |result: &HookResult| matches!(result, HookResult::Failed(_));
    let kind = |result| if is_failure(result) { EventKind::HookFailed } else { EventKind::HookEnded };
    let hooks =
        report.hooks.runs.iter().filter(|run| run.number > noted && run.pin >= arrived).filter_map(|run| {
            let end = run.end.as_ref()?;
            if run.hook == HookName::UpdateStatus && end.result == HookResult::Passed {
                return None;
            }
            let statement = format!("{} of revision {} {}", run.hook, run.revision, end.result);
            let line = end.line.as_deref().filter(|_| is_failure(&end.result));
            Some((run.number, kind(&end.result), with_line(statement, line)))
        });
    let actions = report.hooks.actions.iter().filter_map(|action| match &action.state {
        ActionState::Ended(number, result) if *number > noted && !action.is_check => {
            Some((*number, kind(result), format!("action {} {result}", action.action)))
        }
        _ => None,
    });
    hooks.chain(actions).collect()
}
