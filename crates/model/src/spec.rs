//! A fully resolved stack: the content of a revision.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::canary::Canary;
use crate::clients::ClientAddresses;
use crate::container::{ContainerSpec, FileMount, Image};
use crate::external::ExternalFile;
use crate::hook::Hooks;
use crate::placement::Placement;
use crate::policy::{RestartPolicy, UpdatePolicy};
use crate::port::{AppProtocol, Port, Transport};
use crate::{Digest, Millis, RevisionNumber, ServiceName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackSpec {
    pub services: BTreeMap<ServiceName, ServiceSpec>,
    /// How many stop-first services may be replacing slots at once. 0 is no limit.
    pub stop_first_parallelism: u32,
}

/// A service. Only a change to `launch` replaces instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceSpec {
    pub launch: Arc<Launch>,
    pub replicas: u32,
    pub depends_on: BTreeMap<ServiceName, Condition>,
    pub update: UpdatePolicy,
    pub rollback: UpdatePolicy,
    /// Per instance, from when its slot is taken up.
    pub ready_deadline: Millis,
    /// For this service's part of a rollout.
    pub deadline: Option<Millis>,
    /// `None` is 30 s, or 5 s when no other instance is ready.
    pub drain: Option<Millis>,
    /// Instances that a rollout tries in a slot before the slot counts as failed. At least 1.
    pub max_attempts: u32,
    pub max_failed_slots: Option<u32>,
    pub keep_on_rollback: Option<bool>,
    /// `None` is `canary: false`.
    pub canary: Option<Canary>,
    /// Those of `depends_on` with `required: false`: this service starts even if they have failed.
    #[serde(default)]
    pub optional: BTreeSet<ServiceName>,
    /// Replacing one of these replaces this service too: `depends_on.restart`, and shared namespaces.
    #[serde(default)]
    pub restarts_with: BTreeSet<ServiceName>,
    /// Read-only bind-mounted files as they were when the launch was new, to tell drift by.
    #[serde(default)]
    pub bound_files: BTreeMap<PathBuf, Digest>,
    /// Those of the launch's files whose content the manager fills in.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub externals: BTreeSet<ExternalFile>,
    /// The file's names for those of its networks that it calls overlays. The launch has them as bridges.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overlays: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Placement::is_default")]
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    ServiceStarted,
    ServiceHealthy,
    ServiceCompletedSuccessfully,
}

/// Everything that is fixed for the life of an instance, but for what [`Launch::reloads_into`] lets change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub driver: Driver,
    pub environment: BTreeMap<String, String>,
    pub ports: Vec<Port>,
    /// The TCP ports of `expose`.
    pub expose: Vec<u16>,
    #[serde(default, skip_serializing_if = "ClientAddresses::is_default")]
    pub clients: ClientAddresses,
    pub ready: Option<ReadyCheck>,
    pub healthcheck: Option<Healthcheck>,
    pub restart: RestartPolicy,
    pub completion: Completion,
    pub stop_signal: i32,
    pub stop_grace: Millis,
    /// A durable folder per slot.
    pub data: bool,
    #[serde(default, skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
    /// Raised by `--force-recreate`, so that the launch differs. The manager sets it.
    #[serde(default)]
    pub recreated: u64,
    /// For each of `restarts_with`, the revision that brought its launch. The manager sets it.
    #[serde(default)]
    pub follows: BTreeMap<ServiceName, RevisionNumber>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    Process(ProcessSpec),
    Docker(Box<ContainerSpec>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessSpec {
    /// Never empty. The agent expands `$PORT` and `$PORT_<target>`, with or without braces.
    pub command: Vec<String>,
    /// A tar archive in the blob store.
    pub bundle: Option<Digest>,
    /// Relative to the bundle if there is one, else absolute.
    pub working_dir: PathBuf,
    /// Configs and secrets. Each target is relative to the instance's folder for its kind.
    #[serde(default)]
    pub files: Vec<FileMount>,
}

/// `x-rollwright.ready`. It decides whether an instance gets traffic, and never stops one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadyCheck {
    /// A target from `ports` or `expose`.
    pub port: u16,
    /// A path that must answer 200 to 399. `None` only connects.
    pub http: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Healthcheck {
    /// Never empty. `CMD-SHELL` is already `["/bin/sh", "-c", ..]`.
    pub command: Vec<String>,
    pub interval: Millis,
    pub timeout: Millis,
    pub retries: u32,
    pub start_period: Millis,
}

/// What exit code 0 means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Completion {
    /// A server: any exit is a failure.
    Never,
    /// Ready while it runs, and completed if it exits 0.
    Allowed,
    /// A job: it counts only once it has exited 0.
    Required,
}

impl ServiceSpec {
    /// One replica, with every default.
    pub fn new(launch: Launch) -> Self {
        Self {
            launch: Arc::new(launch),
            replicas: 1,
            depends_on: BTreeMap::new(),
            update: UpdatePolicy::default(),
            rollback: UpdatePolicy::default(),
            ready_deadline: Millis::seconds(300),
            deadline: None,
            drain: None,
            max_attempts: 1,
            max_failed_slots: None,
            keep_on_rollback: None,
            canary: Some(Canary::default()),
            optional: BTreeSet::new(),
            restarts_with: BTreeSet::new(),
            bound_files: BTreeMap::new(),
            externals: BTreeSet::new(),
            overlays: BTreeSet::new(),
            placement: Placement::default(),
        }
    }
}

