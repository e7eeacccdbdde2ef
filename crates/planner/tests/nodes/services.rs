//! The services that the tests deploy.

use std::sync::Arc;

use model::Millis;
use model::container::{ContainerSpec, Image, Networking};
use model::placement::Constraint;
use model::port::{Port, PortRange, Transport};
use model::spec::{Completion, Driver, Launch, ProcessSpec, ServiceSpec};

/// The release that exits at once.
pub const BAD: &str = "bad";

/// Start-first.
pub fn web(replicas: u32) -> ServiceSpec {
    let process =
        ProcessSpec { command: vec!["app".into()], bundle: None, working_dir: "/".into(), files: vec![] };
    let mut spec = ServiceSpec::new(Launch { expose: vec![80], ..Launch::new(Driver::Process(process)) });
    (spec.update.monitor, spec.rollback.monitor) = (Millis(300), Millis(300));
    ServiceSpec { replicas, ready_deadline: Millis::seconds(10), ..spec }
}

/// Stop-first.
pub fn worker(replicas: u32) -> ServiceSpec {
    web(replicas).launch(|launch| launch.expose.clear())
}

pub fn database(replicas: u32) -> ServiceSpec {
    web(replicas).launch(|launch| launch.data = true)
}

pub fn job() -> ServiceSpec {
    worker(1).launch(|launch| launch.completion = Completion::Required)
}

pub fn container(change: impl FnOnce(&mut ContainerSpec)) -> ServiceSpec {
    let mut container = ContainerSpec {
        image: Image { name: "app".into(), id: Some("app".into()), exposed: vec![] },
        name: None,
        settings: Default::default(),
        mounts: vec![],
        files: vec![],
        networking: Networking::Bridge,
        joins: Default::default(),
        is_joined: false,
    };
    change(&mut container);
    web(1).launch(|launch| launch.driver = Driver::Docker(container.into()))
}

pub trait Edit: Sized {
    fn with(self, change: impl FnOnce(&mut ServiceSpec)) -> ServiceSpec;

    fn launch(self, change: impl FnOnce(&mut Launch)) -> ServiceSpec {
        self.with(|spec| change(Arc::make_mut(&mut spec.launch)))
    }

    fn release(self, release: &str) -> ServiceSpec {
        self.launch(|launch| drop(launch.environment.insert("RELEASE".into(), release.into())))
    }

    fn only(self, key: &str, value: &str) -> ServiceSpec {
        let constraint = Constraint { key: key.into(), equal: true, value: value.into() };
        self.with(|spec| spec.placement.constraints = vec![constraint])
    }

    fn one_per_node(self) -> ServiceSpec {
        self.with(|spec| spec.placement.max_per_node = Some(1))
    }

    fn global(self) -> ServiceSpec {
        self.with(|spec| spec.placement.is_global = true)
    }

    fn host_port(self, port: u16, transport: Transport) -> ServiceSpec {
        let published = Some(PortRange { first: port, last: port });
        let port = Port {
            target: 80,
            host_ip: None,
            published,
            chosen: None,
            transport,
            host_mode: true,
            app_protocol: None,
        };
        self.launch(|launch| launch.ports.push(port))
    }
}

impl Edit for ServiceSpec {
    fn with(mut self, change: impl FnOnce(&mut ServiceSpec)) -> ServiceSpec {
        change(&mut self);
        self
    }
}
