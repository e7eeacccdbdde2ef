//! One stack on the engine: how its things are labelled and found.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::StackName;
use model::container::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::shared::Shared;
use crate::engine::escape;
use crate::{Engine, EngineError, labels};

pub const COMPOSE_PROJECT: &str = "com.docker.compose.project";

pub struct Scope {
    pub shared: Arc<Shared>,
    pub engine: Engine,
    pub stack: StackName,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Labels(Option<BTreeMap<String, String>>);

/// A container, as the engine lists it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    names: Option<Vec<String>>,
    #[serde(default)]
    pub labels: Labels,
    state: String,
}

/// How far a removal got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Removal {
    /// It is gone, or left to whoever else uses it.
    Settled,
    /// A container of the stack has yet to go.
    Waiting,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.get(key).map(String::as_str)
    }
}

impl Listed {
    pub fn name(&self) -> &str {
        self.names.iter().flatten().next().map_or(&self.id, |name| name.trim_start_matches('/'))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state.as_str(), "running" | "paused" | "restarting")
    }
}

pub fn filters(filters: &Value) -> String {
    format!("filters={}", escape(&filters.to_string()))
}

impl Scope {
    pub fn new(shared: &Arc<Shared>, stack: &StackName) -> Self {
        Self { shared: shared.clone(), engine: shared.engine(), stack: stack.clone() }
    }

    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(labels::OWNER) == Some(&self.shared.owner)
            && labels.get(labels::STACK) == Some(self.stack.as_str())
    }

    /// For a `label` filter.
    pub fn selector(&self) -> Vec<String> {
        vec![format!("{}={}", labels::OWNER, self.shared.owner), format!("{}={}", labels::STACK, self.stack)]
    }

    pub fn labels(&self) -> Value {
        json!({
            labels::OWNER: self.shared.owner,
            labels::DATA_DIR: self.shared.data_dir.root().to_string_lossy(),
            labels::STACK: self.stack,
        })
    }

    /// The body that creates a `network` or a `volume`, labelled so that Compose takes it as its own too.
    pub fn creation(&self, kind: &str, name: &str, resource: &Resource) -> Value {
        let mut body = resource.settings.as_object().cloned().unwrap_or_default();
        let mut labels = body.get("Labels").and_then(Value::as_object).cloned().unwrap_or_default();
        labels.extend(self.labels().as_object().cloned().unwrap_or_default());
        labels.insert(COMPOSE_PROJECT.to_owned(), json!(self.stack));
        labels.insert(format!("com.docker.compose.{kind}"), json!(resource.key));
        body.extend([("Name".to_owned(), name.into()), ("Labels".to_owned(), labels.into())]);
        body.into()
    }

    /// Anyone's, running or not.
    pub async fn containers(&self, filter: &Value) -> Result<Vec<Listed>, EngineError> {
        self.engine.get(&format!("/containers/json?all=1&{}", filters(filter))).await
    }
}
