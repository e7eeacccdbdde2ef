//! Has every node hold a stack's published ports. The nodes are asked outside the control loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::port::{BindCause, BindError, Listen};
use model::{NodeId, StackName};
use tokio::time::{Instant, timeout};

use crate::control::{Inbox, PATIENCE};
use crate::link::{LinkId, Task};
use crate::node::{ListenError, Node};
use crate::nodes::Nodes;

const EXPECTED_WITHIN: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// Among several nodes, where an address that a node lacks is no fault and may never come.
const LONGEST_RETRY: Duration = Duration::from_secs(16);

type Listens = Arc<BTreeSet<Listen>>;

#[derive(Default)]
pub(crate) struct Bindings {
    /// `None` until the stack's first pass.
    wanted: Option<Listens>,
    /// Those that have yet to be asked for what is wanted.
    owed: BTreeSet<NodeId>,
    /// A node gets one call at a time, so that the last one stands.
    calls: BTreeMap<NodeId, Task>,
    /// On which link each was last asked.
    asked: BTreeMap<NodeId, LinkId>,
    faults: BTreeMap<NodeId, Fault>,
    changed_at: Option<Instant>,
    retry_at: Option<Instant>,
    pause: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Among several nodes it holds the rest. Alone, it holds what it did before.
    Unbound(Vec<BindError>),
    Other(String),
}

/// What came of a call.
pub(crate) struct Bound {
    pub stack: StackName,
    pub link: LinkId,
    listens: Listens,
    fault: Option<Fault>,
}

impl Bindings {
    pub fn want(&mut self, wanted: BTreeSet<Listen>, nodes: &Nodes) {
        if self.wanted.as_deref() != Some(&wanted) {
            (self.wanted, self.owed, self.pause) = (Some(wanted.into()), nodes.heard().collect(), RETRY);
            self.faults.clear();
            self.changed_at = Some(Instant::now());
        }
    }

    pub fn wanted(&self) -> impl Iterator<Item = Listen> {
        self.wanted.iter().flat_map(|wanted| wanted.iter().copied())
    }

    /// The node's record or state has changed. It is asked once on each link, and again after it was silent.
    pub fn follow(&mut self, node: NodeId, nodes: &Nodes) {
        let link = nodes.link(node).map(|(link, _)| link);
        if link.is_some() && self.asked.get(&node) == link.as_ref() {
            return;
        }
        self.asked.remove(&node);
        self.calls.remove(&node);
        self.faults.remove(&node);
        match link.is_some() && self.wanted.is_some() {
            true => self.owed.insert(node),
            false => self.owed.remove(&node),
        };
    }

    /// Set for a moment after a change, while the answers are still to come.
    pub fn expected_by(&self) -> Option<Instant> {
        self.changed_at.map(|at| at + EXPECTED_WITHIN).filter(|&by| !self.is_settled() && Instant::now() < by)
    }

    /// Tries at once what has failed, so that a command is judged on what is true now.
    pub fn retry(&mut self) {
        self.owed.extend(self.faults.keys());
        self.retry_at = None;
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Makes the calls that are owed.
    pub fn call(&mut self, stack: &StackName, nodes: &Nodes, inbox: &Inbox) {
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            self.retry();
        }
        let Some(wanted) = &self.wanted else { return };
        let ids: Vec<_> = self.owed.extract_if(.., |id| !self.calls.contains_key(id)).collect();
        for (link, node) in ids.into_iter().filter_map(|id| nodes.link(id)) {
            let (node, stack, listens, inbox) = (node.clone(), stack.clone(), wanted.clone(), inbox.clone());
            let takes_part = nodes.are_several();
            let call = Task::spawn(async move {
                let late =
                    || Some(Fault::Other(format!("the ports of {stack} were not bound within {PATIENCE}")));
                let fault = timeout(PATIENCE.into(), bind(&*node, &stack, &listens, takes_part)).await;
                let fault = fault.unwrap_or_else(|_| late());
                inbox.post(move |control| control.bound(Bound { stack, link, listens, fault })).await;
            });
            self.calls.insert(link.node, call);
            self.asked.insert(link.node, link);
        }
    }

