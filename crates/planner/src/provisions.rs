//! Each node's share of what the stacks need, and which nodes have yet to be told.
//!
//! A node gets the launches and the images of the services that it runs. Of any other service, in any stack, it
//! gets an outline if that is on a network with one of those, so that an anchor can answer to its name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::container::{ContainerSpec, Image, Networking};
use model::node::Provision;
use model::spec::{Driver, Launch};
use model::{NodeId, ServiceName, StackName};

use crate::{StackState, provision};

/// For all stacks, since they may share a network.
#[derive(Default)]
pub struct Provisions {
    stacks: BTreeMap<StackName, Entry>,
    /// For each network, the stacks that are on it and the nodes where they are.
    users: BTreeMap<String, BTreeMap<StackName, BTreeSet<NodeId>>>,
}

struct Entry {
    needs: Needs,
    /// The only node, which gets everything.
    only: Option<NodeId>,
    runs: BTreeMap<NodeId, BTreeSet<ServiceName>>,
    told: BTreeMap<NodeId, Share>,
}

#[derive(PartialEq)]
struct Needs {
    whole: Provision,
    images: BTreeMap<ServiceName, BTreeSet<String>>,
    processes: BTreeSet<ServiceName>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    runs: BTreeSet<ServiceName>,
    networks: BTreeSet<String>,
}

impl Provisions {
    /// Returns what to send before the stack's assignments. `only` is the node of a cluster that has no other.
    pub fn update(&mut self, state: &StackState, only: Option<NodeId>) -> Vec<(NodeId, Provision)> {
        let (name, needs) = (&state.stack.name, Needs::of(state));
        let mut runs: BTreeMap<_, BTreeSet<_>> =
            only.map(|node| (node, BTreeSet::new())).into_iter().collect();
        for (service, node) in state.placed().filter(|_| only.is_none()) {
            runs.entry(node).or_default().insert(service.clone());
        }
        let before = self.stacks.remove(name);
        let is_new = before.as_ref().is_none_or(|before| before.needs != needs || before.only != only);
        if !is_new && before.as_ref().is_some_and(|before| before.runs == runs) {
            self.stacks.extend(before.map(|before| (name.clone(), before)));
            return Vec::new();
        }
        let neighbours = self.set_users(name, needs.users(&runs));
        let told = before.map(|before| before.told).unwrap_or_default();
        self.stacks.insert(name.clone(), Entry { needs, only, runs, told });
        // Theirs first, as one of them may make a network that this stack takes as external.
        let mut news: Vec<_> = neighbours.iter().flat_map(|other| self.news(other, false)).collect();
        news.extend(self.news(name, is_new));
        news
    }

    /// For a new link. `None` if the node needs nothing of the stack.
    pub fn of(&self, stack: &StackName, node: NodeId) -> Option<Provision> {
        let entry = self.stacks.get(stack)?;
        Some(entry.provision(entry.told.get(&node)?))
    }

    /// For a stack that is gone. Its last update has left nothing on any node.
    pub fn remove(&mut self, stack: &StackName) {
        if self.stacks.remove(stack).is_some() {
            self.set_users(stack, BTreeMap::new());
        }
    }

    /// Returns the other stacks for which that makes a difference.
    fn set_users(
        &mut self,
        stack: &StackName,
        mut users: BTreeMap<String, BTreeSet<NodeId>>,
    ) -> BTreeSet<StackName> {
        for network in users.keys() {
            self.users.entry(network.clone()).or_default();
        }
        let mut neighbours = BTreeSet::new();
        self.users.retain(|network, stacks| {
            let nodes = users.remove(network);
            if stacks.remove(stack) != nodes {
                neighbours.extend(stacks.keys().cloned());
            }
            stacks.extend(nodes.map(|nodes| (stack.clone(), nodes)));
            !stacks.is_empty()
        });
        neighbours
    }

