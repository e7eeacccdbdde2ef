//! Who serves what: all that a node needs to send traffic to the others.
//!
//! Every node holds the same directory, so it has no environment value or secret. It names nodes and revisions
//! and never an instance, and so stays right when an agent restarts something with no manager about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::clients::Trust;
use crate::port::{AppProtocol, Listen};
use crate::spec::Launch;
use crate::trial::Trial;
use crate::{NodeId, RevisionNumber, ServiceName, StackName, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    /// None is empty.
    pub stacks: BTreeMap<StackName, Listings>,
}

/// A stack's services that have a port.
pub type Listings = BTreeMap<ServiceName, Arc<Listing>>;

/// How many instances of each revision a node has ready. With 0 it has a pin, and may have one by now.
pub type Counts = BTreeMap<RevisionNumber, u32>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub terms: Arc<Terms>,
    /// The latest of its slots'.
    pub hold_until: Option<Timestamp>,
    pub nodes: BTreeMap<NodeId, Counts>,
}

/// The part of a listing that seldom changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Of the revisions that run, are wanted, or are the way back.
    pub offers: BTreeMap<RevisionNumber, Offer>,
    pub trial: Option<Arc<Trial>>,
}

/// The ports of one revision of a service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    /// Every target that can be called, published or not.
    pub declared: BTreeMap<u16, Option<AppProtocol>>,
    pub published: Vec<Published>,
    /// Whom a preview port trusts.
    pub trust: Trust,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub listen: Listen,
    pub target: u16,
    pub protocol: Option<AppProtocol>,
    #[serde(default, skip_serializing_if = "Trust::is_default")]
    pub trust: Trust,
}

/// One message serves every node, so its times are not shifted: they count from `at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub at: Timestamp,
    /// In the first on a link. Every stack goes before the changes are made, except these.
    pub keeps_only: Option<BTreeSet<StackName>>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub stack: StackName,
    pub service: ServiceName,
    pub edit: Edit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Set(Arc<Listing>),
    /// Other nodes stay as they are, and one with no counts goes.
    Recount {
        hold_until: Option<Timestamp>,
        nodes: BTreeMap<NodeId, Counts>,
    },
    Remove,
}

impl Offer {
    pub fn of(launch: &Launch) -> Self {
        let published = launch.ports.iter().filter_map(|port| {
            let (target, protocol) = (port.target, port.app_protocol);
            Some(Published { listen: port.listen()?, target, protocol, trust: launch.clients.trust(target) })
        });
        Self {
            declared: launch.declared_ports().map(|port| (port, launch.protocol_of(port))).collect(),
            published: published.collect(),
            trust: Trust { proxies: launch.clients.trusted_proxies.clone(), expects_header: false },
        }
    }
}

impl Listing {
    /// The published ports, then the preview's.
    pub fn listens(&self) -> impl Iterator<Item = Listen> {
        let published = self.terms.offers.values().flat_map(|offer| &offer.published);
        let preview = self.terms.trial.as_ref().and_then(|trial| trial.preview.port);
        published.map(|port| port.listen).chain(preview.map(|port| port.listen))
    }

    pub fn is_served_beyond(&self, own: NodeId) -> bool {
        self.nodes.iter().any(|(node, counts)| *node != own && counts.values().any(|ready| *ready > 0))
    }

    fn edit_to(&self, next: &Arc<Self>) -> Option<Edit> {
        if self.terms != next.terms {
            return Some(Edit::Set(next.clone()));
        }
        let changed = next.nodes.iter().filter(|(node, counts)| self.nodes.get(node) != Some(counts));
        let mut nodes: BTreeMap<_, _> = changed.map(|(node, counts)| (*node, counts.clone())).collect();
        let gone = self.nodes.keys().filter(|node| !next.nodes.contains_key(node));
        nodes.extend(gone.map(|node| (*node, Counts::new())));
        (!nodes.is_empty() || self.hold_until != next.hold_until)
            .then_some(Edit::Recount { hold_until: next.hold_until, nodes })
    }
}

impl Directory {
    pub fn get(&self, stack: &StackName, service: &ServiceName) -> Option<&Listing> {
        self.stacks.get(stack)?.get(service).map(|listing| &**listing)
    }

    pub fn listings(&self) -> impl Iterator<Item = (&StackName, &ServiceName, &Arc<Listing>)> {
        self.stacks.iter().flat_map(|(stack, all)| all.iter().map(move |(name, each)| (stack, name, each)))
    }

