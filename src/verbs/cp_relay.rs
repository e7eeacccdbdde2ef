//! Stands in for the engine of another machine, for as much as `docker cp` asks of one.

use std::io;
use std::path::PathBuf;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hyper::Method;
use manager::Failure;
use model::api::{ApiError, InstanceStatus};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};

use super::exec_stream::route;
use crate::client::{Client, ClientError};

/// The version that the daemon speaks to engines.
const API: (&str, &str) = ("api-version", "1.41");

pub struct Relay {
    pub socket: PathBuf,
    listener: UnixListener,
    _folder: tempfile::TempDir,
}

impl Relay {
    /// Only this user can reach it.
    pub fn open() -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir()?;
        let socket = folder.path().join("engine.sock");
        Ok(Self { listener: UnixListener::bind(&socket)?, socket, _folder: folder })
    }

    /// Serves the instance's files until the work is done.
    pub async fn during<T>(
        self,
        client: &Client,
        instance: &InstanceStatus,
        work: impl Future<Output = T>,
    ) -> T {
        let (asking, mut asked) = mpsc::channel::<(Request, oneshot::Sender<Response>)>(1);
        let router = Router::new().fallback(async move |request: Request| {
            let (reply, answer) = oneshot::channel();
            let _ = asking.send((request, reply)).await;
            answer.await.unwrap_or_default()
        });
        let answer = async {
            while let Some((request, reply)) = asked.recv().await {
                let _ = reply.send(pass_on(client, instance, request).await.into_response());
            }
        };
        let serve = async {
            let _ = tokio::join!(axum::serve(self.listener, router).into_future(), answer);
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = serve => never,
        }
    }
}

async fn pass_on(client: &Client, instance: &InstanceStatus, request: Request) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let step = match (head.uri.path().rsplit('/').next(), head.method) {
        (Some("_ping"), _) => return Ok(([API], "OK").into_response()),
        (Some("archive"), Method::HEAD) => "stat",
        (Some("archive"), Method::GET) => "get",
        (Some("archive"), Method::PUT) => "put",
        _ => return Err(ApiError::refused("only files can be copied on another machine").into()),
    };
    let path = route(instance, &format!("archive/{step}?{}", head.uri.query().unwrap_or_default()));
    match client.request(Method::POST, &path, body).await {
        Ok(answer) => Ok(answer.map(Body::new)),
        Err(ClientError::Api(error)) => Err(error.into()),
        Err(error) => Err(ApiError::internal(error).into()),
    }
}
