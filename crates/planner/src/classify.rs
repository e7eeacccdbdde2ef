//! Judges the moves of a leg by what the node has reported: in progress, complete or failed.

use model::event::EventKind;
use model::instance::{EndCause, Instance, StopReason};
use model::node::PinState;
use model::policy::Order;
use model::rollout::Failure;
use model::slot::{Move, MoveKind, MoveState, Pin, PreStartDuty, Slot};
use model::spec::Completion;
use model::{InstanceId, SlotKey, Timestamp};

use crate::Change;
use crate::journal::Journal;
use crate::leg::Leg;
use crate::place::{Refusal, Wish};
use crate::recovery::judge_recovery;
use crate::upkeep::pending;

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// The first batch still stands alone: any failure in it counts, and its old instances stay.
    pub canary_stands: bool,
    /// False while paused.
    pub deadlines: bool,
}

enum Verdict {
    Is(MoveState),
    /// The attempt is over. `restarts` says whether the agent will make the next one.
    AttemptFailed {
        failure: Failure,
        restarts: bool,
    },
    /// The same, by missing its deadline.
    Late(Failure),
    /// A reboot took the instance, which says nothing about the release.
    Lost {
        at: Timestamp,
    },
    /// The deadline passed before the node was told of the pin, as when the daemon was away.
    NotDelivered,
}

pub(crate) fn classify(journal: &mut Journal, leg: &Leg, rules: Rules) {
    let is_open = |slot: &Slot| {
        leg.own_move(slot).is_some_and(|m| match m.state {
            MoveState::Starting | MoveState::Monitoring { .. } => true,
            MoveState::Complete { .. } => slot.previous.is_some(),
            MoveState::Failed(_) => false,
        })
    };
    let is_known = |slot: &&Slot| !slot.is_relocating() && journal.heard.unheard(slot).is_none();
    let open: Vec<Slot> = leg.due(journal.state, is_open).filter(is_known).cloned().collect();
    for slot in open {
        match (slot.current, slot.last_move.clone()) {
            (_, Some(own)) if own.kind == MoveKind::Stop => crate::run_state::judge_stop(journal, leg, slot),
            (Some(pin), Some(own)) => classify_slot(journal, leg, rules, slot, pin, own),
            _ => {}
        }
        journal.end_step();
    }
}

fn classify_slot(journal: &mut Journal, leg: &Leg, rules: Rules, slot: Slot, pin: Pin, mut own: Move) {
    let stands = rules.canary_stands && own.kind == MoveKind::Canary;
    let verdict = match (&own.state, own.kind) {
        (MoveState::Complete { .. }, _) => Verdict::Is(own.state.clone()),
        _ if pin.is_unplaced() && !slot.stopped => judge_placement(journal, leg, rules, &slot, pin, &own),
        (_, MoveKind::Recover) => Verdict::Is(judge_recovery(journal, leg, rules, &slot, pin, &own)),
        _ => judge_attempt(journal, leg, Rules { canary_stands: stands, ..rules }, &slot, pin, &own),
    };
    let is_late = matches!(verdict, Verdict::Late(_));
    let state = match verdict {
        Verdict::Is(state) => state,
        Verdict::Lost { at } => {
            (own.attempt, own.since) = (own.attempt + 1, at);
            MoveState::Starting
        }
        Verdict::NotDelivered => {
            own.since = journal.now.max(journal.heard.as_of);
            MoveState::Starting
        }
        Verdict::AttemptFailed { failure, .. } | Verdict::Late(failure)
            if own.failed_attempts + 1 >= leg.spec.max_attempts =>
        {
            (own.is_late, own.fails_service) = (is_late, pin.pre_start == PreStartDuty::Service);
            MoveState::Failed(failure)
        }
        Verdict::AttemptFailed { failure, restarts: true } => {
            own.failed_attempts += 1;
            (own.attempt, own.since) = (own.attempt + 1, failure.at);
            MoveState::Starting
        }
        Verdict::AttemptFailed { failure, restarts: false } | Verdict::Late(failure) => {
            let why = if is_late { StopReason::DeadlineMissed } else { StopReason::Replaced };
            return try_again(journal, leg, slot, pin, own, &failure, why);
        }
    };
    record(journal, leg, slot, pin, own, state, stands);
}

