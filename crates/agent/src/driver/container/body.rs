//! What the engine is asked for to make an instance's container. It has no I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use docker::{anonymous_volume, labels};
use model::container::{Attachment, ContainerSpec, Mount, Namespace, Networking, Resource, Source};
use model::port::Transport;
use model::{InstanceId, SlotKey, SlotName, SlotNumber, traefik};
use serde_json::{Map, Value, json};

use super::template::{Fields, Machine, stable_id};
use crate::driver::Target;

/// A label: the ids of the containers of ours whose namespaces it enters, with spaces between.
pub const JOINS: &str = "rollwright.joins";
/// A label: tells whether a container that was made earlier is the one that we would make now.
pub const FINGERPRINT: &str = "rollwright.fingerprint";
const PROPAGATIONS: [&str; 6] = ["shared", "rshared", "slave", "rslave", "private", "rprivate"];

pub struct Inputs<'a> {
    pub target: &'a Target,
    pub spec: &'a ContainerSpec,
    pub owner: &'a str,
    pub data_dir: &'a Path,
    pub machine: &'a Machine,
    /// The container behind each of the spec's `joins`.
    pub joined: &'a BTreeMap<Namespace, String>,
    /// Configs and secrets: a file on the host, and its place in the container.
    pub files: &'a [(PathBuf, String)],
    /// Anonymous volumes from Compose, by the names that ours would have.
    pub inherited: &'a BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct Blueprint {
    pub name: String,
    pub body: Value,
    pub fingerprint: String,
    /// The endpoints on all networks but the first, since API 1.41 takes only one with the body.
    pub networks: Vec<(String, Value)>,
    /// Those that the stack's provision cannot know by name.
    pub volumes: Vec<Resource>,
    /// Bind sources that the engine would make, though the file forbids that.
    pub must_exist: Vec<String>,
    /// Bind sources that the engine would not make, though the file asks for that.
    pub to_create: Vec<String>,
}

impl Blueprint {
    pub fn draw(inputs: &Inputs) -> Self {
        let Inputs { target, spec, owner, machine, .. } = *inputs;
        let name = spec.name.clone().unwrap_or_else(|| target.id.to_string());
        let mut plan = Self { name, body: json!({}), ..Self::default() };
        spec.settings.values().for_each(|part| plan.add(part.clone()));
        if target.id.hook_number().is_some() {
            // A proxy that finds its backends by their labels must not find a hook.
            plan.body["Labels"] = json!({ traefik::ENABLE: "false" });
        } else if traefik::Labels::of(spec).is_some() {
            plan.name_for_traefik(&target.id.key);
        }
        let fields = fields_of(&target.id, spec, owner, machine);
        if let Some(hostname) = plan.body["Hostname"].as_str() {
            plan.add(json!({ "Hostname": fields.expand(hostname) }));
        }
        plan.add(basics(inputs, &fields));
        plan.add_networks(inputs);
        spec.mounts.iter().for_each(|mount| plan.add_mount(mount, &fields, inputs.inherited));
        for (source, place) in inputs.files {
            let source = source.to_string_lossy();
            plan.mount(json!({ "Type": "bind", "Source": source, "Target": place, "ReadOnly": true }));
        }
        let whole = json!([plan.name, plan.body, plan.networks, spec.files]).to_string();
        plan.fingerprint = stable_id(&[&whole], 32);
        plan.add(json!({ "Labels": { FINGERPRINT: plan.fingerprint } }));
        plan
    }

    fn add(&mut self, part: Value) {
        merge(&mut self.body, part);
    }

    /// Without Compose's two labels Traefik takes each container for a service of its own, and drops a router
    /// that two of them share. Compose 2 and later only act on containers that have a `config-hash` too.
    fn name_for_traefik(&mut self, key: &SlotKey) {
        for (label, value) in [("project", key.stack.as_str()), ("service", key.slot.service.as_str())] {
            let label = &mut self.body["Labels"][format!("com.docker.compose.{label}")];
            if label.is_null() {
                *label = value.into();
            }
        }
    }

    fn mount(&mut self, mount: Value) {
        self.add(json!({ "HostConfig": { "Mounts": [mount] } }));
    }

