//! The routes under `/v1`. docs/api.md describes them.

mod blobs;
mod extract;
mod streams;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{MethodRouter, get, post, put};
use axum::{Json, Router};
use model::StackName;
use model::api::{
    Accepted, ApiError, ErrorKind, History, Plan, RollbackRequest, ScaleRequest, SlotsRequest, StackStatus,
    StackSummary, Steer, UpRequest,
};
use model::limits::REQUEST_BYTES;
use model::rollout::RolloutKind;
use planner::Command;
use serde::{Deserialize, Serialize};

pub use extract::{Body, Failure};
use extract::{Params, Segments};

use crate::commands::Order;
use crate::{Manager, views};

type Answer<T> = Result<Json<T>, Failure>;

pub fn router(manager: Manager) -> Router {
    Router::new()
        .route("/v1/blobs/{digest}", put(blobs::upload).head(blobs::exists))
        .route("/v1/stacks", get(stacks))
        .route("/v1/stacks/{stack}", get(status).delete(down))
        .route("/v1/stacks/{stack}/plan", post(plan))
        .route("/v1/stacks/{stack}/up", post(up))
        .route("/v1/stacks/{stack}/rollback", post(rollback))
        .route("/v1/stacks/{stack}/scale", post(scale))
        .route("/v1/stacks/{stack}/restart", slots(RolloutKind::Restart))
        .route("/v1/stacks/{stack}/start", slots(RolloutKind::Start))
        .route("/v1/stacks/{stack}/stop", slots(RolloutKind::Stop))
        .route("/v1/stacks/{stack}/pause", steer(Steer::Pause))
        .route("/v1/stacks/{stack}/resume", steer(Steer::Resume))
        .route("/v1/stacks/{stack}/abort", steer(Steer::Abort))
        .route("/v1/stacks/{stack}/history", get(history))
        .route("/v1/stacks/{stack}/rollouts/{id}/progress", get(streams::progress))
        .route("/v1/stacks/{stack}/events", get(streams::events))
        .route("/v1/stacks/{stack}/logs", get(streams::logs))
        .fallback(async || {
            let error = ApiError::new(ErrorKind::NotFound, "the daemon has no such route");
            Failure(error.hint("if it is older than this client, run `rollwright daemon upgrade`"))
        })
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(manager)
}

async fn stacks(State(manager): State<Manager>) -> Answer<Vec<StackSummary>> {
    Ok(Json(manager.look(|control| Ok(views::stacks(control))).await?))
}

#[derive(Deserialize)]
struct StatusParams {
    #[serde(default)]
    all: bool,
}

async fn status(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(StatusParams { all }): Params<StatusParams>,
) -> Answer<StackStatus> {
    Ok(Json(
        manager.look(move |control| Ok(views::status(control, views::find(control, &stack)?, all))).await?,
    ))
}

async fn history(State(manager): State<Manager>, Segments(stack): Segments<StackName>) -> Answer<History> {
    Ok(Json(manager.look(move |control| views::find(control, &stack).map(views::history)).await?))
}

async fn plan(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<UpRequest>,
) -> Answer<Plan> {
    Ok(Json(manager.plan(stack, request).await?))
}

async fn submit(manager: &Manager, stack: StackName, command: Command) -> Answer<Accepted> {
    Ok(Json(manager.submit(stack, command).await?))
}

async fn up(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<UpRequest>,
) -> Answer<Accepted> {
    submit(&manager, stack, Command::Up(request)).await
}

async fn rollback(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<RollbackRequest>,
) -> Answer<Accepted> {
    submit(&manager, stack, Command::Rollback(request)).await
}

async fn scale(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<ScaleRequest>,
) -> Answer<Accepted> {
    submit(&manager, stack, Command::Scale(request)).await
}

fn slots(kind: RolloutKind) -> MethodRouter<Manager> {
    post(async move |State(manager): State<Manager>, Segments(stack), Body(request): Body<SlotsRequest>| {
        submit(&manager, stack, Command::Slots(kind, request)).await
    })
}

fn steer(steer: Steer) -> MethodRouter<Manager> {
    post(async move |State(manager): State<Manager>, Segments(stack)| {
        submit(&manager, stack, Command::Steer(steer)).await
    })
}

#[derive(Deserialize)]
struct DownParams {
    #[serde(default)]
    volumes: bool,
}

#[derive(Serialize)]
struct Removed {
    removed: bool,
}

async fn down(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(DownParams { volumes }): Params<DownParams>,
) -> Answer<Removed> {
    Ok(Json(Removed { removed: manager.order(|reply| Order::Down { stack, volumes, reply }).await? }))
}
