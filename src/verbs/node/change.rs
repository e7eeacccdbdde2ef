//! `node label`, `pause`, `activate` and `rm`, which wait for nothing.

use model::NodeName;
use model::api::{AvailabilityRequest, LabelRequest, NodeStatus};
use model::cluster::Availability;
use serde::Serialize;

use crate::args::node::LabelChange;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Output, words};
use crate::target::Target;

pub async fn label(
    name: &NodeName,
    changes: Vec<LabelChange>,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let mut request = LabelRequest::default();
    for LabelChange { key, value } in changes {
        request.set.retain(|earlier, _| !earlier.eq_ignore_ascii_case(&key));
        match value {
            Some(value) => drop(request.set.insert(key, value)),
            None => request.remove.push(key),
        }
    }
    let node = post(name, "labels", &request, target, out).await?;
    let said = match node.labels.is_empty() {
        true => format!("node {name} has no label"),
        false => format!("node {name} has the labels {}", super::ls::labels(&node)),
    };
    conclude(&node, said, out)
}

pub async fn pause(name: &NodeName, target: &Target, out: &Output) -> Result<Exit, Error> {
    let node = set_availability(name, Availability::Paused, false, target, out).await?;
    conclude(&node, format!("node {name} is paused: it keeps its slots, and gets no new one"), out)
}

pub async fn activate(name: &NodeName, target: &Target, out: &Output) -> Result<Exit, Error> {
    let node = set_availability(name, Availability::Active, false, target, out).await?;
    conclude(&node, format!("node {name} is active: it may get new slots"), out)
}

pub async fn remove(name: &NodeName, force: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    let path = format!("/v1/nodes/{name}");
    let node: NodeStatus = crate::verbs::look(&path, target, out).await?;
    let request = async || target.client.delete::<NodeStatus>(&format!("{path}?force={force}")).await;
    match retry(out, request).await {
        // It was there a moment ago, so only the answer was lost.
        Err(error) if error.is_not_found() => {}
        removed => drop(removed?),
    }
    if node.slots > 0 && node.state.is_ready() {
        let slots = words::count(node.slots, "slot");
        out.warn(&format!(
            "it goes on running its {slots} until `rollwright node leave --force` is run on it"
        ));
    }
    conclude(&node, format!("node {name} is removed, and locked out"), out)
}

pub async fn set_availability(
    name: &NodeName,
    availability: Availability,
    move_stateful: bool,
    target: &Target,
    out: &Output,
) -> Result<NodeStatus, Error> {
    post(name, "availability", &AvailabilityRequest { availability, move_stateful }, target, out).await
}

async fn post(
    name: &NodeName,
    what: &str,
    request: &impl Serialize,
    target: &Target,
    out: &Output,
) -> Result<NodeStatus, Error> {
    launch::require(target).await?;
    let path = format!("/v1/nodes/{name}/{what}");
    Ok(retry(out, async || target.client.post(&path, request).await).await?)
}

pub fn conclude(node: &NodeStatus, said: String, out: &Output) -> Result<Exit, Error> {
    match out.is_json() {
        true => out.document(node),
        false => out.say(said),
    }
    Ok(Exit::SUCCESS)
}
