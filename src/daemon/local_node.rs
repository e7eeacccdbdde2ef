//! The manager's link to the agent in its own process.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use agent::Agent;
use docker::Stacks;
use manager::{ListenError, Node};
use model::api::{ApiError, LogLine, LogQuery};
use model::names::InvalidName;
use model::node::ToAgent;
use model::port::Listen;
use model::spec::Launch;
use model::{NodeName, ServiceName, StackName};
use tokio::sync::mpsc::Receiver;

pub struct LocalNode {
    name: NodeName,
    agent: Agent,
    stacks: Stacks,
}

impl LocalNode {
    pub fn new(agent: Agent, stacks: Stacks) -> Result<Self, InvalidName> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Ok(Self { name: host.trim().parse().or_else(|_| "local".parse())?, agent, stacks })
    }
}

impl Node for LocalNode {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn send(&self, message: ToAgent) {
        self.agent.send(message);
    }

    fn listen<'a>(
        &'a self,
        stack: &'a StackName,
        ports: Vec<Listen>,
    ) -> Pin<Box<dyn Future<Output = Result<(), ListenError>> + Send + 'a>> {
        Box::pin(async move {
            self.agent.listen(stack, ports).await.map(drop).map_err(|error| match error {
                agent::ListenError::Bind(error) => ListenError::Bind(error),
                agent::ListenError::Other(message) => ListenError::Other(message),
            })
        })
    }

    fn check<'a>(
        &'a self,
        stack: &'a StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> Pin<Box<dyn Future<Output = Result<(), ApiError>> + Send + 'a>> {
        Box::pin(self.stacks.check(stack, engine, launches, dry_run))
    }

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine> {
        self.agent.logs(stack, query)
    }
}
