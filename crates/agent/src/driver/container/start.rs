//! Makes and starts an instance's container. Its name is the engine's guard against a second one, and
//! every try begins by looking at what is there, so a try may be cut off anywhere.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use docker::engine::{Method, Payload, escape};
use docker::{Connection, Engine, EngineError};
use model::InstanceId;
use model::container::{ContainerSpec, Namespace};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::body::{Blueprint, FINGERPRINT, Inputs};
use super::files::Laid;
use super::inspect::{Inspected, inspect};
use super::remove::removal_path;
use super::{ContainerDriver, Ledger, to_the_end};
use crate::RETRY;
use crate::driver::Target;

/// For a container to join, and for one of ours to give up a name.
const WAIT: Duration = Duration::from_secs(60);

type Joined = BTreeMap<Namespace, String>;

pub(super) enum Failure {
    Refused(String),
    /// It should pass by itself. If it does not, this is why the instance could not start.
    Busy(String),
    Unknown(EngineError),
}

impl Failure {
    pub(super) fn cause(self) -> String {
        match self {
            Self::Refused(cause) | Self::Busy(cause) => cause,
            Self::Unknown(error) => error.to_string(),
        }
    }
}

impl From<EngineError> for Failure {
    fn from(error: EngineError) -> Self {
        if error.is_unknown() { Self::Unknown(error) } else { Self::Refused(error.to_string()) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Created,
    Started,
}

impl ContainerDriver {
    /// Tries until the answer is certain. After `Ok` the ledger has the container as started.
    pub async fn start(self: &Arc<Self>, target: &Target) -> Result<(), String> {
        let (mut backoff, mut busy_since) = (RETRY, None);
        loop {
            match self.attempt(target, Goal::Started).await {
                Ok(()) => return Ok(()),
                Err(Failure::Refused(cause)) => return Err(cause),
                Err(Failure::Busy(cause)) => {
                    if busy_since.get_or_insert_with(Instant::now).elapsed() > WAIT {
                        return Err(cause);
                    }
                }
                Err(Failure::Unknown(error)) => {
                    tracing::warn!("cannot start {} yet: {error}", target.id);
                    busy_since = None;
                    self.doubt();
                }
            }
            // What it waits for is usually a change in the ledger.
            let (pause, mut changes) = (backoff.after_failure(), self.changes());
            if busy_since.is_some() {
                let _ = timeout(pause, changes.changed()).await;
            } else {
                sleep(pause).await;
            }
        }
    }

    /// Makes the container of an instance that is yet to come. A failure shows when it starts.
    pub async fn create_ahead(self: &Arc<Self>, target: &Target) {
        let _ = self.attempt(target, Goal::Created).await;
    }

    async fn attempt(self: &Arc<Self>, target: &Target, goal: Goal) -> Result<(), Failure> {
        self.connected().await;
        if self.ledger().started(&target.id).is_some() {
            return Ok(());
        }
        let spec = target.launch.container().ok_or_else(|| Failure::Refused("it has no image".into()))?;
        self.files.supplies.fetch_files(&target.id.key, &spec.files).await.map_err(Failure::Refused)?;
        self.supply_image(&self.connected().await.engine, &target.id.key, &spec.image).await?;
        self.stacks.ready(&target.id.key.stack, &target.launch).await.map_err(Failure::Refused)?;
        let joined = self.joined(&target.id, spec).await?;
        let connection = self.connected().await;
        let turn = self.work.take(&target.id).await;
        let (driver, target, spec) = (self.clone(), target.clone(), spec.clone());
        let _room = self.starts.acquire().await;
        to_the_end(async move {
            let _turn = turn;
            driver.starting.send_modify(|starting| starting.under_way += 1);
            let result = driver.bring_up(&connection, &target, &spec, &joined, goal).await;
            driver.starting.send_modify(|starting| {
                (starting.under_way, starting.last_ended) = (starting.under_way - 1, Some(Instant::now()));
            });
            result
        })
        .await
    }

    async fn joined(&self, id: &InstanceId, spec: &ContainerSpec) -> Result<Joined, Failure> {
        let mut joined = Joined::new();
        for (&namespace, service) in &spec.joins {
            let found = |ledger: &Ledger| {
                let container = ledger.to_join(&id.key.stack, service);
                joined.extend(container.map(|container| (namespace, container.to_owned())));
                container.is_some()
            };
            if timeout(WAIT, self.until(found)).await.is_err() {
                let cause = format!("it shares a namespace with {service}, which has no running container");
                let known = self.connection().map(|_| Failure::Refused(cause.clone()));
                return Err(known.unwrap_or(Failure::Busy(cause)));
            }
        }
        Ok(joined)
    }

    async fn bring_up(
        self: &Arc<Self>,
        connection: &Connection,
        target: &Target,
        spec: &ContainerSpec,
        joined: &Joined,
        goal: Goal,
    ) -> Result<(), Failure> {
        let (engine, id) = (&connection.engine, &target.id);
        let Laid { mounts, archive } = self.lay_files(id, spec).await?;
        let plan = Blueprint::draw(&Inputs {
            inherited: &self.stacks.inherited_volumes(&id.key.stack),
            target,
            spec,
            owner: &connection.owner,
            data_dir: self.data_dir.root(),
            machine: &self.machine,
            joined,
            files: &mounts,
        });
        let found = self.find_or_create(connection, id, &plan).await?;
        if found.has_started() {
            return Ok(());
        }
        for (network, endpoint) in plan.networks.iter().filter(|(network, _)| !found.is_on(network)) {
            let body = json!({ "Container": found.id, "EndpointConfig": endpoint });
            engine.post::<Value>(&format!("/networks/{}/connect", escape(network)), &body).await?;
        }
        if goal == Goal::Created {
            return Ok(());
        }
        if let Some(archive) = archive {
            copy_in(engine, &found.id, archive).await?;
        }
        let started = engine.act(&format!("/containers/{}/start", escape(&found.id))).await;
        let after = self.refresh(engine, id, &found.id).await.map_err(Failure::Unknown)?;
        match (after, started) {
            (Some(after), _) if after.has_started() => Ok(()),
            // The container to join has just ended, or this one is being removed.
            (_, Err(error)) if error.is_conflict() => Err(Failure::Busy(error.to_string())),
            (Some(_), Err(error)) => Err(error.into()),
            _ => Err(Failure::Busy("its container was removed as it started".into())),
        }
    }

    async fn lay_files(&self, id: &InstanceId, spec: &ContainerSpec) -> Result<Laid, Failure> {
        if spec.files.is_empty() {
            return Ok(Laid::default());
        }
        let (files, id, wanted) = (self.files.clone(), id.clone(), spec.files.clone());
        let laid = tokio::task::spawn_blocking(move || files.lay(&id, &wanted)).await;
        laid.unwrap_or_else(|error| Err(error.to_string())).map_err(Failure::Refused)
    }

    async fn find_or_create(
        self: &Arc<Self>,
        connection: &Connection,
        id: &InstanceId,
        plan: &Blueprint,
    ) -> Result<Inspected, Failure> {
        let engine = &connection.engine;
        let known = self.ledger().ids(id);
        for container in known {
            let Some(found) = self.refresh(engine, id, &container).await.map_err(Failure::Unknown)? else {
                continue;
            };
            if found.has_started() || found.label(FINGERPRINT) == Some(&plan.fingerprint) {
                return Ok(found);
            }
            let removed = engine.delete(&removal_path(id, &container, false)).await;
            removed.map_err(|error| Failure::Busy(error.to_string()))?;
            self.refresh(engine, id, &container).await.map_err(Failure::Unknown)?;
        }
        self.prepare_mounts(id, plan).await?;
        #[derive(Deserialize)]
        struct Created {
            #[serde(rename = "Id")]
            id: String,
        }
        let path = format!("/containers/create?name={}", escape(&plan.name));
        let container = match engine.post::<Created>(&path, &plan.body).await {
            Err(error) if error.is_conflict() => {
                return Err(self.name_taken(connection, id, &plan.name).await);
            }
            created => created?.id,
        };
        let found = self.refresh(engine, id, &container).await.map_err(Failure::Unknown)?;
        found.ok_or_else(|| Failure::Busy("its container was removed as it was made".into()))
    }

    pub(super) async fn prepare_mounts(&self, id: &InstanceId, plan: &Blueprint) -> Result<(), Failure> {
        for volume in &plan.volumes {
            self.stacks.ensure_volume(&id.key.stack, &volume.name, volume).await?;
        }
        let is_missing = |source: &&String| matches!(Path::new(source).try_exists(), Ok(false));
        if let Some(source) = plan.must_exist.iter().find(is_missing) {
            return Err(Failure::Refused(format!("cannot bind {source}: no such file or folder")));
        }
        for source in plan.to_create.iter().filter(is_missing) {
            let created = std::fs::create_dir_all(source);
            created.map_err(|error| Failure::Refused(format!("cannot create {source}: {error}")))?;
        }
        Ok(())
    }

    async fn name_taken(self: &Arc<Self>, connection: &Connection, id: &InstanceId, name: &str) -> Failure {
        let holder = match inspect(&connection.engine, name).await {
            Ok(Some(holder)) => holder,
            // A daemon that was killed asked for it, and the engine is still at work on that.
            Ok(None) => return Failure::Busy(format!("the engine holds the container name {name} back")),
            Err(error) => return Failure::Unknown(error),
        };
        let Some(other) = holder.instance(&connection.owner) else {
            return Failure::Refused(format!(
                "the name {name} is taken by a container that is not ours; remove or rename that one"
            ));
        };
        let cause = format!("the name {name} is taken by the container of {other}");
        match self.refresh(&connection.engine, &other, &holder.id).await {
            Ok(_) if holder.is_running() && other.key != id.key => Failure::Refused(cause),
            Ok(_) => Failure::Busy(cause),
            Err(error) => Failure::Unknown(error),
        }
    }
}

/// Unpacks it at `/`. A file that is there is replaced.
pub async fn copy_in(engine: &Engine, container: &str, archive: Vec<u8>) -> Result<(), EngineError> {
    let path = format!("/containers/{}/archive?path=%2F&noOverwriteDirNonDir=1", escape(container));
    match engine.bytes(Method::PUT, &path, Payload::Tar(archive.into())).await {
        Err(EngineError::Answered { status, message }) => Err(EngineError::Answered {
            status,
            message: format!(
                "only root may mount a config or a secret with an owner, and copying it in failed: {message}"
            ),
        }),
        copied => copied.map(drop),
    }
}
