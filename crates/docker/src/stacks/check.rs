//! What has to hold on the engine before a stack is changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::api::ApiError;
use model::container::{ContainerSpec, Resource};
use model::spec::{Completion, Launch};
use model::{ServiceName, Timestamp};
use serde_json::Value;

use super::anchors::Container;
use super::ledger::Site;
use super::needs::{is_template, named_volumes};
use super::networks::{Network, declared_driver, declared_room, declared_subnets};
use super::overlay;
use super::scope::Scope;
use super::shared::Shared;
use crate::engine::escape;
use crate::{Engine, EngineError};

pub fn unanswered(error: EngineError) -> ApiError {
    let refusal = ApiError::refused(&error);
    match error {
        EngineError::Unknown { cause, .. } if cause.contains("Permission denied") => {
            refusal.hint("the daemon's user needs the right to use Docker, as the docker group gives it")
        }
        EngineError::Unknown { .. } => refusal.hint("start Docker, or name its socket in DOCKER_HOST"),
        EngineError::Answered { .. } => refusal,
    }
}

async fn identify(engine: &Engine) -> Result<Option<String>, EngineError> {
    let info: Value = engine.get("/info").await?;
    Ok(info["ID"].as_str().filter(|id| !id.is_empty()).map(str::to_owned))
}

/// The engine to check against. It becomes the one in use, except that a dry run replaces none.
pub async fn choose_engine(
    shared: &Arc<Shared>,
    asked: Option<PathBuf>,
    dry_run: bool,
) -> Result<Engine, ApiError> {
    let site = shared.ledger().site().cloned();
    let socket = asked.or_else(|| site.as_ref().map(|site| site.socket.clone()));
    let socket = socket.unwrap_or_else(|| shared.default_socket());
    if site.as_ref().is_some_and(|site| site.socket == socket && site.engine_id.is_some()) {
        return Ok(shared.engine());
    }
    let engine = Engine::new(socket.clone());
    let engine_id = identify(&engine).await.map_err(unanswered)?;
    let mut has_moved = false;
    if let Some(site) = site.as_ref().filter(|site| site.socket != socket) {
        match identify(&shared.engine()).await {
            Ok(id) if id.is_some() && id == engine_id => return Ok(shared.engine()),
            Ok(_) => {}
            Err(_) => has_moved = engine_id.is_some() && site.engine_id == engine_id,
        }
    }
    {
        let mut ledger = shared.ledger();
        if let Some(site) = ledger.site().filter(|site| site.socket != socket).cloned() {
            let provisioned = ledger.stacks().iter().find(|(_, record)| record.is_provisioned);
            if let Some((stack, _)) = provisioned.filter(|_| !has_moved) {
                let (used, asked) = (site.socket.display(), socket.display());
                return Err(ApiError::refused(format!(
                    "this daemon runs stack {stack} on the Docker engine at {used}, and {asked} is another engine"
                ))
                .hint("use another data folder for that engine, or take this daemon's container stacks down first"));
            } else if dry_run {
                return Ok(engine);
            } else if has_moved {
                ledger.move_volumes(&site.socket, &socket);
            }
        }
        ledger.set_site(Site { owner: shared.owner.clone(), socket, engine_id });
    }
    shared.publish_connection();
    shared.store().await.map_err(ApiError::internal)?;
    Ok(shared.engine())
}

