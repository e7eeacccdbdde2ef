//! Reaches the API server, and writes to a StatefulSet.

use std::path::PathBuf;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

use crate::decide::Write;

/// The field manager of our writes. The webhook lets them pass.
pub const FIELD_MANAGER: &str = "rollwright";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("there is no kubeconfig, and this is not a pod; set KUBECONFIG or pass --kubeconfig")]
    NoCluster,
    #[error("cannot use the pod's service account: {0}")]
    ServiceAccount(kube::config::InClusterError),
    #[error("cannot set up a client for the cluster: {0}")]
    Client(String),
}

/// Takes the file that is given, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
/// A kubeconfig that is there and broken is an error, lest another cluster be used in its place.
pub async fn connect(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Client, Error> {
    let is_named = context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(unusable)?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
        }
        None => match Config::from_kubeconfig(&options).await {
            Err(error) if !is_named && is_absent(&error) && is_in_cluster() => {
                Config::incluster().map_err(Error::ServiceAccount)?
            }
            Err(error) if !is_named && is_absent(&error) => return Err(Error::NoCluster),
            config => config.map_err(unusable)?,
        },
    };
    Client::try_from(config).map_err(|error| Error::Client(describe(&error)))
}

pub(crate) fn is_in_cluster() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.kind() == std::io::ErrorKind::NotFound,
        error => matches!(error, KubeconfigError::FindPath),
    }
}

fn unusable(error: KubeconfigError) -> Error {
    Error::Kubeconfig(match error {
        // The parser quotes the lines around the fault, and they may hold a token.
        KubeconfigError::Parse(cause) => match cause.location() {
            Some(at) => format!("it is malformed at line {}", at.line()),
            None => "it is malformed".to_owned(),
        },
        error => error.to_string(),
    })
}

/// The cause of a failed call, as one line for a person.
pub fn describe(error: &kube::Error) -> String {
    let text = match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            let mut cause: &dyn std::error::Error = error;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            format!("cannot reach the API server: {cause}")
        }
        error => error.to_string(),
    };
    text.replace(char::is_control, " ")
}

/// The status that the API server refused with: 409 for a conflict, 404 for what is gone.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Makes the change and returns the set as it then is. Fails with 409 unless the set is still as `seen`.
pub async fn apply(client: &Client, seen: &StatefulSet, write: &Write) -> Result<StatefulSet, kube::Error> {
    patch(client, seen, operations(seen, write)).await
}

pub(crate) async fn patch(
    client: &Client,
    seen: &StatefulSet,
    mut operations: Vec<Value>,
) -> Result<StatefulSet, kube::Error> {
    // A `test` would fail as any bad patch does. A version that is set is compared, and fails as a conflict.
    operations.push(add("/metadata/resourceVersion", json!(seen.metadata.resource_version)));
    let patch = serde_json::from_value(Value::Array(operations)).map_err(kube::Error::SerdeError)?;
    let sets = Api::namespaced(client.clone(), &seen.namespace().unwrap_or_default());
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    sets.patch(&seen.name_any(), &params, &Patch::<()>::Json(patch)).await
}

/// The change as a JSON Patch, which leaves alone the fields that our types do not know.
pub(crate) fn operations(seen: &StatefulSet, write: &Write) -> Vec<Value> {
    let mut operations = Vec::new();
    if seen.metadata.annotations.is_none() && !write.annotations.is_empty() {
        operations.push(add("/metadata/annotations", json!({})));
    }
    for (key, value) in &write.annotations {
        let path = format!("/metadata/annotations/{}", key.replace('~', "~0").replace('/', "~1"));
        // Removing a key that is absent would fail the patch, so it is added first.
        operations.push(add(&path, json!(value.as_deref().unwrap_or_default())));
        if value.is_none() {
            operations.push(json!({"op": "remove", "path": path}));
        }
    }
    operations.extend(write.strategy.iter().map(|strategy| add("/spec/updateStrategy", json!(strategy))));
    operations.extend(write.template.iter().map(|template| add("/spec/template", json!(template))));
    operations
}

pub(crate) fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}