    /// Returns what brings another directory along.
    pub fn replace(&mut self, stack: &StackName, listings: Listings) -> Vec<Change> {
        let before = self.stacks.remove(stack).unwrap_or_default();
        let gone = before.keys().filter(|service| !listings.contains_key(*service));
        let edited = listings.iter().filter_map(|(service, next)| match before.get(service) {
            Some(known) => Some((service, known.edit_to(next)?)),
            None => Some((service, Edit::Set(next.clone()))),
        });
        let changes = gone
            .map(|service| (service, Edit::Remove))
            .chain(edited)
            .map(|(service, edit)| Change { stack: stack.clone(), service: service.clone(), edit })
            .collect();
        if !listings.is_empty() {
            self.stacks.insert(stack.clone(), listings);
        }
        changes
    }

    /// For a new link. The node keeps what it has of the stacks that are `unknown` here.
    pub fn whole(&self, unknown: BTreeSet<StackName>, at: Timestamp) -> Update {
        let set = |(stack, service, listing): (&StackName, &ServiceName, &Arc<Listing>)| Change {
            stack: stack.clone(),
            service: service.clone(),
            edit: Edit::Set(listing.clone()),
        };
        Update { at, keeps_only: Some(unknown), changes: self.listings().map(set).collect() }
    }

    /// `now` is by the clock that the holds are to end on.
    pub fn apply(&mut self, update: &Update, now: Timestamp) {
        if let Some(kept) = &update.keeps_only {
            self.stacks.retain(|stack, _| kept.contains(stack));
        }
        let shift = |until: Option<Timestamp>| until.map(|until| now + until.since(update.at));
        for Change { stack, service, edit } in &update.changes {
            let listings = self.stacks.entry(stack.clone()).or_default();
            match edit {
                Edit::Set(listing) => {
                    let mut listing = listing.clone();
                    if listing.hold_until.is_some() {
                        Arc::make_mut(&mut listing).hold_until = shift(listing.hold_until);
                    }
                    listings.insert(service.clone(), listing);
                }
                Edit::Recount { hold_until, nodes } => {
                    if let Some(listing) = listings.get_mut(service).map(Arc::make_mut) {
                        listing.hold_until = shift(*hold_until);
                        for (node, counts) in nodes {
                            match counts.is_empty() {
                                true => listing.nodes.remove(node),
                                false => listing.nodes.insert(*node, counts.clone()),
                            };
                        }
                    }
                }
                Edit::Remove => drop(listings.remove(service)),
            }
            if listings.is_empty() {
                self.stacks.remove(stack);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listings(ready: &[(u32, u32)], hold_until: Option<u64>) -> Listings {
        let nodes = ready.iter().map(|&(node, count)| (NodeId(node), [(RevisionNumber(1), count)].into()));
        let listing =
            Listing { nodes: nodes.collect(), hold_until: hold_until.map(Timestamp), ..Listing::default() };
        [("web".parse().unwrap(), listing.into())].into()
    }

    fn sent(update: &Update) -> Update {
        serde_json::from_str(&serde_json::to_string(update).unwrap()).unwrap()
    }

    #[test]
    fn changes_name_only_the_nodes_that_differ_and_bring_a_copy_along() {
        let (mut own, mut copy, shop) = (Directory::default(), Directory::default(), "shop".parse().unwrap());
        let mut step = |next: Listings| {
            let update = Update { changes: own.replace(&shop, next), ..Update::default() };
            copy.apply(&sent(&update), update.at);
            assert_eq!(copy, own);
            update.changes.into_iter().map(|change| change.edit).collect::<Vec<_>>()
        };
        assert!(matches!(step(listings(&[(1, 2), (2, 2), (3, 2)], None))[..], [Edit::Set(_)]));
        assert_eq!(step(listings(&[(1, 2), (2, 2), (3, 2)], None)), []);
        let nodes = [(NodeId(2), [(RevisionNumber(1), 0)].into()), (NodeId(3), Counts::new())].into();
        assert_eq!(
            step(listings(&[(1, 2), (2, 0)], Some(9))),
            [Edit::Recount { hold_until: Some(Timestamp(9)), nodes }]
        );
        assert_eq!(step(Listings::new()), [Edit::Remove]);
    }

    #[test]
    fn a_whole_update_drops_all_but_unknown_stacks_and_holds_last_as_long_on_any_clock() {
        let [shop, gone, unknown]: [StackName; 3] = ["shop", "gone", "unknown"].map(|n| n.parse().unwrap());
        let (mut own, mut copy) = (Directory::default(), Directory::default());
        own.replace(&shop, listings(&[(1, 1)], Some(1_500)));
        copy.replace(&gone, listings(&[(2, 1)], None));
        copy.replace(&unknown, listings(&[(2, 1)], None));
        copy.apply(&sent(&own.whole([unknown.clone()].into(), Timestamp(1_000))), Timestamp(70_000));
        let expected = [(shop, listings(&[(1, 1)], Some(70_500))), (unknown, listings(&[(2, 1)], None))];
        assert_eq!(copy.stacks, expected.into());
    }
}