    fn add_networks(&mut self, inputs: &Inputs) {
        let mode = match &inputs.spec.networking {
            Networking::Networks(attachments) => attachments.first().map(|first| first.network.name.clone()),
            Networking::Bridge => Some("bridge".into()),
            Networking::Host => Some("host".into()),
            Networking::None => Some("none".into()),
            Networking::Container(name) => Some(format!("container:{name}")),
            Networking::Joined => None,
        };
        self.add(json!({ "HostConfig": { "NetworkMode": mode } }));
        for (namespace, container) in inputs.joined {
            let field = match namespace {
                Namespace::Network => "NetworkMode",
                Namespace::Pid => "PidMode",
                Namespace::Ipc => "IpcMode",
            };
            self.add(json!({ "HostConfig": { field: format!("container:{container}") } }));
        }
        for (index, attachment) in inputs.spec.attachments().iter().enumerate() {
            let network = attachment.network.name.clone();
            let endpoint = match inputs.target.id.hook_number() {
                // It has none of the service's names and addresses, and may call the service by them.
                Some(_) => json!({ "Links": attachment.links }),
                None => endpoint(attachment, &self.name, &inputs.target.id.key),
            };
            if index == 0 {
                self.add(json!({ "NetworkingConfig": { "EndpointsConfig": { network: endpoint } } }));
            } else {
                self.networks.push((network, endpoint));
            }
        }
        if matches!(inputs.spec.networking, Networking::Networks(_) | Networking::Bridge) {
            self.add_ports(inputs.target);
        }
    }

    fn add_ports(&mut self, target: &Target) {
        for port in target.launch.tcp_targets() {
            self.add(json!({ "ExposedPorts": { format!("{port}/tcp"): {} } }));
        }
        for port in target.launch.ports.iter().filter(|port| !port.is_proxied()) {
            let key =
                format!("{}/{}", port.target, if port.transport == Transport::Udp { "udp" } else { "tcp" });
            let range = port.published.map(|range| format!("{}-{}", range.first, range.last));
            let binding = json!({
                "HostIp": port.host_ip.map(|ip| ip.to_string()).unwrap_or_default(),
                "HostPort": port.host_port().map(|port| port.to_string()).or(range).unwrap_or_default(),
            });
            self.add(json!({ "ExposedPorts": { &key: {} }, "HostConfig": { "PortBindings": { &key: [binding] } } }));
        }
    }

    fn add_mount(&mut self, mount: &Mount, fields: &Fields, inherited: &BTreeMap<String, String>) {
        let (name, no_copy) = match &mount.source {
            Source::Bind { path, create, options, .. } => {
                return self.add_bind(mount, fields.expand(&path.to_string_lossy()), *create, options);
            }
            Source::Volume { volume, no_copy } => {
                let name = fields.expand(&volume.name);
                if name != volume.name {
                    self.volumes.push(Resource { name: name.clone(), ..volume.clone() });
                }
                (name, no_copy)
            }
            Source::Anonymous { owner, no_copy } => {
                let mut key = fields.id.key.clone();
                if let Some(service) = owner.clone() {
                    key.slot = SlotName { service, number: SlotNumber(1) };
                }
                let name = anonymous_volume(&key, &mount.target);
                let name = inherited.get(&name).cloned().unwrap_or(name);
                let volume =
                    Resource { name: name.clone(), key: name.clone(), external: false, settings: json!({}) };
                self.volumes.push(volume);
                (name, no_copy)
            }
        };
        self.mount(json!({
            "Type": "volume", "Source": name, "Target": mount.target, "ReadOnly": mount.read_only,
            "VolumeOptions": { "NoCopy": no_copy },
        }));
    }

    /// Only `Binds` makes a missing source and takes SELinux options, and only `Mounts` takes any path.
    fn add_bind(&mut self, mount: &Mount, source: String, create: bool, options: &[String]) {
        let is_propagation = |option: &&String| PROPAGATIONS.contains(&option.as_str());
        let needs_binds = create || !options.iter().all(|option| is_propagation(&option));
        if needs_binds && !source.contains(':') && !mount.target.contains(':') {
            let access = if mount.read_only { "ro" } else { "rw" };
            let options: Vec<_> = [access].into_iter().chain(options.iter().map(String::as_str)).collect();
            self.add(json!({ "HostConfig": { "Binds": [format!("{source}:{}:{}", mount.target, options.join(","))] } }));
            return self.must_exist.extend((!create).then_some(source));
        }
        self.mount(json!({
            "Type": "bind", "Source": source, "Target": mount.target, "ReadOnly": mount.read_only,
            "BindOptions": options.iter().find(is_propagation).map(|option| json!({ "Propagation": option })),
        }));
        self.to_create.extend(create.then_some(source));
    }
}

