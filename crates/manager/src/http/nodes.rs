//! The routes of the nodes.

use axum::Json;
use axum::extract::State;
use model::NodeName;
use model::api::{ApiError, AvailabilityRequest, Drain, LabelRequest, NodeStatus};
use model::cluster::{Availability, NodeRecord};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::streams::next_change;
use crate::api::{Answer, Body, Failure, Lines, Params, Routes, Segments, op};
use crate::{Manager, node_views};

pub(super) fn routes() -> Routes<Manager> {
    let following = op("followDrain", "Follow a node's drain").details(
        "A line comes with each change. It ends once every remaining slot `is_stuck`, \
         or the node is no longer to be drained.",
    );
    Routes::new("Nodes")
        .get("/v1/nodes", list, op("listNodes", "List the nodes"))
        .get("/v1/nodes/{node}", status, op("getNode", "Show a node"))
        .delete("/v1/nodes/{node}", remove, op("removeNode", "Remove a node from the cluster"))
        .post("/v1/nodes/{node}/labels", label, op("labelNode", "Set or remove a node's labels"))
        .post(
            "/v1/nodes/{node}/availability",
            set_availability,
            op("setAvailability", "Activate, pause or drain a node"),
        )
        .get("/v1/nodes/{node}/drain", drain, following)
}

async fn list(State(manager): State<Manager>) -> Answer<Vec<NodeStatus>> {
    Ok(Json(manager.look(|control| Ok(node_views::all(control))).await?))
}

async fn status(State(manager): State<Manager>, Segments(name): Segments<NodeName>) -> Answer<NodeStatus> {
    Ok(Json(manager.look(move |control| node_views::one(control, &name)).await?))
}

async fn change(
    manager: Manager,
    name: NodeName,
    change: impl FnOnce(&mut NodeRecord) + Send + 'static,
) -> Answer<NodeStatus> {
    let node = name.clone();
    manager
        .edit(move |control| control.change_node(node_views::find(control, &node)?.record.id, change))
        .await?;
    status(State(manager), Segments(name)).await
}

async fn label(
    State(manager): State<Manager>,
    Segments(name): Segments<NodeName>,
    Body(LabelRequest { set, remove }): Body<LabelRequest>,
) -> Answer<NodeStatus> {
    // Constraints take no notice of case, so two keys must differ by more.
    let relabel = move |record: &mut NodeRecord| {
        record
            .labels
            .retain(|key, _| !remove.iter().chain(set.keys()).any(|other| other.eq_ignore_ascii_case(key)));
        record.labels.extend(set);
    };
    change(manager, name, relabel).await
}

async fn set_availability(
    State(manager): State<Manager>,
    Segments(name): Segments<NodeName>,
    Body(AvailabilityRequest { availability, move_stateful }): Body<AvailabilityRequest>,
) -> Answer<NodeStatus> {
    if move_stateful && availability != Availability::Drain {
        return Err(ApiError::refused("`move_stateful` goes only with `drain`").into());
    }
    if availability != Availability::Active
        && manager.look(|control| Ok(control.nodes.picture.nodes.is_alone())).await?
    {
        let name = status(State(manager), Segments(name)).await?.0.name;
        return Err(ApiError::refused(format!(
            "{name} is in no cluster, so its slots have nowhere else to go"
        ))
        .hint("`rollwright cluster init` opens it to other machines, and `rollwright stop` stops a stack")
        .into());
    }
    change(manager, name, move |record| {
        (record.availability, record.moves_stateful) = (availability, move_stateful)
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct RemoveParams {
    /// Also if it is heard and has slots, or has stateful ones. They start elsewhere without their data.
    #[serde(default)]
    force: bool,
}

async fn remove(
    State(manager): State<Manager>,
    Segments(name): Segments<NodeName>,
    Params(RemoveParams { force }): Params<RemoveParams>,
) -> Answer<NodeStatus> {
    let last = manager.look(move |control| node_views::one(control, &name)).await?;
    manager.remove_node(last.id, force).await?;
    Ok(Json(last))
}

async fn drain(
    State(mut manager): State<Manager>,
    Segments(name): Segments<NodeName>,
) -> Result<Lines<Drain>, Failure> {
    let look = move |manager: Manager| {
        let name = name.clone();
        async move { manager.look(move |control| node_views::drain(control, &name)).await }
    };
    let mut latest = look(manager.clone()).await?;
    let (client, values) = mpsc::channel(1);
    tokio::spawn(async move {
        client.send(latest.clone()).await.ok()?;
        while !latest.is_over() && next_change(&mut manager, &client).await {
            let next = look(manager.clone()).await.ok()?;
            if next != latest {
                latest = next;
                client.send(latest.clone()).await.ok()?;
            }
        }
        Some(())
    });
    Ok(Lines(values))
}
