//! The routes of the nodes.

use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use model::NodeName;
use model::api::{ApiError, AvailabilityRequest, LabelRequest, NodeStatus};
use model::cluster::{Availability, NodeRecord};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::Answer;
use super::extract::{Body, Failure, Params, Segments};
use super::streams::{lines, next_change};
use crate::{Manager, node_views};

pub(super) fn routes() -> Router<Manager> {
    Router::new()
        .route("/v1/nodes", get(list))
        .route("/v1/nodes/{node}", get(status).delete(remove))
        .route("/v1/nodes/{node}/labels", post(label))
        .route("/v1/nodes/{node}/availability", post(set_availability))
        .route("/v1/nodes/{node}/drain", get(drain))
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

#[derive(Deserialize)]
struct RemoveParams {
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

/// A line with each change. It ends after one that has nothing left to wait for.
async fn drain(
    State(mut manager): State<Manager>,
    Segments(name): Segments<NodeName>,
) -> Result<Response, Failure> {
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
    Ok(lines(values))
}
