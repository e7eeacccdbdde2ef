//! The methods of `Node` across the link. Each has a variant of `Call`, an arm in `answer`, and a method below.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use manager::{Holdings, ListenError, Node};
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, Diagnosis, LogLine, LogQuery, OneOff, OneOffRequest};
use model::clock::Offset;
use model::limits::REQUEST_BYTES;
use model::node::ToAgent;
use model::port::Listen;
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeName, ServiceName, StackName};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::CALL;
use super::frames::{self, Lines};
use super::remote::RemoteNode;
use crate::http;

/// A client's request, and what the manager has filled in.
const CALL_BYTES: usize = 2 * REQUEST_BYTES;
const LOG_LINES_AT_ONCE: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Listen {
        stack: StackName,
        ports: Vec<Listen>,
    },
    SupervisorPid,
    Check {
        leaving: Vec<String>,
        stack: StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    },
    CreateOneOff {
        stack: StackName,
        request: Box<OneOffRequest>,
    },
    OneOffs {
        stack: StackName,
    },
    RemoveOneOffs {
        stack: StackName,
        grace: Option<Millis>,
    },
    Survey {
        stack: StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    },
    HandOver {
        stack: StackName,
        handover: Handover,
        project: ComposeProject,
    },
    Eject {
        stack: StackName,
        spec: Box<StackSpec>,
        dry_run: bool,
    },
    Warnings(Holdings),
    Logs {
        stack: StackName,
        query: LogQuery,
    },
}

/// On the node. An `ApiError` is the answer's status and body, and any other result is its JSON.
pub(super) async fn answer(node: &dyn Node, call: Body) -> Result<Response, ApiError> {
    Ok(match http::read(call, CALL_BYTES).await? {
        Call::Listen { stack, ports } => json(node.listen(&stack, ports).await),
        Call::SupervisorPid => json(node.supervisor_pid().await),
        Call::Check { leaving, stack, engine, launches, dry_run } => {
            node.check(&leaving, &stack, engine, launches, dry_run).await.map(json)?
        }
        Call::CreateOneOff { stack, request } => node.create_one_off(stack, *request).await.map(json)?,
        Call::OneOffs { stack } => node.one_offs(stack).await.map(json)?,
        Call::RemoveOneOffs { stack, grace } => node.remove_one_offs(stack, grace).await.map(json)?,
        Call::Survey { stack, engine, dry_run } => node.survey(&stack, engine, dry_run).await.map(json)?,
        Call::HandOver { stack, handover, project } => json(node.hand_over(&stack, handover, &project).await),
        Call::Eject { stack, spec, dry_run } => node.eject(&stack, &spec, dry_run).await.map(json)?,
        Call::Warnings(holdings) => json(node.warnings(holdings).await),
        Call::Logs { stack, query } => {
            let mut lines = node.logs(stack, query);
            let lines = stream::poll_fn(move |context| lines.poll_recv(context));
            frames::body(lines.ready_chunks(LOG_LINES_AT_ONCE)).into_response()
        }
    })
}

fn json(value: impl Serialize) -> Response {
    Json(value).into_response()
}

type Answer<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

impl RemoteNode {
    fn ask<T: DeserializeOwned>(&self, call: Call) -> Answer<'_, T> {
        Box::pin(async move { http::decode(self.request(http::post(CALL, &call)?).await?).await })
    }

    async fn pass_logs(&self, call: Call, reader: &mpsc::Sender<LogLine>) -> Option<()> {
        let _place = self.log_places.acquire().await.ok()?;
        let response =
            http::successful(self.request(http::post(CALL, &call).ok()?).await.ok()?).await.ok()?;
        let mut lines = Lines::new(response.into_body());
        loop {
            reader.send(lines.next().await.ok()?).await.ok()?;
        }
    }
}

impl Node for RemoteNode {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn offset(&self) -> Offset {
        self.clock.offset()
    }

    fn send(&self, message: ToAgent) {
        self.queue.put(message);
    }

    fn call(&self, request: Request) -> Answer<'_, Response> {
        Box::pin(self.request(request))
    }

    fn listen<'a>(
        &'a self,
        stack: &'a StackName,
        ports: Vec<Listen>,
    ) -> BoxFuture<'a, Result<(), ListenError>> {
        let answer = self.ask(Call::Listen { stack: stack.clone(), ports });
        Box::pin(answer.map(|answer| answer.unwrap_or_else(|error| Err(ListenError::Other(error.message)))))
    }

    fn supervisor_pid(&self) -> BoxFuture<'_, Option<u32>> {
        Box::pin(self.ask(Call::SupervisorPid).map(Result::unwrap_or_default))
    }

    fn check<'a>(
        &'a self,
        leaving: &'a [String],
        stack: &'a StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> Answer<'a, ()> {
        self.ask(Call::Check { leaving: leaving.to_vec(), stack: stack.clone(), engine, launches, dry_run })
    }

    fn create_one_off(&self, stack: StackName, request: OneOffRequest) -> Answer<'_, OneOff> {
        self.ask(Call::CreateOneOff { stack, request: Box::new(request) })
    }

    fn one_offs(&self, stack: StackName) -> Answer<'_, Vec<OneOff>> {
        self.ask(Call::OneOffs { stack })
    }

    fn remove_one_offs(&self, stack: StackName, grace: Option<Millis>) -> Answer<'_, ()> {
        self.ask(Call::RemoveOneOffs { stack, grace })
    }

    fn survey<'a>(
        &'a self,
        stack: &'a StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    ) -> Answer<'a, Vec<ComposeContainer>> {
        self.ask(Call::Survey { stack: stack.clone(), engine, dry_run })
    }

    fn hand_over<'a>(
        &'a self,
        stack: &'a StackName,
        handover: Handover,
        project: &'a ComposeProject,
    ) -> BoxFuture<'a, Result<(), String>> {
        let answer = self.ask(Call::HandOver { stack: stack.clone(), handover, project: project.clone() });
        Box::pin(answer.map(|answer| answer.unwrap_or_else(|error| Err(error.message))))
    }

    fn eject<'a>(
        &'a self,
        stack: &'a StackName,
        spec: &'a StackSpec,
        dry_run: bool,
    ) -> Answer<'a, Vec<ReusedVolume>> {
        self.ask(Call::Eject { stack: stack.clone(), spec: Box::new(spec.clone()), dry_run })
    }

    fn warnings(&self, stack: Holdings) -> BoxFuture<'_, Vec<Diagnosis>> {
        Box::pin(self.ask(Call::Warnings(stack)).map(Result::unwrap_or_default))
    }

    fn logs(&self, stack: StackName, query: LogQuery) -> mpsc::Receiver<LogLine> {
        let (node, (reader, lines)) = (self.clone(), mpsc::channel(LOG_LINES_AT_ONCE));
        tokio::spawn(async move {
            tokio::select! {
                _ = node.pass_logs(Call::Logs { stack, query }, &reader) => {}
                () = reader.closed() => {}
            }
        });
        lines
    }
}
