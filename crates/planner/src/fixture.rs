//! Stacks at rest on several nodes, for the tests of what those are told.

use std::sync::Arc;

use model::container::{Attachment, ContainerSpec, Image, Networking, Resource};
use model::slot::{Pin, Slot};
use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec, StackSpec};
use model::stack::{Revision, Target};
use model::{Generation, NodeId, RevisionNumber, SlotName, SlotNumber, Timestamp};

use crate::{Change, StackState};

pub const SECRET: &str = "hunter2";

fn launch(driver: Driver, expose: &[u16]) -> Launch {
    let environment = [("PASSWORD".to_owned(), SECRET.to_owned())].into();
    Launch { expose: expose.into(), environment, ..Launch::new(driver) }
}

pub fn process(expose: &[u16]) -> Launch {
    let spec =
        ProcessSpec { command: vec!["app".into()], bundle: None, working_dir: "/".into(), files: vec![] };
    launch(Driver::Process(spec), expose)
}

/// The image exposes port 80.
pub fn container(image: &str, networks: &[&str]) -> Launch {
    let attach = |name: &&str| Attachment {
        network: Resource { name: (*name).into(), key: (*name).into(), external: false, settings: ().into() },
        aliases: Vec::new(),
        links: Vec::new(),
        ipv4_address: None,
        ipv6_address: None,
    };
    let spec = ContainerSpec {
        image: Image { name: image.into(), id: Some(image.into()), exposed: vec![80] },
        name: None,
        settings: [("command".to_owned(), SECRET.into())].into(),
        mounts: Vec::new(),
        files: Vec::new(),
        networking: Networking::Networks(networks.iter().map(attach).collect()),
        joins: Default::default(),
        is_joined: false,
    };
    launch(Driver::Docker(spec.into()), &[])
}

pub fn slot(service: &str, number: u32, node: u32) -> Slot {
    let pin = Pin {
        id: Generation(1),
        revision: RevisionNumber(1),
        exclusive: false,
        completed: false,
        pre_start: Default::default(),
        reloads: false,
        node: NodeId(node),
    };
    let name = SlotName { service: service.parse().unwrap(), number: SlotNumber(number) };
    Slot { current: Some(pin), node: pin.node, ..Slot::vacant(name) }
}

/// Each service with the node of each of its slots.
pub fn stack<const N: usize>(name: &str, services: [(&str, Launch, &[u32]); N]) -> StackState {
    let (mut state, revision) = (StackState::new(name.parse().unwrap()), RevisionNumber(1));
    let mut spec = StackSpec { services: Default::default(), stop_first_parallelism: 1 };
    for (service, launch, nodes) in services {
        spec.services.insert(service.parse().unwrap(), ServiceSpec::new(launch));
        state
            .stack
            .targets
            .insert(service.parse().unwrap(), Target { revision, replicas: nodes.len() as u32 });
        (1..).zip(nodes).for_each(|(number, node)| state.apply(Change::Slot(slot(service, number, *node))));
    }
    state.apply(Change::Revision(Revision {
        number: revision,
        created_at: Timestamp(0),
        spec: Arc::new(spec),
    }));
    state
}
