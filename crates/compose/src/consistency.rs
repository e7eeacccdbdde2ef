//! Checks that the parts of the merged project agree with each other, whatever driver will run it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::Diagnostics;
use crate::defaults::RESOURCES;
use crate::diagnostics::suggest;
use crate::source::Span;
use crate::tree::{Map, Node};
use crate::units::parse_duration;

pub fn check(root: &Node, inactive: &Map, diagnostics: &mut Diagnostics) {
    for (name, service) in root.entries_at("services").filter(|(_, service)| !service.is_invalid()) {
        has_something_to_run(name, service, diagnostics);
        exclusions(service, diagnostics);
        values(service, diagnostics);
        dependencies(service, root, inactive, diagnostics);
        for (kind, name, at) in references(service) {
            if diagnostics.is_full() {
                return;
            }
            if root.get(kind).is_none_or(|all| all.get(name).is_none() && !all.is_invalid()) {
                let otherwise = format!("declare it under `{kind}` at the top of the file");
                let hint = suggest(name, root.entries_at(kind).map(|(name, _)| name), &otherwise);
                diagnostics.error(at, format!("{} is not one of the project's {kind}", at.quote(name)), hint);
            }
        }
    }
    for kind in RESOURCES {
        root.entries_at(kind).for_each(|(_, node)| resource(kind, node, diagnostics));
    }
    cycles(root, diagnostics);
}

/// The networks, volumes, secrets, configs and models that a service uses: the kind, the name, and where.
pub fn references(service: &Node) -> Vec<(&'static str, &str, &Span)> {
    let mut found = Vec::new();
    for kind in ["networks", "models"] {
        found.extend(service.entries_at(kind).map(|(name, node)| (kind, name, node.key_span())));
    }
    for (kind, path) in
        [("volumes", "volumes"), ("secrets", "secrets"), ("secrets", "build.secrets"), ("configs", "configs")]
    {
        let named = service
            .items_at(path)
            .iter()
            .filter(|item| kind != "volumes" || item.text_at("type") == Some("volume"));
        let sources = named.filter_map(|item| item.get("source")).filter(|source| !source.is_blank());
        found.extend(sources.filter_map(|source| Some((kind, source.text()?, source.place()))));
    }
    found
}

fn has_something_to_run(name: &str, service: &Node, diagnostics: &mut Diagnostics) {
    let has = |path| service.at(path).is_some_and(|node| !node.is_blank());
    let invalid = |path| service.at(path).is_some_and(Node::is_invalid);
    let may_be_process = service.text_at("x-rollwright.driver") == Some("process")
        || invalid("x-rollwright")
        || invalid("x-rollwright.driver");
    if !(may_be_process || has("image") || has("build") || has("provider")) {
        let hint =
            "add `image` or `build`; to run a command on the host, add `x-rollwright: {driver: process}`";
        diagnostics.error(service.key_span(), format!("the service `{name}` has no image"), hint);
    }
}

fn exclusions(service: &Node, diagnostics: &mut Diagnostics) {
    let written = |path| service.at(path).filter(|node| !node.is_blank() && !node.is_invalid());
    for (a, b) in [("network_mode", "networks"), ("build.dockerfile_inline", "build.dockerfile")] {
        if let (Some(node), Some(_)) = (written(a), written(b)) {
            diagnostics.error(
                node.key_span(),
                format!("`{a}` cannot be used with `{b}`"),
                "remove one of them",
            );
        }
    }
    for (a, b) in [
        ("scale", "deploy.replicas"),
        ("cpus", "deploy.resources.limits.cpus"),
        ("mem_limit", "deploy.resources.limits.memory"),
        ("mem_reservation", "deploy.resources.reservations.memory"),
        ("pids_limit", "deploy.resources.limits.pids"),
    ] {
        if let (Some(node), Some(other)) = (service.at(a), service.at(b).and_then(Node::float))
            && node.float().is_some_and(|value| value != other && (value != 0.0 || a == "scale"))
        {
            diagnostics.error(node.place(), format!("`{a}` and `{b}` differ"), "remove one of them");
        }
    }
    let replicas = service.at("deploy.replicas").or(service.get("scale")).and_then(Node::int);
    if let Some(name) = written("container_name").filter(|_| replicas > Some(1)) {
        diagnostics.error(
            name.key_span(),
            "several replicas cannot share one `container_name`",
            "remove `container_name`",
        );
    }
    let tmpfs: BTreeSet<_> =
        service.items_at("tmpfs").iter().filter_map(|item| item.text()?.split(':').next()).collect();
    for mount in service.items_at("volumes") {
        if mount.text_at("target").is_some_and(|target| tmpfs.contains(target)) {
            diagnostics.error(mount.place(), "`tmpfs` already mounts this target", "remove one of them");
        }
        if mount.text_at("type") == Some("bind") && mount.get("source").is_none_or(Node::is_blank) {
            diagnostics.error(mount.place(), "this bind mount has no `source`", "add the path on the host");
        }
    }
}

