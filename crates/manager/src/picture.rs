//! What the planner is shown of the cluster, which all stacks share.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::StackName;
use planner::{Liveness, Load, StackState};

use crate::nodes::{Member, Nodes};

#[derive(Default)]
pub(crate) struct Picture {
    pub nodes: Arc<planner::Nodes>,
    /// Not kept for a machine that is alone.
    pub loads: Arc<BTreeMap<StackName, Arc<Load>>>,
    pub loads_have_changed: bool,
}

impl Picture {
    /// Call it when the stack's slots have changed.
    pub fn weigh(&mut self, state: &StackState) {
        if self.nodes.is_alone() {
            return;
        }
        let (name, load) = (&state.stack.name, planner::load(state));
        let load = Some(load).filter(|load| *load != Load::default());
        if self.loads.get(name).map(Arc::as_ref) != load.as_ref() {
            let loads = Arc::make_mut(&mut self.loads);
            match load {
                Some(load) => loads.insert(name.clone(), load.into()),
                None => loads.remove(name),
            };
            self.loads_have_changed = true;
        }
    }
}

impl Nodes {
    /// Nothing is decided at all while the only node is not heard, so what it last said stands.
    pub fn liveness(&self, member: &Member) -> Liveness {
        match member.is_heard() || !self.are_several() {
            true => Liveness::Heard,
            false if member.is_down() => Liveness::Down,
            false => Liveness::Silent,
        }
    }

    /// Call it when a node's record or state has changed.
    pub fn redraw<'a>(&mut self, stacks: impl Iterator<Item = &'a StackState>) {
        let was_alone = self.picture.nodes.is_alone();
        self.picture.nodes =
            Arc::new(self.all().map(|member| (member.record.clone(), self.liveness(member))).collect());
        if was_alone {
            stacks.for_each(|state| self.picture.weigh(state));
        }
    }
}
