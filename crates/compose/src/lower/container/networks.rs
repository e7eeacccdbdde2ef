//! `networks` and `network_mode`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::str::FromStr;

use model::container::{Attachment, Networking, Resource};
use model::spec::Launch;
use serde_json::{Map, Value, json};

use super::declared;
use super::engine::{self, said, texts};
use crate::Project;
use crate::lower::read::Reader;
use crate::tree::{self, Node};

pub fn lower(reader: &mut Reader, project: &Project) -> Networking {
    let service = reader.node;
    let unset = Node::new(tree::Value::Null, service.key_span());
    if let Some(mode) = said(service, "network_mode").and_then(Node::text) {
        return match mode.split_once(':') {
            Some(("service", _)) => Networking::Joined,
            Some(("container", name)) => Networking::Container(name.to_owned()),
            // The engine takes any other word for the name of a network.
            _ => built_in(mode).unwrap_or_else(|| {
                let network = Resource {
                    name: mode.to_owned(),
                    key: mode.to_owned(),
                    external: true,
                    settings: json!({}),
                };
                Networking::Networks(vec![attachment(reader, network, &unset)])
            }),
        };
    }
    let mut written = by_priority(service);
    if written.is_empty() {
        written.push(("default", &unset));
    }
    let mut attachments = Vec::new();
    for (key, node) in &written {
        let network = network(reader, key, declared(project, "networks", key).unwrap_or(&unset), project);
        // Swarm has no `network_mode`, so its files reach the engine's own networks as external ones.
        match built_in(&network.name).filter(|_| matches!(network.name.as_str(), "host" | "none" | "bridge"))
        {
            Some(networking) if written.len() == 1 => {
                if !node.is_blank() {
                    let message =
                        format!("settings are ignored on the engine's own `{}` network", network.name);
                    reader.diagnostics.warn(node.key_span(), message, "remove them");
                }
                return networking;
            }
            Some(_) => {
                let message =
                    format!("the engine's own `{}` network cannot be used beside others", network.name);
                reader.diagnostics.error(node.key_span(), message, "use it alone, or remove it");
            }
            None => {}
        }
        attachments.push(attachment(reader, network, node));
    }
    Networking::Networks(attachments)
}

/// The keys of the launch's own networks that have `driver: overlay`.
pub fn overlays(project: &Project, launch: &Launch) -> BTreeSet<String> {
    let networks = launch.container().into_iter().flat_map(|it| it.attachments()).map(|it| &it.network);
    let driver = |network: &Resource| declared(project, "networks", &network.key)?.text_at("driver");
    let is_overlay = |network: &&Resource| !network.external && driver(network) == Some("overlay");
    networks.filter(is_overlay).map(|network| network.key.clone()).collect()
}

fn built_in(name: &str) -> Option<Networking> {
    match name {
        "host" => Some(Networking::Host),
        "none" | "disabled" => Some(Networking::None),
        "bridge" | "default" => Some(Networking::Bridge),
        _ => None,
    }
}

/// The highest first, and equals by name.
pub fn by_priority(service: &Node) -> Vec<(&str, &Node)> {
    let mut networks: Vec<_> = service.entries_at("networks").collect();
    networks.sort_by_key(|(_, node)| Reverse(node.get("priority").and_then(Node::int).unwrap_or(0)));
    networks
}

fn attachment(reader: &mut Reader, network: Resource, node: &Node) -> Attachment {
    // A link with no alias gives a name that resolves anyway.
    let links = texts(reader.node, "links").chain(texts(reader.node, "external_links"));
    let links = links.filter(|link| link.split_once(':').is_some_and(|(name, alias)| name != alias));
    Attachment {
        network,
        aliases: texts(node, "aliases").filter(|alias| !alias.is_empty()).map(str::to_owned).collect(),
        links: links.map(str::to_owned).collect(),
        ipv4_address: address(reader, node, "ipv4_address", "172.20.0.10"),
        ipv6_address: address(reader, node, "ipv6_address", "fd00::10"),
    }
}

fn address<T: FromStr>(reader: &mut Reader, attachment: &Node, key: &str, example: &str) -> Option<T> {
    let node = said(attachment, key)?;
    node.text()?.parse().ok().or_else(|| {
        let hint = format!("write an address such as `{example}`");
        reader.refuse(node, format!("`{key}` cannot be {}", node.quoted()), hint)
    })
}

fn network(reader: &mut Reader, key: &str, node: &Node, project: &Project) -> Resource {
    engine::refuse_our_labels(node, reader.diagnostics);
    let external = node.bool_at("external") == Some(true);
    let settings = if external { Map::new() } else { create_body(node) };
    Resource {
        name: engine::name(node, key, project),
        key: key.to_owned(),
        external,
        settings: settings.into(),
    }
}

fn create_body(node: &Node) -> Map<String, Value> {
    let fields = [("internal", "Internal"), ("enable_ipv6", "EnableIPv6"), ("labels", "Labels")];
    let mut body = engine::object(node, &fields);
    let driver = said(node, "driver").and_then(Node::text).unwrap_or("bridge");
    // On one machine a bridge does all that an overlay does, and nothing crosses a wire to be encrypted.
    let driver = if driver == "overlay" { "bridge" } else { driver };
    body.insert("Driver".to_owned(), driver.into());
    let is_overlays =
        |name: &str| name == "encrypted" || name.starts_with("com.docker.network.driver.overlay.");
    let options = node.entries_at("driver_opts").filter(|(name, _)| driver != "bridge" || !is_overlays(name));
    let options: Map<_, _> = options.map(|(name, value)| (name.to_owned(), engine::plain(value))).collect();

    let mut ipam = engine::object(node, &[("ipam.driver", "Driver"), ("ipam.options", "Options")]);
    let fields = [
        ("subnet", "Subnet"),
        ("ip_range", "IPRange"),
        ("gateway", "Gateway"),
        ("aux_addresses", "AuxiliaryAddresses"),
    ];
    if let Some(pools) = said(node, "ipam.config") {
        ipam.insert(
            "Config".to_owned(),
            pools.children().map(|pool| engine::object(pool, &fields)).collect(),
        );
    }
    for (field, value) in [("Options", options), ("IPAM", ipam)] {
        if !value.is_empty() {
            body.insert(field.to_owned(), value.into());
        }
    }
    body
}
