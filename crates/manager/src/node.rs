//! What the manager needs from a node.

use futures_util::future::BoxFuture;
use model::api::{LogLine, LogQuery};
use model::node::ToAgent;
use model::port::{BindError, Listen};
use model::{NodeName, StackName};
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

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine>;
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bind(BindError),
    #[error("{0}")]
    Other(String),
}
