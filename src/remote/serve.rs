//! The server's end of a tunnel, on standard input and output. It ends when they do.

use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{copy_bidirectional, join, stdin, stdout};
use tokio::sync::OnceCell;
use tokio::task::{LocalSet, spawn_local};

use super::question::{CONNECTION_WINDOW, Facts, Failure, Question, STREAM_WINDOW, Socket};
use crate::error::{Error, Exit};
use crate::target::Target;
use crate::{engine, launch};

struct Host {
    /// The error is the answer to every question.
    target: Result<Target, Error>,
    engine: OnceCell<PathBuf>,
}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, work: F) {
        spawn_local(work);
    }
}

pub async fn run(target: Result<Target, Error>) -> Result<Exit, Error> {
    let host = Rc::new(Host { target, engine: OnceCell::new() });
    let connection = http2::Builder::new(OnThisThread)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .serve_connection(
            TokioIo::new(join(stdin(), stdout())),
            service_fn(move |request| respond(host.clone(), request)),
        );
    let _ = LocalSet::new().run_until(connection).await;
    // The runtime would wait for the thread that reads standard input.
    std::process::exit(0)
}

async fn respond(host: Rc<Host>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut response = Response::default();
    if request.method() != Method::CONNECT {
        let answer = host.answer(request.into_body()).await.map_err(Failure::from);
        *response.body_mut() = json!(answer).to_string().into();
    } else if host.join(request).await.is_none() {
        *response.status_mut() = StatusCode::BAD_GATEWAY;
    }
    Ok(response)
}

impl Host {
    fn target(&self) -> Result<&Target, Error> {
        self.target.as_ref().map_err(|error| Error::refused(&error.message))
    }

    /// The daemon's comes first: a command over ssh lacks the `DOCKER_HOST` that a login may set.
    async fn engine(&self) -> Result<&PathBuf, Error> {
        let find = async || {
            let used = self.target()?.client.daemon().await.ok().and_then(|daemon| daemon.engine);
            match used {
                Some(socket) if ipc::connect(&socket).await.is_ok() => Ok(socket),
                _ => Ok(engine::connect().await?.socket().to_owned()),
            }
        };
        self.engine.get_or_try_init(find).await
    }

    async fn join(&self, request: Request<Incoming>) -> Option<()> {
        let path = match Socket::ALL.into_iter().find(|socket| request.uri().host() == Some(socket.name()))? {
            Socket::Api => &self.target().ok()?.data_dir.as_ref()?.api_socket(),
            Socket::Engine => self.engine().await.ok()?,
        };
        let mut socket = ipc::connect(path).await.ok()?;
        spawn_local(async move {
            if let Ok(stream) = hyper::upgrade::on(request).await {
                let _ = copy_bidirectional(&mut TokioIo::new(stream), &mut socket).await;
            }
        });
        Some(())
    }

    async fn answer(&self, body: Incoming) -> Result<Value, Error> {
        let body = body.collect().await.map_err(Error::unknown)?.to_bytes();
        let question = serde_json::from_slice(&body).map_err(|cause| {
            Error::unknown(format!(
                "rollwright {} cannot understand the caller: {cause}",
                env!("CARGO_PKG_VERSION")
            ))
            .hint("use one version on both machines")
        })?;
        let target = self.target()?;
        let answer = match question {
            Question::Facts => serde_json::to_value(facts(target).await),
            Question::FindDaemon => serde_json::to_value(launch::find(target).await?),
            Question::StartDaemon => {
                let daemon = launch::ensure(target).await?;
                serde_json::to_value((daemon.status, daemon.started))
            }
            Question::IsUnused => Ok(target.is_unused().into()),
            Question::PlanFirstDeploy(stack, request) => {
                serde_json::to_value(crate::verbs::adopt::plan_first_deploy(&stack, &request).await)
            }
            Question::Engine => serde_json::to_value(self.engine().await?),
            Question::Entry(path) => serde_json::to_value(compose::Entry::at(&path)),
            Question::Text(path) => serde_json::to_value(compose::bound_text(&path)),
            Question::Digest(path) => serde_json::to_value(
                compose::read_bound_file(&path).map(|bytes| store::Blobs::digest(&bytes)),
            ),
        };
        answer.map_err(Error::unknown)
    }
}

async fn facts(target: &Target) -> Facts {
    Facts {
        data_dir: target.data_dir.as_ref().map(|folder| folder.root().to_owned()).unwrap_or_default(),
        home: std::env::home_dir(),
        hostname: model::host::name(),
        architecture: std::env::consts::ARCH.to_owned(),
        is_cluster: target.is_cluster(),
        daemon_version: target.client.daemon().await.ok().map(|daemon| daemon.version),
    }
}
