//! A one-off's container. It is drawn as a hook's is, so it has none of the service's names, addresses and
//! labels. It also lacks the label of an instance, which keeps it out of the ledger.

use std::sync::Arc;

use docker::engine::{Method, Payload, escape, label_filter};
use docker::{Connection, Engine, EngineError, labels};
use http_body_util::BodyExt;
use model::api::{ApiError, OneOffRequest};
use model::container::{ContainerSpec, Source};
use model::spec::Driver;
use model::{InstanceId, Millis};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::ContainerDriver;
use super::body::{Blueprint, Inputs};
use super::files::Laid;
use super::inspect::{Inspected, inspect};
use super::start::copy_in;
use crate::driver::Target;
use crate::driver::files::Files;
use crate::driver::one_off_records::Record;
use crate::driver::one_offs::{ONLY_FOR_INSTANCES, VARIABLE};

/// They would draw traffic to it, or clash with an instance. The engine's DNS answers for a `hostname`.
const SETTINGS_OF_INSTANCES: [&str; 2] = ["hostname", "mac_address"];

fn refusal(error: EngineError) -> ApiError {
    if error.is_unknown() { ApiError::internal(error) } else { ApiError::refused(error) }
}

impl ContainerDriver {
    /// Returns the container's id. Repeating it makes no second one.
    pub(in crate::driver) async fn create_one_off(
        &self,
        record: &Record,
        mut target: Target,
        request: &OneOffRequest,
        files: Files,
    ) -> Result<String, ApiError> {
        let (id, service) = (&record.id, &request.service);
        let Driver::Docker(spec) = &mut Arc::make_mut(&mut target.launch).driver else {
            return Err(ApiError::refused(format!("{service} has no image")));
        };
        set_apart(spec);
        let mut spec = ContainerSpec::clone(spec);
        let room =
            self.stacks.make_room(&id.key.stack, request.up.engine.clone(), service, &target.launch).await?;
        let Connection { engine, owner } = &room.connection;
        let supplied = self.supply_image(engine, &id.key, &spec.image).await;
        supplied.map_err(|failure| ApiError::refused(failure.cause()))?;
        spec.name = Some(record.name.clone());
        let joined = spec.joins.iter().map(|(&namespace, other)| {
            let container = self.ledger().to_join(&id.key.stack, other).map(str::to_owned);
            let lacks =
                || format!("{service} shares a namespace with {other}, which has no running container");
            Ok((namespace, container.ok_or_else(|| ApiError::refused(lacks()))?))
        });
        let joined = joined.collect::<Result<_, ApiError>>()?;
        let (own, wanted) = (id.clone(), spec.files.clone());
        let laid = tokio::task::spawn_blocking(move || files.lay(&own, &wanted)).await;
        let Laid { mounts, archive } = laid.map_err(ApiError::internal)?.map_err(ApiError::refused)?;
        let inherited = self.stacks.inherited_volumes(&target.id.key.stack);
        let mut plan = Blueprint::draw(&Inputs {
            inherited: &inherited,
            target: &target,
            spec: &spec,
            owner,
            data_dir: self.data_dir.root(),
            machine: &self.machine,
            joined: &joined,
            files: &mounts,
        });
        relabel(&mut plan.body, record, request);
        self.prepare_mounts(id, &plan).await.map_err(|failure| ApiError::refused(failure.cause()))?;
        let made = self.bring_up_one_off(engine, record, &plan, archive).await;
        if made.as_ref().is_err_and(|error| !error.is_unknown()) {
            let _ = self.remove_one_off(record, Millis::ZERO).await;
        }
        made.map_err(refusal)
    }

    async fn bring_up_one_off(
        &self,
        engine: &Engine,
        record: &Record,
        plan: &Blueprint,
        archive: Option<Vec<u8>>,
    ) -> Result<String, EngineError> {
        if self.find_one_off(&record.id).await?.is_none() {
            engine
                .post::<Value>(&format!("/containers/create?name={}", escape(&plan.name)), &plan.body)
                .await?;
        }
        let found = self.find_one_off(&record.id).await?;
        let found = found.ok_or_else(|| engine.unknown("the container was removed as it was made"))?;
        if found.has_started() {
            return Ok(found.id);
        }
        for (network, endpoint) in plan.networks.iter().filter(|(network, _)| !found.is_on(network)) {
            let body = json!({ "Container": found.id, "EndpointConfig": endpoint });
            engine.post::<Value>(&format!("/networks/{}/connect", escape(network)), &body).await?;
        }
        if let Some(archive) = archive {
            copy_in(engine, &found.id, archive).await?;
        }
        if record.detach {
            engine.act(&format!("/containers/{}/start", escape(&found.id))).await?;
        }
        Ok(found.id)
    }

