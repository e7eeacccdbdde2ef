//! What the daemon's log says about stacks: each turn of a rollout, and whatever goes wrong in a slot.

use model::SlotKey;
use model::event::{Event, EventKind};
use model::instance::{EndCause, Instance, StopReason};
use model::rollout::RolloutState;
use planner::StackState;
use serde::Serialize;

use crate::tally;

/// For an event that has just been stored.
pub(crate) fn event(state: &StackState, event: &Event) {
    use EventKind::*;
    let rollout = event.rollout.and_then(|id| state.rollouts.get(&id));
    let outcome = rollout.map(|rollout| rollout.state).filter(|_| event.kind == RolloutEnded);
    let is_bad = match event.kind {
        // A large stack's would push all else out of the log.
        SlotTakenUp | SlotReady | SlotRemoved | SlotMoved | InstanceEnded | HookEnded => return,
        RolloutRollingBack | CanaryFailed | SlotFailed | HookFailed => true,
        RolloutPaused => rollout.is_some_and(|rollout| !rollout.held),
        _ => matches!(outcome, Some(RolloutState::RolledBack | RolloutState::Failed)),
    };
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                event = word(event.kind),
                stack = state.stack.name.as_str(),
                rollout = event.rollout.map(|id| id.0),
                revision = rollout.map(|rollout| rollout.to.0),
                service = event.service.as_ref().map(|service| service.as_str()),
                slot = event.slot.map(|slot| slot.0),
                outcome = outcome.map(word),
                "{}",
                event.message
            )
        };
    }
    if is_bad { log!(warn) } else { log!(info) }
}

/// Says nothing of one that ended as it was meant to.
pub(crate) fn end(key: &SlotKey, instance: &Instance) {
    let Some(cause) = instance.end.as_ref().map(|end| &end.cause) else { return };
    let is_planned = matches!(cause, EndCause::Completed | EndCause::Stopped(_));
    if !is_planned || *cause == EndCause::Stopped(StopReason::DeadlineMissed) {
        tracing::warn!(
            event = word(EventKind::InstanceEnded),
            stack = key.stack.as_str(),
            revision = instance.revision.0,
            service = key.slot.service.as_str(),
            slot = key.slot.number.0,
            reason = tally::reason(cause),
            "{} {}",
            key.slot,
            instance.ending().unwrap_or_default()
        );
    }
}

/// A variant's name, as the API has it.
pub(crate) fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| Some(name.as_str()?.to_owned())).unwrap_or_default()
}
