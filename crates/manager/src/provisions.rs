//! Sends each node its share of what the stacks need, before the assignments that rely on it.

use std::collections::{BTreeMap, BTreeSet};

use model::node::{Provision, ToAgent};
use model::{NodeId, StackName};
use planner::{Provisions, StackState};

use crate::nodes::Nodes;

pub(crate) struct Provider {
    provisions: Provisions,
    /// The nodes that have yet to finish an earlier `down` of a stack, and are told nothing else of it till then.
    barred: BTreeMap<StackName, BTreeSet<NodeId>>,
}

impl Provider {
    /// It starts from every stack, as a node may need one's names only for the sake of another.
    pub fn new<'a>(states: impl Iterator<Item = &'a StackState>, nodes: &Nodes) -> Self {
        let mut provisions = Provisions::default();
        states.for_each(|state| drop(provisions.update(state, only(nodes))));
        Self { provisions, barred: BTreeMap::new() }
    }

    /// `untold` are the nodes that may have missed anything.
    pub fn tell(
        &mut self,
        state: &StackState,
        untold: &BTreeSet<NodeId>,
        barred: BTreeSet<NodeId>,
        nodes: &mut Nodes,
    ) {
        let name = &state.stack.name;
        self.barred.insert(name.clone(), barred);
        let mut news = self.provisions.update(state, only(nodes));
        news.retain(|(id, provision)| provision.stack != *name || !untold.contains(id));
        for &id in untold {
            let has_some = nodes.get(id).is_some_and(|member| member.provisioned.contains(name));
            let nothing = || has_some.then(|| Provision::nothing(name.clone()));
            news.extend(self.provisions.of(name, id).or_else(nothing).map(|provision| (id, provision)));
        }
        for (id, provision) in news {
            if self.barred.get(&provision.stack).is_none_or(|barred| !barred.contains(&id)) {
                nodes.send(id, ToAgent::Provide(provision));
            }
        }
    }

    pub fn forget(&mut self, stack: &StackName) {
        self.provisions.remove(stack);
        self.barred.remove(stack);
    }
}

fn only(nodes: &Nodes) -> Option<NodeId> {
    nodes.only().map(|member| member.record.id)
}
