//! Replaces the slots of nodes that are down or removed, each on its own revision.

use model::NodeId;
use model::event::EventKind;
use model::instance::StopReason;
use model::node::PinState;
use model::slot::{MoveKind, Pin, Slot};

use super::{begun_anew, is_under_way, moved, open_move, slots_where, wait_for_place};
use crate::journal::Journal;
use crate::place::{Wish, binding, is_stateful};

const WHY: StopReason = StopReason::NodeDown;

pub(super) fn step(journal: &mut Journal) {
    let nodes = &journal.heard.nodes;
    for slot in slots_where(journal, |slot| slot.pins().any(|pin| nodes.is_lost(pin.node))) {
        if let Some(pin) = slot.current {
            evacuate(journal, slot, pin);
            journal.end_step();
        }
    }
}

fn evacuate(journal: &mut Journal, slot: Slot, pin: Pin) {
    let (heard, nodes) = (journal.heard, &*journal.heard.nodes);
    let survivor = slot.previous.filter(|old| !nodes.is_lost(old.node));
    if !nodes.is_lost(pin.node) {
        // With nothing in its place, an old instance may as well be there when its node returns.
        if !pin.is_unplaced() || slot.previous.is_some_and(|old| nodes.is_removed(old.node)) {
            journal.repin(slot, Some(pin), None, WHY);
        }
        return;
    }
    let is_removed = nodes.is_removed(pin.node);
    if heard.is_completed(&slot, pin) {
        if is_removed {
            journal.repin(slot, Some(Pin { node: NodeId::NOWHERE, completed: true, ..pin }), None, WHY);
        }
        return;
    }
    if slot.is_relocating() && survivor.is_some() {
        return journal.repin(Slot { relocation: None, ..slot }, survivor, None, WHY);
    }
    let spec = journal.state.service(pin.revision, &slot.name.service);
    let is_leaving = open_move(journal.state, &slot).is_some_and(|own| own.kind == MoveKind::Remove);
    if is_leaving || spec.is_none_or(|spec| spec.placement.is_global) {
        return;
    }
    let has_data = is_stateful(journal.state, &slot, pin.revision);
    let is_bound = has_data || binding(journal.state, heard, &slot, pin.revision).is_some();
    if !is_removed && (is_bound || heard.pin_state(&slot, pin) == Some(PinState::GaveUp)) {
        return heard.node_wait(&slot).into_iter().for_each(|wait| journal.wait(&slot.name.service, wait));
    }
    let wish = Wish::new(&slot, pin.revision, survivor);
    // It stays on a down node until there is a better one: it may well be running there.
    let Some(node) = journal.find(wish).or(is_removed.then_some(NodeId::NOWHERE)) else {
        return wait_for_place(journal, wish);
    };
    let from = if is_removed {
        "its node was removed".to_owned()
    } else {
        format!("{} is down", nodes.describe(pin.node))
    };
    let to = if node == NodeId::NOWHERE {
        "needs a node".to_owned()
    } else {
        format!("moves to {}", nodes.describe(node))
    };
    let data = if has_data { ", without its data" } else { "" };
    journal.slot_event(EventKind::SlotMoved, &slot.name, format!("{to}{data}, as {from}"));
    let lost = slot
        .previous
        .filter(|_| survivor.is_none() && open_move(journal.state, &slot).is_some_and(is_under_way));
    let (fresh, last_move) =
        (moved(journal, &slot, pin, node), begun_anew(journal.state, &slot, journal.now));
    let name = slot.name.clone();
    journal.repin(Slot { last_move, relocation: None, ..slot }, Some(fresh), survivor, WHY);
    if let Some((old, slot)) = lost.filter(|_| !has_data).zip(journal.state.slots.get(&name).cloned()) {
        bring_back(journal, slot, fresh, old);
    }
}

/// The new revision is still on trial, so the slot gets its old one again too, to fall back on.
fn bring_back(journal: &mut Journal, slot: Slot, pin: Pin, old: Pin) {
    // Hooks install one revision in a slot, and cannot bring up two.
    let has_hooks = |pin: Pin| {
        journal
            .state
            .service(pin.revision, &slot.name.service)
            .is_none_or(|spec| !spec.launch.hooks.is_empty())
    };
    if pin.is_unplaced() || pin.exclusive || has_hooks(pin) || has_hooks(old) {
        return;
    }
    if let Some(node) = journal.find(Wish::new(&slot, old.revision, Some(pin))) {
        let old = Pin { exclusive: false, ..moved(journal, &slot, old, node) };
        journal.repin(slot, Some(pin), Some(old), WHY);
    }
}