/// What templates stand for in the container of `id`.
pub fn fields_of<'a>(
    id: &'a InstanceId,
    spec: &'a ContainerSpec,
    owner: &'a str,
    machine: &'a Machine,
) -> Fields<'a> {
    let mut labels = json!({});
    let parts = spec.settings.values().filter_map(|part| part.get("Labels"));
    parts.for_each(|part| merge(&mut labels, part.clone()));
    Fields { id, owner, machine, image: &spec.image.name, labels }
}

fn basics(inputs: &Inputs, fields: &Fields) -> Value {
    let Target { id, revision, launch, .. } = inputs.target;
    let (stack, slot) = (&id.key.stack, &id.key.slot);
    let mut environment: BTreeMap<_, _> =
        launch.environment.iter().map(|(name, value)| (name.as_str(), fields.expand(value))).collect();
    environment.extend([
        ("ROLLWRIGHT_STACK", stack.to_string()),
        ("ROLLWRIGHT_SERVICE", slot.service.to_string()),
        ("ROLLWRIGHT_SLOT", slot.number.to_string()),
        ("ROLLWRIGHT_REVISION", revision.to_string()),
    ]);
    json!({
        "Image": inputs.spec.image.id,
        "Env": environment.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
        "Healthcheck": { "Test": ["NONE"] },
        "StopSignal": launch.stop_signal.to_string(),
        "StopTimeout": launch.stop_grace.0.div_ceil(1000),
        "Labels": {
            labels::OWNER: inputs.owner,
            labels::DATA_DIR: inputs.data_dir.to_string_lossy(),
            labels::STACK: stack,
            labels::SERVICE: slot.service,
            labels::SLOT: slot.number.to_string(),
            labels::INSTANCE: id,
            labels::IMAGE: inputs.spec.image.name,
            JOINS: inputs.joined.values().map(String::as_str).collect::<Vec<_>>().join(" "),
        },
    })
}

/// Where an anchor has the service's names, links give them to the container for its own use only.
/// As in Swarm, each of them with `tasks.` in front is a name of every instance.
fn endpoint(attachment: &Attachment, container: &str, key: &SlotKey) -> Value {
    let service = key.slot.service.as_str();
    let mut names = vec![service];
    names.extend(attachment.aliases.iter().map(String::as_str).filter(|alias| *alias != service));
    let swarms = format!("{}_{service}", key.stack);
    let mut all = names.clone();
    all.extend(Some(swarms.as_str()).filter(|name| !names.contains(name)));
    let tasks = all.iter().map(|name| format!("tasks.{name}"));
    let mut links = attachment.links.clone();
    if !attachment.has_fixed_address() {
        links.extend(
            names.iter().filter(|name| **name != container).map(|name| format!("{container}:{name}")),
        );
        return json!({ "Links": links, "Aliases": Vec::from_iter(tasks) });
    }
    let aliases: Vec<_> = all.iter().map(|&name| name.to_owned()).chain(tasks).collect();
    let addresses = json!({ "IPv4Address": attachment.ipv4_address, "IPv6Address": attachment.ipv6_address });
    json!({ "Links": links, "Aliases": aliases, "IPAMConfig": addresses })
}

/// Objects merge, lists add up, and anything else is replaced.
fn merge(into: &mut Value, part: Value) {
    match (into, part) {
        (Value::Object(into), Value::Object(part)) => merge_fields(into, part),
        (Value::Array(into), Value::Array(part)) => into.extend(part),
        (into, part) => *into = part,
    }
}

fn merge_fields(into: &mut Map<String, Value>, part: Map<String, Value>) {
    for (name, value) in part {
        merge(into.entry(name).or_insert(Value::Null), value);
    }
}

#[cfg(test)]
mod tests;
