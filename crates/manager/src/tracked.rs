//! One stack in the control loop: its stored state, and what is only held in memory.

use std::collections::{BTreeMap, BTreeSet};

use model::node::SlotReport;
use model::port::Listen;
use model::wait::Wait;
use model::{NodeId, ServiceName, SlotName};
use planner::{Heard, StackState, Witnesses};
use tokio::time::Instant;

use crate::alarm::Alarm;
use crate::bindings::Bindings;
use crate::checks::Checks;
use crate::diary;
use crate::handover::Errand;
use crate::leftovers::Leftovers;
use crate::nodes::Nodes;
use crate::orders::Orders;
use crate::records::{RecordError, Records};
use crate::removal::Parting;
use crate::tally::Tally;

pub(crate) struct Tracked {
    pub state: StackState,
    pub heard: Heard,
    pub witnesses: Witnesses,
    pub checks: Checks,
    pub errand: Errand,
    pub orders: Orders,
    pub bindings: Bindings,
    /// Addresses that are held beside those in use, for the command that is being judged.
    pub reserved: BTreeSet<Listen>,
    pub parting: Parting,
    /// Of an earlier `down`, on the nodes that missed it.
    pub leftovers: BTreeMap<NodeId, Leftovers>,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    pub tally: Tally,
    pub alarm: Alarm,
    /// Those whose word the alarm needs. Empty is all of the stack's.
    pub wake_nodes: BTreeSet<NodeId>,
    pub needs_pass: bool,
    /// What kept the last pass from its work, and when the next one tries.
    pub problem: Option<String>,
    pub retry_at: Option<Instant>,
    /// Set when a revision goes, whose blobs may then go too.
    pub freed_blobs: bool,
    /// A write failed, so `state` may be ahead of the store.
    pub is_unsaved: bool,
    /// The nodes that have to be told all of `state`, or `None` for every one.
    pub untold: Option<BTreeSet<NodeId>>,
}

impl Tracked {
    pub fn new(state: StackState) -> Self {
        Self {
            needs_pass: state.stack.removal.is_some() || !state.revisions.is_empty(),
            state,
            heard: Heard::default(),
            witnesses: Witnesses::default(),
            checks: Checks::default(),
            errand: Errand::default(),
            orders: Orders::default(),
            bindings: Bindings::default(),
            reserved: BTreeSet::new(),
            parting: Parting::default(),
            leftovers: BTreeMap::new(),
            waits: BTreeMap::new(),
            tally: Tally::default(),
            alarm: Alarm::default(),
            wake_nodes: BTreeSet::new(),
            problem: None,
            retry_at: None,
            freed_blobs: false,
            is_unsaved: false,
            untold: None,
        }
    }

    /// False for a name that was only asked about, or that is gone.
    pub fn exists(&self) -> bool {
        !self.state.revisions.is_empty()
            || self.state.stack.removal.is_some()
            || self.heard.slots.values().any(|report| !report.is_vacant())
    }

    /// Whether a pass has anything to go by.
    pub fn is_known(&self) -> bool {
        self.exists() || !self.heard.slots.is_empty() || !self.leftovers.is_empty()
    }

    /// Whether the control loop can let go of it.
    pub fn is_spent(&self) -> bool {
        !self.is_known()
            && !self.is_unsaved
            && self.orders.is_empty()
            && self.bindings.is_settled()
            && self.bindings.wanted().next().is_none()
    }

    /// Whether the planner waits for the nodes to bind ports, or to let go of them.
    pub fn awaits_ports(&self) -> bool {
        self.state.stack.removal.is_some()
            || self.state.stack.adoption.is_some()
            || !self.leftovers.is_empty()
    }

    /// The nodes that have a slot of the stack, or the record of one.
    pub fn hosts(&self) -> BTreeSet<NodeId> {
        let mut hosts = planner::nodes_of(&self.state);
        hosts.extend(self.heard.slots.keys().flat_map(|name| self.heard.reports(name)).map(|(node, _)| node));
        hosts
    }

    /// Where an order for the slot goes.
    pub fn node_of(&self, slot: &SlotName) -> Option<NodeId> {
        let own = self.state.slots.get(slot).map(|slot| slot.node).filter(|&node| node != NodeId::NOWHERE);
        own.or_else(|| Some(self.heard.reports(slot).max_by_key(|(_, report)| report.generation)?.0))
    }