/// Makes the next attempt with a new pin, where the agent would make none.
fn try_again(
    journal: &mut Journal,
    leg: &Leg,
    slot: Slot,
    pin: Pin,
    own: Move,
    failure: &Failure,
    why: StopReason,
) {
    let heard = journal.heard;
    let fresh = Pin {
        id: journal.next_generation(&slot.name),
        // The pin may have been taken over from a rollout with the other order.
        exclusive: leg.order == Order::StopFirst
            || (pin.exclusive && slot.previous.is_none() && !heard.nodes.is_alone()),
        // An instance that alone serves the slot stays, and only its hook or its reload is tried again.
        reloads: slot.previous.is_none()
            && heard.is_ready(&slot, pin)
            && (pin.reloads || heard.failed_hook(&slot, pin).is_some()),
        ..pin
    };
    let failed_attempts = own.failed_attempts + 1;
    let own = Move { attempt: 1, failed_attempts, since: journal.now, state: MoveState::Starting, ..own };
    journal.slot_event(EventKind::SlotTakenUp, &slot.name, format!("{}; trying again", failure.cause));
    let previous = slot.previous;
    journal.repin(Slot { last_move: Some(own), ..slot }, Some(fresh), previous, why);
}

/// Stores a move's new state, with what follows from it for a start-first slot's old instance.
fn record(journal: &mut Journal, leg: &Leg, slot: Slot, pin: Pin, own: Move, state: MoveState, stands: bool) {
    let is_in = matches!(state, MoveState::Monitoring { .. } | MoveState::Complete { .. });
    if is_in && own.state == MoveState::Starting && !journal.heard.is_completed(&slot, pin) {
        journal.slot_event(
            EventKind::SlotReady,
            &slot.name,
            format!("is ready on revision {}", pin.revision),
        );
    }
    let failed = matches!(state, MoveState::Failed(_));
    if let MoveState::Failed(failure) = &state {
        crate::ending::note_failure(journal, failure);
    }
    let withdrawal = if own.is_late { StopReason::DeadlineMissed } else { StopReason::Withdrawn };
    let own = Some(Move { state, ..own });
    let changed = slot.last_move != own;
    let slot = Slot { last_move: own, ..slot };
    match slot.previous {
        // The old instance never stopped serving, so the slot simply stays with it.
        Some(previous) if failed => journal.repin(slot, Some(previous), None, withdrawal),
        Some(_) if is_in && !stands && journal.heard.is_up(&slot, pin) => {
            journal.repin(slot, Some(pin), None, leg.stop_reason());
        }
        _ if changed => journal.put(Change::Slot(slot)),
        _ => {}
    }
}

fn judge_attempt(
    journal: &mut Journal,
    leg: &Leg,
    rules: Rules,
    slot: &Slot,
    pin: Pin,
    own: &Move,
) -> Verdict {
    let heard = journal.heard;
    let failed_hook = heard.hook_failure(slot, pin);
    let restarts = heard.pin_state(slot, pin) != Some(PinState::GaveUp) && failed_hook.is_none();
    let mut instances = heard.slots.get(&slot.name).into_iter().flat_map(|report| &report.instances);
    let Some(instance) = instances.find(|instance| instance.pin == pin.id && instance.attempt >= own.attempt)
    else {
        let latest = heard.latest(slot, pin);
        if !restarts {
            let cause = latest.and_then(Instance::ending).unwrap_or_else(|| "is not restarted".to_owned());
            let failure = failed_hook.unwrap_or_else(|| failure(journal, slot, latest, journal.now, cause));
            return Verdict::AttemptFailed { failure, restarts };
        }
        return judge_deadline(journal, leg, rules, slot, None, own);
    };
    if instance.attempt > own.attempt {
        let cause = "ended and was restarted several times".to_owned();
        let failure = failure(journal, slot, Some(instance), instance.created_at, cause);
        return Verdict::AttemptFailed { failure, restarts };
    }
    let ready_at = instance.proving_since();
    let trouble = trouble(instance, own);
    if let Some(failure) = failed_hook.or_else(|| heard.ended_by_hook(slot, instance))
        && trouble.as_ref().is_none_or(|(at, _)| failure.at <= *at)
        && (rules.canary_stands
            || ready_at.is_none_or(|at| failure.at < leg.monitored_from(heard, at) + leg.policy.monitor))
    {
        return Verdict::AttemptFailed { failure, restarts };
    }
    if let Some((at, cause)) = trouble {
        // An exit has its true time. Ill health has only the time when a probe found it.
        let from = |ready_at| {
            if instance.unhealthy_at == Some(at) { leg.monitored_from(heard, ready_at) } else { ready_at }
        };
        let in_time = ready_at.is_none_or(|ready_at| at < from(ready_at) + leg.policy.monitor);
        let is_lost = instance.end.as_ref().is_some_and(|end| end.cause == EndCause::Lost && end.at == at);
        if is_lost {
            return Verdict::Lost { at };
        }
        if in_time || rules.canary_stands {
            // One that only fails its `ready` check keeps running, so the agent makes no other.
            let restarts = restarts && !instance.is_alive();
            return Verdict::AttemptFailed {
                failure: failure(journal, slot, Some(instance), at, cause),
                restarts,
            };
        }
    }
    match (ready_at, &instance.end) {
        (ready_at, Some(end)) if instance.is_completed() => {
            Verdict::Is(MoveState::Complete { ready_at: ready_at.unwrap_or(end.at) })
        }
        // Readiness comes before the deadline: being seen late is not the instance's fault.
        (Some(ready_at), _)
            if !rules.canary_stands
                && journal.has_passed_on(
                    pin.node,
                    leg.monitored_from(heard, ready_at),
                    leg.policy.monitor,
                ) =>
        {
            Verdict::Is(MoveState::Complete { ready_at })
        }
        (Some(ready_at), _) => Verdict::Is(MoveState::Monitoring { ready_at }),
        (None, _) => judge_deadline(journal, leg, rules, slot, Some(instance), own),
    }
}

