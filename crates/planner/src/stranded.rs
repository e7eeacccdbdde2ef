//! The slots of a rollout that are on a node which is not heard. They are waited for, and never judged.

use model::instance::StopReason;
use model::rollout::{Rollout, RolloutKind, ServiceRollout};
use model::slot::{MoveKind, Slot};
use model::wait::Wait;
use model::{NodeId, Timestamp};

use crate::classify::fail_untouched;
use crate::journal::Journal;
use crate::leg::Leg;
use crate::place::is_stateful;
use crate::take_up::vacate;
use crate::upkeep::is_under_way;

#[derive(Default)]
pub(crate) struct Stranded {
    /// The rollout cannot say yet how it went.
    pub is_open: bool,
    /// Why it should end, once nothing else can move.
    pub overdue: Option<String>,
}

pub(crate) fn watch(
    journal: &mut Journal,
    rollout: &Rollout,
    service: &ServiceRollout,
    leg: &Leg,
) -> Stranded {
    let (heard, mut stranded) = (journal.heard, Stranded::default());
    if heard.nodes.is_alone() {
        return stranded;
    }
    let has_work = |slot: &Slot| leg.needs_move(heard, slot) || leg.own_move(slot).is_some_and(is_under_way);
    let is_missed = |slot: &Slot| {
        (heard.unheard(slot).is_some() || (slot.is_relocating() && !heard.is_available(slot)))
            && !leg.has_failed(slot)
            && (has_work(slot) || !(slot.stopped || leg.leaves_alone(slot) || leg.does_without(heard, slot)))
    };
    // With no such slot, a release would pass that has run nowhere.
    let can_prove = |slot: &Slot| !leg.does_without(heard, slot) || !has_work(slot);
    let needs_proof = leg.kind == RolloutKind::Update && !leg.goes_back;
    for slot in leg.due(journal.state, is_missed).cloned().collect::<Vec<_>>() {
        // A global service does without the node, which gets its slot anew when it returns.
        if leg.does_without(heard, &slot) && (!needs_proof || leg.wanted(journal.state).any(can_prove)) {
            vacate(journal, slot, StopReason::NodeDown);
            continue;
        }
        stranded.is_open = true;
        journal.wait(&leg.name, heard.node_wait(&slot).unwrap_or(Wait::Move { slot: slot.name.clone() }));
        let Some(node) = heard.unheard(&slot).filter(|&node| heard.nodes.is_down(node)) else { continue };
        let down_since = heard.nodes.record(node).and_then(|record| record.down_since).unwrap_or_default();
        let began_at =
            if service.changed { service.began_at.unwrap_or(rollout.started_at) } else { Timestamp(0) };
        if !journal.has_passed(down_since.max(began_at), leg.spec.ready_deadline) {
            continue;
        }
        let cause = cause(journal, &slot, node);
        if service.changed {
            stranded.overdue.get_or_insert_with(|| format!("{} {cause}", slot.name));
        } else {
            // As with any service that was broken before, this holds up only those that depend on it.
            fail_untouched(journal, leg, slot, MoveKind::Recover, cause);
        }
    }
    stranded
}

fn cause(journal: &Journal, slot: &Slot, node: NodeId) -> String {
    let why = match slot.pins().any(|pin| is_stateful(journal.state, slot, pin.revision)) {
        true => "its data keeps it there",
        false => "no other node fits it",
    };
    format!("is on {}, which is down, and {why}", journal.heard.nodes.describe(node))
}
