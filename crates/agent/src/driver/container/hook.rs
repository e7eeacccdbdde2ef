//! Runs a hook in a container of its own, which starts, ends and is removed as an instance's is.

use std::sync::Arc;

use model::InstanceId;
use model::container::{ContainerSpec, Namespace, Networking};
use model::hook::{Hook, HookName};
use model::spec::Driver;
use serde_json::json;

use super::{ContainerDriver, Ending, Ledger, Life, Reach, Removal};
use crate::driver::Target;
use crate::driver::hooks::{End, target_of, variables_of};
use crate::resolver::HookOrder;

/// They would draw traffic to it, clash with an instance, or keep us from its output. The engine's DNS
/// answers for a container's `hostname`.
const ONLY_FOR_INSTANCES: [&str; 7] =
    ["command", "entrypoint", "hostname", "logging", "mac_address", "stdin_open", "tty"];
/// They may name users and groups that only the service's image has.
const ONLY_FOR_ITS_IMAGE: [&str; 2] = ["group_add", "user"];

impl ContainerDriver {
    pub(in crate::driver) async fn start_hook(
        self: &Arc<Self>,
        order: &HookOrder,
        hook: &Hook,
    ) -> Result<(), String> {
        let service = order.launch.container().ok_or("it has no image")?;
        let spec = spec_for(order, hook, service);
        // The engine fills an empty volume from the image of the first container that is made with it.
        if spec.image != service.image && !spec.mounts.is_empty() && self.ledger().ids(&order.id).is_empty() {
            let first = ContainerSpec { image: service.image.clone(), ..spec.clone() };
            self.create_ahead(&target_for(order, hook, first)).await;
        }
        match order.hook {
            HookName::Remove => self.start_sharing_what_runs(order, hook, spec).await,
            _ => self.start(&target_for(order, hook, spec)).await,
        }
    }

    /// A service whose namespaces it shares may be stopped or removed for good, so none is waited for.
    async fn start_sharing_what_runs(
        self: &Arc<Self>,
        order: &HookOrder,
        hook: &Hook,
        mut spec: ContainerSpec,
    ) -> Result<(), String> {
        loop {
            let mut absent = None;
            let lacks_one = self.until(|ledger| {
                let mut joins = spec.joins.iter().filter(|_| ledger.reach == Reach::Up);
                let found = joins.find(|(_, service)| ledger.to_join(&order.id.key.stack, service).is_none());
                absent = found.map(|(namespace, _)| *namespace);
                absent.is_some()
            });
            let target = target_for(order, hook, spec.clone());
            tokio::select! {
                biased;
                () = lacks_one => {}
                started = self.start(&target) => return started,
            }
            spec.joins.retain(|namespace, _| Some(*namespace) != absent);
            if absent == Some(Namespace::Network) {
                // Any other network would go round a VPN, say.
                spec.networking = Networking::None;
            }
        }
    }

    /// A container that has not started by now never will.
    pub(in crate::driver) async fn end_of_hook(self: &Arc<Self>, id: &InstanceId) -> End {
        self.persist(id, |engine| async move {
            let turn = self.work.take(id).await;
            self.remove_unstarted(&engine, id).await?;
            drop(turn);
            let is_over = |ledger: &Ledger| !ledger.started(id).is_some_and(|at| at.container.is_running());
            self.until(|ledger| ledger.reach == Reach::Up && is_over(ledger)).await;
            let container = self.ledger().started(id).map(|entry| entry.container.clone());
            let Some(container) = container else { return Ok(End::Lost) };
            self.keep_log(&engine, id, &container).await?;
            Ok(match container.run.map(|run| run.life) {
                Some(Life::Ended(Ending::Exited { exit, at, .. })) => End::Exited(exit, at),
                _ => End::Lost,
            })
        })
        .await
    }

    pub(in crate::driver) async fn release_hook(self: &Arc<Self>, id: &InstanceId) {
        self.connected().await;
        let containers = self.ledger().ids(id);
        self.remove(id, &containers, Removal::Ended).await;
    }
}

fn target_for(order: &HookOrder, hook: &Hook, spec: ContainerSpec) -> Target {
    let mut target = target_of(order);
    let launch = Arc::make_mut(&mut target.launch);
    (launch.driver, launch.ports, launch.expose) = (Driver::Docker(spec.into()), Vec::new(), Vec::new());
    launch.environment.extend(variables_of(order, hook));
    target
}

fn spec_for(order: &HookOrder, hook: &Hook, service: &ContainerSpec) -> ContainerSpec {
    let mut spec = ContainerSpec { name: None, ..service.clone() };
    let step = match order.hook {
        HookName::PreStart(step) => order.launch.hooks.pre_start.get(step),
        _ => None,
    };
    spec.settings.retain(|key, _| !ONLY_FOR_INSTANCES.contains(&key.as_str()));
    if let Some(image) = step.and_then(|step| step.image.clone()) {
        spec.image = image;
        spec.settings.retain(|key, _| !ONLY_FOR_ITS_IMAGE.contains(&key.as_str()));
    }
    let words: Vec<_> = hook.command.iter().chain(&order.arguments).collect();
    let log = json!({ "Type": "json-file", "Config": { "max-size": "5m", "max-file": "2" } });
    let parts = [
        // As in Compose, a `pre_start` step goes through its image's entrypoint.
        (!words.is_empty())
            .then(|| ("command", json!({ if step.is_some() { "Cmd" } else { "Entrypoint" }: words }))),
        hook.user.as_ref().map(|user| ("user", json!({ "User": user }))),
        hook.working_dir.as_ref().map(|folder| ("working_dir", json!({ "WorkingDir": folder }))),
        hook.privileged.then(|| ("privileged", json!({ "HostConfig": { "Privileged": true } }))),
        Some(("logging", json!({ "HostConfig": { "LogConfig": log } }))),
    ];
    spec.settings.extend(parts.into_iter().flatten().map(|(key, part)| (key.to_owned(), part)));
    spec
}
