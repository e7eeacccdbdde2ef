//! `exec` and `cp`: calls that are passed on to an instance's node, with both bodies streaming.

use axum::body::Body;
use axum::extract::{RawQuery, State};
use model::api::{ApiError, ErrorKind};
use model::instance::Instance;
use model::{InstanceId, NodeName, StackName};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::{Failure, Params, Raw, Routes, Segments, op};
use crate::{Manager, Reached, views};

pub(super) fn routes() -> Routes<Manager> {
    let running = op("execInInstance", "Run a command beside an instance").details(
        "`node` and `instance` are its `node` and `id` in `getStack`. \
         The request and the answer are streams of frames, which flow at the same time.",
    );
    let copying = op("copyArchive", "Copy files to or from an instance's container").details(
        "As `HEAD`, `GET` or `PUT` of the Docker engine's `/containers/ID/archive`, with the same query.",
    );
    Routes::new("Instances").post("/v1/stacks/{stack}/instances/{node}/{instance}/exec", exec, running).post(
        "/v1/stacks/{stack}/instances/{node}/{instance}/archive/{step}",
        archive,
        copying,
    )
}

async fn exec(
    State(manager): State<Manager>,
    Segments((stack, node, id)): Segments<(StackName, NodeName, InstanceId)>,
    body: Body,
) -> Result<Raw, Failure> {
    let (node, instance) = find(&manager, stack, node, id.clone()).await?;
    let path = match (instance.container_id, instance.pid) {
        (Some(container), _) => format!("containers/{container}/exec"),
        (None, Some(pid)) => format!("processes/{id}/{pid}/exec"),
        (None, None) => return Err(ApiError::refused(format!("{id} has not started")).into()),
    };
    Ok(Raw(node.call(&path, body).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ArchiveStep")]
enum Step {
    Stat,
    Get,
    Put,
}

#[derive(Deserialize, JsonSchema)]
struct ArchiveParams {
    /// In the container.
    #[expect(dead_code, reason = "the engine gets the query as it came")]
    path: String,
}

async fn archive(
    State(manager): State<Manager>,
    Segments((stack, node, id, step)): Segments<(StackName, NodeName, InstanceId, Step)>,
    _: Params<ArchiveParams>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Raw, Failure> {
    let (node, instance) = find(&manager, stack, node, id.clone()).await?;
    let container =
        instance.container_id.ok_or_else(|| ApiError::refused(format!("{id} has no container")))?;
    let step = match step {
        Step::Stat => "stat",
        Step::Get => "get",
        Step::Put => "put",
    };
    let path = format!("containers/{container}/archive/{step}?{}", query.unwrap_or_default());
    Ok(Raw(node.call(&path, body).await?))
}

/// Each node numbers a slot's instances for itself.
async fn find(
    manager: &Manager,
    stack: StackName,
    node: NodeName,
    id: InstanceId,
) -> Result<(Reached, Instance), ApiError> {
    let look = manager.look(move |control| {
        let tracked = views::find(control, &stack)?;
        let absent = || ApiError::new(ErrorKind::NotFound, format!("{id} is not running on node {node}"));
        let host = control.nodes.named(&node).filter(|_| id.key.stack == stack).ok_or_else(absent)?.record.id;
        let mut instances =
            tracked.heard.report_on(host, &id.key.slot).into_iter().flat_map(|report| &report.instances);
        let instance = instances.find(|instance| instance.number == id.number && instance.end.is_none());
        Ok((control.nodes.reach_one(host)?, instance.ok_or_else(absent)?.clone()))
    });
    look.await
}
