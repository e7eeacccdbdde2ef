//! The leader's calls to a node that stream: `exec`, `cp`, and moving an image.

use agent::Agent;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use docker::engine::{Method, Payload, escape};
use docker::{Engine, EngineError};
use futures_util::{StreamExt, TryStreamExt};
use model::InstanceId;
use model::api::{ApiError, ErrorKind};
use model::limits::REQUEST_BYTES;

use crate::beside::{self, Place};

/// What `docker cp` reads beside the archive.
const PATH_STAT: &str = "x-docker-container-path-stat";

/// `engine` is the one in use.
pub async fn answer(agent: &Agent, engine: Option<Engine>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let engine = engine.ok_or_else(|| ApiError::new(ErrorKind::NotFound, "it uses no Docker engine"));
    let path = head.uri.path().strip_prefix("/v1/node/").unwrap_or_default();
    let body = match path.split('/').collect::<Vec<_>>()[..] {
        ["ping"] => Body::empty(),
        ["fetch"] => {
            let json = axum::body::to_bytes(body, REQUEST_BYTES).await.map_err(ApiError::internal)?;
            let (slot, image) = serde_json::from_slice(&json).map_err(ApiError::internal)?;
            agent.fetch_image(slot, image).await.map(|()| Body::empty())?
        }
        ["images", id] => {
            Body::new(docker::images::save(&engine?, &format!("sha256:{id}")).await.map_err(refusal)?)
        }
        ["processes", instance, pid, "exec"] => {
            let instance: InstanceId = instance.parse().map_err(ApiError::refused)?;
            beside::serve(Place::Process(instance.key, pid.parse().map_err(ApiError::refused)?), body)
        }
        ["containers", id, "exec"] => beside::serve(Place::Container(engine?, id.to_owned()), body),
        ["containers", id, "archive", step] => {
            let path = format!("/containers/{}/archive?{}", escape(id), head.uri.query().unwrap_or_default());
            return archive(&engine?, &path, step, body).await;
        }
        _ => return Err(ApiError::internal("it has no such call; is it of an older release?")),
    };
    Ok(Response::new(body))
}

async fn archive(engine: &Engine, path: &str, step: &str, body: Body) -> Result<Response, ApiError> {
    let (method, payload) = match step {
        "stat" => (Method::HEAD, Payload::Empty),
        "get" => (Method::GET, Payload::Empty),
        "put" => {
            (Method::PUT, Payload::Archive(body.into_data_stream().map_err(std::io::Error::other).boxed()))
        }
        _ => return Err(ApiError::refused("an archive takes `stat`, `get` or `put`")),
    };
    let (head, body) = engine.open(method, path, payload).await.map_err(refusal)?.into_parts();
    let mut answer = Response::new(Body::new(body));
    if let Some(stat) = head.headers.get(PATH_STAT) {
        answer.headers_mut().insert(PATH_STAT, stat.clone());
    }
    Ok(answer)
}

fn refusal(error: EngineError) -> ApiError {
    let kind = match error {
        EngineError::Unknown { .. } => ErrorKind::Unavailable,
        EngineError::Answered { status: 404, .. } => ErrorKind::NotFound,
        EngineError::Answered { .. } => ErrorKind::Refused,
    };
    ApiError::new(kind, error)
}
