//! What the nodes have reported about a stack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::activity::{Activity, Hindrance};
use model::adoption::Handover;
use model::instance::Instance;
use model::node::{PinState, SlotReport};
use model::slot::{Pin, Slot};
use model::trial::{CheckResult, CheckRun, TrialReport};
use model::wait::Wait;
use model::{NodeId, ServiceName, SlotName, StackName, Timestamp};

use crate::reports::Source;
use crate::{Load, Nodes, StackState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Heard {
    pub nodes: Arc<Nodes>,
    /// What each stack takes up. The entry of this stack is not looked at.
    pub loads: Arc<BTreeMap<StackName, Arc<Load>>>,
    /// Where slots had their data when the stack was last taken down.
    pub homes: Arc<BTreeMap<SlotName, NodeId>>,
    /// All that happened up to this time, on every heard node of [`crate::nodes_of`], is in `slots`.
    pub as_of: Timestamp,
    /// The same for single nodes, where that is later.
    pub node_as_of: BTreeMap<NodeId, Timestamp>,
    /// Before this time one of those nodes may not have been probing its instances.
    pub probing_since: Timestamp,
    pub(crate) sources: BTreeMap<SlotName, Source>,
    /// The reports of all nodes in one, stale ones too. [`Self::hear`] and [`Self::forget`] keep it.
    pub slots: BTreeMap<SlotName, SlotReport>,
    /// The slots whose reports have changed since the last [`crate::catch_up`], and how many of those there were.
    pub(crate) news: Option<BTreeSet<SlotName>>,
    pub(crate) reviews: u64,
    /// The latest report of each service's latest trial.
    pub trials: BTreeMap<ServiceName, TrialReport>,
    /// What came of the runs in [`crate::Pass::checks`]. One that is no longer listed there may be forgotten.
    pub checks: BTreeMap<CheckRun, CheckResult>,
    /// What came of [`crate::Pass::handover`], until a pass has been stored.
    pub handover: Option<(Handover, Result<(), String>)>,
    /// Whether the node has got the stack's ports. It is known only while an adoption waits for that.
    pub binding: Option<Result<(), String>>,
}

impl Heard {
    /// Whether the node runs assignments that this state never made: the store was lost or restored.
    /// The planner then touches nothing until a person says `down`.
    pub fn is_ahead_of(&self, state: &StackState) -> bool {
        self.astir(state).filter_map(|name| self.slots.get_key_value(name)).any(|(name, report)| {
            !report.is_vacant()
                && state.slots.get(name).is_none_or(|slot| slot.generation < report.generation)
        })
    }

    /// What the slot's own node says of it, unless that is lost. For a vacant slot, one that it is leaving.
    pub(crate) fn report(&self, slot: &Slot) -> Option<&SlotReport> {
        let node = slot.current.map(|pin| pin.node).or_else(|| slot.nodes().next())?;
        self.report_on(node, &slot.name).filter(|_| !self.nodes.is_lost(node))
    }

    pub fn latest(&self, slot: &Slot, pin: Pin) -> Option<&Instance> {
        self.report_on(pin.node, &slot.name)?.latest(pin.id)
    }

    /// `None` until the node has heard of the pin.
    pub fn pin_state(&self, slot: &Slot, pin: Pin) -> Option<PinState> {
        if slot.is_withheld && slot.current == Some(pin) {
            return Some(PinState::Held);
        }
        self.report_on(pin.node, &slot.name)?.pin_state(pin.id)
    }

    /// Whether its instance gets traffic, or the one that it is about to take over. Never on an unheard node.
    pub fn is_ready(&self, slot: &Slot, pin: Pin) -> bool {
        let report = self.report_on(pin.node, &slot.name).filter(|_| self.nodes.is_heard(pin.node));
        let Some(report) = report else { return false };
        match report.latest(pin.id) {
            Some(instance) => instance.ready,
            None => {
                let is_unowned = |instance: &Instance| slot.pins().all(|pin| pin.id != instance.pin);
                pin.reloads && report.instances.iter().any(|instance| instance.ready && is_unowned(instance))
            }
        }
    }

    pub fn is_completed(&self, slot: &Slot, pin: Pin) -> bool {
        pin.completed
            || slot.completed_pin == Some(pin.id)
            || self.pin_state(slot, pin) == Some(PinState::Completed)
    }

    /// Whether no instance of the pin will run again.
    pub(crate) fn is_spent(&self, slot: &Slot, pin: Pin) -> bool {
        self.is_completed(slot, pin) || self.pin_state(slot, pin) == Some(PinState::GaveUp)
    }

    /// Ready with no reload unfinished, completed, or stopped on request: all that is asked of a pin.
    pub fn is_up(&self, slot: &Slot, pin: Pin) -> bool {
        let is_ready = |instance: &Instance| {
            instance.ready && instance.proving_since().is_some() && self.nodes.is_heard(pin.node)
        };
        slot.stopped || self.latest(slot, pin).is_some_and(is_ready) || self.is_completed(slot, pin)
    }

    /// The node that has to be heard before anything is concluded about the slot.
    pub(crate) fn unheard(&self, slot: &Slot) -> Option<NodeId> {
        let pin = slot.current.filter(|pin| pin.node != NodeId::NOWHERE)?;
        let mut nodes = slot.nodes().filter(|&node| node == pin.node || slot.is_withheld);
        nodes.find(|&node| !self.nodes.is_heard(node)).filter(|_| !self.is_completed(slot, pin))
    }

    pub(crate) fn node_wait(&self, slot: &Slot) -> Option<Wait> {
        self.wait_for_node(slot, self.unheard(slot)?)
    }

    pub(crate) fn wait_for_node(&self, slot: &Slot, node: NodeId) -> Option<Wait> {
        let name = self.nodes.record(node)?.name.clone();
        Some(Wait::Node { slot: slot.name.clone(), node: name, is_down: self.nodes.is_down(node) })
    }

    pub(crate) fn is_current_up(&self, slot: &Slot) -> bool {
        slot.current.is_some_and(|pin| self.is_up(slot, pin))
    }

    pub(crate) fn is_available(&self, slot: &Slot) -> bool {
        slot.pins().any(|pin| self.is_up(slot, pin) || self.is_ready(slot, pin))
    }

    /// What keeps the node from starting the slot after a reboot. No deadline passes meanwhile.
    pub(crate) fn comeback_wait(&self, slot: &Slot) -> Option<Wait> {
        match &self.report(slot)?.activity {
            Activity::Waiting(Hindrance::Dependency { service }) => {
                Some(Wait::Dependency { slot: slot.name.clone(), service: service.clone() })
            }
            Activity::Waiting(Hindrance::Engine) => Some(Wait::Engine),
            _ => None,
        }
    }

    pub(crate) fn holds_back(&self, state: &StackState, service: &ServiceName) -> bool {
        let is_held = |slot: &Slot| slot.current.is_some() && self.comeback_wait(slot).is_some();
        !state.slots.due_of(service, is_held).is_empty()
    }

    /// Whether some slot is still reported as it was before a reboot. In a cluster only that slot waits.
    pub(crate) fn awaits_engine(&self, state: &StackState) -> bool {
        let mut reports = self.astir(state).filter_map(|name| self.slots.get(name));
        self.nodes.is_alone() && reports.any(|report| report.activity == Activity::Waiting(Hindrance::Engine))
    }

    /// When the stack last began to come back. A service's deadlines count from there, if that is later.
    pub(crate) fn resumed_at(&self, state: &StackState) -> Timestamp {
        let astir = state.slots.names_astir().iter().filter_map(|name| self.slots.get(name)?.resumed_at);
        astir.chain(state.slots.resumed_at()).max().unwrap_or_default()
    }

    /// On every node of the slot but those that are lost, which nothing waits for.
    pub(crate) fn is_quiet(&self, slot: &Slot) -> bool {
        slot.nodes().all(|node| self.nodes.is_lost(node) || self.is_quiet_on(slot, node))
    }

    /// The node follows the slot's latest assignment, all that left the slot has ended, and no `remove` is owed.
    pub(crate) fn is_quiet_on(&self, slot: &Slot, node: NodeId) -> bool {
        let is_wanted = |instance: &Instance| !slot.stopped && slot.pins().any(|pin| pin.id == instance.pin);
        self.report_on(node, &slot.name).is_some_and(|report| {
            report.generation >= slot.generation
                && (slot.pins().any(|pin| pin.node == node) || report.is_vacant())
                && report.instances.iter().all(|instance| instance.end.is_some() || is_wanted(instance))
        })
    }
}
