//! Stops Compose's containers for an adoption, and starts them again if it fails. Every try looks at what
//! is there, so a try may be cut off anywhere.

use std::time::Duration;

use futures_util::future::join_all;
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::{SlotKey, SlotName};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Heritage, anonymous_volume};
use crate::EngineError;
use crate::engine::{Method, Payload, escape};
use crate::stacks::scope::Scope;
use crate::stacks::shared::{Trouble, retries};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long its dependents wait for a container whose health stays undecided.
const HEALTHY_WITHIN: Duration = Duration::from_secs(300);

fn path(container: &ComposeContainer, action: &str) -> String {
    format!("/containers/{}/{action}", escape(&container.id))
}

/// An engine that has answered will not change its mind.
fn cannot(action: &str, container: &ComposeContainer) -> impl FnOnce(EngineError) -> Trouble {
    let doing = format!("cannot {action} container {}", container.name);
    move |error| match error {
        EngineError::Unknown { .. } => Trouble::Passing(error.to_string()),
        EngineError::Answered { .. } => Trouble::Refused(format!("{doing}: {error}")),
    }
}

fn has_restart_policy(container: &ComposeContainer) -> bool {
    !matches!(container.restart_policy.as_str(), "" | "no")
}

impl Scope {
    pub(super) async fn hand_over(&self, handover: Handover, project: &ComposeProject) -> Result<(), String> {
        let mut failures = 0u32;
        loop {
            let tried = match handover {
                Handover::Take => self.take(project).await,
                Handover::GiveBack => self.give_back(project).await,
            };
            match tried {
                Ok(()) => return Ok(()),
                Err(Trouble::Refused(why)) => return Err(why),
                Err(Trouble::Passing(why)) => {
                    failures = failures.saturating_add(1);
                    if failures.is_power_of_two() {
                        tracing::info!("stack {}: the handover waits: {why}", self.stack);
                    }
                }
            }
            sleep(retries(LONGEST_PAUSE).after(failures)).await;
        }
    }

