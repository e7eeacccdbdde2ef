//! The manager's link to the agent in its own process.

use std::pin::Pin;

use agent::Agent;
use ipc::DataDir;
use manager::{ListenError, Node};
use model::api::{LogLine, LogQuery};
use model::names::InvalidName;
use model::node::ToAgent;
use model::port::Listen;
use model::{NodeName, StackName};
use tokio::sync::mpsc::Receiver;

pub struct LocalNode {
    name: NodeName,
    data_dir: DataDir,
    agent: Agent,
}

impl LocalNode {
    pub fn new(data_dir: DataDir, agent: Agent) -> Result<Self, InvalidName> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Ok(Self { name: host.trim().parse().or_else(|_| "local".parse())?, data_dir, agent })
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

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine> {
        supervisor::logs::read(self.data_dir.clone(), stack, query)
    }
}
