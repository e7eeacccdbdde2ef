//! The nodes of the cluster, and which of them are heard.

use std::collections::BTreeMap;

use model::cluster::{Availability, NodeFacts, NodeRecord};
use model::{NodeId, NodeName};

/// It changes only with a record or a link, so all stacks can share one. A node that is not listed has been removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Nodes(pub BTreeMap<NodeId, NodeView>);

#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    pub record: NodeRecord,
    pub liveness: Liveness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It is linked, and its first report is in.
    Heard,
    /// Nothing is concluded about its slots.
    Silent,
    /// Silent since the cluster's timeout before [`NodeRecord::down_since`]. Its stateless slots are replaced.
    Down,
}

/// A machine that is alone.
impl Default for Nodes {
    fn default() -> Self {
        let name: NodeName = "local".parse().expect("the name is valid");
        Self::from_iter([(NodeRecord::alone(name, NodeFacts::default()), Liveness::Heard)])
    }
}

impl FromIterator<(NodeRecord, Liveness)> for Nodes {
    fn from_iter<T: IntoIterator<Item = (NodeRecord, Liveness)>>(nodes: T) -> Self {
        Self(nodes.into_iter().map(|(record, liveness)| (record.id, NodeView { record, liveness })).collect())
    }
}

impl Nodes {
    /// Whether this is one machine that has never been opened to others. It runs everything, fitting or not.
    pub fn is_alone(&self) -> bool {
        self.0.len() == 1 && self.record(NodeId::FIRST).is_some_and(|record| record.contact.is_none())
    }

    pub fn record(&self, node: NodeId) -> Option<&NodeRecord> {
        self.0.get(&node).map(|view| &view.record)
    }

    fn liveness(&self, node: NodeId) -> Option<Liveness> {
        self.0.get(&node).map(|view| view.liveness)
    }

    pub fn is_heard(&self, node: NodeId) -> bool {
        self.liveness(node) == Some(Liveness::Heard)
    }

    pub fn is_silent(&self, node: NodeId) -> bool {
        self.liveness(node) == Some(Liveness::Silent)
    }

    pub fn is_down(&self, node: NodeId) -> bool {
        self.liveness(node) == Some(Liveness::Down)
    }

    pub fn is_removed(&self, node: NodeId) -> bool {
        node != NodeId::NOWHERE && !self.0.contains_key(&node)
    }

    /// Down or removed.
    pub fn is_lost(&self, node: NodeId) -> bool {
        self.is_down(node) || self.is_removed(node)
    }

    pub fn is_drained(&self, node: NodeId) -> bool {
        self.record(node).is_some_and(|record| record.availability == Availability::Drain)
    }

    /// Whether a person has said that stateful slots may leave their data there behind.
    pub fn gives_up_data(&self, node: NodeId) -> bool {
        self.record(node).is_none_or(|record| record.moves_stateful && self.is_drained(node))
    }

    /// " (node b)" in a cluster, where it matters.
    pub(crate) fn aside(&self, node: NodeId) -> String {
        let record = self.record(node).filter(|_| !self.is_alone());
        record.map(|record| format!(" (node {})", record.name)).unwrap_or_default()
    }

    /// "node b", for a message.
    pub fn describe(&self, node: NodeId) -> String {
        self.record(node)
            .map_or_else(|| "a removed node".to_owned(), |record| format!("node {}", record.name))
    }
}
