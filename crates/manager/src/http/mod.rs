//! The routes under `/v1`. docs/reference/api.md describes them.

mod blobs;
mod externals;
mod extract;
mod images;
mod instances;
mod logs;
mod node_logs;
mod nodes;
mod one_offs;
mod slots;
mod streams;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{MethodRouter, delete, get, post, put};
use axum::{Json, Router};
use model::api::{
    Accepted, ApiError, Difference, EjectRequest, Ejection, ErrorKind, History, Plan, PromoteRequest,
    Removed, RollbackRequest, ScaleRequest, SlotsRequest, StackStatus, StackSummary, Steer, UpRequest,
};
use model::external::Kind;
use model::limits::REQUEST_BYTES;
use model::rollout::RolloutKind;
use model::stack::Removal;
use model::{Millis, RevisionNumber, RolloutId, StackName};
use planner::Command;
use serde::Deserialize;

pub use extract::{Body, Failure};
pub(crate) use extract::{Params, Segments};

use crate::orders::Order;
use crate::{Manager, views};

type Answer<T> = Result<Json<T>, Failure>;

pub fn router(manager: Manager) -> Router {
    Router::new()
        .route("/v1/blobs/{digest}", put(blobs::upload).head(blobs::exists))
        .route("/v1/images/{id}", post(images::secure).put(images::upload))
        .route("/v1/cluster/backup", get(crate::backup::backup))
        .route("/v1/cluster/confirm/{stack}", post(confirm))
        .route("/v1/stacks", get(stacks))
        .route("/v1/stacks/{stack}", get(status).delete(down))
        .route("/v1/stacks/{stack}/plan", post(plan))
        .route("/v1/stacks/{stack}/up", post(up))
        .route("/v1/stacks/{stack}/eject", post(eject))
        .route("/v1/stacks/{stack}/rollback", post(rollback))
        .route("/v1/stacks/{stack}/scale", post(scale))
        .route("/v1/stacks/{stack}/restart", slots(RolloutKind::Restart))
        .route("/v1/stacks/{stack}/start", slots(RolloutKind::Start))
        .route("/v1/stacks/{stack}/stop", slots(RolloutKind::Stop))
        .route("/v1/stacks/{stack}/pause", steer(Steer::Pause))
        .route("/v1/stacks/{stack}/resume", steer(Steer::Resume))
        .route("/v1/stacks/{stack}/abort", steer(Steer::Abort))
        .route("/v1/stacks/{stack}/promote", post(promote))
        .route("/v1/stacks/{stack}/slots/{service}/{slot}", get(slots::detail))
        .route("/v1/stacks/{stack}/slots/{service}/{slot}/resolve", post(slots::resolve))
        .route("/v1/stacks/{stack}/slots/{service}/{slot}/actions", post(slots::act))
        .route("/v1/stacks/{stack}/slots/{service}/{slot}/actions/{request}", delete(slots::cancel_action))
        .route("/v1/stacks/{stack}/instances/{node}/{instance}/exec", post(instances::exec))
        .route("/v1/stacks/{stack}/instances/{node}/{instance}/archive/{step}", post(instances::archive))
        .route("/v1/stacks/{stack}/one-offs", get(one_offs::list).post(one_offs::create))
        .route("/v1/stacks/{stack}/history", get(history))
        .route("/v1/stacks/{stack}/diff", get(difference))
        .route("/v1/stacks/{stack}/rollouts/{id}/progress", get(streams::progress))
        .route("/v1/stacks/{stack}/events", get(streams::events))
        .route("/v1/stacks/{stack}/logs", get(logs::read))
        .merge(nodes::routes())
        .merge(externals::routes(Kind::Secret))
        .merge(externals::routes(Kind::Config))
        .fallback(async || {
            let error = ApiError::new(ErrorKind::NotFound, "the daemon has no such route");
            Failure(error.hint("if it is older than this client, run `rollwright daemon upgrade`"))
        })
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(manager)
}

