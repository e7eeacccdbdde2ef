//! One request to a server that is not ours, on a connection of its own. No redirect is followed, so the
//! headers go only where the user has said.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// Why there is no answer. It repeats neither the path nor a header.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(pub String);

impl NoAnswer {
    /// By the innermost cause, which is the one that says what happened.
    pub fn of(error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self(causes.last().map_or_else(|| error.to_string(), ToString::to_string))
    }
}

/// Sends `request` to the host and port of `server`, and closes the connection once `read` has had the answer.
/// It takes as long as the server does: the caller sets the limit.
pub async fn send<T, Reading: Future<Output = T>>(
    server: &Uri,
    request: Request<Full<Bytes>>,
    read: impl FnOnce(Response<Incoming>) -> Reading,
) -> Result<T, NoAnswer> {
    let is_secure = server.scheme_str() == Some("https");
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await.map_err(|error| NoAnswer::of(&error))?;
    if !is_secure {
        return exchange(stream, request, read).await;
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|error| NoAnswer::of(&error))?;
    let connector = tokio::task::spawn_blocking(connector).await.map_err(|error| NoAnswer::of(&error))??;
    let stream = connector.connect(name, stream).await.map_err(|error| NoAnswer::of(&error))?;
    exchange(stream, request, read).await
}

/// The roots are read each time, so that one which is installed later needs no restart.
fn connector() -> Result<TlsConnector, NoAnswer> {
    Ok(Arc::new(crate::client_config(None, None).map_err(|error| NoAnswer::of(&error))?).into())
}

async fn exchange<T, Reading: Future<Output = T>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
    read: impl FnOnce(Response<Incoming>) -> Reading,
) -> Result<T, NoAnswer> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|error| NoAnswer::of(&error))?;
    let answer = async {
        let response = sender.send_request(request).await.map_err(|error| NoAnswer::of(&error))?;
        Ok(read(response).await)
    };
    // Driven here and not in a task, the connection closes when the caller gives up. Its errors reach the answer.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}
