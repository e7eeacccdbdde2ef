//! Moves an image between engines as an archive. It is saved by its id, so no tag travels with it.

use std::io;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;

use crate::engine::{Method, Payload, escape};
use crate::{Engine, EngineError};

const ANSWER_BYTES: usize = 1 << 20;

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub async fn has(engine: &Engine, id: &str) -> Result<bool, EngineError> {
    Ok(engine.find::<Value>(&format!("/images/{}/json", escape(id))).await?.is_some())
}

/// As images name it, such as `amd64`.
pub async fn architecture(engine: &Engine) -> Result<String, EngineError> {
    Ok(engine.get::<Value>("/version").await?["Arch"].as_str().unwrap_or_default().to_owned())
}

pub async fn save(engine: &Engine, id: &str) -> Result<Incoming, EngineError> {
    Ok(engine.open(Method::GET, &format!("/images/{}/get", escape(id)), Payload::Empty).await?.into_body())
}

/// It takes as long as it takes.
pub async fn load(engine: &Engine, archive: Chunks) -> Result<(), EngineError> {
    let answer = engine.open(Method::POST, "/images/load?quiet=1", Payload::Archive(archive)).await?;
    let answer = Limited::new(answer.into_body(), ANSWER_BYTES).collect().await;
    let answer = answer.map_err(|error| engine.unknown(error))?.to_bytes();
    // The status is sent before the work is done, so a failure is one of the values that follow.
    let mut values = serde_json::Deserializer::from_slice(&answer).into_iter::<Value>().map_while(Result::ok);
    match values.find_map(|value| value["error"].as_str().map(str::to_owned)) {
        Some(message) => Err(EngineError::Answered { status: 500, message }),
        None => Ok(()),
    }
}
