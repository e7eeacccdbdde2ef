//! `restart`, `start` and `stop`: rollouts that change whether slots run, and never their revision.

use std::collections::{BTreeMap, BTreeSet};

use model::api::{ApiError, SlotsRequest};
use model::event::EventKind;
use model::instance::StopReason;
use model::rollout::{Rollout, RolloutKind};
use model::slot::{MoveKind, MoveState, Slot};
use model::spec::Completion;
use model::{ServiceName, SlotName, Timestamp};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::merge::no_such_service;
use crate::take_up::{restore, take_up};
use crate::{Change, StackState, pre_start};

/// The services that a request is about, once it is sure that each has every slot that is named.
pub(crate) fn services(
    state: &StackState,
    kind: RolloutKind,
    request: &SlotsRequest,
) -> Result<Vec<ServiceName>, ApiError> {
    let targets = &state.stack.targets;
    if let Some(unknown) = request.services.iter().find(|name| !targets.contains_key(name)) {
        return Err(no_such_service(unknown, targets.keys()));
    }
    if request.slots.is_some() && request.services.is_empty() {
        return Err(ApiError::refused("slots can be chosen only of named services")
            .hint(format!("as in `{kind} web --slots 1-3`")));
    }
    for name in &request.services {
        let exists = |number| {
            state.slots.get(&SlotName { service: name.clone(), number }).is_some_and(|s| s.current.is_some())
        };
        if let Some(missing) =
            request.slots.iter().flat_map(|slots| slots.numbers()).find(|&number| !exists(number))
        {
            let error = ApiError::refused(format!("{name} has no slot {missing}"));
            return Err(error.hint("`rollwright status` lists its slots"));
        }
    }
    // A migration is run again only by name.
    let is_job =
        |name| state.current_service(name).is_some_and(|spec| spec.launch.completion == Completion::Required);
    let all = targets.keys().filter(|name| kind != RolloutKind::Restart || !is_job(name));
    Ok(if request.services.is_empty() { all.cloned().collect() } else { request.services.clone() })
}

pub(crate) fn overlap_error(kind: RolloutKind, open: &Rollout) -> ApiError {
    let message =
        format!("cannot {kind} while rollout {}, of kind {}, is {}", open.id, open.kind, open.state);
    let way_on = if open.state.is_moving() {
        "wait for it with `rollwright wait`"
    } else if !open.awaits.is_empty() {
        "go on with `rollwright promote`"
    } else {
        "go on with `rollwright resume`"
    };
    ApiError::refused(message).hint(format!("{way_on}, or end it with `rollwright abort`"))
}

pub(crate) fn stop(journal: &mut Journal, leg: &Leg, slot: Slot) {
    let own = leg.new_move(MoveKind::Stop, journal.now, MoveState::Starting);
    journal.slot_event(EventKind::SlotTakenUp, &slot.name, "is stopping");
    let (current, why) = (slot.current, StopReason::OnRequest);
    let slot = Slot { relocation: None, ..slot };
    journal.repin(Slot { stopped: true, stop_reason: why, last_move: Some(own), ..slot }, current, None, why);
    journal.end_step();
}

/// A stop has no deadline and cannot fail: the grace period ends it.
pub(crate) fn judge_stop(journal: &mut Journal, leg: &Leg, slot: Slot) {
    if journal.heard.is_quiet(&slot) {
        let own = leg.new_move(MoveKind::Stop, journal.now, MoveState::Complete { ready_at: journal.now });
        journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
    }
}

/// Whether a slot that `wanted` starts has to wait for `pre_start`, which only a rollout of its own can arrange.
pub(crate) fn owes_pre_start(state: &StackState, wanted: &Rollout) -> bool {
    wanted.services.iter().filter_map(|service| Leg::of(state, wanted, service)).any(|leg| {
        let chosen = state.occupied(&leg.name).filter(|slot| slot.stopped && !leg.leaves_alone(slot));
        let revisions: BTreeSet<_> = chosen.map(|slot| leg.revision_for(slot)).collect();
        let mut specs = revisions.into_iter().filter_map(|revision| state.service(revision, &leg.name));
        specs.any(|spec| pre_start::is_owed(state, &leg, &spec.launch))
    })
}

/// Starts slots in the middle of a rolling stop, as that rollout's own work. It then passes them by.
pub(crate) fn start_within(journal: &mut Journal, stop: &Rollout, wanted: &Rollout) {
    let legs: BTreeMap<_, _> =
        stop.services.iter().filter_map(|s| Some((&s.name, Leg::of(journal.state, stop, s)?))).collect();
    for leg in wanted.services.iter().filter_map(|service| legs.get(&service.name)) {
        let chosen = journal.state.occupied(&leg.name).filter(|slot| wanted.selects(slot.name.number));
        for slot in chosen.cloned().collect::<Vec<_>>() {
            match slot.current {
                Some(_) if slot.stopped => {
                    let spot = leg.spot(journal, &slot);
                    take_up(journal, leg, slot, MoveKind::Add, leg.usual_duty(), spot);
                }
                _ if leg.own_move(&slot).is_some() => {}
                // Its old instance may be the only one that serves.
                _ if slot.is_relocating() => {
                    let state = MoveState::Complete { ready_at: Timestamp::default() };
                    let own = leg.new_move(MoveKind::Restore, journal.now, state);
                    journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
                    journal.end_step();
                }
                Some(pin) => restore(journal, leg, slot, pin),
                None => {}
            }
        }
    }
}