impl Launch {
    /// A server with no ports, and every default.
    pub fn new(driver: Driver) -> Self {
        Self {
            driver,
            environment: BTreeMap::new(),
            ports: Vec::new(),
            expose: Vec::new(),
            clients: ClientAddresses::default(),
            ready: None,
            healthcheck: None,
            restart: RestartPolicy::default(),
            completion: Completion::Never,
            stop_signal: 15,
            stop_grace: Millis::seconds(10),
            data: false,
            hooks: Hooks::default(),
            recreated: 0,
            follows: BTreeMap::new(),
        }
    }

    /// The TCP targets of `ports`, then of `expose`. One may come twice.
    pub fn tcp_targets(&self) -> impl Iterator<Item = u16> {
        let published = self.ports.iter().filter(|port| port.transport == Transport::Tcp);
        published.map(|port| port.target).chain(self.expose.iter().copied())
    }

    pub fn container(&self) -> Option<&ContainerSpec> {
        match &self.driver {
            Driver::Docker(container) => Some(container),
            Driver::Process(_) => None,
        }
    }

    /// The TCP ports on which calls to the service's name go through the proxy.
    pub fn named_ports(&self) -> BTreeSet<u16> {
        let anchored = self.container().filter(|container| container.anchored().next().is_some());
        anchored
            .iter()
            .flat_map(|container| self.tcp_targets().chain(container.image.exposed.iter().copied()))
            .collect()
    }

    /// The TCP ports on which other services can call it, from any node. One may come twice.
    pub fn declared_ports(&self) -> impl Iterator<Item = u16> {
        self.tcp_targets().chain(self.named_ports())
    }

    pub fn protocol_of(&self, target: u16) -> Option<AppProtocol> {
        self.ports.iter().filter(|port| port.target == target).find_map(|port| port.app_protocol)
    }

    pub fn is_stateful(&self) -> bool {
        self.data || self.container().is_some_and(ContainerSpec::is_stateful)
    }

    /// Why two instances cannot run side by side on a node, if they cannot.
    pub fn exclusive_because(&self) -> Option<String> {
        if let Some(reason) = self.container().and_then(ContainerSpec::exclusive_because) {
            return Some(reason.to_owned());
        }
        let port = self.ports.iter().find(|port| !port.is_proxied())?;
        let kind = if port.transport == Transport::Udp { "UDP" } else { "host-mode" };
        Some(format!(
            "only one instance at a time can hold {kind} port {}",
            port.host_port().unwrap_or(port.target)
        ))
    }

    pub fn bundle(&self) -> Option<&Digest> {
        match &self.driver {
            Driver::Process(process) => process.bundle.as_ref(),
            Driver::Docker(_) => None,
        }
    }

    /// The image's id or the bundle's digest. A change of it calls for the `upgrade` hook.
    pub fn code(&self) -> Option<&str> {
        match &self.driver {
            Driver::Process(process) => process.bundle.as_ref().map(Digest::as_str),
            Driver::Docker(container) => container.image.id.as_deref(),
        }
    }

    /// Its own image, then those of its `pre_start` steps.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let steps = self.hooks.pre_start.iter().filter_map(|step| step.image.as_ref());
        self.container().map(|container| &container.image).into_iter().chain(steps)
    }

    /// Configs and secrets.
    pub fn files(&self) -> &[FileMount] {
        match &self.driver {
            Driver::Process(process) => &process.files,
            Driver::Docker(container) => &container.files,
        }
    }

    pub fn files_mut(&mut self) -> &mut Vec<FileMount> {
        match &mut self.driver {
            Driver::Process(process) => &mut process.files,
            Driver::Docker(container) => &mut container.files,
        }
    }

    /// Every blob that an instance needs.
    pub fn blobs(&self) -> impl Iterator<Item = &Digest> {
        self.files().iter().map(|file| &file.content).chain(self.bundle())
    }

    pub fn has_same_file_contents(&self, other: &Self) -> bool {
        self.files().iter().map(|file| &file.content).eq(other.files().iter().map(|file| &file.content))
    }

    /// Whether a running instance can go on under `next`. They may differ in whom the proxy trusts, in the
    /// hooks that play no part in a start and, if `next` has a `config_changed` hook, in what their configs
    /// and secrets hold.
    pub fn reloads_into(&self, next: &Self) -> bool {
        let Hooks { pre_start, post_start, .. } = self.hooks.clone();
        let mut reloaded =
            Self { hooks: Hooks { pre_start, post_start, ..next.hooks.clone() }, ..self.clone() };
        reloaded.clients = ClientAddresses { send: self.clients.send.clone(), ..next.clients.clone() };
        for (file, wanted) in reloaded.files_mut().iter_mut().zip(next.files()) {
            file.name.clone_from(&wanted.name);
            if next.hooks.config_changed.is_some() {
                file.content.clone_from(&wanted.content);
            }
        }
        reloaded == *next
    }
}
