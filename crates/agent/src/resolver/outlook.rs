//! A node's whole routing table: its own instances, those of other nodes, and the ways in for their proxies.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::directory::{Directory, Listing, Offer};
use model::port::Listen;
use model::routes::{Entrance, Remote, Route, ServicePort};
use model::traffic::ServiceKey;
use model::trial::Trial;
use model::{NodeId, RevisionNumber, ServiceName, StackName};

use super::SlotRecord;
use super::routes::{Callee, addressed_routes, callees, named_routes, ready_named_routes, routes, trials};

type Service<'a> = (&'a StackName, &'a ServiceName);

/// What a node knows of who serves what. On a machine that is alone the directory is empty.
pub struct Outlook<'a> {
    own: NodeId,
    directory: &'a Directory,
    slots: BTreeMap<Service<'a>, Vec<&'a SlotRecord>>,
}

impl<'a> Outlook<'a> {
    pub fn new(
        own: NodeId,
        directory: &'a Directory,
        records: impl IntoIterator<Item = &'a SlotRecord>,
    ) -> Self {
        let mut slots: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for record in records {
            let (stack, service) = (&record.key.stack, &record.key.slot.service);
            // Once a slot has left for another node, nobody brings its trial and its hold up to date here.
            if !(record.is_vacant() && directory.get(stack, service).is_some()) {
                slots.entry((stack, service)).or_default().push(record);
            }
        }
        Self { own, directory, slots }
    }

