//! Where a leg puts the slots that it takes up.

use std::collections::{BTreeMap, BTreeSet};

use model::policy::Order;
use model::rollout::RolloutKind;
use model::slot::{Pin, Slot};
use model::{NodeId, SlotName, SlotNumber};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::load::{holdings, holdings_by_node};
use crate::place::{Wish, is_stateful, meets};
use crate::upkeep::global;
use crate::{Heard, StackState};

#[derive(Clone, Copy)]
pub(crate) struct Spot {
    /// Nowhere, if no node fits.
    pub node: NodeId,
    pub order: Order,
    /// There is no room for both of the slot's instances, which another slot's move may yet change.
    pub is_tight: bool,
}

impl Leg {
    pub fn is_global(&self) -> bool {
        self.spec.placement.is_global
    }

    /// Whether it is the slot of a global service on a node that is down.
    pub fn does_without(&self, heard: &Heard, slot: &Slot) -> bool {
        self.is_global() && heard.nodes.is_down(slot.node)
    }

    /// Whether the target has a placement of its own that the pin's node does not meet, or has no place under.
    pub fn is_misplaced(&self, heard: &Heard, slot: &Slot, pin: Pin) -> bool {
        if self.has_same_placement(pin.revision) || heard.nodes.is_alone() || heard.is_completed(slot, pin) {
            return false;
        }
        match self.is_global() {
            true => pin.node != global::node_of(slot),
            false => !slot.stopped && (!meets(&heard.nodes, pin.node, &self.spec) || self.is_over_cap(slot)),
        }
    }

    pub fn is_over_cap(&self, slot: &Slot) -> bool {
        self.over_cap.contains(&slot.name.number)
    }

    /// The slots that a lower `max_replicas_per_node` leaves no place on their nodes.
    pub fn find_over_cap(&self, state: &StackState) -> BTreeSet<SlotNumber> {
        let Some(most) = self.spec.placement.max_per_node else { return BTreeSet::new() };
        let is_earlier = |slot: &Slot| slot.pins().any(|pin| !self.has_same_placement(pin.revision));
        let is_crowded = || holdings_by_node(state, &self.name).into_values().any(|count| count > most);
        if !state.slots.any(&self.name, is_earlier) || !is_crowded() {
            return BTreeSet::new();
        }
        let pins =
            self.wanted(state).flat_map(|slot| holdings(slot).take(1).map(|on| (slot.name.number, on)));
        let (mut counts, mut over) = (BTreeMap::new(), BTreeSet::new());
        let (placed, earlier): (Vec<_>, Vec<_>) = pins.partition(|(_, (_, on))| self.has_same_placement(*on));
        placed.into_iter().for_each(|(_, (node, _))| *counts.entry(node).or_default() += 1);
        for (number, (node, _)) in earlier {
            let count: &mut u32 = counts.entry(node).or_default();
            *count += 1;
            over.extend((*count > most).then_some(number));
        }
        over
    }

    /// Whether a global service has no use for the slot.
    pub fn is_spare(&self, heard: &Heard, slot: &Slot) -> bool {
        if !self.is_global() || !self.kind.changes_revision() {
            return false;
        }
        let node = global::node_of(slot);
        let is_as_it_was = slot.pins().all(|pin| self.has_same_placement(pin.revision));
        let may_stay =
            is_as_it_was && (slot.is_excused || slot.pins().all(|pin| heard.is_completed(slot, pin)));
        let is_done = slot.pins().all(|pin| self.is_on_target(pin) && heard.is_completed(slot, pin));
        let qualifies = meets(&heard.nodes, node, &self.spec);
        let is_out = heard.nodes.is_drained(node) || heard.nodes.is_down(node) || !qualifies;
        // Completed work is kept on such a node, until there is new work that it would miss.
        let misses_work = is_out && !is_done && slot.pins().all(|pin| heard.is_completed(slot, pin));
        // A slot from when the service was replicated cannot get to the node of its number.
        let is_barred = !is_as_it_was && slot.node != node && !global::takes_slots(heard, node);
        misses_work || is_barred || !(qualifies || may_stay)
    }