fn values(service: &Node, diagnostics: &mut Diagnostics) {
    if let Some(kind) = service.items_at("healthcheck.test").first()
        && kind.text().is_some_and(|kind| !matches!(kind, "CMD" | "CMD-SHELL" | "NONE"))
    {
        let hint = "write `[\"CMD\", \"program\", \"argument\"]`, or one string for the shell";
        diagnostics.error(
            kind.place(),
            "a healthcheck's `test` must start with CMD, CMD-SHELL or NONE",
            hint,
        );
    }
    const POLICIES: [&str; 7] = ["always", "never", "build", "missing", "refresh", "daily", "weekly"];
    if let Some(policy) = service.get("pull_policy")
        && let Some(text) = policy.text()
        && !POLICIES.contains(&text)
        && text.strip_prefix("every_").and_then(parse_duration).is_none()
    {
        diagnostics.error(
            policy.place(),
            format!("`pull_policy` cannot be {}", policy.quoted()),
            suggest(text, POLICIES, ""),
        );
    }
    for address in service.select("ports.*.host_ip") {
        if address.text().is_some_and(|text| !text.is_empty() && text.parse::<IpAddr>().is_err()) {
            let message = format!("{} is not an IP address", address.quoted());
            diagnostics.error(address.place(), message, "write an address such as `127.0.0.1` or `::1`");
        }
    }
}

fn dependencies(service: &Node, root: &Node, inactive: &Map, diagnostics: &mut Diagnostics) {
    for (name, dependency) in service.entries_at("depends_on") {
        if diagnostics.is_full() {
            return;
        }
        let at = dependency.key_span();
        if inactive.contains_key(name) {
            if dependency.bool_at("required") != Some(false) {
                let message = format!("this depends on {}, which is in no active profile", at.quote(name));
                diagnostics.error(at, message, "activate one with `--profile`, or add `required: false`");
            }
        } else if root.get("services").is_some_and(|services| services.get(name).is_none()) {
            let hint = suggest(
                name,
                root.entries_at("services").map(|(name, _)| name),
                "name a service of this project",
            );
            diagnostics.error(at, format!("there is no service {} to depend on", at.quote(name)), hint);
        }
    }
}

fn resource(kind: &str, node: &Node, diagnostics: &mut Diagnostics) {
    let is_external = node.get("external").is_some_and(|external| !external.is_blank());
    if matches!(kind, "secrets" | "configs") && !node.is_invalid() {
        let keys = if kind == "secrets" {
            "`file` and `environment`"
        } else {
            "`file`, `environment` and `content`"
        };
        let sources = ["file", "environment", "content"].iter().filter(|key| node.get(key).is_some()).count();
        if sources > 1 || (sources == 0 && !is_external && node.get("driver").is_none()) {
            let message = format!("this entry of `{kind}` needs exactly one of {keys}");
            diagnostics.error(node.key_span(), message, "give it one source, or mark it `external: true`");
        }
    } else if kind == "volumes" && is_external {
        for key in ["driver", "driver_opts", "labels"] {
            if let Some(setting) = node.get(key) {
                let message = format!("an external volume cannot have `{key}`");
                diagnostics.error(setting.key_span(), message, "remove it, or remove `external`");
            }
        }
    }
}

/// A depth-first search with its own stack, since a chain of dependencies may be of any length.
fn cycles(root: &Node, diagnostics: &mut Diagnostics) {
    let Some(services) = root.get("services") else { return };
    // True once all that a service depends on has been searched.
    let mut finished = BTreeMap::new();
    for (start, service) in services.entries() {
        if *finished.entry(start).or_insert(false) {
            continue;
        }
        let mut trail = vec![(start, service.entries_at("depends_on"))];
        while let Some((current, edges)) = trail.last_mut() {
            let Some((name, edge)) = edges.next() else {
                finished.insert(*current, true);
                trail.pop();
                continue;
            };
            match (finished.get(name), services.get(name)) {
                (Some(false), _) => {
                    let circle: Vec<_> =
                        trail.iter().map(|(name, _)| *name).skip_while(|other| *other != name).collect();
                    let message = format!("the dependencies form a cycle: {} -> {name}", circle.join(" -> "));
                    return diagnostics.error(edge.key_span(), message, "remove one of these dependencies");
                }
                (None, Some(next)) => {
                    finished.insert(name, false);
                    trail.push((name, next.entries_at("depends_on")));
                }
                _ => {}
            }
        }
    }
}
