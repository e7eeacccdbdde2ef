//! What the manager needs from a node.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use futures_util::future::BoxFuture;
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, LogLine, LogQuery, OneOff, OneOffRequest};
use model::clock::Offset;
use model::node::ToAgent;
use model::port::{BindError, Listen};
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeName, ServiceName, StackName};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Receiver;

pub trait Node: Send + Sync {
    fn name(&self) -> &NodeName;

    /// How far the node's clock is ahead of this process's, as last measured.
    fn offset(&self) -> Offset {
        Offset::ZERO
    }

    /// Never blocks. Answers come as reports.
    fn send(&self, message: ToAgent);

    /// Holds exactly these addresses for the stack, or fails and changes nothing.
    fn listen<'a>(
        &'a self,
        stack: &'a StackName,
        ports: Vec<Listen>,
    ) -> BoxFuture<'a, Result<(), ListenError>>;

    /// Of the process that binds those addresses.
    fn supervisor_pid(&self) -> BoxFuture<'_, Option<u32>>;

    /// Refuses container launches that the engine cannot run. Unless `dry_run`, it makes their images stay.
    /// `leaving` are the ids of the containers that an adoption stops first.
    fn check<'a>(
        &'a self,
        leaving: &'a [String],
        stack: &'a StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> BoxFuture<'a, Result<(), ApiError>>;

    /// The request's configs, secrets and bundle are in the blob store.
    fn create_one_off(
        &self,
        stack: StackName,
        request: OneOffRequest,
    ) -> BoxFuture<'_, Result<OneOff, ApiError>>;

    fn one_offs(&self, stack: StackName) -> BoxFuture<'_, Result<Vec<OneOff>, ApiError>>;

    /// Stops and removes them all. `grace` replaces the `stop_grace` of each.
    fn remove_one_offs(&self, stack: StackName, grace: Option<Millis>)
    -> BoxFuture<'_, Result<(), ApiError>>;

    /// The containers that Docker Compose has for the project, and that have yet to be adopted.
    fn survey<'a>(
        &'a self,
        stack: &'a StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    ) -> BoxFuture<'a, Result<Vec<ComposeContainer>, ApiError>>;

    /// It takes as long as it takes, and fails only when the engine refuses.
    fn hand_over<'a>(
        &'a self,
        stack: &'a StackName,
        handover: Handover,
        project: &'a ComposeProject,
    ) -> BoxFuture<'a, Result<(), String>>;

    /// Prepares for Docker Compose to find the stack's volumes, and returns them. It stops nothing.
    fn eject<'a>(
        &'a self,
        stack: &'a StackName,
        spec: &'a StackSpec,
        dry_run: bool,
    ) -> BoxFuture<'a, Result<Vec<ReusedVolume>, ApiError>>;

    /// What a reboot, a restart or a rollback of the stack would not get past.
    fn warnings(&self, stack: crate::Holdings) -> BoxFuture<'_, Vec<model::api::Diagnosis>>;

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine>;

    /// A request for a path under `/v1/node/`. Both bodies are streamed, and at the same time.
    fn call(&self, _request: Request) -> BoxFuture<'_, Result<Response, ApiError>> {
        Box::pin(async { Err(ApiError::refused(format!("node {} takes no such request", self.name()))) })
    }
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListenError {
    #[error(transparent)]
    Bind(BindError),
    #[error("{0}")]
    Other(String),
}
