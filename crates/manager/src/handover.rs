//! Has the node stop or start Compose's containers when the planner asks, and hands the planner the result.

use std::sync::Arc;
use std::time::Duration;

use model::StackName;
use model::adoption::{AdoptionPhase, ComposeProject, Handover};
use model::api::UpRequest;
use model::node::ToAgent;
use planner::{Heard, Proposal, StackState};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::sleep;

use crate::node::Node;
use crate::nodes::Nodes;
use crate::tracked::Tracked;

const CLEAR_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Nothing of it is stored: after a restart the planner asks again.
#[derive(Default)]
pub(crate) struct Errand {
    wanted: Option<Handover>,
    running: Option<(Handover, oneshot::Receiver<Result<(), String>>)>,
}

impl Errand {
    /// Call it once the pass is stored, and the node holds no more ports than that state calls for.
    pub fn want(&mut self, wanted: Option<Handover>, heard: &mut Heard) {
        (self.wanted, heard.handover) = (wanted, None);
    }

    pub fn start(&mut self, state: &StackState, nodes: &Nodes) {
        let (Some(handover), Some(adoption), None) =
            (self.wanted.take(), &state.stack.adoption, &self.running)
        else {
            return;
        };
        // No node joins during an adoption.
        let Some((_, node)) = nodes.only().and_then(|only| nodes.link(only.record.id)) else { return };
        let (answer, result) = oneshot::channel();
        self.running = Some((handover, result));
        let (node, stack, project) = (node.clone(), state.stack.name.clone(), adoption.project.clone());
        tokio::spawn(async move {
            let _ = answer.send(carry_out(&*node, &stack, handover, &project).await);
            // The pass that takes the result follows a report, like every other.
            node.send(ToAgent::Sync);
        });
    }

    /// Returns whether there is news for the planner.
    pub fn collect(&mut self, heard: &mut Heard) -> bool {
        let Some((handover, result)) = &mut self.running else { return false };
        match result.try_recv() {
            Err(TryRecvError::Empty) => return false,
            result => heard.handover = result.ok().map(|result| (*handover, result)),
        }
        self.running = None;
        true
    }
}

/// A one-off has the stack's volumes, so Compose's containers wait for it. It is ended, lest the site stay down.
async fn carry_out(
    node: &dyn Node,
    stack: &StackName,
    handover: Handover,
    project: &ComposeProject,
) -> Result<(), String> {
    let clear = async || {
        if handover == Handover::GiveBack
            && let Err(error) = node.remove_one_offs(stack.clone(), None).await
        {
            tracing::debug!("stack {stack}: {error}");
        }
    };
    clear().await;
    let handing_over = node.hand_over(stack, handover, project);
    // The engine may have been away, or another `run` on its way.
    let keep_clear = async {
        loop {
            sleep(CLEAR_AGAIN_AFTER).await;
            clear().await;
        }
    };
    tokio::select! {
        result = handing_over => result,
        never = keep_clear => never,
    }
}

impl Tracked {
    /// Binds the ports that Compose has just let go of. Without them, the adoption has failed.
    /// Returns whether the planner has anything to go on with.
    pub(crate) fn take_ports(&mut self, nodes: &Nodes) -> bool {
        self.heard.binding = None;
        if self.state.stack.adoption.as_ref().is_none_or(|adoption| adoption.phase != AdoptionPhase::Binding)
        {
            return true;
        }
        self.want_ports(nodes);
        let error = self.bindings.unbound(nodes).first().map(|(_, error)| error.to_string());
        let is_known = self.bindings.is_settled() && self.bindings.failed().next().is_none();
        self.heard.binding = is_known.then(|| error.map_or(Ok(()), Err));
        is_known
    }
}

/// The containers that may hold the stack's ports and names now, and that are not in its way for all that.
pub(crate) fn leaving<'a>(state: &'a StackState, proposal: &'a Proposal) -> Option<&'a ComposeProject> {
    let stored = state.stack.adoption.as_ref().filter(|adoption| adoption.is_handing_over());
    proposal.plan.adoption.as_ref().or(stored.map(|adoption| &adoption.project))
}

/// For `down`, which leaves the project to Compose if the adoption never succeeded.
pub(crate) fn farewell(state: &StackState) -> Vec<String> {
    let undone = state.latest_rollout().filter(|rollout| rollout.from.is_none() && rollout.goes_back());
    undone
        .map(|rollout| format!("the adoption was undone: {}", planner::summary(rollout)))
        .into_iter()
        .collect()
}

/// Where the file leaves a port's number open, clients know the one that Compose got.
pub(crate) fn keep_ports(request: &mut UpRequest) {
    for (name, service) in &mut request.spec.services {
        let containers = request.composed.iter().filter(|container| container.service == name.as_str());
        let mut held: Vec<_> = containers.flat_map(|container| &container.ports).collect();
        if held.is_empty() {
            continue;
        }
        let ports = &mut Arc::make_mut(&mut service.launch).ports;
        held.retain(|held| ports.iter().all(|port| port.host_port() != Some(held.host.port)));
        for port in ports.iter_mut().filter(|port| port.host_port().is_none()) {
            let fits = held.iter().position(|held| {
                (held.target, held.transport) == (port.target, port.transport)
                    && port.published.is_none_or(|range| (range.first..=range.last).contains(&held.host.port))
            });
            port.chosen = fits.map(|index| held.remove(index).host.port);
        }
    }
}