    /// The slots to add: the lowest free numbers, or those of the nodes that have none.
    pub fn vacancies(&self, state: &StackState, heard: &Heard) -> Vec<Slot> {
        if self.is_global() && self.kind.changes_revision() {
            return global::vacancies(state, heard, &self.name, &self.spec);
        }
        let wanted = state.slots.sum(&self.name, |slot| usize::from(self.wants(slot)));
        let missing = self.missing(u32::try_from(wanted).unwrap_or(u32::MAX));
        let slot = |number| {
            let name = SlotName { service: self.name.clone(), number: SlotNumber(number) };
            match state.slots.get(&name) {
                Some(slot) => slot.current.is_none().then(|| slot.clone()),
                None => Some(Slot::vacant(name)),
            }
        };
        (1..).filter_map(slot).take(missing as usize).collect()
    }

    /// A slot from when the service was global goes with its node, even after the leg has counted it.
    pub fn has_lost_slots(&self, state: &StackState, heard: &Heard) -> bool {
        !heard.nodes.is_alone() && !self.is_global() && !self.vacancies(state, heard).is_empty()
    }

    /// Whether taking the slot up starts an instance.
    pub fn needs_node(&self, heard: &Heard, slot: &Slot) -> bool {
        !(self.kind == RolloutKind::Stop
            || self.skips_work(slot)
            || (slot.stopped && self.kind.changes_revision())
            || self.restorable(heard, slot).is_some()
            || self.adoptable(heard, slot).is_some()
            || self.reloads(heard, slot))
    }

    /// The pin that would serve on while the slot's new instance starts.
    pub fn overlap(&self, heard: &Heard, slot: &Slot) -> Option<Pin> {
        let mut pins = slot.previous.into_iter().chain(slot.current);
        pins.find(|&pin| self.order == Order::StartFirst && !slot.stopped && heard.is_ready(slot, pin))
    }

    /// A rollback has to get there one way or the other.
    pub fn insists_on_start_first(&self) -> bool {
        !self.goes_back && self.policy.order == Some(Order::StartFirst)
    }

    pub fn cramp(&mut self) {
        self.is_cramped = true;
        self.order = Order::StopFirst;
        "no node has room for an extra instance".clone_into(&mut self.order_reason);
    }

    pub fn spot(&self, journal: &mut Journal, slot: &Slot) -> Spot {
        let heard = journal.heard;
        let at = |node| Spot { node, order: self.order, is_tight: false };
        if heard.nodes.is_alone() {
            return at(NodeId::FIRST);
        }
        if !self.needs_node(heard, slot) {
            return at(slot.node);
        }
        let wish = Wish::new(slot, self.revision_for(slot), self.overlap(heard, slot));
        if let Some(node) = journal.find(wish) {
            let leaves_data = |pin: Pin| pin.node != node && is_stateful(journal.state, slot, pin.revision);
            return if slot.pins().any(leaves_data) {
                Spot { order: Order::StopFirst, ..at(node) }
            } else {
                at(node)
            };
        }
        let tolerates =
            |journal: &mut Journal, wish| journal.tolerates(wish).filter(|_| !self.is_over_cap(slot));
        let alone = wish.beside.map(|_| Wish { beside: None, ..wish });
        let fits_alone = alone.and_then(|alone| journal.find(alone));
        if let Some(node) = tolerates(journal, wish).filter(|_| fits_alone.is_none()) {
            return at(node);
        }
        match fits_alone.or_else(|| tolerates(journal, alone?)) {
            Some(_) if self.insists_on_start_first() => Spot { is_tight: true, ..at(NodeId::NOWHERE) },
            Some(node) => Spot { node, order: Order::StopFirst, is_tight: true },
            None => at(NodeId::NOWHERE),
        }
    }
}
