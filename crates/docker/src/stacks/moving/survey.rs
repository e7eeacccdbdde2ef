//! Reads a Compose project off the engine.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::StackName;
use model::adoption::{ComposeContainer, HeldPort};
use model::api::ApiError;
use model::port::{Listen, Transport};
use serde_json::Value;

use crate::engine::{escape, label_filter};
use crate::stacks::check::unanswered;
use crate::stacks::scope::{COMPOSE_PROJECT, Labels, Listed};
use crate::{Engine, labels};

pub const SERVICE: &str = "com.docker.compose.service";
pub const NUMBER: &str = "com.docker.compose.container-number";
pub const CONFIG_HASH: &str = "com.docker.compose.config-hash";
pub const ONE_OFF: &str = "com.docker.compose.oneoff";
const DEPENDS_ON: &str = "com.docker.compose.depends_on";

/// Whether Compose runs a service in it. An image that Compose built passes all but the hash on to any container.
pub fn is_composed(container: &Labels) -> bool {
    container.get(labels::OWNER).is_none()
        && container.get(CONFIG_HASH).is_some()
        && container.get(SERVICE).is_some()
        && container.get(ONE_OFF) != Some("True")
}

/// The containers of the project's services, running or not.
pub async fn survey(engine: &Engine, stack: &StackName) -> Result<Vec<ComposeContainer>, ApiError> {
    let filter = label_filter(&[format!("{COMPOSE_PROJECT}={stack}")]);
    let listed: Vec<Listed> =
        engine.get(&format!("/containers/json?all=1&{filter}")).await.map_err(unanswered)?;
    let mut found = Vec::new();
    for container in listed.iter().filter(|container| is_composed(&container.labels)) {
        let inspected = engine.find(&format!("/containers/{}/json", escape(&container.id))).await;
        found.extend(inspected.map_err(unanswered)?.as_ref().map(read));
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

/// What `up` says without `--adopt`.
pub fn needs_adoption(stack: &StackName, container: &str, is_running: bool) -> ApiError {
    let (verb, steps) = match is_running {
        true => (
            "runs a",
            "stops Compose's containers, reuses their volumes, and starts them again if that fails",
        ),
        false => (
            "has a stopped",
            "reuses the volumes of Compose's containers, and keeps those from starting again",
        ),
    };
    ApiError::refused(format!("Docker Compose {verb} project named {stack}, with container {container}"))
        .hint(format!(
            "take it over with `rollwright up --adopt`, which {steps}; `rollwright plan --adopt` shows how"
        ))
}

fn read(inspected: &Value) -> ComposeContainer {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (labels, policy) = (&inspected["Config"]["Labels"], &inspected["HostConfig"]["RestartPolicy"]);
    let state = &inspected["State"];
    let mounts =
        |kind| inspected["Mounts"].as_array().into_iter().flatten().filter(move |it| it["Type"] == kind);
    let target = |mount: &Value| text(&mount["Destination"]).trim_end_matches('/').to_owned();
    ComposeContainer {
        id: text(&inspected["Id"]),
        name: text(&inspected["Name"]).trim_start_matches('/').to_owned(),
        service: text(&labels[SERVICE]),
        number: text(&labels[NUMBER]).parse().unwrap_or(1),
        image_id: text(&inspected["Image"]),
        running: state["Running"] == true,
        ailing: state["Restarting"] == true
            || (state["Status"] == "running" && state["Health"]["Status"] == "unhealthy"),
        restart_policy: text(&policy["Name"]),
        restart_retries: policy["MaximumRetryCount"]
            .as_u64()
            .and_then(|count| count.try_into().ok())
            .unwrap_or(0),
        depends_on: dependencies(&text(&labels[DEPENDS_ON])),
        volumes: mounts("volume").map(|mount| (target(mount), text(&mount["Name"]))).collect(),
        binds: mounts("bind")
            .filter(|mount| mount["RW"] == true)
            .map(|mount| (target(mount), text(&mount["Source"])))
            .collect(),
        ports: ports(&inspected["NetworkSettings"]["Ports"]),
        ..ComposeContainer::default()
    }
}

/// The label is a list of `SERVICE[:CONDITION[:RESTART]]`.
fn dependencies(label: &str) -> BTreeMap<String, bool> {
    let entry = |entry: &str| {
        let mut parts = entry.split(':');
        Some((
            parts.next().filter(|name| !name.is_empty())?.to_owned(),
            parts.next() == Some("service_healthy"),
        ))
    };
    label.split(',').filter_map(entry).collect()
}

fn ports(bindings: &Value) -> Vec<HeldPort> {
    let read = |key: &str, binding: &Value| {
        let (target, transport) = match key.split_once('/')? {
            (target, "tcp") => (target, Transport::Tcp),
            (target, "udp") => (target, Transport::Udp),
            _ => return None,
        };
        let ip = binding["HostIp"].as_str().and_then(|ip| ip.parse::<IpAddr>().ok());
        let host = Listen {
            ip: ip.filter(|ip| !ip.is_unspecified()),
            port: binding["HostPort"].as_str()?.parse().ok()?,
        };
        Some(HeldPort { host, target: target.parse().ok()?, transport })
    };
    let each = bindings.as_object().into_iter().flatten().flat_map(|(key, bindings)| {
        bindings.as_array().into_iter().flatten().filter_map(move |binding| read(key, binding))
    });
    let mut ports: Vec<_> = each.collect();
    ports.dedup();
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_dependency_label_is_read() {
        let read = Vec::from_iter(dependencies("a,b:service_healthy,c:service_started:true"));
        assert_eq!(read, [("a".to_owned(), false), ("b".to_owned(), true), ("c".to_owned(), false)]);
        assert!(dependencies("").is_empty());
    }
}
