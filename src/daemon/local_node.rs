//! The manager's link to the agent in its own process.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use agent::Agent;
use axum::extract::Request;
use axum::response::Response;
use docker::Stacks;
use manager::{ListenError, Node};
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, Diagnosis, LogLine, LogQuery, OneOff, OneOffRequest};
use model::node::ToAgent;
use model::port::Listen;
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeName, ServiceName, StackName};
use supervisor::Supervisor;
use tokio::sync::mpsc::Receiver;

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
type Answer<'a, T> = Boxed<'a, Result<T, ApiError>>;

pub struct LocalNode {
    name: NodeName,
    data_dir: ipc::DataDir,
    agent: Agent,
    stacks: Stacks,
    supervisor: Supervisor,
}

impl LocalNode {
    pub fn new(
        name: NodeName,
        data_dir: ipc::DataDir,
        agent: Agent,
        stacks: Stacks,
        supervisor: Supervisor,
    ) -> Self {
        Self { name, data_dir, agent, stacks, supervisor }
    }

    fn engine(&self) -> Option<docker::Engine> {
        self.stacks.connection().borrow().as_ref().map(|known| known.engine.clone())
    }
}

impl Node for LocalNode {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn send(&self, message: ToAgent) {
        self.agent.send(message);
    }

    fn listen<'a>(&'a self, stack: &'a StackName, ports: Vec<Listen>) -> Boxed<'a, Result<(), ListenError>> {
        Box::pin(async move {
            self.agent.listen(stack, ports).await.map(drop).map_err(|error| match error {
                agent::ListenError::Bind(error) => ListenError::Bind(error),
                agent::ListenError::Other(message) => ListenError::Other(message),
            })
        })
    }

    fn supervisor_pid(&self) -> Boxed<'_, Option<u32>> {
        Box::pin(async { self.supervisor.helper_pids().await.ok()?.first().copied() })
    }

    fn check<'a>(
        &'a self,
        leaving: &'a [String],
        stack: &'a StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> Answer<'a, ()> {
        Box::pin(self.stacks.check_after(leaving, stack, engine, launches, dry_run))
    }

    fn create_one_off(&self, stack: StackName, request: OneOffRequest) -> Answer<'_, OneOff> {
        Box::pin(self.agent.create_one_off(stack, request))
    }

    fn one_offs(&self, stack: StackName) -> Answer<'_, Vec<OneOff>> {
        Box::pin(self.agent.one_offs(stack))
    }

    fn remove_one_offs(&self, stack: StackName, grace: Option<Millis>) -> Answer<'_, ()> {
        Box::pin(self.agent.remove_one_offs(stack, grace))
    }

    fn survey<'a>(
        &'a self,
        stack: &'a StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    ) -> Answer<'a, Vec<ComposeContainer>> {
        Box::pin(self.stacks.survey(stack, engine, dry_run))
    }

    fn hand_over<'a>(
        &'a self,
        stack: &'a StackName,
        handover: Handover,
        project: &'a ComposeProject,
    ) -> Boxed<'a, Result<(), String>> {
        Box::pin(self.stacks.hand_over(stack, handover, project))
    }

    fn eject<'a>(
        &'a self,
        stack: &'a StackName,
        spec: &'a StackSpec,
        dry_run: bool,
    ) -> Answer<'a, Vec<ReusedVolume>> {
        Box::pin(self.stacks.eject(stack, spec, dry_run))
    }

    fn call(&self, request: Request) -> Answer<'_, Response> {
        Box::pin(super::node_calls::answer(&self.agent, self.engine(), request))
    }

    fn warnings(&self, mut stack: manager::Holdings) -> Boxed<'_, Vec<Diagnosis>> {
        // An image that the engine lacks is sent to it.
        stack.images.retain(|_, _| !self.stacks.is_supplied());
        let engine = self.engine();
        Box::pin(async move { crate::doctor::warnings(&self.data_dir, engine, &stack).await })
    }

    fn logs(&self, stack: StackName, query: LogQuery) -> Receiver<LogLine> {
        self.agent.logs(stack, query)
    }
}