    async fn take(&self, project: &ComposeProject) -> Result<(), Trouble> {
        self.edit_heritage(|heritage| {
            let new = project.containers.iter().filter(|container| !heritage.has_retired(&container.id));
            heritage.retired.extend(new.cloned().collect::<Vec<_>>());
            let found = project.volumes.iter().filter_map(|it| Some((self.own_name(it)?, it.name.clone())));
            heritage.inherit(&self.stack, found.collect());
        });
        // Nothing has stopped yet, and it is better that nothing does than that the disk is waited for.
        self.shared.store().await.map_err(|error| Trouble::Refused(error.to_string()))?;
        // `restart: always` would bring a stopped one back with the engine, onto a volume that is in use.
        for container in project.containers.iter().filter(|container| has_restart_policy(container)) {
            self.set_restart_policy(container, "no", 0).await?;
        }
        for stage in project.containers.chunk_by(|a, b| a.stage == b.stage).rev() {
            join_all(stage.iter().map(|container| self.stop(container)))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        for container in &project.containers {
            if let Some(name) = &container.renamed_to {
                self.rename(container, name).await?;
            }
        }
        match self.composed().await?.iter().find(|container| container.is_running()) {
            Some(late) => Err(Trouble::Refused(format!("container {} was started meanwhile", late.name()))),
            None => Ok(()),
        }
    }

    async fn give_back(&self, project: &ComposeProject) -> Result<(), Trouble> {
        let own = self.containers(&json!({ "label": self.selector() })).await?;
        let is_named = |name: &str| project.containers.iter().any(|container| container.name == name);
        if let Some(own) = own.iter().find(|own| own.is_running() || is_named(own.name())) {
            return Err(Trouble::Passing(format!("container {} has yet to go", own.name())));
        } else if self.shared.record(&self.stack).needs.has_services {
            return Err(Trouble::Passing("the anchors have yet to go".to_owned()));
        }
        // One that cannot come back keeps no other down.
        let mut refusals = Vec::new();
        for stage in project.containers.chunk_by(|a, b| a.stage == b.stage) {
            for result in join_all(stage.iter().map(|container| self.restore(container, project))).await {
                match result {
                    Err(Trouble::Refused(why)) => refusals.push(why),
                    result => result?,
                }
            }
        }
        // One that was failing before is as it was.
        for container in project.running().filter(|it| refusals.is_empty() && !it.ailing).collect::<Vec<_>>()
        {
            let state = &self.inspect(container).await?.unwrap_or_default()["State"];
            // A job that was under way may be done by now.
            if (state["Running"] != true || state["Restarting"] == true) && state["ExitCode"] != 0 {
                refusals.push(format!("container {} exited with code {}", container.name, state["ExitCode"]));
            }
        }
        self.edit_heritage(|heritage| {
            heritage.retired.retain(|retired| project.containers.iter().all(|it| it.id != retired.id));
        });
        self.shared.store().await?;
        if refusals.is_empty() { Ok(()) } else { Err(Trouble::Refused(refusals.join("; "))) }
    }

    pub(super) fn edit_heritage(&self, edit: impl FnOnce(&mut Heritage)) {
        self.shared.ledger().edit_heritage(&self.stack, edit);
    }

    fn own_name(&self, volume: &ReusedVolume) -> Option<String> {
        let slot = SlotName { service: volume.service.clone(), number: volume.slot? };
        Some(anonymous_volume(&SlotKey { stack: self.stack.clone(), slot }, &volume.target))
    }

    async fn inspect(&self, container: &ComposeContainer) -> Result<Option<Value>, Trouble> {
        self.engine.find(&path(container, "json")).await.map_err(cannot("inspect", container))
    }

    /// The engine uses the container's own signal and grace period, which may be longer than any limit of ours.
    async fn stop(&self, container: &ComposeContainer) -> Result<(), Trouble> {
        match self.engine.open(Method::POST, &path(container, "stop"), Payload::Empty).await {
            Err(error) if !error.is_not_found() => Err(cannot("stop", container)(error)),
            // This answer waits until the engine has let go of the container's ports.
            _ => self.inspect(container).await.map(drop),
        }
    }

    async fn set_restart_policy(
        &self,
        container: &ComposeContainer,
        name: &str,
        retries: u32,
    ) -> Result<(), Trouble> {
        let body = json!({ "RestartPolicy": { "Name": name, "MaximumRetryCount": retries } });
        match self.engine.post::<Value>(&path(container, "update"), &body).await {
            Err(error) if !error.is_not_found() => Err(cannot("set the restart policy of", container)(error)),
            _ => Ok(()),
        }
    }

    pub(super) async fn restore_restart_policy(&self, container: &ComposeContainer) -> Result<(), Trouble> {
        if !has_restart_policy(container) {
            return Ok(());
        }
        self.set_restart_policy(container, &container.restart_policy, container.restart_retries).await
    }

    async fn rename(&self, container: &ComposeContainer, name: &str) -> Result<(), Trouble> {
        if self.inspect(container).await?.is_none_or(|found| found["Name"] == format!("/{name}")) {
            return Ok(());
        }
        let path = path(container, &format!("rename?name={}", escape(name)));
        self.engine.act(&path).await.map_err(cannot("rename", container))
    }

    async fn restore(&self, container: &ComposeContainer, project: &ComposeProject) -> Result<(), Trouble> {
        // It serves under either name, and with either policy.
        let renamed = match container.renamed_to {
            Some(_) => self.rename(container, &container.name).await,
            None => Ok(()),
        };
        let restored = renamed.and(self.restore_restart_policy(container).await);
        if !container.running {
            return restored;
        }
        self.engine.act(&path(container, "start")).await.map_err(cannot("start", container))?;
        let is_awaited =
            project.running().any(|other| other.depends_on.get(&container.service) == Some(&true));
        let deadline = Instant::now() + HEALTHY_WITHIN;
        while is_awaited && Instant::now() < deadline {
            let state = &self.inspect(container).await?.unwrap_or_default()["State"];
            if state["Running"] != true || state["Health"]["Status"] != "starting" {
                break;
            }
            sleep(LONGEST_PAUSE).await;
        }
        restored
    }
}
