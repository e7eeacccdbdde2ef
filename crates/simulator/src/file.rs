//! Services as a file would give them, each with the way its code behaves.

use std::str::FromStr;
use std::sync::Arc;

use model::policy::Order;
use model::port::{Port, PortRange, Transport};
use model::spec::{Completion, Condition, Driver, Launch, ProcessSpec, ReadyCheck, ServiceSpec};
use model::{Millis, ServiceName};

use crate::Behaviour;

#[derive(Clone, Debug)]
pub struct Service {
    pub name: ServiceName,
    pub spec: ServiceSpec,
    pub behaviour: Behaviour,
}

/// A stack's or a service's name, from a literal.
pub fn name<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a valid name"))
}

/// A process with no port, which is ready as soon as it runs. Its release is `v1`.
pub fn worker(service: &str, replicas: u32) -> Service {
    let command = vec![service.to_owned(), "v1".to_owned()];
    let driver = Driver::Process(ProcessSpec { command, bundle: None, working_dir: "/".into() });
    let spec = ServiceSpec { replicas, ..ServiceSpec::new(Launch::new(driver)) };
    Service { name: name(service), spec, behaviour: Behaviour::GOOD }
}

/// A process with a `ready` check, behind a port that the manager chooses.
pub fn server(service: &str, replicas: u32) -> Service {
    worker(service, replicas).launch(|launch| {
        launch.ready = Some(ReadyCheck { port: 80, http: Some("/health".to_owned()) });
        launch.ports.push(Port {
            target: 80,
            host_ip: None,
            published: None,
            chosen: None,
            transport: Transport::Tcp,
            host_mode: false,
            app_protocol: None,
        });
    })
}

pub fn job(service: &str) -> Service {
    worker(service, 1).launch(|launch| launch.completion = Completion::Required)
}

pub(crate) fn command(launch: &Launch) -> &[String] {
    let Driver::Process(process) = &launch.driver else { unreachable!("only processes are simulated") };
    &process.command
}

/// Each method gives a changed copy.
impl Service {
    pub fn with(&self, change: impl FnOnce(&mut ServiceSpec)) -> Self {
        let mut service = self.clone();
        change(&mut service.spec);
        service
    }

    pub fn launch(&self, change: impl FnOnce(&mut Launch)) -> Self {
        self.with(|spec| change(Arc::make_mut(&mut spec.launch)))
    }

    /// Other code. A world takes a release's behaviour from the first file that names it.
    pub fn release(&self, release: &str, behaviour: Behaviour) -> Self {
        let service = self.launch(|launch| {
            let Driver::Process(process) = &mut launch.driver else {
                unreachable!("only processes are simulated")
            };
            process.command[1] = release.to_owned();
        });
        Self { behaviour, ..service }
    }

    pub fn replicas(&self, replicas: u32) -> Self {
        self.with(|spec| spec.replicas = replicas)
    }

    pub fn stop_first(&self) -> Self {
        self.with(|spec| spec.update.order = Some(Order::StopFirst))
    }

    pub fn no_canary(&self) -> Self {
        self.with(|spec| spec.canary = false)
    }

    pub fn after(&self, other: &str) -> Self {
        self.with(|spec| spec.depends_on.extend([(name(other), Condition::ServiceHealthy)]))
    }

    pub fn published(&self, port: u16) -> Self {
        self.launch(|launch| launch.ports[0].published = Some(PortRange { first: port, last: port }))
    }

    /// A healthcheck in place of the `ready` check, so that an unhealthy instance is stopped.
    pub fn healthchecked(&self) -> Self {
        self.launch(|launch| {
            launch.ready = None;
            launch.healthcheck = Some(model::spec::Healthcheck {
                command: vec!["check".to_owned()],
                interval: Millis::seconds(1),
                timeout: Millis::seconds(1),
                retries: 3,
                start_period: Millis::ZERO,
            });
        })
    }
}