    fn records(&self) -> impl Iterator<Item = &'a SlotRecord> {
        self.slots.values().flatten().copied()
    }

    pub fn slots_of(&self, (stack, service): Service<'a>) -> &[&'a SlotRecord] {
        self.slots.get(&(stack, service)).map_or(&[], Vec::as_slice)
    }

    pub fn is_served_elsewhere(&self, (stack, service): Service) -> bool {
        self.directory.get(stack, service).is_some_and(|listing| listing.is_served_beyond(self.own))
    }

    /// The latest of each service that has one, whether or not it has a slot here.
    pub fn trials(&self) -> Vec<Arc<Trial>> {
        let mut all: BTreeMap<_, _> = trials(self.records())
            .into_iter()
            .map(|(service, trial)| (service, Some(trial.clone())))
            .collect();
        for (stack, service, listing) in self.directory.listings() {
            follow(all.entry((stack, service)).or_default(), listing);
        }
        all.into_values().flatten().collect()
    }

    /// Of published ports and previews, sorted by address.
    pub fn published(&self) -> Vec<Route> {
        let mut table: BTreeMap<_, _> = routes(self.records()).into_iter().map(|r| (r.listen, r)).collect();
        for (stack, service, listing) in self.directory.listings() {
            // With no instance here, the newest revision that runs anywhere says how the port is served.
            let mut offers: Vec<_> = listing.terms.offers.iter().rev().collect();
            offers.sort_by_cached_key(|(revision, _)| {
                !listing.nodes.values().any(|on| on.contains_key(revision))
            });
            for (revision, offer) in offers {
                for port in &offer.published {
                    let new =
                        || Route { trust: port.trust.clone(), ..Route::new(port.listen, port.protocol) };
                    let route = table.entry(port.listen).or_insert_with(new);
                    self.extend(route, (stack, service), port.target, |other, _| other == *revision);
                }
            }
        }
        for (stack, service, listing) in self.directory.listings() {
            let Some(trial) = &listing.terms.trial else { continue };
            let Some(port) = trial.preview.port else { continue };
            let offer = trial.revisions.iter().rev().find_map(|revision| listing.terms.offers.get(revision));
            let new = || Route {
                is_preview: true,
                trust: offer.map(|offer| offer.trust.clone()).unwrap_or_default(),
                ..Route::new(port.listen, offer.and_then(|offer| *offer.declared.get(&port.target)?))
            };
            let route = table.entry(port.listen).or_insert_with(new);
            if route.is_preview {
                self.extend(route, (stack, service), port.target, |other, _| {
                    trial.revisions.contains(&other)
                });
            }
        }
        table.into_values().collect()
    }

    /// Of containers' calls to a service's name, given the listener of each port.
    pub fn named(&self, service: Service<'a>, listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
        let slots = self.slots_of(service);
        let Some(listing) = self.directory.get(service.0, service.1) else {
            return self.called(named_routes(slots, listens), service, listens);
        };
        // Peers often need each other to become ready. But a planned replacement is worth waiting for.
        let takes_rising = listing.hold_until.is_none()
            && !listing.is_served_beyond(self.own)
            && slots.iter().all(|slot| slot.hold_until.is_none() && !slot.is_serving());
        let own =
            if takes_rising { named_routes(slots, listens) } else { ready_named_routes(slots, listens) };
        let mut table = self.called(own, service, listens);
        for remote in table.iter_mut().flat_map(|route| &mut route.remotes) {
            remote.takes_rising = takes_rising;
        }
        table
    }

    /// Of processes' calls to a service's addresses.
    pub fn addressed(&self, service: Service<'a>, listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
        self.called(addressed_routes(self.slots_of(service), listens), service, listens)
    }

    fn called(&self, mut table: Vec<Route>, service: Service, listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
        table.iter_mut().for_each(|route| route.service = Some(ServiceKey::new(service.0, service.1)));
        let Some(listing) = self.directory.get(service.0, service.1) else { return table };
        for (route, port) in table.iter_mut().zip(listens.keys()) {
            let newest =
                || listing.terms.offers.values().rev().find_map(|offer| offer.declared.get(port).copied());
            route.protocol = route.protocol.or_else(|| newest().flatten());
            self.extend(route, service, *port, |_, offer| offer.declared.contains_key(port));
        }
        table
    }

    /// Adds the service's hold, its trial, and the other nodes that have one of the `chosen` revisions.
    fn extend(
        &self,
        route: &mut Route,
        (stack, service): Service,
        target: u16,
        chosen: impl Fn(RevisionNumber, &Offer) -> bool,
    ) {
        let Some(listing) = self.directory.get(stack, service) else { return };
        route.service.get_or_insert_with(|| ServiceKey::new(stack, service));
        route.hold_until = route.hold_until.max(listing.hold_until);
        follow(&mut route.trial, listing);
        let port = ServicePort { stack: stack.clone(), service: service.clone(), target };
        for (&node, counts) in listing.nodes.iter().filter(|(node, _)| **node != self.own) {
            for (&revision, &ready) in counts {
                if listing.terms.offers.get(&revision).is_some_and(|offer| chosen(revision, offer)) {
                    route.remotes.push(Remote {
                        node,
                        port: port.clone(),
                        revision,
                        ready,
                        takes_rising: false,
                    });
                }
            }
        }
    }

    /// By which other nodes' proxies reach the instances here.
    pub fn entrances(&self) -> Vec<Entrance> {
        let mut entrances = Vec::new();
        for (&(stack, service), slots) in &self.slots {
            let launches = slots.iter().flat_map(|slot| slot.launches_in_use());
            let mut targets: Vec<_> = launches.flat_map(|(_, launch)| launch.declared_ports()).collect();
            targets.sort_unstable();
            targets.dedup();
            let rising: Vec<Callee> =
                slots.iter().flat_map(|slot| callees(slot)).filter(|c| !c.ready).collect();
            entrances.extend(targets.into_iter().map(|target| Entrance {
                port: ServicePort { stack: stack.clone(), service: service.clone(), target },
                backends: slots.iter().flat_map(|slot| slot.ready_backends(target)).collect(),
                rising: rising.iter().map(|callee| callee.backend(target)).collect(),
            }));
        }
        entrances
    }
}

/// A trial reaches a node by its slots and by the directory, and either may be ahead.
fn follow(trial: &mut Option<Arc<Trial>>, listing: &Listing) {
    if let Some(listed) = &listing.terms.trial
        && trial.as_ref().is_none_or(|own| listed.is_later_than(own))
    {
        *trial = Some(listed.clone());
    }
}