/// Time in which only silence keeps a node from fitting is not held against the slot.
fn judge_placement(
    journal: &mut Journal,
    leg: &Leg,
    rules: Rules,
    slot: &Slot,
    pin: Pin,
    own: &Move,
) -> Verdict {
    let deadline = leg.spec.ready_deadline;
    if !rules.deadlines || !journal.has_passed(own.since, deadline) {
        return Verdict::Is(MoveState::Starting);
    }
    let (heard, wish) = (journal.heard, Wish::pending(slot, pin));
    let refusal = match journal.find(wish).and_then(|node| pending::awaited(journal.state, heard, slot, node))
    {
        Some(other) => Refusal {
            why: format!("it may not stop while {} is down", other.name),
            is_for_now: heard.unheard(other).is_some_and(|node| heard.nodes.is_silent(node)),
        },
        None => journal.refusal(wish),
    };
    if refusal.is_for_now {
        return Verdict::Is(MoveState::Starting);
    }
    let cause = format!("could not be placed within {deadline}: {}", refusal.why);
    Verdict::Late(failure(journal, slot, None, own.since + deadline, cause))
}

/// When and how an instance first went wrong.
fn trouble(instance: &Instance, own: &Move) -> Option<(Timestamp, String)> {
    // An instance that was taken over may have recovered from a blip before this move began.
    if let Some(at) = instance.unhealthy_at.filter(|&at| at >= own.since || !instance.ready) {
        return Some((at, EndCause::Unhealthy.to_string()));
    }
    let end = instance.end.as_ref().filter(|_| !instance.is_completed())?;
    Some((end.at, instance.ending()?))
}

fn judge_deadline(
    journal: &mut Journal,
    leg: &Leg,
    rules: Rules,
    slot: &Slot,
    instance: Option<&Instance>,
    own: &Move,
) -> Verdict {
    let deadline = leg.spec.ready_deadline;
    let since = journal.heard.free_since(slot, own.since);
    let is_timed = rules.deadlines && journal.heard.comeback_wait(slot).is_none();
    if !is_timed || journal.heard.is_busy(slot) || !journal.has_passed_on(slot.node, since, deadline) {
        return Verdict::Is(MoveState::Starting);
    }
    let Some(pin_state) = slot.current.and_then(|pin| journal.heard.pin_state(slot, pin)) else {
        return Verdict::NotDelivered;
    };
    let cause = match leg.spec.launch.completion {
        _ if pin_state == PinState::Held => {
            format!("did not start within {deadline}, as its old instance had not stopped")
        }
        _ if instance.is_some_and(|instance| instance.reload.is_some()) => {
            format!("was not ready within {deadline} of its reload")
        }
        Completion::Required => format!("did not complete within {deadline}"),
        Completion::Never | Completion::Allowed => format!("was not ready within {deadline}"),
    };
    Verdict::Late(failure(journal, slot, instance, since + deadline, cause))
}

/// Fails a slot for a cause outside it. Its pins stay as they are.
pub(crate) fn fail_untouched(journal: &mut Journal, leg: &Leg, slot: Slot, kind: MoveKind, cause: String) {
    let failure = failure(journal, &slot, None, journal.now, cause);
    crate::ending::note_failure(journal, &failure);
    let own = leg.new_move(kind, journal.now, MoveState::Failed(failure));
    journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
    journal.end_step();
}

pub(crate) fn failure(
    journal: &Journal,
    slot: &Slot,
    instance: Option<&Instance>,
    at: Timestamp,
    cause: String,
) -> Failure {
    let key = SlotKey { stack: journal.state.stack.name.clone(), slot: slot.name.clone() };
    // For one that exited, the probes that came too early would only distract from its log.
    let probed = instance.filter(|instance| instance.end.is_none() || instance.unhealthy_at.is_some());
    Failure {
        slot: slot.name.clone(),
        instance: instance.map(|instance| InstanceId { key, number: instance.number }),
        node: instance.map_or(slot.node, |instance| instance.node),
        at,
        cause,
        probe_output: probed.and_then(|instance| instance.probe_output.clone()),
    }
}
