//! Which launches a node may have the contents of.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use model::api::ApiError;
use model::cluster::NodeRecord;
use model::spec::Launch;
use model::{NodeId, SlotKey, SlotName, StackName};
use planner::StackState;

use crate::Manager;

/// A one-off is in no slot, so its node has the right only while it is being made.
pub(crate) struct Grant {
    pub node: NodeId,
    pub stack: StackName,
    pub launch: Arc<Launch>,
}

#[derive(Default)]
pub(crate) struct Grants(Mutex<Vec<Weak<Grant>>>);

impl Grants {
    /// It holds until the result is dropped.
    pub fn give(&self, grant: Grant) -> Arc<Grant> {
        let (grant, mut grants) = (Arc::new(grant), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        grants.retain(|earlier| earlier.strong_count() > 0);
        grants.push(Arc::downgrade(&grant));
        grant
    }

    fn of(&self, node: NodeId, stack: &StackName) -> Vec<Arc<Launch>> {
        let grants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let own = grants
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|grant| grant.node == node && grant.stack == *stack);
        own.map(|grant| grant.launch.clone()).collect()
    }
}

impl Manager {
    pub(super) async fn launches_for(
        &self,
        node: NodeId,
        slot: &SlotKey,
    ) -> Result<Vec<Arc<Launch>>, ApiError> {
        let (mut launches, key) = (self.supply.grants.of(node, &slot.stack), slot.clone());
        let of_slot = self.look(move |control| {
            let both = control.stacks.get(&key.stack).zip(control.nodes.get(node));
            Ok(both
                .map(|(tracked, member)| launches_of(&tracked.state, &member.record, &key.slot))
                .unwrap_or_default())
        });
        launches.extend(of_slot.await?);
        Ok(launches)
    }
}

/// Those of its own pins and, if it has one, what the service is moving to and the way back.
fn launches_of(state: &StackState, node: &NodeRecord, name: &SlotName) -> Vec<Arc<Launch>> {
    let spec = |revision| state.service(revision, &name.service);
    let pins = state.slots.get(name).into_iter().flat_map(|slot| slot.pins());
    let mut specs: Vec<_> =
        pins.filter(|pin| pin.node == node.id).filter_map(|pin| spec(pin.revision)).collect();
    if !specs.is_empty() {
        let ends = [&state.stack.targets, &state.stack.origins];
        let ends = ends.iter().filter_map(|end| spec(end.get(&name.service)?.revision));
        // A revision may bring a secret together with the constraint that is to keep it from this node.
        specs.extend(ends.filter(|spec| spec.placement.constraints.iter().all(|each| each.is_met_by(node))));
    }
    specs.into_iter().map(|spec| spec.launch.clone()).collect()
}
