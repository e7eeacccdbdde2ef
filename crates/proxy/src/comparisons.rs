//! Keeps each trial's comparison from one table to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use model::routes::{Findings, Route, Routes, ServicePort};
use model::trial::TrialId;
use model::{InstanceId, NodeId, RevisionNumber};
use tokio::sync::Notify;

use crate::comparison::Comparison;

#[derive(Default)]
pub struct Comparisons {
    by_trial: HashMap<TrialId, Arc<Comparison>>,
    /// The instances on trial that get traffic. A reload changes the revision, and makes one cold again.
    warm: HashSet<(InstanceId, RevisionNumber)>,
    /// The same on other nodes, where only their number is known.
    warm_remotes: HashMap<(NodeId, ServicePort, RevisionNumber), u32>,
    pub withdrawals: Arc<Notify>,
}

impl Comparisons {
    /// Call it before the ports follow the table.
    pub fn apply(&mut self, table: &Routes) {
        let (mut warm, mut warm_remotes, mut routed) = (HashSet::new(), HashMap::new(), HashSet::new());
        for route in &table.routes {
            let Some(trial) = &route.trial else { continue };
            let new = || Comparison::new(trial, self.withdrawals.clone());
            let comparison = self.by_trial.entry(trial.id.clone()).or_insert_with(new);
            routed.insert(&trial.id);
            let share = trial.split.fraction(trial.capacity, trial.sides_of(route));
            let has_traffic =
                |is_canary| !route.is_preview && if is_canary { share > 0.0 } else { share < 1.0 };
            let mut is_cold = false;
            for backend in route.backends.iter().filter(|backend| has_traffic(trial.is_canary(backend))) {
                let instance = (backend.instance.clone(), backend.revision);
                is_cold |= !self.warm.contains(&instance);
                warm.insert(instance);
            }
            for remote in route.remotes.iter().filter(|remote| has_traffic(trial.is_remote_canary(remote))) {
                let key = (remote.node, remote.port.clone(), remote.revision);
                is_cold |= remote.ready > self.warm_remotes.get(&key).copied().unwrap_or(0);
                warm_remotes.insert(key, remote.ready);
            }
            if is_cold {
                comparison.warm_up();
            }
        }
        (self.warm, self.warm_remotes) = (warm, warm_remotes);
        self.by_trial.retain(|id, _| routed.contains(id) || table.trials.contains(id));
        table.withdrawn.iter().filter_map(|id| self.by_trial.get(id)).for_each(|each| each.withdraw());
    }

    pub fn of(&self, route: &Route) -> Option<Arc<Comparison>> {
        self.by_trial.get(&route.trial.as_ref()?.id).cloned()
    }

    pub fn is_withdrawn(&self, trial: &TrialId) -> bool {
        self.by_trial.get(trial).is_some_and(|comparison| comparison.is_withdrawn())
    }

    pub fn findings(&self) -> Vec<Findings> {
        self.by_trial.values().map(|comparison| comparison.findings()).collect()
    }
}
