//! Keeps what each node has reported of a slot, and the one report that all of them come to.

use std::collections::BTreeMap;

use model::activity::Activity;
use model::node::SlotReport;
use model::{NodeId, SlotName};

use crate::{Heard, StackState};

/// Whose word a slot's report is. A slot with no entry has only the first node's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    One(NodeId),
    Several(BTreeMap<NodeId, SlotReport>),
}

impl Heard {
    /// Takes out of a report what its node has no say in.
    pub fn admit(&self, state: &StackState, node: NodeId, mut report: SlotReport) -> Option<SlotReport> {
        let Some(slot) = state.slots.get(&report.key.slot) else { return Some(report) };
        // The same name, but with the text that its siblings share.
        report.key.slot = slot.name.clone();
        if self.nodes.0.len() > 1 {
            // One that is ahead may tell of what a lost store did, and only stops changes.
            if !slot.is_known_on(node) && !report.is_vacant() && report.generation <= slot.generation {
                return None;
            }
            let is_own = |id| slot.pins().all(|pin| pin.id != id || pin.node == node);
            report.pins.retain(|pin| is_own(pin.id));
            report.instances.retain(|instance| is_own(instance.pin));
        }
        Some(report)
    }

    pub fn hear(&mut self, node: NodeId, mut report: SlotReport) {
        report.instances.iter_mut().for_each(|instance| instance.node = node);
        let name = report.key.slot.clone();
        // Most often it replaces the only report, and to do that in place moves no other.
        if self.sources.get(&name).map_or(node.is_first(), |source| *source == Source::One(node))
            && let Some(known) = self.slots.get_mut(&name)
        {
            *known = report;
            return self.note_news(name);
        }
        let mut parts = self.take(&name);
        parts.insert(node, report);
        self.keep(name, parts);
    }

    /// The node has dropped its record of the slot.
    pub fn forget(&mut self, node: NodeId, slot: &SlotName) {
        let mut parts = self.take(slot);
        parts.remove(&node);
        self.keep(slot.clone(), parts);
    }

    /// For a node that is removed, or whose first report on a new link is about to be heard.
    pub fn forget_node(&mut self, node: NodeId) {
        let reported = self.slots.keys().filter(|name| self.report_on(node, name).is_some());
        for name in reported.cloned().collect::<Vec<_>>() {
            self.forget(node, &name);
        }
        self.node_as_of.remove(&node);
    }

    /// Each node's own report of a slot.
    pub fn reports(&self, slot: &SlotName) -> impl Iterator<Item = (NodeId, &SlotReport)> + use<'_> {
        let (one, several) = match self.sources.get(slot) {
            None => (Some(NodeId::FIRST), None),
            Some(Source::One(node)) => (Some(*node), None),
            Some(Source::Several(parts)) => (None, Some(parts)),
        };
        let several = several.into_iter().flatten().map(|(&node, report)| (node, report));
        one.zip(self.slots.get(slot)).into_iter().chain(several)
    }

    pub fn report_on(&self, node: NodeId, slot: &SlotName) -> Option<&SlotReport> {
        self.reports(slot).find(|(from, _)| *from == node).map(|(_, report)| report)
    }

    /// Each node's reports of the slots that are not at rest, for a pass that changes those as it goes.
    pub(crate) fn reports_astir(&self, state: &StackState) -> Vec<(NodeId, &SlotReport)> {
        state.slots.names_astir().iter().flat_map(|name| self.reports(name)).collect()
    }

    /// The records that nodes may now drop: of slots that the stack has dropped, or that left them long ago.
    pub fn to_forget<'a>(&'a self, state: &'a StackState) -> impl Iterator<Item = (NodeId, &'a SlotReport)> {
        self.astir(state).flat_map(|name| self.reports(name)).filter(|(node, report)| {
            report.is_vacant()
                && self.nodes.is_heard(*node)
                && state.slots.get(&report.key.slot).is_none_or(|slot| !slot.is_known_on(*node))
        })
    }

    fn note_news(&mut self, slot: SlotName) {
        if let Some(news) = &mut self.news {
            news.insert(slot);
        }
    }

    fn take(&mut self, slot: &SlotName) -> BTreeMap<NodeId, SlotReport> {
        self.note_news(slot.clone());
        let report = self.slots.remove(slot);
        let node = match self.sources.remove(slot) {
            Some(Source::Several(parts)) => return parts,
            Some(Source::One(node)) => node,
            None => NodeId::FIRST,
        };
        report.map(|report| (node, report)).into_iter().collect()
    }

    fn keep(&mut self, slot: SlotName, mut parts: BTreeMap<NodeId, SlotReport>) {
        if parts.len() > 1 {
            self.slots.extend(merge(&parts).map(|merged| (slot.clone(), merged)));
            self.sources.insert(slot, Source::Several(parts));
        } else if let Some((node, report)) = parts.pop_first() {
            self.sources.extend((!node.is_first()).then(|| (slot.clone(), Source::One(node))));
            self.slots.insert(slot, report);
        }
    }
}

/// The pins and instances of all nodes, with the hooks of the one that has the latest pin.
fn merge(parts: &BTreeMap<NodeId, SlotReport>) -> Option<SlotReport> {
    let lead = parts.values().max_by_key(|report| {
        let newest = report.pins.iter().map(|pin| pin.id).max();
        (newest.is_some(), report.generation, newest, report.activity != Activity::Idle)
    })?;
    let mut instances: Vec<_> = parts.values().flat_map(|report| &report.instances).cloned().collect();
    instances.sort_by_key(|instance| (instance.pin, instance.number));
    Some(SlotReport {
        key: lead.key.clone(),
        generation: parts.values().map(|report| report.generation).max()?,
        pins: parts.values().flat_map(|report| &report.pins).cloned().collect(),
        instances,
        activity: lead.activity.clone(),
        hooks: lead.hooks.clone(),
        resumed_at: lead.resumed_at,
    })
}
