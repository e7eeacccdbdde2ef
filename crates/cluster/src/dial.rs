//! Reaching a manager's control port. Each request has a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use model::api::ApiError;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::http::{root_cause, unavailable};
use crate::wire::{Cutter, Wire};
use crate::{Token, trust};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
pub(crate) const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

pub type Secured = tokio_rustls::client::TlsStream<Wire>;

/// Nothing was sent.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// It may pass.
    #[error("cannot reach the manager at {0}")]
    Unreachable(String),
    #[error("cannot trust the server at {0}")]
    Untrusted(String),
}

impl From<DialError> for ApiError {
    fn from(error: DialError) -> Self {
        unavailable(error)
    }
}

/// A client's way to the cluster that made its token.
#[derive(Clone, Debug)]
pub struct Pinned {
    address: String,
    token: Token,
}

impl Pinned {
    pub fn new(address: impl Into<String>, token: Token) -> Self {
        Self { address: address.into(), token }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// It returns only once the other end has proved to be a manager under the token's CA. Speak HTTP/1.1.
    pub async fn connect(&self) -> Result<Secured, DialError> {
        let config = trust::pinned_config(self.token.pin(), None);
        let config = config.map_err(|cause| DialError::Untrusted(format!("{}: {cause}", self.address)))?;
        Ok(connect(&self.address, config).await?.0)
    }

    /// For the `Authorization` header.
    pub fn authorization(&self) -> HeaderValue {
        self.token.authorization()
    }
}

/// `HOST:PORT`, with brackets round an IPv6 address.
pub fn address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(crate) async fn connect(
    address: &str,
    config: Arc<ClientConfig>,
) -> Result<(Secured, Cutter), DialError> {
    let unreachable = |cause: &dyn std::fmt::Display| DialError::Unreachable(format!("{address}: {cause}"));
    let silent = |_| unreachable(&"it does not answer");
    let stream = timeout(CONNECT_WITHIN, TcpStream::connect(address)).await.map_err(silent)?;
    let (wire, cutter) =
        stream.and_then(|stream| Wire::new(stream, None)).map_err(|cause| unreachable(&cause))?;
    let name = ServerName::try_from(tls::MANAGER_NAME).map_err(|cause| unreachable(&cause))?;
    let secured = timeout(HANDSHAKE_WITHIN, TlsConnector::from(config).connect(name, wire)).await;
    let secured = secured.map_err(silent)?.map_err(|error| {
        let why = match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause @ rustls::Error::InvalidCertificate(_)) => {
                format!("its certificate {}", trust::explain(cause))
            }
            Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
                "it is not a manager's control port, and may be a node's traffic port".to_owned()
            }
            Some(cause) => format!("it is not a manager's control port ({cause})"),
            None => return unreachable(&error),
        };
        DialError::Untrusted(format!("{address}: {why}"))
    })?;
    Ok((secured, cutter))
}

/// Both bodies are streamed, at the same time. The connection ends with the answer, unless that upgrades it.
pub(crate) async fn exchange(
    address: &str,
    secured: Secured,
    request: Request,
) -> Result<Response, ApiError> {
    let lost = |error: hyper::Error| {
        unavailable(format!("the connection to the manager at {address} was lost: {}", root_cause(&error)))
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(secured)).await.map_err(lost)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await.map_err(lost)?.map(Body::new))
}

/// For a leader that may be frozen, which only others can find out. `deposed` tells that: the request then
/// fails, or its answer breaks off.
pub(crate) async fn ask_leader<F: Future<Output = ()> + Send + 'static>(
    address: &str,
    config: Arc<ClientConfig>,
    request: Request,
    deposed: F,
) -> Result<Response, ApiError> {
    let mut deposed = Box::pin(deposed);
    let answer = async {
        let (secured, cutter) = connect(address, config).await?;
        Ok::<_, ApiError>((exchange(address, secured, request).await?, cutter))
    };
    let (response, cutter) = tokio::select! {
        biased;
        answer = answer => answer?,
        () = &mut deposed => return Err(unavailable(format!("the manager at {address} no longer leads"))),
    };
    cutter.cut_when(deposed);
    Ok(response)
}
