//! The routes of one slot.

use axum::Json;
use axum::extract::State;
use model::api::{ActionRequest, Done, ResolveRequest, RunStatus, SlotDetail};
use model::{ServiceName, SlotKey, SlotName, SlotNumber, StackName};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::streams::next_change;
use crate::Manager;
use crate::api::{Answer, Body, Failure, Lines, Params, Routes, Segments, op};

pub(super) fn routes() -> Routes<Manager> {
    let showing = op("getSlot", "Show a slot, with the runs of its hooks and actions");
    let resolving = op("resolveHook", "Clear a slot's failed hook").details(
        "It answers at once, and may be lost with the daemon: send it again until the slot shows its effect.",
    );
    let acting = op("startAction", "Run a named action in a slot").details(
        "`request` is up to 100 letters, digits, `-` and `_`. It answers once the node has stored the action, \
         and `getSlot` tells how that ends.",
    );
    let cancelling = op("cancelAction", "Cancel an action").details(
        "A running action ends as `cancelled`, and a queued one as `refused`. \
         Send it again until the slot shows that.",
    );
    Routes::new("Slots")
        .get("/v1/stacks/{stack}/slots/{service}/{slot}", detail, showing)
        .post("/v1/stacks/{stack}/slots/{service}/{slot}/resolve", resolve, resolving)
        .post("/v1/stacks/{stack}/slots/{service}/{slot}/actions", act, acting)
        .delete("/v1/stacks/{stack}/slots/{service}/{slot}/actions/{request}", cancel_action, cancelling)
}

#[derive(Deserialize, JsonSchema)]
struct SlotPath {
    stack: StackName,
    service: ServiceName,
    slot: SlotNumber,
}

impl From<SlotPath> for SlotKey {
    fn from(SlotPath { stack, service, slot }: SlotPath) -> Self {
        Self { stack, slot: SlotName { service, number: slot } }
    }
}

#[derive(Deserialize, JsonSchema)]
struct SlotParams {
    /// Goes on with a line for each change.
    #[serde(default)]
    follow: bool,
}

async fn detail(
    State(mut manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Params(SlotParams { follow }): Params<SlotParams>,
) -> Result<Lines<SlotDetail>, Failure> {
    let key = path.into();
    let mut latest = manager.slot(&key).await?;
    let (client, values) = mpsc::channel(1);
    tokio::spawn(async move {
        client.send(latest.clone()).await.ok()?;
        while follow && next_change(&mut manager, &client).await {
            let next = manager.slot(&key).await.ok()?;
            if next != latest {
                latest = next;
                client.send(latest.clone()).await.ok()?;
            }
        }
        Some(())
    });
    Ok(Lines(values))
}

async fn resolve(
    State(manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Body(request): Body<ResolveRequest>,
) -> Answer<Done> {
    manager.resolve(path.into(), request).await?;
    Ok(Json(Done {}))
}

async fn act(
    State(manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Body(request): Body<ActionRequest>,
) -> Answer<RunStatus> {
    Ok(Json(manager.act(path.into(), request).await?))
}

async fn cancel_action(
    State(manager): State<Manager>,
    Segments((stack, service, slot, request)): Segments<(StackName, ServiceName, SlotNumber, String)>,
) -> Answer<Done> {
    manager.cancel_action(SlotPath { stack, service, slot }.into(), request).await?;
    Ok(Json(Done {}))
}
