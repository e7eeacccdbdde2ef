//! Chooses the node for a pin. A slot costs time in the depth of its service's spread, not in the number of nodes.

mod demand;
mod foresee;
mod spread;

use std::collections::BTreeMap;

use model::slot::{Pin, Slot};
use model::{NodeId, RevisionNumber};

pub use demand::candidates;
pub(crate) use demand::{binding, host_of, hosts, is_stateful, meets};
pub(crate) use foresee::foresee;

use crate::load::{holdings, holdings_by_node};
use crate::{Heard, Load, StackState};
use demand::{Demand, Misfit};
use spread::Spread;

/// An explanation gives so many reasons, and names so many nodes for each.
const REASONS_TOLD: usize = 5;
const NODES_TOLD: usize = 3;

/// A pin that needs a node.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub slot: &'a Slot,
    pub revision: RevisionNumber,
    /// The pin that goes on beside it. The slot's others make room.
    pub beside: Option<Pin>,
    /// A node to take only if no other fits.
    pub shuns: Option<NodeId>,
}

impl<'a> Wish<'a> {
    pub fn new(slot: &'a Slot, revision: RevisionNumber, beside: Option<Pin>) -> Self {
        Self { slot, revision, beside, shuns: None }
    }

    /// For the slot's current pin, which is nowhere.
    pub fn pending(slot: &'a Slot, pin: Pin) -> Self {
        Self::new(slot, pin.revision, slot.previous.filter(|_| !pin.exclusive))
    }

    fn own_node(&self) -> Option<NodeId> {
        self.slot.pins().map(|pin| pin.node).find(|&node| node != NodeId::NOWHERE)
    }
}

/// Why no node fits.
#[derive(Clone, Default)]
pub(crate) struct Refusal {
    pub why: String,
    /// One would, if it were heard.
    pub is_for_now: bool,
}

/// All in it is worked out when it is first needed, and kept up by [`Self::replace`].
#[derive(Default)]
pub(crate) struct Placer {
    load: Option<Load>,
    /// Of the service that was asked about last.
    demands: Vec<Demand>,
    counts: Option<BTreeMap<NodeId, u32>>,
}

impl Placer {
    /// The slot's own node while that qualifies, else the best one that fits.
    pub fn find(&mut self, state: &StackState, heard: &Heard, wish: Wish) -> Option<NodeId> {
        if heard.nodes.is_alone() {
            return Some(NodeId::FIRST);
        }
        let index = self.demand(state, wish)?;
        let demand = &self.demands[index];
        let required = demand.required(state, heard, wish).ok()?.map(|(node, _)| node);
        let own = wish.own_node().filter(|&own| required.is_none_or(|node| node == own));
        let stays = |own: NodeId| heard.nodes.is_heard(own) && demand.rules_out(heard, own, true).is_none();
        if demand.takes_no_room() && own.is_some_and(stays) {
            return own;
        }
        self.making_room(state, heard, wish, |placer| {
            let fits = |node, is_own| placer.misfit(state, heard, index, node, is_own).is_none();
            match (own.filter(|&own| fits(own, true)), required) {
                (Some(own), _) => Some(own),
                (None, Some(node)) => fits(node, false).then_some(node),
                (None, None) => placer.spread(state, heard, index).pick(wish.shuns),
            }
        })
    }

    /// Whether a node would fit once `others`, slots of the same service, had gone.
    pub fn fits_without(&mut self, state: &StackState, heard: &Heard, wish: Wish, others: &[&Slot]) -> bool {
        if self.demand(state, wish).is_none() {
            return false;
        }
        self.count_all(state, wish);
        let vacant: Vec<_> = others.iter().map(|other| Slot::vacant(other.name.clone())).collect();
        others.iter().zip(&vacant).for_each(|(other, vacant)| self.swap(state, heard, Some(other), vacant));
        let fits = self.find(state, heard, wish).is_some();
        others.iter().zip(&vacant).for_each(|(other, vacant)| self.swap(state, heard, Some(vacant), other));
        fits
    }

