//! The routes of one slot.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use model::api::{ActionRequest, ResolveRequest, RunStatus};
use model::{ServiceName, SlotKey, SlotName, SlotNumber, StackName};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Answer;
use super::extract::{Body, Failure, Params, Segments};
use super::streams::{lines, next_change};
use crate::Manager;

#[derive(Deserialize)]
pub(super) struct SlotPath {
    stack: StackName,
    service: ServiceName,
    slot: SlotNumber,
}

impl From<SlotPath> for SlotKey {
    fn from(SlotPath { stack, service, slot }: SlotPath) -> Self {
        Self { stack, slot: SlotName { service, number: slot } }
    }
}

#[derive(Deserialize)]
pub(super) struct SlotParams {
    #[serde(default)]
    follow: bool,
}

pub(super) async fn detail(
    State(mut manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Params(SlotParams { follow }): Params<SlotParams>,
) -> Result<Response, Failure> {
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
    Ok(lines(values))
}

pub(super) async fn resolve(
    State(manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Body(request): Body<ResolveRequest>,
) -> Answer<Value> {
    manager.resolve(path.into(), request).await?;
    Ok(Json(json!({})))
}

pub(super) async fn act(
    State(manager): State<Manager>,
    Segments(path): Segments<SlotPath>,
    Body(request): Body<ActionRequest>,
) -> Answer<RunStatus> {
    Ok(Json(manager.act(path.into(), request).await?))
}

pub(super) async fn cancel_action(
    State(manager): State<Manager>,
    Segments((stack, service, slot, request)): Segments<(StackName, ServiceName, SlotNumber, String)>,
) -> Answer<Value> {
    manager.cancel_action(SlotPath { stack, service, slot }.into(), request).await?;
    Ok(Json(json!({})))
}
