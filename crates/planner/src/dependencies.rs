//! The order that `depends_on` gives to services.

use std::collections::{BTreeMap, BTreeSet};

use model::ServiceName;
use model::node::{Need, Prerequisites};
use model::spec::{Completion, Condition, ServiceSpec};

use crate::StackState;

/// Each service with those that it depends on.
pub(crate) struct Dependencies(BTreeMap<ServiceName, Vec<ServiceName>>);

impl Dependencies {
    pub fn new<'a>(services: impl IntoIterator<Item = (&'a ServiceName, &'a ServiceSpec)>) -> Self {
        let edges = |(name, spec): (&ServiceName, &ServiceSpec)| {
            (name.clone(), spec.depends_on.keys().cloned().collect())
        };
        Self(services.into_iter().map(edges).collect())
    }

    /// Dependencies first. A file has no cycle, but services from several revisions may: it is cut anywhere.
    pub fn order(&self) -> Vec<ServiceName> {
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        for name in self.0.keys() {
            self.visit(name, &mut seen, &mut order);
        }
        order
    }

    fn visit<'a>(
        &'a self,
        name: &'a ServiceName,
        seen: &mut BTreeSet<&'a ServiceName>,
        order: &mut Vec<ServiceName>,
    ) {
        if let Some(dependencies) = self.0.get(name)
            && seen.insert(name)
        {
            for dependency in dependencies {
                self.visit(dependency, seen, order);
            }
            order.push(name.clone());
        }
    }

    /// `roots` and all that they depend on.
    pub fn closure(&self, roots: &[ServiceName]) -> BTreeSet<ServiceName> {
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        for name in roots {
            self.visit(name, &mut seen, &mut found);
        }
        found.into_iter().collect()
    }

    /// For each of `sequence`, the earlier ones that it must follow: those that it depends on or that
    /// depend on it, directly or through services outside `sequence`. Only earlier ones, so no cycle.
    pub fn predecessors(&self, sequence: &[ServiceName]) -> BTreeMap<ServiceName, Vec<ServiceName>> {
        let position: BTreeMap<_, _> = sequence.iter().zip(0..).collect();
        let mut after: BTreeMap<ServiceName, Vec<ServiceName>> = BTreeMap::new();
        for (index, name) in sequence.iter().enumerate() {
            let (mut seen, mut open) = (BTreeSet::from([name]), vec![name]);
            while let Some(next) = open.pop() {
                for dependency in self.0.get(next).into_iter().flatten().filter(|d| seen.insert(*d)) {
                    match position.get(dependency) {
                        Some(&other) if other < index => {
                            after.entry(name.clone()).or_default().push(dependency.clone())
                        }
                        Some(_) => after.entry(dependency.clone()).or_default().push(name.clone()),
                        None => open.push(dependency),
                    }
                }
            }
        }
        after
    }
}

/// What the node needs to bring a service back in its turn.
pub(crate) fn prerequisites(state: &StackState, name: &ServiceName) -> Prerequisites {
    let Some(spec) = state.current_service(name) else { return Prerequisites::default() };
    let mut services = ancestors(state, name);
    // Two that waited for each other would never start. Only services of several revisions can form a cycle.
    if services.contains_key(name) {
        services.retain(|other, _| !ancestors(state, other).contains_key(name));
    }
    Prerequisites { services, patience: spec.ready_deadline }
}

/// Through every service, since one in between may be stopped or completed, and then waits for nothing.
fn ancestors(state: &StackState, name: &ServiceName) -> BTreeMap<ServiceName, Need> {
    let (mut found, mut open) = (BTreeMap::new(), vec![name]);
    while let Some(next) = open.pop() {
        for (other, &condition) in state.current_service(next).into_iter().flat_map(|spec| &spec.depends_on) {
            let Some(launch) = state.current_service(other).map(|spec| &spec.launch) else { continue };
            // As in a first deploy: a service with a healthcheck may need its dependents to pass it.
            let needs_start = condition == Condition::ServiceStarted
                && launch.healthcheck.is_some()
                && launch.completion != Completion::Required;
            let need = if needs_start { Need::Started } else { Need::Ready };
            let known = found.entry(other.clone()).or_insert_with(|| {
                open.push(other);
                need
            });
            *known = need.max(*known);
        }
    }
    found
}
