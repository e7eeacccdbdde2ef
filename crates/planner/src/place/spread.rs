//! Ranks the nodes that fit a service: evenly over each preference's values in turn, then over the nodes.

use std::collections::{BTreeMap, BTreeSet};

use model::NodeId;

use crate::Nodes;

/// A tree with a level for each preference, and the nodes as its leaves. The root comes first.
#[derive(Default)]
pub(super) struct Spread {
    branches: Vec<Branch>,
    leaves: BTreeMap<NodeId, usize>,
}

#[derive(Default)]
struct Branch {
    parent: Option<usize>,
    node: Option<NodeId>,
    /// Of this service, and of all. The second breaks ties.
    slots: u32,
    pins: u32,
    /// The children that lead to a node that fits, the emptiest first.
    open: BTreeSet<(u32, u32, usize)>,
}

impl Spread {
    /// No node fits until it is [`set`](Self::set). Those without a label are a group like any other.
    pub fn new(nodes: &Nodes, keys: &[String]) -> Self {
        let mut spread = Self { branches: vec![Branch::default()], leaves: BTreeMap::new() };
        let mut groups = BTreeMap::new();
        for (&id, view) in &nodes.0 {
            let mut at = 0;
            for key in keys {
                let value = view.record.attribute(key).unwrap_or_default();
                at = *groups.entry((at, value)).or_insert_with(|| spread.grow(at, None));
            }
            let leaf = spread.grow(at, Some(id));
            spread.leaves.insert(id, leaf);
        }
        spread
    }

    fn grow(&mut self, parent: usize, node: Option<NodeId>) -> usize {
        self.branches.push(Branch { parent: Some(parent), node, ..Branch::default() });
        self.branches.len() - 1
    }

    pub fn set(&mut self, node: NodeId, slots: u32, pins: u32, fits: bool) {
        let Some(mut at) = self.leaves.get(&node).copied() else { return };
        let (old_slots, old_pins) = (self.branches[at].slots, self.branches[at].pins);
        let mut is_open = fits;
        while let Some(parent) = self.branches[at].parent {
            let branch = &mut self.branches[at];
            let old = (branch.slots, branch.pins, at);
            (branch.slots, branch.pins) = (branch.slots - old_slots + slots, branch.pins - old_pins + pins);
            let new = is_open.then_some((branch.slots, branch.pins, at));
            let open = &mut self.branches[parent].open;
            open.remove(&old);
            open.extend(new);
            (is_open, at) = (!open.is_empty(), parent);
        }
    }

    pub fn pick(&mut self, shuns: Option<NodeId>) -> Option<NodeId> {
        let best = self.best()?;
        if shuns != Some(best) {
            return Some(best);
        }
        let leaf = &self.branches[*self.leaves.get(&best)?];
        let (slots, pins) = (leaf.slots, leaf.pins);
        self.set(best, slots, pins, false);
        let second = self.best();
        self.set(best, slots, pins, true);
        second.or(Some(best))
    }

    fn best(&self) -> Option<NodeId> {
        let mut branch = self.branches.first()?;
        while let Some(&(.., child)) = branch.open.first() {
            branch = &self.branches[child];
        }
        branch.node
    }
}
