//! Asks a registry, through the engine, what a tag stands for now.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use bytes::Bytes;
use docker::engine::escape;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::header::HOST;
use hyper_util::rt::TokioIo;
use model::Millis;
use serde_json::Value;

use super::reference::Reference;
use crate::engine::config::{self, Config};
use crate::engine::credentials;

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const ANSWER_BYTES: usize = 4 << 20;

pub async fn digest(socket: &Path, registry: &str, image: &Reference) -> Result<String, String> {
    match tokio::time::timeout(ANSWER_WITHIN, ask(socket, registry, image)).await {
        Ok(answer) => answer.map_err(|cause| cause.to_string()),
        Err(_) => Err(format!("there was no answer within {}", Millis::from(ANSWER_WITHIN))),
    }
}

async fn ask(socket: &Path, registry: &str, image: &Reference) -> Result<String, Box<dyn Error>> {
    let path = format!("/distribution/{}/json", escape(&image.to_string()));
    let mut request = Request::get(path).header(HOST, "docker");
    let config = Config::read(config::folder().as_deref())?;
    if let Some(login) = credentials::find(&config, registry).await? {
        request = request.header("X-Registry-Auth", URL_SAFE.encode(login.to_string()));
    }
    let stream = TokioIo::new(ipc::connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
    let body = Limited::new(body, ANSWER_BYTES).collect().await.map_err(|cause| cause.to_string())?;
    let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    match (answer["Descriptor"]["digest"].as_str(), answer["message"].as_str()) {
        (Some(digest), _) => Ok(digest.to_owned()),
        (None, Some(message)) => Err(message.trim().into()),
        (None, None) => Err(format!("the engine answered {} with no digest", head.status).into()),
    }
}