    pub(in crate::driver) async fn find_one_off(
        &self,
        id: &InstanceId,
    ) -> Result<Option<Inspected>, EngineError> {
        let Some(Connection { engine, owner }) = self.engine_in_use() else { return Ok(None) };
        let filter =
            label_filter(&[format!("{}={owner}", labels::OWNER), format!("{}={id}", labels::ONE_OFF)]);
        let listed: Value = engine.get(&format!("/containers/json?all=1&{filter}")).await?;
        match listed[0]["Id"].as_str() {
            Some(container) => inspect(&engine, container).await,
            None => Ok(None),
        }
    }

    /// Returns once its container has been removed.
    pub(in crate::driver) async fn outlast_one_off(&self, id: &InstanceId) -> Result<(), EngineError> {
        match self.engine_in_use().zip(self.find_one_off(id).await?) {
            Some((connection, found)) => wait(&connection.engine, &found.id, "removed").await,
            None => Ok(()),
        }
    }

    pub(in crate::driver) async fn remove_one_off(
        &self,
        record: &Record,
        grace: Millis,
    ) -> Result<(), EngineError> {
        let Some((Connection { engine, .. }, found)) =
            self.engine_in_use().zip(self.find_one_off(&record.id).await?)
        else {
            return Ok(());
        };
        let path = format!("/containers/{}", escape(&found.id));
        if found.is_running()
            && engine.act(&format!("{path}/kill?signal={}", record.stop_signal)).await.is_ok()
        {
            let _ = timeout(grace.into(), wait(&engine, &found.id, "not-running")).await;
        }
        match engine.delete(&format!("{path}?force=true&v=true")).await {
            // The engine is removing it already.
            Err(error) if error.is_conflict() => wait(&engine, &found.id, "removed").await,
            removed => removed,
        }
    }

    /// Also while the ledger does not follow it, as before a stack's first `up`.
    fn engine_in_use(&self) -> Option<Connection> {
        self.stacks.connection().borrow().clone()
    }
}

async fn wait(engine: &Engine, container: &str, condition: &str) -> Result<(), EngineError> {
    let path = format!("/containers/{}/wait?condition={condition}", escape(container));
    let answer = match engine.open(Method::POST, &path, Payload::Empty).await {
        Err(error) if error.is_not_found() => return Ok(()),
        answer => answer?.into_body().collect().await.map_err(|error| engine.unknown(error))?,
    };
    let answer: Value = serde_json::from_slice(&answer.to_bytes()).map_err(|error| engine.unknown(error))?;
    let failure = answer["Error"]["Message"].as_str().filter(|message| !message.is_empty());
    failure.map_or(Ok(()), |message| Err(EngineError::Answered { status: 500, message: message.to_owned() }))
}

/// As in Compose, its anonymous volumes are new. A slot's may be a database's, which is in use.
fn set_apart(spec: &mut ContainerSpec) {
    spec.name = None;
    spec.settings.retain(|key, _| !SETTINGS_OF_INSTANCES.contains(&key.as_str()));
    let mut fresh = Vec::new();
    spec.mounts.retain(|mount| {
        let Source::Anonymous { owner: None, no_copy } = mount.source else { return true };
        fresh.push(json!({
            "Type": "volume", "Target": mount.target, "ReadOnly": mount.read_only, "VolumeOptions": { "NoCopy": no_copy },
        }));
        false
    });
    spec.settings.insert("anonymous volumes".to_owned(), json!({ "HostConfig": { "Mounts": fresh } }));
}

fn relabel(body: &mut Value, record: &Record, request: &OneOffRequest) {
    if let Some(all) = body["Labels"].as_object_mut() {
        all.retain(|label, _| ![labels::INSTANCE, labels::SLOT].contains(&label.as_str()));
        all.extend(request.options.labels.iter().map(|(label, value)| (label.clone(), json!(value))));
        all.insert(labels::ONE_OFF.to_owned(), json!(record.id));
    }
    if let Some(variables) = body["Env"].as_array_mut() {
        let name = |entry: &Value| Some(entry.as_str()?.split_once('=')?.0.to_owned());
        variables.retain(|entry| name(entry).is_none_or(|name| !ONLY_FOR_INSTANCES.contains(&name.as_str())));
        variables.push(format!("{VARIABLE}={}", record.name).into());
    }
    body["HostConfig"]["AutoRemove"] = record.remove.into();
}
