//! One-offs. The node alone keeps them: they are no part of a revision, and need no stack.

use axum::Json;
use axum::extract::State;
use model::api::{ApiError, OneOff, OneOffRequest};
use model::cluster::Role;
use model::{NodeName, StackName};

use crate::api::{Answer, Body, Routes, Segments, op};
use crate::control::Control;
use crate::supply::rights::Grant;
use crate::{Manager, Reached, externals, preflight};

pub(super) fn routes() -> Routes<Manager> {
    let listing = op("listOneOffs", "List what `rollwright run` has started")
        .details("It answers also for a stack that is not deployed.");
    let creating = op("createOneOff", "Make a one-off").details("With `detach`, do not send it twice.");
    Routes::new("Instances").get("/v1/stacks/{stack}/one-offs", list, listing).post(
        "/v1/stacks/{stack}/one-offs",
        create,
        creating.for_command_line(),
    )
}

async fn list(State(manager): State<Manager>, Segments(stack): Segments<StackName>) -> Answer<Vec<OneOff>> {
    Ok(Json(manager.one_offs(&stack).await?))
}

async fn create(
    State(manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Body(mut request): Body<OneOffRequest>,
) -> Answer<OneOff> {
    request.up.spec.services.retain(|name, _| *name == request.service);
    let sealed = preflight::seal(&manager.vault, &mut request.up)?;
    manager.fill_externals(&mut request.up.spec).await?;
    externals::require(&request.up.spec)?;
    let blobs = manager.blobs.clone();
    let store = move || sealed.iter().try_for_each(|bytes| blobs.put(bytes).map(drop));
    tokio::task::spawn_blocking(store).await.map_err(ApiError::internal)?.map_err(ApiError::internal)?;

    if is_going_down(&manager, &stack).await? {
        return Err(going_down(&stack).into());
    }
    let host = host(&manager, request.options.node.clone()).await?;
    if manager.is_cluster().await? {
        request.up.engine = None;
    }
    let launches = request.up.spec.services.values().map(|service| service.launch.clone());
    let grant = |launch| manager.supply.grants.give(Grant { node: host.id, stack: stack.clone(), launch });
    let _grants: Vec<_> = launches.map(grant).collect();
    let made = host.node.create_one_off(stack.clone(), request).await?;
    // A `down` that has begun meanwhile would wait for it.
    if let Ok(true) = is_going_down(&manager, &stack).await {
        host.node.remove_one_offs(stack.clone(), None).await?;
        return Err(going_down(&stack).into());
    }
    Ok(Json(made))
}

/// A manager's node, since a client uses a one-off's streams on its own machine.
async fn host(manager: &Manager, name: Option<NodeName>) -> Result<Reached, ApiError> {
    let Some(name) = name else { return manager.local().await };
    let look = manager.look(move |control| {
        let member = control.nodes.named(&name).filter(|member| member.record.role == Role::Manager);
        let member = member
            .ok_or_else(|| ApiError::refused(format!("there is no manager {name} to run a one-off")))?;
        control.nodes.reach_one(member.record.id)
    });
    look.await
}

async fn is_going_down(manager: &Manager, stack: &StackName) -> Result<bool, ApiError> {
    let stack = stack.clone();
    let look = move |control: &Control| {
        Ok(control.stacks.get(&stack).is_some_and(|tracked| tracked.state.stack.removal.is_some()))
    };
    manager.look(look).await
}

fn going_down(stack: &StackName) -> ApiError {
    ApiError::refused(format!("{stack} is being taken down")).hint("try again once `down` has finished")
}