    /// Whether the slot may stay on a node that does not fit it, as it asks for nothing new there.
    pub fn tolerates(&mut self, state: &StackState, heard: &Heard, wish: Wish) -> Option<NodeId> {
        let own = wish.own_node().filter(|&own| heard.nodes.is_heard(own))?;
        let index = self.demand(state, wish)?;
        let (demand, record) = (&self.demands[index], heard.nodes.record(own)?);
        let pins = wish.slot.pins().filter(|pin| pin.node == own);
        let mut specs = pins.filter_map(|pin| state.service(pin.revision, &wish.slot.name.service));
        let is_modest = specs.any(|old| demand.asks_no_more(old, record));
        let required = demand.required(state, heard, wish).ok()?;
        if !is_modest || required.is_some_and(|(node, _)| node != own) {
            return None;
        }
        // A second instance there is something new.
        let has_room = |placer: &mut Self| placer.lacks(state, heard, index, own).is_none();
        let is_extra = wish.beside.is_some_and(|pin| pin.node == own);
        (!is_extra || self.making_room(state, heard, wish, has_room)).then_some(own)
    }

    /// For a wish that [`Self::find`] has no node for.
    pub fn refusal(&mut self, state: &StackState, heard: &Heard, wish: Wish) -> Refusal {
        let Some(index) = self.demand(state, wish) else { return Refusal::default() };
        let own = wish.own_node();
        match self.demands[index].required(state, heard, wish) {
            Err(refusal) => refusal,
            Ok(Some((node, tie))) => self.making_room(state, heard, wish, |placer| {
                let misfit = placer.misfit(state, heard, index, node, own == Some(node));
                let but = misfit.as_ref().map(|misfit| format!(", which {misfit}")).unwrap_or_default();
                let why = format!("{tie} {}{but}", heard.nodes.describe(node));
                Refusal { why, is_for_now: misfit == Some(Misfit::Silent) }
            }),
            // It takes a walk over all nodes, so the slots of a service share one.
            Ok(None) => self.demands[index].refusal.clone().unwrap_or_else(|| {
                let refusal =
                    self.making_room(state, heard, wish, |all| all.survey(state, heard, index, own));
                self.demands[index].refusal.insert(refusal).clone()
            }),
        }
    }

    /// Follows a change to a slot.
    pub fn replace(&mut self, state: &StackState, heard: &Heard, old: Option<&Slot>, new: &Slot) {
        if self.load.is_none()
            || old.is_some_and(|old| holdings(old).eq(holdings(new)) && old.stays == new.stays)
        {
            return;
        }
        if self.demands.first().is_some_and(|demand| demand.service != new.name.service) {
            (self.demands, self.counts) = Default::default();
        }
        self.demands.iter_mut().for_each(|demand| demand.refusal = None);
        self.swap(state, heard, old, new);
    }

    fn swap(&mut self, state: &StackState, heard: &Heard, old: Option<&Slot>, new: &Slot) {
        let Some(load) = &mut self.load else { return };
        old.into_iter().for_each(|old| load.count(state, old, false));
        load.count(state, new, true);
        if let Some(counts) = &mut self.counts {
            for (node, _) in old.into_iter().flat_map(holdings) {
                counts.entry(node).and_modify(|count| *count = count.saturating_sub(1));
            }
            holdings(new).for_each(|(node, _)| *counts.entry(node).or_default() += 1);
        }
        let slots = old.into_iter().chain([new]);
        for node in slots.flat_map(|slot| slot.nodes().chain(slot.pins().map(|pin| pin.node))) {
            (0..self.demands.len()).for_each(|index| self.rank(state, heard, index, node));
        }
    }

    fn count_all(&mut self, state: &StackState, wish: Wish) {
        self.load.get_or_insert_with(|| crate::load(state));
        self.counts.get_or_insert_with(|| holdings_by_node(state, &wish.slot.name.service));
    }

    /// Looks at the nodes as they are once the pins that the wish replaces have gone.
    fn making_room<T>(
        &mut self,
        state: &StackState,
        heard: &Heard,
        wish: Wish,
        look: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.count_all(state, wish);
        let Some(stored) = state.slots.get(&wish.slot.name) else { return look(self) };
        let rest = Slot { current: wish.beside, ..Slot::vacant(stored.name.clone()) };
        self.swap(state, heard, Some(stored), &rest);
        let seen = look(self);
        self.swap(state, heard, Some(&rest), stored);
        seen
    }