    pub fn take(&mut self, Bound { link, listens, fault, stack }: Bound, nodes: &Nodes) {
        if self.calls.remove(&link.node).is_none() || self.wanted.as_ref() != Some(&listens) {
            return;
        }
        let Some(fault) = fault else { return drop(self.faults.remove(&link.node)) };
        let before = self.faults.insert(link.node, fault.clone());
        if before.as_ref() != Some(&fault) && !(nodes.are_several() && fault.is_lack_of_address()) {
            tracing::warn!("{stack}: {}", nodes.about(link.node, &fault));
        }
        if self.retry_at.is_none() {
            self.retry_at = Some(Instant::now() + self.pause);
            if nodes.are_several() {
                self.pause = LONGEST_RETRY.min(2 * self.pause);
            }
        }
    }

    /// Whether every node that is heard has answered.
    pub fn is_settled(&self) -> bool {
        self.owed.is_empty() && self.calls.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.is_settled() && self.faults.is_empty()
    }

    pub fn is_done_on(&self, node: NodeId) -> bool {
        self.wanted.is_some()
            && !self.calls.contains_key(&node)
            && !self.owed.contains(&node)
            && !matches!(self.faults.get(&node), Some(Fault::Other(_)))
    }

    pub fn awaited(&self) -> impl Iterator<Item = NodeId> {
        self.owed.iter().filter(|id| !self.calls.contains_key(id)).chain(self.calls.keys()).copied()
    }

    /// The addresses that a node could not bind. One that is only some machines' is served by those.
    pub fn unbound(&self, nodes: &Nodes) -> Vec<(NodeId, &BindError)> {
        let errors = self.faults.iter().flat_map(|(&node, fault)| match fault {
            Fault::Unbound(errors) => errors.iter().map(|error| (node, error)).collect(),
            Fault::Other(_) => Vec::new(),
        });
        let (lacking, mut unbound): (Vec<_>, Vec<_>) =
            errors.partition(|(_, error)| error.cause == BindCause::NoSuchAddress);
        let mut by_address: BTreeMap<Listen, Vec<_>> = BTreeMap::new();
        lacking.into_iter().for_each(|lack| by_address.entry(lack.1.listen).or_default().push(lack));
        // A node that is silent may be the one that has it.
        unbound.extend(
            by_address.values().filter(|lacks| lacks.len() == nodes.all().len()).map(|lacks| lacks[0]),
        );
        unbound
    }

    /// The nodes that could not try.
    pub fn failed(&self) -> impl Iterator<Item = (NodeId, &str)> {
        self.faults.iter().filter_map(|(&node, fault)| match fault {
            Fault::Other(why) => Some((node, why.as_str())),
            Fault::Unbound(_) => None,
        })
    }

    pub fn problems(&self, nodes: &Nodes) -> Vec<String> {
        // An agent in a cluster tells of a port that it lacks by itself.
        let is_told =
            |node| nodes.are_several() && nodes.get(node).is_some_and(|member| member.problem.is_some());
        let unbound = self.unbound(nodes).into_iter().filter(|(node, _)| !is_told(*node));
        let unbound = unbound.map(|(node, error)| explain(nodes, node, error));
        unbound.chain(self.failed().map(|(node, why)| nodes.about(node, why))).collect()
    }
}

pub(crate) fn explain(nodes: &Nodes, node: NodeId, error: &BindError) -> String {
    match error.cause {
        BindCause::NoSuchAddress if nodes.are_several() => {
            format!("cannot listen on {}: no node has that address", error.listen)
        }
        _ => nodes.about(node, error),
    }
}

impl Fault {
    fn is_lack_of_address(&self) -> bool {
        matches!(self, Self::Unbound(errors) if errors.iter().all(|error| error.cause == BindCause::NoSuchAddress))
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unbound(errors) => errors.first().map_or(Ok(()), |error| error.fmt(f)),
            Self::Other(why) => why.fmt(f),
        }
    }
}

/// With `takes_part`, an address that fails does not keep the others closed.
async fn bind(node: &dyn Node, stack: &StackName, wanted: &Listens, takes_part: bool) -> Option<Fault> {
    let (mut listens, mut errors) = (BTreeSet::clone(wanted), Vec::new());
    loop {
        match node.listen(stack, listens.iter().copied().collect()).await {
            Ok(()) => return (!errors.is_empty()).then_some(Fault::Unbound(errors)),
            Err(ListenError::Other(why)) => return Some(Fault::Other(why)),
            Err(ListenError::Bind(error)) => {
                let goes_on = takes_part && listens.remove(&error.listen);
                errors.push(error);
                if !goes_on {
                    return Some(Fault::Unbound(errors));
                }
            }
        }
    }
}
