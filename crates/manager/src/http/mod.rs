//! The manager's routes under `/v1`. Each module declares its own, with their descriptions.

mod blobs;
mod externals;
mod images;
mod instances;
mod logs;
mod node_logs;
mod nodes;
mod one_offs;
mod slots;
mod stacks;
mod streams;
mod webhooks;

use axum::extract::{DefaultBodyLimit, State};
use axum::{Json, Router};
use model::StackName;
use model::api::{ApiError, ErrorKind};
use model::limits::REQUEST_BYTES;

use crate::api::{Answer, Failure, Routes, Segments, op};
use crate::backup::backup;
use crate::orders::Order;
use crate::{Confirmed, Manager};

pub fn routes() -> Routes<Manager> {
    stacks::routes()
        .merge(streams::routes())
        .merge(logs::routes())
        .merge(slots::routes())
        .merge(instances::routes())
        .merge(one_offs::routes())
        .merge(externals::routes())
        .merge(webhooks::routes())
        .merge(blobs::routes())
        .merge(images::routes())
        .merge(nodes::routes())
        .merge(cluster_routes())
}

pub fn router(manager: Manager) -> Router {
    routes()
        .into_router()
        .fallback(async || {
            let error = ApiError::new(ErrorKind::NotFound, "the daemon has no such route");
            Failure(error.hint("if it is older than this client, run `rollwright daemon upgrade`"))
        })
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(manager)
}

fn cluster_routes() -> Routes<Manager> {
    let saving = op("backUpStore", "Save the store and its blobs")
        .details("`rollwright cluster backup` adds the node's keys, without which this cannot be restored.");
    let confirming = op("confirmStack", "Let a stack's stored state replace what its nodes run")
        .details("It is needed after a restore, for a stack whose nodes are ahead of the store.");
    Routes::new("Cluster").get("/v1/cluster/backup", backup, saving.for_command_line()).post(
        "/v1/cluster/confirm/{stack}",
        confirm,
        confirming,
    )
}

async fn confirm(State(manager): State<Manager>, Segments(stack): Segments<StackName>) -> Answer<Confirmed> {
    Ok(Json(manager.order(|reply| Order::Confirm(stack, reply)).await?))
}
