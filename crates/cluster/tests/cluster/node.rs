//! A node that keeps what it is sent, and runs nothing.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::Response;
use futures_util::future::BoxFuture;
use manager::{Holdings, ListenError, Node};
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, Diagnosis, LogLine, LogQuery, OneOff, OneOffRequest, Stream};
use model::node::{Report, ToAgent};
use model::port::Listen;
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeName, ServiceName, StackName, Timestamp};
use tokio::sync::mpsc;

type Answer<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

pub struct Listener {
    name: NodeName,
    pub heard: Mutex<Vec<ToAgent>>,
    /// One for each link that it has had.
    pub links: Mutex<Vec<mpsc::Sender<Report>>>,
    /// One for each reader of the stack `quiet`.
    pub quiet_logs: Mutex<Vec<mpsc::Sender<LogLine>>>,
}

impl Listener {
    pub fn new(name: NodeName) -> Arc<Self> {
        Arc::new(Self {
            name,
            heard: Mutex::default(),
            links: Mutex::default(),
            quiet_logs: Mutex::default(),
        })
    }

    pub fn link(&self) -> mpsc::Receiver<Report> {
        let (reports, received) = mpsc::channel(16);
        self.links.lock().unwrap().push(reports);
        self.report();
        received
    }

    fn report(&self) {
        if let Some(link) = self.links.lock().unwrap().last() {
            let _ = link.try_send(Report { as_of: Some(Timestamp::now()), ..Report::default() });
        }
    }
}

fn ready<'a, T: Send + 'a>(value: T) -> BoxFuture<'a, T> {
    Box::pin(std::future::ready(value))
}

impl Node for Listener {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn send(&self, message: ToAgent) {
        match message {
            ToAgent::Sync => self.report(),
            other => self.heard.lock().unwrap().push(other),
        }
    }

    /// An echo.
    fn call(&self, request: Request) -> Answer<'_, Response> {
        ready(Ok(Response::new(request.into_body())))
    }

    fn listen<'a>(&'a self, _: &'a StackName, ports: Vec<Listen>) -> BoxFuture<'a, Result<(), ListenError>> {
        ready(ports.first().map_or(Ok(()), |port| Err(ListenError::Other(format!("{port} is taken")))))
    }

    fn supervisor_pid(&self) -> BoxFuture<'_, Option<u32>> {
        ready(Some(42))
    }

    fn check<'a>(
        &'a self,
        _: &'a [String],
        _: &'a StackName,
        _: Option<PathBuf>,
        _: Vec<(ServiceName, Arc<Launch>)>,
        _: bool,
    ) -> Answer<'a, ()> {
        ready(Ok(()))
    }

    fn create_one_off(&self, _: StackName, _: OneOffRequest) -> Answer<'_, OneOff> {
        ready(Err(ApiError::refused("it runs nothing")))
    }

    fn one_offs(&self, stack: StackName) -> Answer<'_, Vec<OneOff>> {
        ready(Err(ApiError::refused(format!("{stack} has none")).hint("make one")))
    }

    fn remove_one_offs(&self, _: StackName, _: Option<Millis>) -> Answer<'_, ()> {
        ready(Ok(()))
    }

    fn survey<'a>(
        &'a self,
        _: &'a StackName,
        _: Option<PathBuf>,
        _: bool,
    ) -> Answer<'a, Vec<ComposeContainer>> {
        ready(Ok(Vec::new()))
    }

    fn hand_over<'a>(
        &'a self,
        _: &'a StackName,
        _: Handover,
        _: &'a ComposeProject,
    ) -> BoxFuture<'a, Result<(), String>> {
        ready(Ok(()))
    }

    fn eject<'a>(&'a self, _: &'a StackName, _: &'a StackSpec, _: bool) -> Answer<'a, Vec<ReusedVolume>> {
        ready(Ok(Vec::new()))
    }

    fn warnings(&self, _: Holdings) -> BoxFuture<'_, Vec<Diagnosis>> {
        ready(Vec::new())
    }

    /// Numbered lines, for as long as they are read.
    fn logs(&self, stack: StackName, _: LogQuery) -> mpsc::Receiver<LogLine> {
        let (reader, lines) = mpsc::channel(1);
        if stack.as_str() == "quiet" {
            self.quiet_logs.lock().unwrap().push(reader);
            return lines;
        }
        tokio::spawn(async move {
            for number in 0.. {
                let (instance, text) = ("shop.web.1.1".parse().unwrap(), format!("{number:<8000}"));
                if reader
                    .send(LogLine { at: Timestamp::now(), instance, stream: Stream::Stdout, text })
                    .await
                    .is_err()
                {
                    return;
                }
            }
        });
        lines
    }
}