    fn demand(&mut self, state: &StackState, wish: Wish) -> Option<usize> {
        let service = &wish.slot.name.service;
        if self.demands.first().is_none_or(|demand| demand.service != *service) {
            (self.demands, self.counts) = Default::default();
        }
        self.demands.iter().position(|demand| demand.revision == wish.revision).or_else(|| {
            self.demands.push(Demand::new(state, service, wish.revision)?);
            Some(self.demands.len() - 1)
        })
    }

    fn count(&self, node: NodeId) -> u32 {
        self.counts.as_ref().and_then(|counts| counts.get(&node).copied()).unwrap_or(0)
    }

    /// What each stack has on the node.
    fn loads<'a>(
        &'a self,
        state: &'a StackState,
        heard: &'a Heard,
        node: NodeId,
    ) -> impl Iterator<Item = &'a crate::load::NodeLoad> + Clone {
        let others = heard.loads.iter().filter(|(name, _)| **name != state.stack.name);
        others.map(|(_, load)| &**load).chain(&self.load).filter_map(move |load| load.0.get(&node))
    }

    fn misfit(
        &self,
        state: &StackState,
        heard: &Heard,
        index: usize,
        node: NodeId,
        is_own: bool,
    ) -> Option<Misfit> {
        let demand = &self.demands[index];
        demand
            .rules_out(heard, node, is_own)
            .or_else(|| self.lacks(state, heard, index, node))
            .or_else(|| heard.nodes.is_silent(node).then_some(Misfit::Silent))
    }

    fn lacks(&self, state: &StackState, heard: &Heard, index: usize, node: NodeId) -> Option<Misfit> {
        self.demands[index].lacks(heard.nodes.record(node)?, self.count(node), self.loads(state, heard, node))
    }

    fn spread(&mut self, state: &StackState, heard: &Heard, index: usize) -> &mut Spread {
        let demand = &mut self.demands[index];
        if demand.spread.is_none() {
            demand.spread = Some(Spread::new(&heard.nodes, &demand.placement.spread));
            heard.nodes.0.keys().for_each(|&node| self.rank(state, heard, index, node));
        }
        self.demands[index].spread.get_or_insert_default()
    }

    fn rank(&mut self, state: &StackState, heard: &Heard, index: usize, node: NodeId) {
        if self.demands[index].spread.is_none() {
            return;
        }
        let fits = self.misfit(state, heard, index, node, false).is_none();
        let (slots, pins) = (self.count(node), self.loads(state, heard, node).map(|load| load.pins).sum());
        self.demands[index].spread.iter_mut().for_each(|spread| spread.set(node, slots, pins, fits));
    }

    /// "node a is drained; nodes b, c, d and 7 more: each does not meet node.labels.disk == ssd".
    fn survey(&self, state: &StackState, heard: &Heard, index: usize, own: Option<NodeId>) -> Refusal {
        let mut groups: BTreeMap<Misfit, Vec<&str>> = BTreeMap::new();
        for (&node, view) in &heard.nodes.0 {
            if let Some(misfit) = self.misfit(state, heard, index, node, own == Some(node)) {
                groups.entry(misfit).or_default().push(view.record.name.as_str());
            }
        }
        let tell = |(misfit, names): (&Misfit, &Vec<&str>)| match names.split_at(names.len().min(NODES_TOLD))
        {
            ([one], []) => format!("node {one} {misfit}"),
            (some, []) => format!("each of nodes {} {misfit}", some.join(", ")),
            (some, more) => format!("each of nodes {} and {} more {misfit}", some.join(", "), more.len()),
        };
        let mut parts: Vec<_> = groups.iter().take(REASONS_TOLD).map(tell).collect();
        let untold: usize = groups.values().skip(REASONS_TOLD).map(Vec::len).sum();
        parts.extend((untold > 0).then(|| format!("{untold} more have other reasons")));
        Refusal { why: parts.join("; "), is_for_now: groups.contains_key(&Misfit::Silent) }
    }
}
