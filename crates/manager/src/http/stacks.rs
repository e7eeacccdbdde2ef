//! A stack as a whole: looking at it, and the commands that start or steer a rollout.

use axum::Json;
use axum::extract::State;
use model::api::{
    Accepted, ApiError, Difference, EjectRequest, Ejection, History, Plan, PromoteRequest, Removed,
    RollbackRequest, ScaleRequest, SlotsRequest, StackStatus, StackSummary, Steer, UpRequest,
};
use model::rollout::RolloutKind;
use model::stack::Removal;
use model::{Millis, RevisionNumber, RolloutId, StackName};
use planner::Command;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::{Answer, Body, Failure, Params, Routes, Segments, op};
use crate::orders::Order;
use crate::{Manager, views};

const STORED: &str = "It answers once the rollout is stored. Follow that with `followRollout`.";

pub(super) fn routes() -> Routes<Manager> {
    let spec = "`spec`'s bundles must have been uploaded, and its images be on `engine` or uploaded. \
        It tries the canaries' Prometheus queries, which may take 30 s.";
    let removal =
        op("removeStack", "Stop and remove a stack").details("It answers once nothing of it remains.");
    Routes::new("Stacks")
        .get("/v1/stacks", stacks, op("listStacks", "List the stacks"))
        .get("/v1/stacks/{stack}", status, op("getStack", "Show a stack's services and latest rollout"))
        .get("/v1/stacks/{stack}/history", history, op("getHistory", "List a stack's revisions and rollouts"))
        .get("/v1/stacks/{stack}/diff", difference, op("diffRevisions", "Compare two revisions"))
        .post(
            "/v1/stacks/{stack}/plan",
            plan,
            op("planStack", "Say what `deployStack` would change").details(spec).for_command_line(),
        )
        .post(
            "/v1/stacks/{stack}/up",
            up,
            op("deployStack", "Store a revision and roll it out").details(spec).for_command_line(),
        )
        .post("/v1/stacks/{stack}/eject", eject, op("ejectStack", "Hand a stack back to Docker Compose"))
        .delete("/v1/stacks/{stack}", down, removal)
        .merge(rollout_routes())
}

fn rollout_routes() -> Routes<Manager> {
    let slots = |kind| {
        async move |State(manager): State<Manager>, Segments(stack), Body(request): Body<SlotsRequest>| {
            submit(&manager, stack, Command::Slots(kind, request)).await
        }
    };
    let steer = |steer| {
        async move |State(manager): State<Manager>, Segments(stack), Params(Seen { rollout })| {
            manager.submit_for(stack, Command::Steer(steer), rollout).await.map(Json).map_err(Failure)
        }
    };
    let starts = |id, summary| op(id, summary).details(STORED);
    Routes::new("Rollouts")
        .post("/v1/stacks/{stack}/rollback", rollback, starts("rollBackStack", "Go back to a revision"))
        .post(
            "/v1/stacks/{stack}/scale",
            scale,
            starts("scaleServices", "Resize services until the next deploy"),
        )
        .post(
            "/v1/stacks/{stack}/restart",
            slots(RolloutKind::Restart),
            starts("restartSlots", "Restart slots"),
        )
        .post("/v1/stacks/{stack}/start", slots(RolloutKind::Start), starts("startSlots", "Start slots"))
        .post("/v1/stacks/{stack}/stop", slots(RolloutKind::Stop), starts("stopSlots", "Stop slots"))
        .post("/v1/stacks/{stack}/pause", steer(Steer::Pause), op("pauseRollout", "Pause the rollout"))
        .post("/v1/stacks/{stack}/resume", steer(Steer::Resume), op("resumeRollout", "Resume the rollout"))
        .post("/v1/stacks/{stack}/abort", steer(Steer::Abort), op("abortRollout", "Abort the rollout"))
        .post("/v1/stacks/{stack}/promote", promote, op("promoteCanaries", "Pass the canaries' present step"))
}

async fn stacks(State(manager): State<Manager>) -> Answer<Vec<StackSummary>> {
    Ok(Json(manager.look(|control| Ok(views::stacks(control))).await?))
}

#[derive(Deserialize, JsonSchema)]
struct StatusParams {
    /// Lists the instances that have ended too.
    #[serde(default)]
    all: bool,
    /// Adds the histograms of the canaries' latencies.
    #[serde(default)]
    latencies: bool,
    /// `false` leaves the `warnings` out, which take time to find.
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

#[derive(Deserialize, JsonSchema)]
struct DifferenceParams {
    /// The default is the kept revision before `to`.
    from: Option<RevisionNumber>,
    /// The default is the current revision.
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
#[derive(Deserialize, JsonSchema)]
struct Seen {
    /// The command is refused unless this is still the latest rollout.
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

#[derive(Deserialize, JsonSchema)]
struct DownParams {
    /// Removes the stack's volumes and its slots' data too.
    #[serde(default)]
    volumes: bool,
    /// Replaces the services' `stop_grace_period`.
    stop_grace: Option<Millis>,
    /// With `false`, it answers once the removal is stored.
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
