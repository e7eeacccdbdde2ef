//! Namespaces that a container shares with the host or with another, and what that rules out.

use std::collections::BTreeMap;

use model::ServiceName;
use model::container::{ContainerSpec, Namespace, Networking};
use model::spec::Launch;
use serde_json::json;

use super::engine::said;
use super::{containers, declared, networks};
use crate::Project;
use crate::lower::canary;
use crate::lower::is_process;
use crate::lower::read::Reader;
use crate::tree::Node;

const KEYS: [(&str, Namespace); 3] =
    [("network_mode", Namespace::Network), ("pid", Namespace::Pid), ("ipc", Namespace::Ipc)];

fn owner<'a>(service: &'a Node, key: &str) -> Option<&'a str> {
    service.text_at(key)?.strip_prefix("service:")
}

/// Whether `other` is an optional dependency that is in no active profile. Any other absence is reported
/// with `depends_on`.
pub fn is_left_out(service: &Node, other: &str, project: &Project) -> bool {
    let required = service.get("depends_on").and_then(|all| all.get(other)?.bool_at("required"));
    required == Some(false) && declared(project, "services", other).is_none()
}

pub fn joins(reader: &mut Reader, project: &Project) -> BTreeMap<Namespace, ServiceName> {
    let service = reader.node;
    let has_none = |service: &Node| {
        service.at("deploy.replicas").or(service.get("scale")).and_then(Node::int) == Some(0)
    };
    let join = |(key, namespace)| {
        let (node, name) = (service.get(key)?, owner(service, key)?);
        let (message, hint) = match declared(project, "services", name) {
            Some(owner) if is_process(owner) => {
                ("a process has no namespace to share", "write `host` instead")
            }
            Some(owner) if has_none(owner) && !has_none(service) => {
                ("this service has no replica whose namespace could be shared", "give it one")
            }
            None if is_left_out(service, name, project) => (
                "this service is in no active profile, so it has no namespace",
                "activate one with `--profile`",
            ),
            _ => return Some((namespace, name.parse().ok()?)),
        };
        reader.refuse(node, message, hint)
    };
    KEYS.into_iter().filter_map(join).collect()
}

/// Opens the container to those that join it, and checks its settings against the namespaces it enters.
pub fn share(reader: &mut Reader, name: &str, project: &Project, container: &mut ContainerSpec) {
    let is_joined_by = |key| containers(project).any(|(_, other)| owner(other, key) == Some(name));
    container.is_joined = KEYS.iter().any(|(key, _)| is_joined_by(key));
    if is_joined_by("ipc") {
        match said(reader.node, "ipc") {
            None => {
                drop(container.settings.insert("ipc".into(), json!({"HostConfig": {"IpcMode": "shareable"}})))
            }
            Some(mode) if matches!(mode.text(), Some("none" | "private")) => {
                let message = "another service shares this one's IPC namespace, which this mode forbids";
                reader.diagnostics.error(mode.place(), message, "write `shareable`");
            }
            Some(_) => {}
        }
    }
    mac_address(reader, container);
    conflicts(reader, &container.networking);
}

/// In API 1.41 a container has one MAC address that can be chosen, on its first network.
fn mac_address(reader: &mut Reader, container: &mut ContainerSpec) {
    for (index, (_, network)) in networks::by_priority(reader.node).into_iter().enumerate() {
        let Some(address) = said(network, "mac_address") else { continue };
        if index > 0 {
            let message = "only the first network can have a `mac_address`, so this one is ignored";
            reader.diagnostics.warn(address.key_span(), message, "give this network the highest `priority`");
        } else if said(reader.node, "mac_address").is_some_and(|other| other.text() != address.text()) {
            let message = "this differs from the service's own `mac_address`";
            reader.diagnostics.error(address.place(), message, "remove one of them");
        } else {
            container.settings.insert("mac_address".into(), json!({"MacAddress": address.text()}));
        }
    }
}

/// What the engine would refuse, found before anything changes.
fn conflicts(reader: &mut Reader, networking: &Networking) {
    let service = reader.node;
    let (keys, whose, hint): (&[&str], _, _) = match networking {
        Networking::Joined | Networking::Container(_) => (
            &["ports", "hostname", "dns", "extra_hosts", "mac_address"],
            "another container's",
            "move it to the service that owns the network",
        ),
        Networking::Host => (&["mac_address"], "the host's", "remove it"),
        _ => (&[], "", ""),
    };
    for (key, node) in keys.iter().filter_map(|key| Some((key, said(service, key)?))) {
        reader.diagnostics.error(node.key_span(), format!("`{key}` cannot be used on {whose} network"), hint);
    }
    if let Some(hostname) = said(service, "hostname").filter(|_| service.text_at("uts") == Some("host")) {
        reader.diagnostics.error(
            hostname.key_span(),
            "`hostname` cannot be used with `uts: host`",
            "remove one of them",
        );
    }
    if !matches!(networking, Networking::Networks(_)) {
        for links in ["links", "external_links"].iter().filter_map(|key| said(service, key)) {
            let message = "links give no names with this `network_mode`";
            reader.diagnostics.warn(links.key_span(), message, "put both services on one of `networks`");
        }
    }
}

/// Takes out the ports that mean nothing on the container's network, as the engine does.
pub fn discard_ports(reader: &mut Reader, launch: &mut Launch) {
    let (keys, why, hint): (&[&str], _, _) = match launch.container().map(|container| &container.networking) {
        Some(Networking::Host) => {
            // The port to probe has to stay declared.
            let probed = launch.ready.as_ref().map(|ready| ready.port);
            launch.expose.extend(probed.filter(|port| !launch.expose.contains(port)));
            (&["ports"], "on the host's network", "what the container listens on is open on the host already")
        }
        Some(Networking::None) => {
            if let Some(ready) = reader.node.at("x-rollwright.ready") {
                let message = "a container with no network cannot be probed";
                reader.diagnostics.error(ready.key_span(), message, "use a `healthcheck`");
            }
            launch.expose.clear();
            (&["ports", "expose"], "for a container with no network", "remove it, or `network_mode`")
        }
        Some(Networking::Networks(networks))
            if networks.iter().all(|on| on.network.settings["Internal"] == true) =>
        {
            // The proxy could serve them, but that would open what the file keeps closed.
            launch.expose = launch.tcp_targets().collect();
            (
                &["ports"],
                "for a container that is only on internal networks",
                "add a network that is not `internal`",
            )
        }
        _ => return,
    };
    if let Some(port) = reader.node.at(canary::PREVIEW_PORT) {
        reader.diagnostics.error(port.key_span(), format!("there can be no preview port {why}"), "remove it");
    }
    launch.ports.clear();
    for (key, node) in keys.iter().filter_map(|key| Some((key, said(reader.node, key)?))) {
        reader.diagnostics.warn(node.key_span(), format!("`{key}` is ignored {why}"), hint);
    }
}
