//! This node's instances, as other nodes may reach them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use model::routes::{Mesh, Route, ServicePort};
use model::{InstanceId, RevisionNumber};
use tokio::time::Instant;

use super::wire::{Ask, Vacancy};
use crate::Settings;
use crate::gauge::Gauge;
use crate::lease::{Admission, Lease};
use crate::port::Port;
use crate::splitter;

/// A revision, and whether the instances are still rising.
type Group = (RevisionNumber, bool);

/// Each group is a port with no listener, no trial and no remote. So a request takes no second hop, and is not
/// counted again.
#[derive(Default)]
pub struct Entrances(HashMap<ServicePort, BTreeMap<Group, Arc<Port>>>);

impl Entrances {
    pub fn apply(
        &mut self,
        mesh: Option<&Mesh>,
        settings: &Arc<Settings>,
        mut gauge: impl FnMut(&InstanceId) -> Arc<Gauge>,
    ) {
        let mut routes = HashMap::new();
        if let Some(mesh) = mesh {
            for entrance in &mesh.entrances {
                for (backends, is_rising) in [(&entrance.backends, false), (&entrance.rising, true)] {
                    for backend in backends {
                        let route = routes.entry((&entrance.port, (backend.revision, is_rising)));
                        route.or_insert_with(|| Route::new(mesh.listen, None)).backends.push(backend.clone());
                    }
                }
            }
        }
        let mut leaving = std::mem::take(&mut self.0);
        for ((name, group), route) in routes {
            let kept = leaving.get_mut(name).and_then(|groups| groups.remove(&group));
            let port = kept.unwrap_or_else(|| Arc::new(Port::new(settings.clone())));
            port.set_route(Some(&route), None, None, &mut gauge);
            self.0.entry(name.clone()).or_default().insert(group, port);
        }
        for port in leaving.values().flat_map(BTreeMap::values) {
            port.set_route(None, None, None, &mut gauge);
        }
    }

    /// It never holds: the near proxy may know a better place.
    pub fn admit(&self, ask: &Ask) -> Option<(Arc<Port>, Lease)> {
        self.asked(ask).find_map(|port| match port.try_admit(splitter::Ask::Connection, Instant::now())? {
            Admission::Here(lease) => Some((port.clone(), lease)),
            Admission::There(_) => None,
        })
    }

    pub fn vacancy(&self, ask: &Ask) -> Vacancy {
        let groups = self.0.get(&ask.port).into_iter().flatten();
        let others = groups.filter(|((revision, is_rising), _)| *revision != ask.revision && !is_rising);
        let fullest = others.map(|((revision, _), port)| (port.reachable(), *revision)).max();
        Vacancy {
            ready: self.asked(ask).map(|port| port.reachable()).find(|&count| count > 0).unwrap_or(0),
            instead: fullest.filter(|&(count, _)| count > 0).map(|(_, revision)| revision),
        }
    }

    fn asked(&self, ask: &Ask) -> impl Iterator<Item = &Arc<Port>> {
        let wanted = (ask.revision, false)..=(ask.revision, ask.takes_rising);
        self.0.get(&ask.port).map(|groups| groups.range(wanted)).into_iter().flatten().map(|(_, port)| port)
    }
}
