//! What the manager needs from a node.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use model::api::{ApiError, LogLine, LogQuery};
use model::node::ToAgent;
use model::port::{BindError, Listen};
use model::spec::Launch;
use model::{NodeName, ServiceName, StackName};
use tokio::sync::mpsc::Receiver;

pub trait Node: Send + Sync {
    fn name(&self) -> &NodeName;

    /// Never blocks. Answers come as reports.
    fn send(&self, message: ToAgent);

    /// Holds exactly these addresses for the stack, or fails and changes nothing.
    fn listen<'a>(
        &'a self,
        stack: &'a StackName,
        ports: Vec<Listen>,
    ) -> BoxFuture<'a, Result<(), ListenError>>;

    /// Refuses container launches that the engine cannot run. Unless `dry_run`, it makes their images stay.
    fn check<'a>(
        &'a self,
        stack: &'a StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> BoxFuture<'a, Result<(), ApiError>>;

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine>;
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bind(BindError),
    #[error("{0}")]
    Other(String),
}
