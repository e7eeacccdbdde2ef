//! What a provision comes down to, in the form that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::ServiceName;
use model::container::{Resource, Source};
use model::node::Provision;
use model::spec::{Completion, Launch};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// By name on the engine.
    pub networks: BTreeMap<String, Network>,
    pub anchors: BTreeMap<ServiceName, Anchor>,
    pub images: BTreeSet<String>,
    /// Whether there is any container service, even one that needs none of the above.
    pub has_services: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub resource: Resource,
    /// The addresses that instances ask for.
    pub fixed: BTreeSet<IpAddr>,
    /// Whether some service's wanted launch is on it, and not only earlier ones.
    pub is_wanted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Anchor {
    /// For each of its networks, the service's name, its aliases and the names that Compose and Swarm would give it.
    pub names: BTreeMap<String, BTreeSet<String>>,
    pub ports: BTreeSet<u16>,
}

impl Needs {
    pub fn of(provision: &Provision) -> Self {
        let mut needs = Self { images: provision.images.clone(), ..Self::default() };
        let claimed = claimed_names(provision);
        for (service, launch, is_wanted) in launches(provision) {
            let Some(container) = launch.container() else { continue };
            needs.has_services = true;
            for attachment in container.attachments() {
                let resource = attachment.network.clone();
                let new = Network { resource, fixed: BTreeSet::new(), is_wanted };
                let network = needs.networks.entry(attachment.network.name.clone()).or_insert(new);
                network.fixed.extend(attachment.ipv4_address.map(IpAddr::from));
                network.fixed.extend(attachment.ipv6_address.map(IpAddr::from));
            }
            if provision.services[service].iter().all(|launch| launch.completion == Completion::Required) {
                continue;
            }
            for attachment in container.anchored() {
                let anchor = needs.anchors.entry(service.clone()).or_default();
                anchor.ports.extend(launch.named_ports());
                let names = anchor.names.entry(attachment.network.name.clone()).or_default();
                names.extend(attachment.aliases.iter().cloned().chain([service.to_string()]));
                let stack = &provision.stack;
                let customary = [format!("{stack}_{service}"), format!("{stack}-{service}-1")];
                names.extend(customary.into_iter().filter(|name| !claimed.contains(name.as_str())));
            }
        }
        needs
    }

    pub fn is_empty(&self) -> bool {
        !self.has_services && self.images.is_empty()
    }
}

/// The names that the file itself gives out, which no name of our making may share.
fn claimed_names(provision: &Provision) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for (service, launch, _) in launches(provision) {
        let Some(container) = launch.container() else { continue };
        let aliases = container.attachments().iter().flat_map(|attachment| &attachment.aliases);
        names.extend(aliases.chain(&container.name).map(String::as_str).chain([service.as_str()]));
    }
    names
}

/// The wanted launches come first, so that their word on a network or a volume counts.
fn launches(provision: &Provision) -> impl Iterator<Item = (&ServiceName, &Launch, bool)> {
    [true, false].into_iter().flat_map(move |is_wanted| {
        provision.services.iter().flat_map(move |(service, launches)| {
            let chosen = launches.iter().enumerate().filter(move |(index, _)| (*index == 0) == is_wanted);
            chosen.map(move |(_, launch)| (service, &**launch, is_wanted))
        })
    })
}

/// The named volumes of the wanted launches.
pub fn declared_volumes(provision: &Provision) -> impl Iterator<Item = &Resource> {
    launches(provision).filter(|(.., is_wanted)| *is_wanted).flat_map(|(_, launch, _)| named_volumes(launch))
}

pub fn named_volumes(launch: &Launch) -> impl Iterator<Item = &Resource> {
    launch.container().into_iter().flat_map(|container| &container.mounts).filter_map(|mount| {
        if let Source::Volume { volume, .. } = &mount.source { Some(volume) } else { None }
    })
}

/// Only the driver knows what such a name comes to.
pub fn is_template(name: &str) -> bool {
    name.contains("{{")
}
