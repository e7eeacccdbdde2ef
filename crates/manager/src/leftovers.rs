//! Finishes a `down` on a node that missed it.
//!
//! The stack may have been deployed again since, with its generations counted anew. So until this is over, the
//! planner hears nothing of the stack from that node, and the node nothing from the planner.

use std::collections::{BTreeMap, BTreeSet};

use model::instance::StopReason;
use model::node::{Assignment, Provision, SlotReport, ToAgent};
use model::stack::Removal;
use model::{Generation, NodeId, SlotName, StackName};

use crate::link::Task;
use crate::nodes::Nodes;

pub(crate) struct Leftovers {
    pub removal: Removal,
    pub slots: BTreeMap<SlotName, SlotReport>,
    told: Told,
}

/// On the node's present link.
#[derive(Default)]
struct Told {
    one_offs: Option<Task>,
    stopped: BTreeSet<SlotName>,
    forgotten: BTreeSet<SlotName>,
    provision: bool,
    data: bool,
    data_is_deleted: bool,
}

impl Leftovers {
    pub fn new(removal: Removal) -> Self {
        Self { removal, slots: BTreeMap::new(), told: Told::default() }
    }

    pub fn start_over(&mut self) {
        self.told = Told::default();
    }

    pub fn data_deleted(&mut self) {
        self.told.data_is_deleted = self.told.data;
    }

    /// Tells a node that is heard what comes next. Returns whether nothing is left on it.
    pub fn step(&mut self, stack: &StackName, id: NodeId, nodes: &mut Nodes) -> bool {
        let (Some((_, node)), Self { removal, slots, told }) = (nodes.link(id), self) else { return false };
        told.one_offs.get_or_insert_with(|| {
            let (node, stack, grace) = (node.clone(), stack.clone(), removal.stop_grace);
            Task::spawn(async move {
                if let Err(error) = node.remove_one_offs(stack.clone(), grace).await {
                    tracing::warn!("cannot remove the one-offs of {stack} on node {}: {error}", node.name());
                }
            })
        });
        let (mut stops, mut forget) = (Vec::new(), Vec::new());
        for (name, report) in slots.iter() {
            if !report.is_vacant() && told.stopped.insert(name.clone()) {
                stops.push(stop(report, *removal));
            } else if report.is_vacant() && told.forgotten.insert(name.clone()) {
                forget.push(report.key.clone());
            }
        }
        if !stops.is_empty() {
            nodes.send(id, ToAgent::Assign(stops));
        }
        if !forget.is_empty() {
            nodes.send(id, ToAgent::Forget(forget));
        }
        if !slots.is_empty() {
            return false;
        }
        if !std::mem::replace(&mut told.provision, true) {
            nodes.send(id, ToAgent::Provide(Provision::nothing(stack.clone())));
        }
        if nodes.get(id).is_some_and(|member| member.provisioned.contains(stack)) {
            return false;
        }
        if removal.volumes && !std::mem::replace(&mut told.data, true) {
            nodes.send(id, ToAgent::DeleteData(stack.clone()));
        }
        !removal.volumes || told.data_is_deleted
    }
}

fn stop(report: &SlotReport, removal: Removal) -> Assignment {
    Assignment {
        key: report.key.clone(),
        generation: Generation(report.generation.0.saturating_add(1)),
        pins: Vec::new(),
        stop_reason: StopReason::Removed,
        drain: None,
        stop_grace: removal.stop_grace,
        hold_until: None,
        is_removed: true,
        is_moving: true,
        is_judged: false,
        upcoming: None,
        trial: None,
        prerequisites: Default::default(),
    }
}
