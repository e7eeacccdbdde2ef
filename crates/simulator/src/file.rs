//! Services as a file would give them, each with the way its code behaves.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use model::api::UpRequest;
use model::canary::{Canary, Check, CheckProbe, Step};
use model::container::FileMount;
use model::hook::{Hook, HookName, PreStart, UpdateStatus};
use model::policy::Order;
use model::port::{Port, PortRange, Transport};
use model::spec::{Completion, Condition, Driver, Launch, ProcessSpec, ReadyCheck, ServiceSpec, StackSpec};
use model::{Digest, Millis, ServiceName};

use crate::{Behaviour, Config, Script};

#[derive(Clone, Debug)]
pub struct Service {
    pub name: ServiceName,
    pub spec: ServiceSpec,
    pub behaviour: Behaviour,
    /// By the command of each hook.
    pub scripts: BTreeMap<Vec<String>, Script>,
}

/// A stack's or a service's name, from a literal.
pub fn name<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a valid name"))
}

/// A process with no port, which is ready as soon as it runs. Its release is `v1`.
pub fn worker(service: &str, replicas: u32) -> Service {
    let command = vec![service.to_owned(), "v1".to_owned()];
    let driver =
        Driver::Process(ProcessSpec { files: Vec::new(), command, bundle: None, working_dir: "/".into() });
    let spec = ServiceSpec { replicas, ..ServiceSpec::new(Launch::new(driver)) };
    Service { name: name(service), spec, behaviour: Behaviour::GOOD, scripts: BTreeMap::new() }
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

pub(crate) fn up_request(file: &[&Service], request: Option<String>) -> UpRequest {
    let services = file.iter().map(|service| (service.name.clone(), service.spec.clone())).collect();
    UpRequest {
        request,
        spec: StackSpec { services, stop_first_parallelism: 1 },
        services: Vec::new(),
        no_deps: false,
        force_recreate: false,
        remove_orphans: false,
        paused: false,
        stop_grace: None,
        files: Default::default(),
        engine: None,
        adopt: false,
        composed: Vec::new(),
        inactive: Vec::new(),
    }
}

pub(crate) fn check(name: &str, interval: Millis) -> Check {
    let probe = CheckProbe::Command(Hook::new(vec![name.to_owned()], Millis::seconds(60)));
    Check { name: name.to_owned(), probe, interval }
}

pub(crate) fn command(launch: &Launch) -> &[String] {
    let Driver::Process(process) = &launch.driver else { unreachable!("only processes are simulated") };
    &process.command
}

/// A simulated service has one at most.
pub(crate) fn config(launch: &Launch) -> Option<&Digest> {
    launch.files().first().map(|file| &file.content)
}

/// A service with hooks has a bundle that follows its release, so that a new release is an upgrade.
fn bundle_release(launch: &mut Launch) {
    let Driver::Process(process) = &mut launch.driver else { unreachable!("only processes are simulated") };
    let mut bytes = [0; 32];
    bytes.iter_mut().zip(process.command[1].bytes()).for_each(|(byte, letter)| *byte = letter);
    process.bundle = Some(Digest::from(bytes));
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
            if process.bundle.is_some() {
                bundle_release(launch);
            }
        });
        Self { behaviour, ..service }
    }

    /// Sets a hook. A step replaces the one of that number, or comes last; one of `pre_start` is the service's.
    pub fn hook(&self, name: HookName, script: Script) -> Self {
        fn set<T>(steps: &mut Vec<T>, index: usize, step: T) {
            match steps.get_mut(index) {
                Some(earlier) => *earlier = step,
                None => steps.push(step),
            }
        }
        let hook = script.hook(&name);
        let mut service = self.clone();
        service.scripts.insert(hook.command.clone(), script);
        service.launch(|launch| {
            bundle_release(launch);
            let hooks = &mut launch.hooks;
            match name {
                HookName::Install => hooks.install = Some(hook),
                HookName::Upgrade => hooks.upgrade = Some(hook),
                HookName::PreStart(index) => {
                    set(&mut hooks.pre_start, index, PreStart { hook, image: None, per_replica: false });
                }
                HookName::PostStart(index) => set(&mut hooks.post_start, index, hook),
                HookName::ConfigChanged => hooks.config_changed = Some(hook),
                HookName::UpdateStatus => {
                    hooks.update_status = Some(UpdateStatus { hook, interval: Millis::seconds(20) });
                }
                HookName::PreStop(index) => set(&mut hooks.pre_stop, index, hook),
                HookName::Remove => hooks.remove = Some(hook),
                HookName::Action(action) => drop(hooks.actions.insert(action, hook)),
            }
        })
    }

    pub fn per_replica(&self, step: usize) -> Self {
        self.launch(|launch| launch.hooks.pre_start[step].per_replica = true)
    }

    pub fn config(&self, version: u8, config: Config) -> Self {
        self.launch(|launch| {
            *launch.files_mut() = vec![FileMount {
                name: "site".to_owned(),
                is_secret: false,
                target: "site".to_owned(),
                content: config.digest(version),
                uid: None,
                gid: None,
                mode: 0o444,
            }];
        })
    }

    pub fn replicas(&self, replicas: u32) -> Self {
        self.with(|spec| spec.replicas = replicas)
    }

    pub fn stop_first(&self) -> Self {
        self.with(|spec| spec.update.order = Some(Order::StopFirst))
    }

    pub fn canary(&self, change: impl FnOnce(&mut Canary)) -> Self {
        self.with(|spec| change(spec.canary.get_or_insert_default()))
    }

    pub fn steps(&self, steps: &[Step]) -> Self {
        self.canary(|canary| canary.steps = steps.to_vec())
    }

    /// With a check, `smoke`, every 2 s.
    pub fn checked(&self) -> Self {
        self.canary(|canary| canary.checks = vec![check("smoke", Millis::seconds(2))])
    }

    pub fn no_canary(&self) -> Self {
        self.with(|spec| spec.canary = None)
    }

    pub fn after(&self, other: &str) -> Self {
        self.with(|spec| spec.depends_on.extend([(name(other), Condition::ServiceHealthy)]))
    }

    pub fn published(&self, port: u16) -> Self {
        self.launch(|launch| launch.ports[0].published = Some(PortRange { first: port, last: port }))
    }

    pub fn host_port(&self, port: u16) -> Self {
        self.published(port).launch(|launch| launch.ports[0].host_mode = true)
    }

    pub fn stateful(&self) -> Self {
        self.launch(|launch| launch.data = true)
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
