//! Turns routing tables into live ports and endpoints, keeping those that did not change.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use model::InstanceId;
use model::port::Listen;
use model::routes::Routes;
use model::traffic::{ServiceKey, ServiceTraffic};
use tls::IdentityFile;
use tokio::time::Instant;

use crate::Settings;
use crate::comparisons::Comparisons;
use crate::gauge::Gauge;
use crate::mesh::Mesh;
use crate::meter::Meters;
use crate::port::Port;

pub struct Table {
    settings: Arc<Settings>,
    generation: Option<u64>,
    ports: HashMap<Listen, Arc<Port>>,
    /// The ports that the table names. Another stays while it has a listener or a client.
    routed: HashSet<Listen>,
    meters: Meters,
    /// A gauge lives while its instance is routed or busy, so one that comes back finds its count.
    in_flight: HashMap<InstanceId, Weak<Gauge>>,
    mesh: Arc<Mesh>,
    pub comparisons: Comparisons,
}

impl Table {
    pub fn new(settings: Arc<Settings>, identity: IdentityFile) -> Self {
        Self {
            mesh: Arc::new(Mesh::new(settings.clone(), identity)),
            settings,
            generation: None,
            ports: HashMap::new(),
            routed: HashSet::new(),
            meters: Meters::default(),
            in_flight: HashMap::new(),
            comparisons: Comparisons::default(),
        }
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
        self.comparisons.apply(table);
        let (mesh, traffic_port) = (self.mesh.clone(), table.mesh.as_ref().map(|mesh| mesh.listen));
        mesh.apply(table.mesh.as_ref(), |instance| self.gauge(instance));
        if let Some(listen) = traffic_port {
            self.port(listen);
        }
        for route in &table.routes {
            let comparison = self.comparisons.of(route);
            let port = self.port(route.listen);
            // The routes that an earlier release has stored name no service.
            let of_backend = || {
                let key = &route.backends.first()?.instance.key;
                Some(ServiceKey::new(&key.stack, &key.slot.service))
            };
            if let Some(service) = route.service.clone().or_else(of_backend) {
                port.set_meter(self.meters.of(&service));
            }
            port.set_route(Some(route), comparison, Some(&mesh), |instance| self.gauge(instance));
        }
        self.routed = table.routes.iter().map(|route| route.listen).collect();
        for (listen, port) in &self.ports {
            port.set_mesh((Some(*listen) == traffic_port).then(|| mesh.clone()));
            if !self.routed.contains(listen) {
                port.set_route(None, None, None, |_| Arc::default());
            }
        }
        self.routed.extend(traffic_port);
        self.forget_unused();
        Ok(())
    }

    pub fn traffic(&mut self) -> Vec<ServiceTraffic> {
        self.forget_unused();
        self.meters.read()
    }

    fn forget_unused(&mut self) {
        self.ports.retain(|listen, port| self.routed.contains(listen) || Arc::strong_count(port) > 1);
        self.in_flight.retain(|_, gauge| gauge.strong_count() > 0);
        self.meters.forget_unused(Instant::now());
    }

    fn gauge(&mut self, instance: &InstanceId) -> Arc<Gauge> {
        self.in_flight(instance).unwrap_or_else(|| {
            let gauge = Arc::default();
            self.in_flight.insert(instance.clone(), Arc::downgrade(&gauge));
            gauge
        })
    }
}