    fn news(&mut self, stack: &StackName, is_new: bool) -> Vec<(NodeId, Provision)> {
        let Some(entry) = self.stacks.get_mut(stack) else { return Vec::new() };
        let share =
            |(node, runs): (&NodeId, &BTreeSet<_>)| (*node, Share { runs: runs.clone(), ..Share::default() });
        let mut shares: BTreeMap<_, _> = entry.runs.iter().map(share).collect();
        for network in
            entry.needs.whole.services.values().flat_map(|all| networks(all)).collect::<BTreeSet<_>>()
        {
            for node in self.users.get(network).into_iter().flat_map(BTreeMap::values).flatten() {
                shares.entry(*node).or_default().networks.insert(network.clone());
            }
        }
        let left = entry.told.keys().filter(|node| !shares.contains_key(node));
        let mut news: Vec<_> = left.map(|node| (*node, Provision::nothing(stack.clone()))).collect();
        let mut made = BTreeMap::new();
        for (node, share) in
            shares.iter().filter(|(node, share)| is_new || entry.told.get(node) != Some(share))
        {
            news.push((*node, made.entry(share).or_insert_with(|| entry.provision(share)).clone()));
        }
        entry.told = shares;
        news
    }
}

impl Needs {
    fn of(state: &StackState) -> Self {
        let mut needs = Self { whole: provision(state), images: BTreeMap::new(), processes: BTreeSet::new() };
        for (name, spec) in state.revisions.values().flat_map(|revision| &revision.spec.services) {
            for id in spec.launch.images().filter_map(|image| image.id.as_ref()) {
                needs.images.entry(name.clone()).or_default().insert(id.clone());
            }
            needs.processes.extend(spec.launch.container().is_none().then(|| name.clone()));
        }
        needs
    }

    fn users(&self, runs: &BTreeMap<NodeId, BTreeSet<ServiceName>>) -> BTreeMap<String, BTreeSet<NodeId>> {
        let mut users: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (service, launches) in &self.whole.services {
            let nodes = runs.iter().filter(|(_, runs)| runs.contains(service)).map(|(node, _)| *node);
            for network in networks(launches) {
                users.entry(network.clone()).or_default().extend(nodes.clone());
            }
        }
        users
    }
}

impl Entry {
    fn provision(&self, share: &Share) -> Provision {
        let Needs { whole, images, processes } = &self.needs;
        if self.only.is_some() {
            return whole.clone();
        }
        let mut provision = Provision::nothing(whole.stack.clone());
        for (service, launches) in &whole.services {
            let launches: Vec<_> = match share.runs.contains(service) {
                true => launches.clone(),
                false => launches.iter().filter_map(|launch| outline(launch, &share.networks)).collect(),
            };
            provision.services.extend((!launches.is_empty()).then(|| (service.clone(), launches)));
        }
        let own = share.runs.iter().filter_map(|service| images.get(service)).flatten();
        provision.images = own.filter(|id| whole.images.contains(*id)).cloned().collect();
        if !share.runs.is_disjoint(processes) {
            provision.called.clone_from(&whole.called);
        }
        provision
    }
}

fn networks(launches: &[Arc<Launch>]) -> impl Iterator<Item = &String> {
    let containers = launches.iter().filter_map(|launch| launch.container());
    containers.flat_map(ContainerSpec::attachments).map(|attachment| &attachment.network.name)
}

/// Its names and ports on these networks, and nothing else.
fn outline(launch: &Launch, networks: &BTreeSet<String>) -> Option<Arc<Launch>> {
    let container = launch.container()?;
    let shared = container.attachments().iter().filter(|on| networks.contains(&on.network.name));
    let attachments = Some(shared.cloned().collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    let bare = ContainerSpec {
        image: Image { name: String::new(), id: None, exposed: Vec::new() },
        name: container.name.clone(),
        settings: BTreeMap::new(),
        mounts: Vec::new(),
        files: Vec::new(),
        networking: Networking::Networks(attachments),
        joins: BTreeMap::new(),
        is_joined: false,
    };
    let (expose, completion) = (launch.named_ports().into_iter().collect(), launch.completion);
    Some(Launch { expose, completion, ..Launch::new(Driver::Docker(bare.into())) }.into())
}

#[cfg(test)]
mod tests;
