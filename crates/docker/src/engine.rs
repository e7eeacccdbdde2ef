//! A client for the few calls that we make to a local engine, in API 1.41.
//!
//! Bodies are plain JSON, and callers decode only the fields that they use. That keeps a revision's
//! settings opaque on their way to the engine, and a field that we do not know from failing a reply.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
pub use hyper::Method;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, UPGRADE};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

/// The newest fields that we use.
const API: (u32, u32) = (1, 41);
const ANSWER_WITHIN: Duration = Duration::from_secs(120);
const ANSWER_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EngineError {
    /// Nothing is known, not even whether the call was carried out.
    #[error("the Docker engine at {} does not answer: {cause}", socket.display())]
    Unknown { socket: PathBuf, cause: String },
    #[error("{message}")]
    Answered { status: u16, message: String },
}

impl EngineError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Answered { status: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Answered { status: 409, .. })
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown { .. })
    }
}

#[derive(Clone, Debug)]
pub struct Engine {
    socket: PathBuf,
    version: std::sync::Arc<OnceCell<String>>,
}

pub enum Payload<'a> {
    Empty,
    Json(&'a Value),
    /// The same, asking to go on with the connection as a plain stream.
    Upgrade(&'a Value),
    Tar(Bytes),
    Archive(crate::images::Chunks),
}

impl Engine {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, version: std::sync::Arc::default() }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, EngineError> {
        self.call(Method::GET, path, Payload::Empty).await
    }

    /// `None` only when the engine says that there is no such thing.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, EngineError> {
        match self.get(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, EngineError> {
        self.call(Method::POST, path, Payload::Json(body)).await
    }

    /// A POST with no body, whose answer does not matter.
    pub async fn act(&self, path: &str) -> Result<(), EngineError> {
        self.bytes(Method::POST, path, Payload::Empty).await.map(drop)
    }

    /// Succeeds if it is gone already.
    pub async fn delete(&self, path: &str) -> Result<(), EngineError> {
        match self.bytes(Method::DELETE, path, Payload::Empty).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// An empty answer decodes as `null`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<T, EngineError> {
        let bytes = self.bytes(method, path, payload).await?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map_err(|error| self.unknown(error))
    }

    pub async fn bytes(
        &self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Bytes, EngineError> {
        let call = async { self.read(self.open(method, path, payload).await?.into_body()).await };
        tokio::time::timeout(ANSWER_WITHIN, call).await.map_err(|error| self.unknown(error))?
    }

    /// For answers that go on, such as events and logs. It has no time limit.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Response<Incoming>, EngineError> {
        let version = self.version.get_or_try_init(|| self.negotiate()).await?;
        self.send(method, &format!("/v{version}{path}"), payload).await
    }

    /// An engine that has dropped API 1.41 is spoken to in the oldest version that it has.
    async fn negotiate(&self) -> Result<String, EngineError> {
        let answer = self.read(self.send(Method::GET, "/version", Payload::Empty).await?.into_body()).await?;
        let answer: Value = serde_json::from_slice(&answer).map_err(|error| self.unknown(error))?;
        let version = |field: &str| {
            let (major, minor) = answer[field].as_str()?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        if version("ApiVersion").is_some_and(|newest| newest < API) {
            return Err(self.unknown("it is older than Docker 20.10, whose API 1.41 is needed"));
        }
        let (major, minor) = version("MinAPIVersion").map_or(API, |oldest| oldest.max(API));
        Ok(format!("{major}.{minor}"))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Response<Incoming>, EngineError> {
        let mut request = Request::builder().method(method).uri(path).header(HOST, "docker");
        if matches!(payload, Payload::Upgrade(_)) {
            request = request.header(CONNECTION, "Upgrade").header(UPGRADE, "tcp");
        }
        let whole = |bytes: Bytes| Either::Left(Full::new(bytes));
        let (kind, body) = match payload {
            Payload::Empty => ("application/json", whole(Bytes::new())),
            Payload::Json(value) | Payload::Upgrade(value) => {
                ("application/json", whole(value.to_string().into()))
            }
            Payload::Tar(bytes) => ("application/x-tar", whole(bytes)),
            Payload::Archive(chunks) => {
                let frames = StreamBody::new(chunks.map_ok(Frame::data));
                ("application/x-tar", Either::Right(frames.boxed_unsync()))
            }
        };
        let request = request.header(CONTENT_TYPE, kind).body(body).map_err(|error| self.unknown(error))?;
        let stream = ipc::connect(&self.socket).await.map_err(|error| self.unknown(error))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(|error| self.unknown(error))?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(|error| self.unknown(error))?;
        let status = response.status().as_u16();
        if status < 400 {
            return Ok(response);
        }
        let body = self.read(response.into_body()).await?;
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = json["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        Err(EngineError::Answered { status, message: message.trim().to_owned() })
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, EngineError> {
        Ok(Limited::new(body, ANSWER_BYTES).collect().await.map_err(|error| self.unknown(error))?.to_bytes())
    }

    pub fn unknown(&self, cause: impl ToString) -> EngineError {
        EngineError::Unknown { socket: self.socket.clone(), cause: cause.to_string() }
    }
}

/// Makes text safe as one part of a path, or as a value in a query.
pub fn escape(text: &str) -> String {
    text.bytes().fold(String::new(), |mut escaped, byte| {
        let _ = match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' => {
                write!(escaped, "{}", char::from(byte))
            }
            _ => write!(escaped, "%{byte:02X}"),
        };
        escaped
    })
}

/// The query parameter that selects what has all of these labels, each `KEY` or `KEY=VALUE`.
pub fn label_filter(labels: &[String]) -> String {
    format!("filters={}", escape(&serde_json::json!({ "label": labels }).to_string()))
}
