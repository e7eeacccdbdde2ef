//! Commands in a running container. An exec is made first, and can then be started once.

use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::{Method, Payload, escape};
use crate::{Engine, EngineError};

/// What the engine records for an exec that it could not start, or whose client went away.
pub const BROKEN: i32 = 126;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Exec {
    pub running: bool,
    pub exit_code: Option<i32>,
    /// In the engine's PID namespace. It is 0 until the command has started.
    #[serde(default)]
    pub pid: u32,
}

impl Exec {
    /// The engine forgets an exec some minutes after its end.
    pub async fn of(engine: &Engine, exec: &str) -> Result<Self, EngineError> {
        engine.get(&format!("/exec/{}/json", escape(exec))).await
    }

    /// `None` until it has ended.
    pub fn code(&self) -> Option<i32> {
        self.exit_code.filter(|_| !self.running)
    }
}

/// `body` is an object with at least `Cmd`. Returns the exec's id.
pub async fn create(engine: &Engine, container: &str, mut body: Value) -> Result<String, EngineError> {
    #[derive(Deserialize)]
    struct Created {
        #[serde(rename = "Id")]
        id: String,
    }
    (body["AttachStdout"], body["AttachStderr"]) = (true.into(), true.into());
    Ok(engine.post::<Created>(&format!("/containers/{}/exec", escape(container)), &body).await?.id)
}

/// Returns its output, in [frames](crate::frames::Frames). The engine answers before the command starts.
pub async fn start(engine: &Engine, exec: &str) -> Result<Incoming, EngineError> {
    let (path, body) = (format!("/exec/{}/start", escape(exec)), json!({ "Detach": false, "Tty": false }));
    Ok(engine.open(Method::POST, &path, Payload::Json(&body)).await?.into_body())
}

/// Starts it with its stdin too. Its output has frames unless it has a terminal.
pub async fn attach(
    engine: &Engine,
    exec: &str,
    has_terminal: bool,
) -> Result<TokioIo<Upgraded>, EngineError> {
    let (path, body) =
        (format!("/exec/{}/start", escape(exec)), json!({ "Detach": false, "Tty": has_terminal }));
    let answer = engine.open(Method::POST, &path, Payload::Upgrade(&body)).await?;
    hyper::upgrade::on(answer).await.map(TokioIo::new).map_err(|error| engine.unknown(error))
}
