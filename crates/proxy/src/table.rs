//! Turns routing tables into live ports and endpoints, keeping those that did not change.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use model::InstanceId;
use model::port::Listen;
use model::routes::Routes;

use crate::Settings;
use crate::gauge::Gauge;
use crate::port::Port;

pub struct Table {
    settings: Arc<Settings>,
    generation: Option<u64>,
    ports: HashMap<Listen, Arc<Port>>,
    /// A gauge lives while its instance is routed or busy, so one that comes back finds its count.
    in_flight: HashMap<InstanceId, Weak<Gauge>>,
}

impl Table {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, generation: None, ports: HashMap::new(), in_flight: HashMap::new() }
    }

    pub fn port(&mut self, listen: Listen) -> Arc<Port> {
        self.ports.entry(listen).or_insert_with(|| Arc::new(Port::new(self.settings.clone()))).clone()
    }

    pub fn in_flight(&self, instance: &InstanceId) -> Option<Arc<Gauge>> {
        self.in_flight.get(instance)?.upgrade()
    }

    pub fn apply(&mut self, table: &Routes) -> Result<(), String> {
        if let Some(newer) = self.generation.filter(|&current| current > table.generation) {
            return Err(format!("routes of generation {} are older than {newer}", table.generation));
        }
        self.generation = Some(table.generation);
        for route in &table.routes {
            self.port(route.listen).set_route(Some(route), |instance| self.gauge(instance));
        }
        let routed: HashSet<Listen> = table.routes.iter().map(|route| route.listen).collect();
        self.ports.retain(|listen, port| {
            if !routed.contains(listen) {
                port.set_route(None, |_| Arc::default());
            }
            routed.contains(listen) || Arc::strong_count(port) > 1
        });
        self.in_flight.retain(|_, gauge| gauge.strong_count() > 0);
        Ok(())
    }

    fn gauge(&mut self, instance: &InstanceId) -> Arc<Gauge> {
        self.in_flight(instance).unwrap_or_else(|| {
            let gauge = Arc::default();
            self.in_flight.insert(instance.clone(), Arc::downgrade(&gauge));
            gauge
        })
    }
}
