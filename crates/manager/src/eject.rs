//! `eject`: says what Compose cannot run, leads Compose to the data, and only then takes the stack down.

use model::api::{ApiError, EjectRequest, Ejection};
use model::container::{Mount, Source};
use model::spec::{ServiceSpec, StackSpec};
use model::stack::Removal;
use model::{ServiceName, StackName};
use planner::StackState;

use crate::orders::Order;
use crate::{Manager, views};

impl Manager {
    /// Every step can be repeated. The stack serves until its removal is stored, and then nothing else is left to do.
    pub(crate) async fn eject(&self, stack: StackName, request: EjectRequest) -> Result<Ejection, ApiError> {
        let name = stack.clone();
        let node = self.look(|control| control.nodes.reach_only("eject")).await?.node;
        let (spec, obstacles) =
            self.look(move |control| running(&views::find(control, &name)?.state)).await?;
        if !obstacles.is_empty() && !request.force && !request.dry_run {
            let message = format!("Docker Compose cannot run all of {stack}: {}", obstacles.join("; "));
            return Err(
                ApiError::refused(message).hint("prepare the file for Compose, then eject with --force")
            );
        }
        let volumes = node.eject(&stack, &spec, request.dry_run).await?;
        let mut warnings = Vec::new();
        if !request.dry_run {
            node.remove_one_offs(stack.clone(), None).await?;
            let (stack, removal) = (stack.clone(), Removal { ejects: true, ..Removal::default() });
            warnings = self.order(|reply| Order::Down { stack, removal, wait: true, reply }).await?.warnings;
        }
        Ok(Ejection { stack, ejected: !request.dry_run, obstacles, volumes, warnings })
    }
}

/// Each service with the slots that it has now or that Compose will start, and what Compose cannot run.
fn running(state: &StackState) -> Result<(StackSpec, Vec<String>), ApiError> {
    let name = &state.stack.name;
    let mut spec = StackSpec { services: Default::default(), stop_first_parallelism: 0 };
    match (state.stack.removal, state.unfinished_rollout()) {
        // The volumes have been handed over, and only the end is waited for.
        (Some(removal), _) if removal.ejects => return Ok((spec, Vec::new())),
        (Some(_), _) => return Err(ApiError::refused(format!("{name} is being taken down"))),
        (None, Some(open)) => {
            return Err(ApiError::refused(format!(
                "cannot eject while rollout {} is {}",
                open.id, open.state
            ))
            .hint("wait for it with `rollwright wait`, or end it with `rollwright abort`"));
        }
        (None, None) if state.stack.targets.is_empty() => {
            return Err(ApiError::refused(format!("{name} has no service here to hand to Docker Compose"))
                .hint("`rollwright down` drops what is left of the stack, and keeps all data"));
        }
        (None, None) => {}
    }
    let mut found = Vec::new();
    for (name, target) in &state.stack.targets {
        let Some(service) = state.service(target.revision, name) else { continue };
        found.extend(obstacles(name, service, target.replicas));
        let replicas = target.replicas.max(service.replicas);
        spec.services.insert(name.clone(), ServiceSpec { replicas, ..service.clone() });
    }
    Ok((spec, found))
}

/// Compose goes by the file's count of replicas, whatever the service is `scaled` to.
fn obstacles(name: &ServiceName, spec: &ServiceSpec, scaled: u32) -> Vec<String> {
    let Some(container) = spec.launch.container() else {
        let data =
            if spec.launch.data { ", and its data stays under data/ in the daemon's folder" } else { "" };
        return vec![format!("{name} is a process, so it needs an image{data}")];
    };
    let externals = spec.externals.iter().map(|file| &file.source);
    let mut found: Vec<_> = externals
        .map(|external| {
            format!("{name} uses the external {external}, which only the daemon has, so it needs a `file`")
        })
        .collect();
    let is_fixed = |port: &&model::port::Port| port.published.is_some_and(|range| range.first == range.last);
    if let Some(port) = spec.launch.ports.iter().find(is_fixed).and_then(|port| port.host_port())
        && spec.replicas > 1
    {
        let replicas = spec.replicas;
        found.push(format!(
            "{name} has {replicas} replicas on port {port}, where Compose can publish only one"
        ));
    }
    let is_slots = |mount: &Mount| matches!(mount.source, Source::Anonymous { owner: None, .. });
    if scaled > spec.replicas && container.mounts.iter().any(is_slots) {
        found.push(format!(
            "{name} is scaled to {scaled} and the file asks for {}, so Compose would let go of the other slots' \
             anonymous volumes",
            spec.replicas
        ));
    }
    found.extend(spec.overlays.iter().map(|network| {
        format!("{name} is on the overlay network {network}, which Compose cannot make without Swarm")
    }));
    for mount in &container.mounts {
        let source = match &mount.source {
            Source::Volume { volume, .. } => volume.name.clone(),
            Source::Bind { path, .. } => path.display().to_string(),
            Source::Anonymous { .. } => continue,
        };
        if source.contains("{{") {
            found.push(format!("{name} mounts {source}, and Compose does not expand such templates"));
        }
    }
    found
}
