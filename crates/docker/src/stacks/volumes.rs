//! A stack's volumes. They go only when a person asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use model::StackName;
use model::container::Resource;
use model::node::Provision;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::ledger::{Ledger, Volume};
use super::needs::{declared_volumes, is_template};
use super::scope::Scope;
use super::shared::retries;
use crate::engine::{escape, label_filter};
use crate::{Engine, EngineError};

/// How long the stack's own containers, which are on their way out, may keep a volume in use.
const LEAVING_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct List {
    volumes: Option<Vec<Named>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    name: String,
}

/// Notes which volumes the file now calls external, and which it no longer does.
pub fn note_declared(ledger: &mut Ledger, provision: &Provision, socket: &Path) {
    let stack: &StackName = &provision.stack;
    let known = ledger.volumes(stack);
    for declared in declared_volumes(provision) {
        let is_declared = |(name, volume): &(&String, &Volume)| {
            **name == declared.name
                || (is_template(&declared.name) && volume.key == declared.key && declared.external)
        };
        for (name, volume) in known.iter().filter(is_declared) {
            ledger.set_volume(stack, name, Some(Volume { external: declared.external, ..volume.clone() }));
        }
        if declared.external && !is_template(&declared.name) && !known.contains_key(&declared.name) {
            let volume = Volume { key: declared.key.clone(), external: true, socket: socket.into() };
            ledger.set_volume(stack, &declared.name, Some(volume));
        }
    }
}

impl Scope {
    pub async fn has_volume(&self, name: &str) -> Result<bool, EngineError> {
        Ok(self.engine.find::<Value>(&format!("/volumes/{}", escape(name))).await?.is_some())
    }

    pub async fn ensure_volume(&self, name: &str, resource: &Resource) -> Result<(), EngineError> {
        {
            let mut ledger = self.shared.ledger();
            // An instance of an earlier revision does not undo what a later one declares.
            let external =
                resource.external || ledger.volume(&self.stack, name).is_some_and(|known| known.external);
            let volume = Volume { key: resource.key.clone(), external, socket: self.engine.socket().into() };
            ledger.set_volume(&self.stack, name, Some(volume));
        }
        let stored = self.shared.store().await;
        if self.has_volume(name).await? {
            // A full disk must not keep an instance from restarting. The record is stored with the next write.
            return Ok(());
        } else if resource.external {
            return Err(EngineError::Answered {
                status: 404,
                message: format!("external volume {name} does not exist"),
            });
        }
        stored.map_err(|error| EngineError::Answered { status: 507, message: error.to_string() })?;
        self.engine.post::<Value>("/volumes/create", &self.creation("volume", name, resource)).await.map(drop)
    }

    /// Deletes all that it can, and names the first that it could not.
    pub async fn delete_volumes(&self) -> Result<(), String> {
        self.release_volumes().await?;
        let known = self.shared.ledger().volumes(&self.stack);
        let own = known.iter().filter(|(_, volume)| !volume.external);
        let mut doomed: BTreeMap<_, _> =
            own.map(|(name, volume)| (name.clone(), Engine::new(volume.socket.clone()))).collect();
        // Labels find those of a store that was lost. With none known, the stack may never have had a container.
        match self.engine.get::<List>(&format!("/volumes?{}", label_filter(&self.selector()))).await {
            Ok(list) => {
                let unknown =
                    list.volumes.into_iter().flatten().filter(|volume| !known.contains_key(&volume.name));
                doomed.extend(unknown.map(|volume| (volume.name, self.engine.clone())));
            }
            Err(_) if doomed.is_empty() => {}
            Err(error) => return Err(error.to_string()),
        }
        let (mut result, deadline) = (Ok(()), Instant::now() + LEAVING_PATIENCE);
        for (name, engine) in doomed {
            match self.delete_volume(&engine, &name, deadline).await {
                Ok(()) => self.shared.ledger().set_volume(&self.stack, &name, None),
                Err(why) => result = result.and(Err(format!("cannot delete volume {name}: {why}"))),
            }
        }
        result.and(self.shared.store().await.map_err(|error| error.to_string()))
    }

    async fn delete_volume(&self, engine: &Engine, name: &str, deadline: Instant) -> Result<(), String> {
        let mut failures = 0;
        loop {
            match engine.delete(&format!("/volumes/{}", escape(name))).await {
                Err(error) if error.is_conflict() && Instant::now() < deadline => {}
                result => return result.map_err(|error| error.to_string()),
            }
            let users =
                self.containers(&json!({ "volume": [name] })).await.map_err(|error| error.to_string())?;
            if let Some(other) = users.iter().find(|user| !self.owns(&user.labels)) {
                return Err(format!("container {} uses it", other.name()));
            }
            failures += 1;
            sleep(retries(Duration::from_secs(1)).after(failures)).await;
        }
    }
}