    /// The nodes whose word a decision rests on.
    pub fn concerned(state: &StackState, nodes: &Nodes) -> Vec<NodeId> {
        // Every proxy has evidence.
        match !nodes.are_several() || !planner::trials(state).is_empty() {
            true => nodes.heard().collect(),
            false => planner::nodes_of(state).into_iter().collect(),
        }
    }

    /// Returns whether it is time for a pass.
    pub fn ring(&mut self, nodes: &mut Nodes) -> bool {
        self.alarm.ring(nodes, |nodes| match self.wake_nodes.is_empty() {
            true => Self::concerned(&self.state, nodes),
            false => self.wake_nodes.iter().copied().collect(),
        })
    }

    pub fn hear(&mut self, node: NodeId, report: SlotReport) {
        self.needs_pass = true;
        if let Some(leftovers) = self.leftovers.get_mut(&node) {
            leftovers.slots.insert(report.key.slot.clone(), report);
            return;
        }
        let Some(report) = self.heard.admit(&self.state, node, report) else { return };
        if self.state.stack.removal.is_some() {
            self.parting.farewells.hear(self.heard.report_on(node, &report.key.slot), &report);
        }
        let slot = &report.key.slot;
        let noted =
            self.state.slots.get(slot).and_then(|slot| slot.noted_on(node)).map_or(0, |(_, ends, _)| ends);
        for instance in self.tally.report(self.heard.report_on(node, slot), noted, &report) {
            diary::end(&report.key, instance);
        }
        self.heard.hear(node, report);
    }

    pub fn forget(&mut self, node: NodeId, slot: &SlotName) {
        self.needs_pass = true;
        match self.leftovers.get_mut(&node) {
            Some(leftovers) => drop(leftovers.slots.remove(slot)),
            None => self.heard.forget(node, slot),
        }
    }

    /// The node has been heard on a new link, and may have missed anything.
    pub fn greet(&mut self, node: NodeId) {
        self.untold.iter_mut().for_each(|untold| untold.extend([node]));
        self.leftovers.get_mut(&node).into_iter().for_each(Leftovers::start_over);
        self.parting.ask_again(node);
    }

    /// The node's record or state has changed.
    pub fn follow_node(&mut self, node: NodeId, nodes: &Nodes) {
        self.bindings.follow(node, nodes);
        if nodes.get(node).is_none() {
            self.heard.forget_node(node);
            self.leftovers.remove(&node);
        }
    }

    /// Makes sure that `state` is what the store holds.
    pub fn refresh(&mut self, records: &mut Records, nodes: &mut Nodes) -> Result<(), RecordError> {
        if self.is_unsaved {
            self.state = records.load(&self.state.stack.name)?;
            self.is_unsaved = false;
            nodes.picture.weigh(&self.state);
        }
        Ok(())
    }

    /// Brings `heard` up to date in all but the reports, which go into it as they come.
    pub fn gather(&mut self, records: &Records, nodes: &Nodes) {
        let heard = &mut self.heard;
        (heard.nodes, heard.loads) = (nodes.picture.nodes.clone(), nodes.picture.loads.clone());
        heard.homes = records.homes.of(&self.state.stack.name);
        for id in self.leftovers.keys().filter(|&&id| nodes.is_heard(id)) {
            let view = std::sync::Arc::make_mut(&mut heard.nodes).0.get_mut(id);
            view.into_iter().for_each(|view| view.liveness = planner::Liveness::Silent);
        }
        let members: Vec<_> = match nodes.only() {
            Some(only) => vec![only],
            None => {
                let own = planner::nodes_of(&self.state).into_iter().filter(|&id| heard.nodes.is_heard(id));
                own.filter_map(|id| nodes.get(id)).collect()
            }
        };
        heard.node_as_of = members.iter().map(|member| (member.record.id, member.as_of)).collect();
        heard.as_of = members.iter().map(|member| member.as_of).min().unwrap_or_else(|| nodes.now());
        heard.probing_since = members.iter().map(|member| member.probing_since).max().unwrap_or_default();
        self.witnesses.sum_up(heard);
    }
}
