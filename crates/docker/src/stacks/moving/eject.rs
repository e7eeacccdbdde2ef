//! Leads Compose to a stack's anonymous volumes.
//!
//! Compose finds those in one way only: a container that it recreates passes them to the new one. So each
//! slot that has any gets a placeholder, which looks to Compose like an outdated container of that replica.

use model::adoption::ReusedVolume;
use model::api::ApiError;
use model::container::{ContainerSpec, Mount, Source};
use model::spec::StackSpec;
use model::{SlotKey, SlotName, SlotNumber};
use serde_json::{Value, json};

use super::survey::{CONFIG_HASH, NUMBER, ONE_OFF, SERVICE};
use super::{anonymous_volume, is_composed};
use crate::EngineError;
use crate::engine::escape;
use crate::stacks::check::unanswered;
use crate::stacks::needs::is_template;
use crate::stacks::scope::{COMPOSE_PROJECT, Listed, Scope};

/// In place of the hash of a configuration, so that it matches none.
const PLACEHOLDER: &str = "rollwright-placeholder";
/// There is no such program, so `docker compose start` fails with these words and touches no data.
const ENTRYPOINT: &str = "/this-is-a-placeholder/run-docker-compose-up";

fn is_placeholder(container: &Listed) -> bool {
    container.labels.get(CONFIG_HASH) == Some(PLACEHOLDER)
}

fn is_replaced(spec: &StackSpec, container: &Listed) -> bool {
    spec.services.keys().any(|name| container.labels.get(SERVICE) == Some(name.as_str()))
}

impl Scope {
    pub(super) async fn eject(&self, spec: &StackSpec, dry_run: bool) -> Result<Vec<ReusedVolume>, ApiError> {
        let heritage = self.shared.ledger().heritage(&self.stack);
        let composed = self.composed().await.map_err(unanswered)?;
        let is_known =
            |it: &Listed| heritage.has_retired(&it.id) || is_placeholder(it) || !is_replaced(spec, it);
        if let Some(other) = composed.iter().find(|it| it.is_running() || !is_known(it)) {
            let name = other.name();
            let message =
                format!("Docker Compose has container {name}, and would go on with that one's data");
            let hint = format!("remove it with `docker stop {name} && docker rm {name}`");
            return Err(ApiError::refused(message).hint(hint));
        }
        let (mut volumes, mut placeholders) = (Vec::new(), Vec::new());
        for (name, service) in &spec.services {
            let Some(container) = service.launch.container() else { continue };
            let reused = |slot, mount: &Mount, volume| ReusedVolume {
                service: name.clone(),
                slot,
                target: mount.target.clone(),
                name: volume,
            };
            for mount in &container.mounts {
                if let Source::Volume { volume, .. } = &mount.source
                    && !is_template(&volume.name)
                {
                    volumes.push(reused(None, mount, volume.name.clone()));
                }
            }
            for number in (1..=service.replicas.max(1)).map(SlotNumber) {
                let key =
                    SlotKey { stack: self.stack.clone(), slot: SlotName { service: name.clone(), number } };
                let first = volumes.len();
                for mount in &container.mounts {
                    let Source::Anonymous { owner: None, .. } = mount.source else { continue };
                    let own = anonymous_volume(&key, &mount.target);
                    let volume = heritage.volume(&own).to_owned();
                    if self.has_volume(&volume).await.map_err(unanswered)? {
                        volumes.push(reused(Some(number), mount, volume));
                    }
                }
                if volumes.len() > first {
                    placeholders.push(placeholder(&key, container, &volumes[first..]));
                }
            }
        }
        if !dry_run {
            self.make_way(spec, &composed, &placeholders).await.map_err(|error| {
                ApiError::internal(format!(
                    "{} keeps running, as its volumes cannot be handed over: {error}",
                    self.stack
                ))
            })?;
        }
        Ok(volumes)
    }

    /// The containers of the project's services.
    pub(super) async fn composed(&self) -> Result<Vec<Listed>, EngineError> {
        let mut all =
            self.containers(&json!({ "label": [format!("{COMPOSE_PROJECT}={}", self.stack)] })).await?;
        all.retain(|container| is_composed(&container.labels));
        Ok(all)
    }

    /// Leaves Compose the placeholders, and none of its old containers for these services: they are out of date.
    async fn make_way(
        &self,
        spec: &StackSpec,
        composed: &[Listed],
        placeholders: &[(String, Value)],
    ) -> Result<(), String> {
        let remove = async |id: &str| {
            self.engine
                .delete(&format!("/containers/{}", escape(id)))
                .await
                .map_err(|error| error.to_string())
        };
        let (earlier, old): (Vec<_>, Vec<_>) = composed
            .iter()
            .filter(|container| is_replaced(spec, container))
            .partition(|container| is_placeholder(container));
        for container in earlier {
            remove(&container.id).await?;
        }
        for (name, body) in placeholders {
            let made =
                self.engine.post::<Value>(&format!("/containers/create?name={}", escape(name)), body).await;
            made.map_err(|error| format!("cannot make container {name}: {error}"))?;
        }
        for container in old {
            remove(&container.id).await?;
        }
        let retired = self.shared.ledger().heritage(&self.stack).retired;
        // An orphan that the adoption stopped must not come back with the engine: its volume may be another's.
        for container in retired.iter().filter(|container| !container.running) {
            self.restore_restart_policy(container).await.map_err(|error| error.to_string())?;
        }
        self.edit_heritage(|heritage| heritage.retired.clear());
        self.shared.store().await.map_err(|error| error.to_string())
    }
}

/// Its name, and the body that creates it.
fn placeholder(key: &SlotKey, container: &ContainerSpec, volumes: &[ReusedVolume]) -> (String, Value) {
    let mount = |mount: &Mount| match volumes.iter().find(|volume| volume.target == mount.target) {
        Some(volume) => json!({
            "Type": "volume", "Source": volume.name, "Target": mount.target, "ReadOnly": mount.read_only,
            "VolumeOptions": { "NoCopy": true },
        }),
        // Compose passes no tmpfs on, and the engine makes no volume for the image under one.
        None => json!({ "Type": "tmpfs", "Target": mount.target }),
    };
    let SlotKey { stack, slot } = key;
    let body = json!({
        "Image": container.image.id,
        "Entrypoint": [ENTRYPOINT],
        // No version label, so Compose 1 fails here. With one it would go on, and may drop the image's volumes.
        "Labels": {
            COMPOSE_PROJECT: stack, SERVICE: slot.service, NUMBER: slot.number.to_string(),
            ONE_OFF: "False", CONFIG_HASH: PLACEHOLDER,
        },
        "HostConfig": { "NetworkMode": "none", "Mounts": container.mounts.iter().map(mount).collect::<Vec<_>>() },
    });
    (format!("{stack}-{}-{}-ejected", slot.service, slot.number), body)
}
