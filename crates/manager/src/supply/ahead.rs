//! Sends new images to the nodes whose slots move first, before anything changes. Otherwise a stop-first slot
//! would be down for as long as its image travels, or for an image that its node cannot run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use model::api::{ApiError, ErrorKind};
use model::spec::Launch;
use model::{NodeId, SlotKey, StackName};
use planner::StackState;

use super::rights::Grant;
use crate::Manager;
use crate::node_checks::{Fitting, Launches};

/// Of each service. Later slots fetch while they wait for their turn.
const NODES: usize = 8;
/// A client waits 60 s for its answer. A download that takes longer goes on.
const WAITED_FOR: Duration = Duration::from_secs(30);

impl Manager {
    /// Fails only if a node never could run its image.
    pub(crate) async fn send_images_ahead(
        &self,
        stack: &StackName,
        forward: &Fitting,
    ) -> Result<(), ApiError> {
        let (name, launches) = (stack.clone(), forward.launches.clone());
        let due = self.look(move |control| {
            Ok(control
                .stacks
                .get(&name)
                .map(|tracked| first_to_move(&tracked.state, &launches))
                .unwrap_or_default())
        });
        let send = async |(node, slot, launch): (NodeId, SlotKey, Arc<Launch>)| {
            let host = forward.reach.heard.iter().find(|host| host.id == node)?;
            let body = serde_json::to_vec(&(&slot, &launch.container()?.image)).ok()?;
            let _grant = self.supply.grants.give(Grant { node, stack: stack.clone(), launch });
            let error =
                tokio::time::timeout(WAITED_FOR, host.call("fetch", body.into())).await.ok()?.err()?;
            let refusal = forward.reach.blame(host, error).about(&slot.slot.service, None);
            (refusal.kind == ErrorKind::Refused).then_some(refusal)
        };
        join_all(due.await?.into_iter().map(send)).await.into_iter().flatten().next().map_or(Ok(()), Err)
    }
}

/// `launches` are those that each node may get. A slot that has to leave its node needs nothing there.
fn first_to_move(
    state: &StackState,
    launches: &BTreeMap<NodeId, Launches>,
) -> Vec<(NodeId, SlotKey, Arc<Launch>)> {
    let (mut due, mut nodes) = (Vec::new(), BTreeMap::<_, Vec<NodeId>>::new());
    for (slot, pin) in state.slots.values().filter_map(|slot| Some((slot, slot.current?))) {
        let service = &slot.name.service;
        let next = launches.get(&pin.node).into_iter().flatten().find(|(name, _)| name == service);
        let (runs, nodes) = (state.service(pin.revision, service), nodes.entry(service).or_default());
        if let Some((_, launch)) = next
            && runs.is_none_or(|runs| runs.launch.code() != launch.code())
            && nodes.len() < NODES
            && !nodes.contains(&pin.node)
        {
            nodes.push(pin.node);
            due.push((
                pin.node,
                SlotKey { stack: state.stack.name.clone(), slot: slot.name.clone() },
                launch.clone(),
            ));
        }
    }
    due
}