impl Scope {
    /// Every launch is a container's. Returns the images, each with a service that runs it.
    pub async fn check<'a>(
        &self,
        leaving: &[String],
        launches: &[(&'a ServiceName, &'a Launch, &'a ContainerSpec)],
        dry_run: bool,
        needs_steps: bool,
    ) -> Result<BTreeMap<&'a str, &'a ServiceName>, ApiError> {
        if let Err(error) = self.check_rivals(leaving).await {
            let (refusal, service) = error;
            let named = launches.iter().find(|(name, ..)| Some(name.as_str()) == service.as_deref());
            return Err(match named.or(launches.first()) {
                Some((service, ..)) => refusal.about(service, None),
                None => refusal,
            });
        }
        let (mut images, mut networks, mut volumes) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut overlays = BTreeSet::new();
        for &(service, launch, container) in launches {
            let about = |error: ApiError| error.about(service, None);
            for image in launch.images() {
                let is_needed = needs_steps || *image == container.image;
                match image.id.as_deref() {
                    Some(id) if !images.contains_key(id) => match self.check_image(id, &image.name).await {
                        Ok(true) => drop(images.insert(id, service)),
                        Ok(false) => {}
                        Err(error) if is_needed => return Err(about(error)),
                        Err(_) => {}
                    },
                    None if !dry_run && is_needed => {
                        return Err(about(ApiError::refused(format!("image {} has no id", image.name))));
                    }
                    _ => {}
                }
            }
            for attachment in container.attachments() {
                if networks.insert(&attachment.network.name) {
                    check_room(&attachment.network, launches).map_err(about)?;
                    let found = self.check_network(&attachment.network).await.map_err(about)?;
                    if found.is_some_and(|network| network.driver == "overlay") {
                        overlays.insert(attachment.network.name.as_str());
                    }
                }
            }
            overlay::check(launch, &overlays).map_err(about)?;
            for volume in named_volumes(launch) {
                let name = &volume.name;
                let is_due = volumes.insert(name) && volume.external && !is_template(name);
                if is_due && !self.has_volume(name).await.map_err(unanswered).map_err(about)? {
                    return Err(about(missing_external("volume", name)));
                }
            }
            if let Some(name) = &container.name {
                self.check_name(name, leaving).await.map_err(about)?;
            }
        }
        Ok(images)
    }

    /// The record comes first, so that no tag is ever there without one.
    pub async fn keep_images(&self, images: &BTreeMap<&str, &ServiceName>) -> Result<(), ApiError> {
        let now = Timestamp::now();
        // A request that is sent again at once has nothing new to store.
        let is_recent = |at: &Timestamp| Duration::from(now.since(*at)) < self.shared.tag_grace / 10;
        self.shared.ledger().edit(&self.stack, |record| {
            record.has_tags = true;
            for &id in images.keys() {
                if !record.checked.get(id).is_some_and(is_recent) {
                    record.checked.insert(id.to_owned(), now);
                }
            }
        });
        self.shared.store().await.map_err(ApiError::internal)?;
        for (id, service) in images {
            let failed =
                |error| ApiError::refused(format!("cannot tag image {id}: {error}")).about(service, None);
            self.tag(id).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Whether it is there already. One that is not must be going to be sent.
    async fn check_image(&self, id: &str, name: &str) -> Result<bool, ApiError> {
        match crate::images::has(&self.engine, id).await.map_err(unanswered)? {
            true => Ok(true),
            false if self.shared.supplied_at.get().is_some() => Ok(false),
            false => {
                let id: String = id.trim_start_matches("sha256:").chars().take(12).collect();
                let socket = self.engine.socket().display();
                Err(ApiError::refused(format!("image {name} ({id}) is not on the Docker engine at {socket}"))
                    .hint("pull, load or build that image again"))
            }
        }
    }

    async fn check_name(&self, name: &str, leaving: &[String]) -> Result<(), ApiError> {
        let found = self.engine.find::<Container>(&format!("/containers/{}/json", escape(name))).await;
        match found.map_err(unanswered)? {
            // The engine also answers for the start of an id.
            Some(holder)
                if holder.name.trim_start_matches('/') == name
                    && !self.owns(&holder.config.labels)
                    && !leaving.contains(&holder.id) =>
            {
                Err(ApiError::refused(format!(
                    "container_name {name} is held by a container that is not this stack's"
                ))
                .hint("remove or rename that container, or choose another container_name"))
            }
            _ => Ok(()),
        }
    }

    /// Gives the network, if it is there already.
    async fn check_network(&self, resource: &Resource) -> Result<Option<Network>, ApiError> {
        let name = &resource.name;
        let Some(network) = self.find_network(name).await.map_err(unanswered)? else {
            return if resource.external { Err(missing_external("network", name)) } else { Ok(None) };
        };
        let Some(difference) = contradiction(&network, resource) else { return Ok(Some(network)) };
        let hint = if resource.external {
            overlay::replace_with_bridge(name)
        } else if self.owns(&network.labels) {
            "give the network another `name` to move to it by a rollout, or run `rollwright down` first, which keeps volumes".to_owned()
        } else {
            format!(
                "remove it with `docker network rm {name}`, give the network another `name`, or declare it external"
            )
        };
        Err(ApiError::refused(format!("network {name} exists already, and {difference}")).hint(hint))
    }
}

/// Counts only what is sure to be there at once: no jobs, no further replicas, no overlap in an update.
fn check_room(
    network: &Resource,
    launches: &[(&ServiceName, &Launch, &ContainerSpec)],
) -> Result<(), ApiError> {
    let Some(room) = declared_room(network) else { return Ok(()) };
    let (mut instances, mut anchors) = (BTreeSet::new(), BTreeSet::new());
    for &(service, _, container) in
        launches.iter().filter(|(_, launch, _)| launch.completion != Completion::Required)
    {
        for attachment in
            container.attachments().iter().filter(|attachment| attachment.network.name == network.name)
        {
            instances.insert(service);
            anchors.extend((!attachment.has_fixed_address()).then_some(service));
        }
    }
    let (name, instances, anchors) = (&network.name, instances.len(), anchors.len());
    let needed = instances + anchors;
    if needed as u128 <= room {
        return Ok(());
    }
    Err(ApiError::refused(format!(
        "network {name} needs at least {needed} IPv4 addresses, {instances} for instances and {anchors} for the anchors that hold service names, but its subnet has room for {room}"
    ))
    .hint("give it a larger subnet, with room for every replica and for the new instances of an update too"))
}

fn missing_external(kind: &str, name: &str) -> ApiError {
    ApiError::refused(format!("external {kind} {name} does not exist"))
        .hint(format!("make it with `docker {kind} create {name}`, or drop `external`"))
}

fn contradiction(network: &Network, resource: &Resource) -> Option<String> {
    if network.scope == "swarm" && !network.attachable {
        return Some("only Swarm's own services can attach to it".to_owned());
    } else if resource.external {
        return None;
    } else if let Some(driver) = declared_driver(resource).filter(|&driver| driver != network.driver) {
        return Some(format!("its driver is {}, where the file says {driver}", network.driver));
    } else if network.internal != (resource.settings["Internal"] == true) {
        let (is, says) = if network.internal { ("is", "does not say so") } else { ("is not", "says so") };
        return Some(format!("it {is} internal, while the file {says}"));
    }
    let missing =
        declared_subnets(resource).find(|&declared| !network.subnets().any(|subnet| subnet == declared))?;
    let subnets: Vec<_> = network.subnets().map(|subnet| subnet.to_string()).collect();
    Some(format!("its subnet is {}, where the file says {missing}", subnets.join(" and ")))
}
