//! Who else has a project of the stack's name on the engine: another daemon, Compose or Swarm.

use model::StackName;
use model::api::ApiError;
use serde_json::{Value, json};

use super::check::unanswered;
use super::moving::{is_composed, needs_adoption};
use super::scope::{COMPOSE_PROJECT, Listed, Scope};
use crate::engine::label_filter;
use crate::{Engine, EngineError, labels};

const SWARM_STACK: &str = "com.docker.stack.namespace";

/// Refuses a name under which Swarm has a service, even one with no task just now, or a task that has yet to stop.
pub async fn check_swarm(engine: &Engine, stack: &StackName) -> Result<(), ApiError> {
    let filter = label_filter(&[format!("{SWARM_STACK}={stack}")]);
    let services = match engine.get::<Vec<Value>>(&format!("/services?{filter}")).await {
        // This engine is no manager of a swarm.
        Err(EngineError::Answered { .. }) => Vec::new(),
        result => result.map_err(unanswered)?,
    };
    let tasks: Vec<Listed> = engine.get(&format!("/containers/json?{filter}")).await.map_err(unanswered)?;
    let service =
        services.first().map(|it| format!("service {}", it["Spec"]["Name"].as_str().unwrap_or_default()));
    let task = tasks.iter().find(|task| task.is_running() && task.labels.get(labels::OWNER).is_none());
    let Some(rival) = service.or(task.map(|task| format!("container {}", task.name()))) else {
        return Ok(());
    };
    Err(ApiError::refused(format!("Swarm runs a stack named {stack}, with {rival}")).hint(format!(
        "copy its secrets and the data of its anonymous volumes, run `docker stack rm {stack}`, which keeps named \
         volumes, and wait until its containers have gone; docs/moving.md has the steps"
    )))
}

impl Scope {
    /// `leaving` are the ids of the containers that an adoption stops.
    /// A refusal comes with the service that the rival container is of, if it says.
    pub async fn check_rivals(&self, leaving: &[String]) -> Result<(), (ApiError, Option<String>)> {
        let stack = &self.stack;
        let list = async |label: &str| {
            let listed = self.containers(&json!({ "label": [format!("{label}={stack}")] })).await;
            listed.map_err(|error| (unanswered(error), None))
        };
        let service = |rival: &Listed, label| rival.labels.get(label).map(str::to_owned);
        if let Some(rival) = list(labels::STACK).await?.iter().find(|container| !self.owns(&container.labels))
        {
            let folder = rival.labels.get(labels::DATA_DIR).unwrap_or("unknown");
            let refusal = ApiError::refused(format!(
                "stack {stack} has containers of another daemon on this engine, whose data folder is {folder}"
            ));
            let hint =
                "name that folder with --data-dir, take the stack down there, or choose another name with -p";
            return Err((refusal.hint(hint), service(rival, labels::SERVICE)));
        }
        let mut project = list(COMPOSE_PROJECT).await?;
        project.retain(|container| !leaving.contains(&container.id));
        if let Some((refusal, rival)) = self.compose_rival(&project) {
            return Err((refusal, service(rival, "com.docker.compose.service")));
        }
        check_swarm(&self.engine, stack).await.map_err(|refusal| (refusal, None))
    }

    fn compose_rival<'a>(&self, project: &'a [Listed]) -> Option<(ApiError, &'a Listed)> {
        let stack = &self.stack;
        let heritage = self.shared.ledger().heritage(stack);
        let is_deployed = self.shared.record(stack).needs.has_services;
        let mut services = project.iter().filter(|container| is_composed(&container.labels));
        if let Some(rival) = services.clone().find(|container| container.is_running()) {
            let refusal = needs_adoption(stack, rival.name(), true);
            // One that is only stopped comes back with the engine under `restart: always`.
            let beside = format!(
                "{stack} is deployed here too, on the same volumes: run `docker compose -p {stack} rm --stop --force`"
            );
            return Some((if is_deployed { refusal.hint(beside) } else { refusal }, rival));
        }
        // An image that Compose built passes its project and version labels on to any container.
        let is_by_image = |container: &Listed| {
            container.labels.get("com.docker.compose.version").is_some()
                && container.labels.get("com.docker.compose.config-hash").is_none()
        };
        let is_stray =
            |it: &&Listed| it.is_running() && it.labels.get(labels::OWNER).is_none() && !is_by_image(it);
        if let Some(rival) = project.iter().find(is_stray) {
            let name = rival.name();
            let message =
                format!("container {name} runs in the Docker Compose project {stack}, and is no service's");
            let hint = format!("let it end, or stop it with `docker stop {name}`");
            return Some((ApiError::refused(message).hint(hint), rival));
        }
        // A stopped one has its anonymous volumes, and may come back with the engine.
        let rival = services.find(|container| !is_deployed && !heritage.has_retired(&container.id))?;
        Some((needs_adoption(stack, rival.name(), false), rival))
    }
}