async fn confirm(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
) -> Answer<crate::Confirmed> {
    Ok(Json(manager.order(|reply| Order::Confirm(stack, reply)).await?))
}

async fn stacks(State(manager): State<Manager>) -> Answer<Vec<StackSummary>> {
    Ok(Json(manager.look(|control| Ok(views::stacks(control))).await?))
}

#[derive(Deserialize)]
struct StatusParams {
    #[serde(default)]
    all: bool,
    #[serde(default)]
    latencies: bool,
    warnings: Option<bool>,
}

async fn status(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(StatusParams { all, latencies, warnings }): Params<StatusParams>,
) -> Answer<StackStatus> {
    // First, since they take time and the rest must be fresh.
    let warnings = if warnings.unwrap_or(true) { manager.warnings(stack.clone()).await? } else { Vec::new() };
    let status = manager.look(move |control| {
        let tracked = views::find(control, &stack)?;
        let mut status = views::status(control, tracked, all);
        if latencies {
            views::add_latencies(tracked, &mut status);
        }
        Ok(status)
    });
    Ok(Json(StackStatus { warnings, ..status.await? }))
}

async fn history(State(manager): State<Manager>, Segments(stack): Segments<StackName>) -> Answer<History> {
    Ok(Json(manager.look(move |control| views::find(control, &stack).map(views::history)).await?))
}

#[derive(Deserialize)]
struct DifferenceParams {
    from: Option<RevisionNumber>,
    to: Option<RevisionNumber>,
}

async fn difference(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(DifferenceParams { from, to }): Params<DifferenceParams>,
) -> Answer<Difference> {
    let found =
        manager.look(move |control| planner::difference(&views::find(control, &stack)?.state, from, to));
    Ok(Json(found.await?))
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

async fn eject(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<EjectRequest>,
) -> Answer<Ejection> {
    // A client that leaves must not cut it off halfway.
    let work = tokio::spawn(async move { manager.eject(stack, request).await });
    Ok(Json(work.await.map_err(ApiError::internal)??))
}

/// The rollout that whoever asks has seen as the latest.
#[derive(Deserialize)]
struct Seen {
    rollout: Option<RolloutId>,
}

async fn rollback(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(Seen { rollout }): Params<Seen>,
    Body(request): Body<RollbackRequest>,
) -> Answer<Accepted> {
    Ok(Json(manager.submit_for(stack, Command::Rollback(request), rollout).await?))
}

async fn scale(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(request): Body<ScaleRequest>,
) -> Answer<Accepted> {
    submit(&manager, stack, Command::Scale(request)).await
}

async fn promote(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(Seen { rollout }): Params<Seen>,
    Body(request): Body<PromoteRequest>,
) -> Answer<Accepted> {
    Ok(Json(manager.submit_for(stack, Command::Promote(request), rollout).await?))
}

fn slots(kind: RolloutKind) -> MethodRouter<Manager> {
    post(async move |State(manager): State<Manager>, Segments(stack), Body(request): Body<SlotsRequest>| {
        submit(&manager, stack, Command::Slots(kind, request)).await
    })
}

fn steer(steer: Steer) -> MethodRouter<Manager> {
    post(async move |State(manager): State<Manager>, Segments(stack), Params(Seen { rollout })| {
        manager.submit_for(stack, Command::Steer(steer), rollout).await.map(Json).map_err(Failure)
    })
}

#[derive(Deserialize)]
struct DownParams {
    #[serde(default)]
    volumes: bool,
    stop_grace: Option<Millis>,
    wait: Option<bool>,
}

async fn down(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(DownParams { volumes, stop_grace, wait }): Params<DownParams>,
) -> Answer<Removed> {
    // They use the services, so they go first.
    let warnings = manager.remove_one_offs(&stack, stop_grace).await?;
    let removal = Removal { volumes, stop_grace, ejects: false };
    let mut removed =
        manager.order(|reply| Order::Down { stack, removal, wait: wait.unwrap_or(true), reply }).await?;
    removed.warnings.extend(warnings);
    Ok(Json(removed))
}
