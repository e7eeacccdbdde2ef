//! Keeps slots on nodes that can have them, during a rollout and between two. It changes no slot's revision.

mod evacuate;
pub(crate) mod global;
pub(crate) mod pending;
pub(crate) mod relocate;
pub(crate) mod stays;

use model::slot::{Move, MoveKind, MoveState, Pin, PreStartDuty, Slot};
use model::wait::Wait;
use model::{NodeId, Timestamp};

use crate::StackState;
use crate::journal::Journal;
use crate::place::Wish;

pub(crate) fn step(journal: &mut Journal) {
    if journal.heard.nodes.is_alone() {
        return global::excuse(journal);
    }
    stays::tend(journal);
    global::follow_nodes(journal);
    evacuate::step(journal);
    pending::place(journal);
    relocate::step(journal);
}

/// Copies of the slots that something is to be done about. None of them is at rest.
fn slots_where(journal: &Journal, is_due: impl Fn(&Slot) -> bool) -> Vec<Slot> {
    journal.state.slots.due(is_due).into_iter().cloned().collect()
}

/// The unfinished rollout's work on a slot.
pub(crate) fn open_move<'a>(state: &StackState, slot: &'a Slot) -> Option<&'a Move> {
    let rollout = state.unfinished_rollout()?;
    slot.last_move.as_ref().filter(|own| own.rollout == rollout.id && own.direction == rollout.direction)
}

pub(crate) fn is_under_way(own: &Move) -> bool {
    matches!(own.state, MoveState::Starting | MoveState::Monitoring { .. })
}

/// The same work on another node, where no step of `pre_start` has run for the slot.
fn moved(journal: &Journal, slot: &Slot, pin: Pin, node: NodeId) -> Pin {
    let pre_start =
        if pin.pre_start == PreStartDuty::None { PreStartDuty::PerReplica } else { pin.pre_start };
    Pin { id: journal.next_generation(&slot.name), node, pre_start, reloads: false, ..pin }
}

/// The slot's move, once its pin begins anew through no fault of the release. Failures stay counted.
fn begun_anew(state: &StackState, slot: &Slot, now: Timestamp) -> Option<Move> {
    let Some(own) = open_move(state, slot).filter(|_| !slot.stopped) else { return slot.last_move.clone() };
    let anew = Move { since: now, attempt: 1, state: MoveState::Starting, ..own.clone() };
    Some(match own.state {
        MoveState::Failed(_) => own.clone(),
        MoveState::Complete { .. } if own.kind != MoveKind::Recover => {
            Move { kind: MoveKind::Recover, failed_attempts: 0, ..anew }
        }
        _ => anew,
    })
}

fn wait_for_place(journal: &mut Journal, wish: Wish) {
    let slot = &wish.slot.name;
    if journal.takes_waits(&slot.service) {
        let why = journal.refusal(wish).why;
        journal.wait(&slot.service, Wait::Place { slot: slot.clone(), why });
    }
}
