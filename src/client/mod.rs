//! The daemon's HTTP API, over its Unix socket or a manager's control port.

mod body;
mod https;
mod outage;
mod transport;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use model::api::{ApiError, DaemonStatus, ErrorKind, StackStatus};
use model::{Digest, Millis, StackName, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
pub use body::{FilePart, Lines};
pub use https::Managers;
pub use outage::{Outage, RECONNECTING, retry};
pub use transport::Transport;

/// How long the daemon may take over a request that involves no waiting for workloads.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no daemon is listening")]
    NotRunning,
    #[error("cannot connect to the daemon at {}: {cause}", socket.display())]
    Connect { socket: PathBuf, cause: io::Error },
    /// No manager was sent anything.
    #[error("{0}")]
    Unreachable(String),
    /// The request may or may not have been acted on.
    #[error("the connection to the daemon was lost: {0}")]
    Lost(String),
    #[error("the daemon did not answer within {}", Millis::from(ANSWER_WITHIN))]
    Silent,
    #[error("cannot understand the daemon's answer: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Api(ApiError),
}

impl ClientError {
    /// Whether the same request may work once the daemon is back.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NotRunning | Self::Unreachable(_) | Self::Lost(_) => true,
            Self::Connect { cause, .. } => cause.kind() == io::ErrorKind::WouldBlock,
            Self::Api(error) => error.kind == ErrorKind::Unavailable,
            Self::Silent | Self::Unreadable(_) => false,
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Api(error) if error.kind == ErrorKind::NotFound)
    }

    pub fn ended_early() -> Self {
        Self::Lost("the answer ended early".to_owned())
    }
}

impl From<hyper::Error> for ClientError {
    fn from(cause: hyper::Error) -> Self {
        if cause.is_parse() { Self::Unreadable(cause.to_string()) } else { Self::Lost(cause.to_string()) }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Api(error) => error.into(),
            ClientError::Unreadable(_) => Self::unknown(error).hint(
                "if the daemon is of another release, `rollwright daemon upgrade` moves it to this one",
            ),
            _ => Self::unknown(error),
        }
    }
}

pub struct Client {
    pub transport: Transport,
}

impl Client {
    pub fn new(socket: PathBuf) -> Self {
        Self { transport: Transport::Socket(socket) }
    }

    pub async fn daemon(&self) -> Result<DaemonStatus, ClientError> {
        self.get("/v1/daemon").await
    }

    pub async fn status(&self, stack: &StackName, all: bool) -> Result<StackStatus, ClientError> {
        self.get(&format!("/v1/stacks/{stack}?all={all}")).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        in_time(async { decode(self.request(Method::GET, path, Body::empty()).await?).await }).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        in_time(self.post_patiently(path, body)).await
    }

    /// With no time limit.
    pub async fn post_patiently<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        decode(self.request(Method::POST, path, encode(body)?).await?).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        in_time(async { decode(self.request(Method::PATCH, path, encode(body)?).await?).await }).await
    }

    /// Takes as long as the workloads take to stop.
    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        decode(self.request(Method::DELETE, path, Body::empty()).await?).await
    }

    pub async fn lines<T: DeserializeOwned>(&self, path: &str) -> Result<Lines<T>, ClientError> {
        Ok(Lines::new(in_time(self.request(Method::GET, path, Body::empty())).await?.into_body()))
    }

    /// Sends a blob, unless the daemon has it.
    pub async fn upload(&self, digest: &Digest, content: &FilePart) -> Result<(), ClientError> {
        let path = format!("/v1/blobs/{digest}");
        match in_time(self.send(Method::HEAD, &path, Body::empty())).await?.status() {
            StatusCode::OK => {}
            // With no body, the refusal cannot be cut off by one that is still being sent.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                drop(self.request(Method::PUT, &path, Body::empty()).await?)
            }
            _ => drop(self.request(Method::PUT, &path, Body::new(content.clone())).await?.collect().await?),
        }
        Ok(())
    }

    /// Both bodies are streamed, at the same time and with no time limit. An answer that is not 2xx is an error.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<Response<Incoming>, ClientError> {
        let answer = self.send(method, path, body).await?;
        if answer.status().is_success() { Ok(answer) } else { Err(error_of(answer).await) }
    }

    async fn send(&self, method: Method, path: &str, body: Body) -> Result<Response<Incoming>, ClientError> {
        let content_type =
            if method == Method::PUT { "application/octet-stream" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
        let request = request.header(CONTENT_TYPE, content_type).body(body).map_err(|cause| {
            ClientError::Api(ApiError::refused(format!("cannot make a request of this: {cause}")))
        })?;
        self.transport.send(request).await
    }
}

fn encode(body: &impl Serialize) -> Result<Body, ClientError> {
    let refused = |message| ClientError::Api(ApiError::refused(message));
    let json = serde_json::to_vec(body).map_err(|cause| refused(format!("cannot send this: {cause}")))?;
    if json.len() > limits::REQUEST_BYTES {
        let limit = limits::REQUEST_BYTES >> 20;
        return Err(refused(format!("the resolved stack is larger than the limit of {limit} MiB")));
    }
    Ok(json.into())
}

async fn in_time<T>(answer: impl Future<Output = Result<T, ClientError>>) -> Result<T, ClientError> {
    tokio::time::timeout(ANSWER_WITHIN, answer).await.unwrap_or(Err(ClientError::Silent))
}

async fn error_of(response: Response<Incoming>) -> ClientError {
    let status = response.status();
    let body = match response.into_body().collect().await {
        Ok(body) => body.to_bytes(),
        Err(cause) => return cause.into(),
    };
    serde_json::from_slice(&body).map(ClientError::Api).unwrap_or_else(|_| {
        let text: String = String::from_utf8_lossy(&body).chars().take(200).collect();
        ClientError::Unreadable(format!("{status} {text}"))
    })
}

async fn decode<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, ClientError> {
    parse(&response.into_body().collect().await?.to_bytes())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ClientError> {
    serde_json::from_slice(json).map_err(|cause| ClientError::Unreadable(cause.to_string()))
}
