//! How a request gets to a daemon. Each has a connection of its own.

use std::io;
use std::path::PathBuf;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http1::handshake;
use hyper::header::AUTHORIZATION;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::{ClientError, Managers};

pub enum Transport {
    /// A daemon's own, or one that ssh leads to it.
    Socket(PathBuf),
    Https(Managers),
}

impl Transport {
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, ClientError> {
        match self {
            Self::Socket(socket) => {
                let stream = ipc::connect(socket).await.map_err(|cause| match cause.kind() {
                    io::ErrorKind::NotFound
                    | io::ErrorKind::ConnectionRefused
                    | io::ErrorKind::ConnectionReset => ClientError::NotRunning,
                    _ => ClientError::Connect { socket: socket.clone(), cause },
                })?;
                let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
                tokio::spawn(connection);
                Ok(sender.send_request(request).await?)
            }
            Self::Https(managers) => {
                let (stream, reached) = managers.connect().await?;
                request.headers_mut().insert(AUTHORIZATION, reached.authorization());
                let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
                let watched = reached.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        _ = connection => {}
                        () = watched.falls_silent() => {}
                    }
                });
                let answer = sender.send_request(request).await;
                // It may be cut off from the others, and know of no leader.
                if !answer.as_ref().is_ok_and(|answer| answer.status() != StatusCode::SERVICE_UNAVAILABLE) {
                    reached.pass_over();
                }
                Ok(answer?)
            }
        }
    }
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Socket(socket) => socket.display().fmt(f),
            Self::Https(managers) => write!(f, "https://{}", managers.addresses.join(",")),
        }
    }
}
