//! `exec` and `cp`: calls that are passed on to an instance's node, with both bodies streaming.

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::response::Response;
use model::api::{ApiError, ErrorKind};
use model::instance::Instance;
use model::{InstanceId, NodeName, StackName};
use serde::Deserialize;

use super::extract::{Failure, Segments};
use crate::{Manager, Reached, views};

pub(super) async fn exec(
    State(manager): State<Manager>,
    Segments((stack, node, id)): Segments<(StackName, NodeName, InstanceId)>,
    body: Body,
) -> Result<Response, Failure> {
    let (node, instance) = find(&manager, stack, node, id.clone()).await?;
    let path = match (instance.container_id, instance.pid) {
        (Some(container), _) => format!("containers/{container}/exec"),
        (None, Some(pid)) => format!("processes/{id}/{pid}/exec"),
        (None, None) => return Err(ApiError::refused(format!("{id} has not started")).into()),
    };
    Ok(node.call(&path, body).await?)
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Stat,
    Get,
    Put,
}

pub(super) async fn archive(
    State(manager): State<Manager>,
    Segments((stack, node, id, step)): Segments<(StackName, NodeName, InstanceId, Step)>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Response, Failure> {
    let (node, instance) = find(&manager, stack, node, id.clone()).await?;
    let container =
        instance.container_id.ok_or_else(|| ApiError::refused(format!("{id} has no container")))?;
    let step = match step {
        Step::Stat => "stat",
        Step::Get => "get",
        Step::Put => "put",
    };
    Ok(node
        .call(&format!("containers/{container}/archive/{step}?{}", query.unwrap_or_default()), body)
        .await?)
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
