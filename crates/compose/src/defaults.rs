//! Fills in what the merged files imply.

use std::path::Path;

use model::StackName;

use crate::paths;
use crate::tree::{Map, Node, Value};

pub const RESOURCES: [&str; 4] = ["networks", "volumes", "secrets", "configs"];

pub fn apply(root: &mut Node, name: &StackName) {
    root.set("name", name.as_str());
    root.set_default("services", Value::Map(Map::new()));
    root.select_mut("services.*").into_iter().for_each(service);
    if !root.select("services.*.networks.default").is_empty() {
        root.set_default("networks", Value::Map(Map::new()));
        root.get_mut("networks")
            .into_iter()
            .for_each(|networks| networks.set_default("default", Value::Null));
    }
    for kind in RESOURCES {
        for (key, resource) in root.get_mut(kind).and_then(Node::map_mut).into_iter().flatten() {
            name_resource(resource, key, name);
        }
    }
}

fn name_resource(resource: &mut Node, key: &str, stack: &StackName) {
    // The old spelling is `external: {name: ..}`.
    if let Some(external) = resource.get("external").filter(|node| matches!(node.value, Value::Map(_))) {
        if let Some(name) = external.get("name").cloned() {
            resource.insert("name", name);
        }
        resource.get_mut("external").into_iter().for_each(|external| external.value = true.into());
    }
    let is_external = resource.bool_at("external") == Some(true);
    resource.set_default("name", if is_external { key.to_owned() } else { format!("{stack}_{key}") });
}

fn service(service: &mut Node) {
    let has = |key| service.get(key).is_some_and(|node| !node.is_blank());
    if !has("networks") && service.get("network_mode").is_none() && !has("provider") {
        service.set("networks", Node::mapping([("default", Value::Null)], service.key_span()).value);
    }
    if service.text_at("pull_policy") == Some("if_not_present") {
        service.set("pull_policy", "missing");
    }
    if let (Some(scale), Some(deploy)) = (service.get("scale").cloned(), service.get_mut("deploy"))
        && !deploy.is_null()
        && deploy.get("replicas").is_none()
    {
        deploy.insert("replicas", scale);
    }
    if let Some(image) = service.text_at("image").map(str::to_owned) {
        service
            .select_mut("pre_start.*")
            .into_iter()
            .for_each(|hook| hook.set_default("image", image.as_str()));
    }
    if let Some(build) = service.get_mut("build") {
        if build.get("dockerfile_inline").is_none() {
            build.set_default("dockerfile", "Dockerfile");
        }
        build
            .get_mut("args")
            .and_then(Node::map_mut)
            .into_iter()
            .for_each(|args| args.retain(|_, arg| !arg.is_null()));
    }
    for path in ["extra_hosts", "build.extra_hosts"] {
        for hosts in service.select_mut(path) {
            if let Value::List(items) = &mut hosts.value {
                items.sort_by(|a, b| a.text().cmp(&b.text()));
            }
        }
    }
    if let Some(Value::List(servers)) = service.get_mut("dns").map(|dns| &mut dns.value) {
        servers.retain(|server| !server.is_blank());
    }
    list_items(service);
    dependencies(service);
}

fn list_items(service: &mut Node) {
    for port in service.select_mut("ports.*") {
        port.set_default("protocol", "tcp");
        port.set_default("mode", "ingress");
    }
    // A process has no such folder.
    let is_process = service.text_at("x-rollwright.driver") == Some("process");
    for secret in service.select_mut("secrets.*").into_iter().filter(|_| !is_process) {
        secret
            .set_default("target", format!("/run/secrets/{}", secret.text_at("source").unwrap_or_default()));
    }
    for target in service.select_mut("volumes.*.target") {
        if let Some(text) = target.text() {
            target.value = paths::clean(Path::new(text)).to_string_lossy().as_ref().into();
        }
    }
    for bind in service.select_mut("volumes.*.bind") {
        if bind.bool_at("create_host_path") == Some(true) {
            bind.remove("create_host_path");
        }
    }
    for path in ["gpus.*", "deploy.resources.reservations.devices.*"] {
        for request in
            service.select_mut(path).into_iter().filter(|request| request.get("device_ids").is_none())
        {
            request.set_default("count", Value::Int(-1));
        }
    }
}

/// A service depends on those whose network, processes or volumes it shares, and those that it links to.
fn dependencies(service: &mut Node) {
    let first_part = |text: &str| text.split(':').next().unwrap_or_default().to_owned();
    let mut implied = Vec::new();
    for link in service.items_at("links") {
        implied.extend(link.text().map(|text| (first_part(text), true, link.span.clone())));
    }
    for shared in ["network_mode", "ipc", "pid", "uts"].iter().filter_map(|key| service.get(key)) {
        let owner = shared.text().and_then(|text| text.strip_prefix("service:"));
        implied.extend(owner.map(|owner| (owner.to_owned(), true, shared.span.clone())));
    }
    for from in service.items_at("volumes_from") {
        let owner = from.text().filter(|text| !text.starts_with("container:"));
        implied.extend(owner.map(|text| (first_part(text), false, from.span.clone())));
    }
    for (name, restart, span) in implied {
        service.set_default("depends_on", Value::Map(Map::new()));
        if let Some(map) = service.get_mut("depends_on").and_then(Node::map_mut) {
            let settings = [("condition", "service_started".into()), ("restart", restart.into())];
            map.entry(name).or_insert_with(|| Node::mapping(settings, &span));
        }
    }
    service
        .select_mut("depends_on.*")
        .into_iter()
        .for_each(|dependency| dependency.set_default("required", true));
}
