//! One request on a connection of its own. It follows no redirect, so the headers go only where the file says.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use model::canary::Query;
use model::canary_rules::url_fault;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Error;

pub const ANSWER_BYTES: usize = 4 << 20;

pub enum Method {
    Get,
    Post,
}

/// `endpoint` follows `/api/v1/`. It takes as long as the server does: the caller sets the limit.
pub async fn ask(
    query: &Query,
    method: Method,
    endpoint: &str,
    fields: &[(&str, &str)],
) -> Result<(StatusCode, Bytes), Error> {
    let invalid = Error::Unsendable(url_fault(&query.url).unwrap_or("its URL is not valid"));
    let base = query.url.parse::<Uri>().ok().filter(|_| url_fault(&query.url).is_none());
    let Some((base, authority)) = base.as_ref().and_then(|base| Some((base, base.authority()?))) else {
        return Err(invalid);
    };
    let path = format!("{}/api/v1/{endpoint}", base.path().trim_end_matches('/'));
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let (head, body) = match method {
        Method::Get => (Request::get(format!("{path}?{form}")), String::new()),
        Method::Post => (Request::post(path).header(CONTENT_TYPE, "application/x-www-form-urlencoded"), form),
    };
    let head = head.header(HOST, authority.as_str()).header(ACCEPT, "application/json");
    let head = query.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
    let request = head.body(Full::from(body)).map_err(|_| Error::Unsendable("a header is not valid"))?;

    let is_secure = base.scheme_str() == Some("https");
    let host = authority.host().trim_matches(['[', ']']);
    let port = authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await.map_err(|error| unreachable(&error))?;
    if !is_secure {
        return exchange(stream, request).await;
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|error| unreachable(&error))?;
    let connector = tokio::task::spawn_blocking(connector).await.map_err(|error| unreachable(&error))??;
    exchange(connector.connect(name, stream).await.map_err(|error| unreachable(&error))?, request).await
}

/// The roots are read each time, so that one which is installed later needs no restart.
fn connector() -> Result<TlsConnector, Error> {
    Ok(Arc::new(tls::client_config(None, None).map_err(|error| unreachable(&error))?).into())
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes), Error> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|error| unreachable(&error))?;
    let answer = async {
        let (head, body) =
            sender.send_request(request).await.map_err(|error| unreachable(&error))?.into_parts();
        if head.status.is_redirection() {
            return Err(Error::Redirected);
        }
        match Limited::new(body, ANSWER_BYTES).collect().await {
            Ok(body) => Ok((head.status, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge),
            Err(error) => Err(unreachable(&*error)),
        }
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

/// With its innermost cause, which is the one that says what happened.
fn unreachable(error: &dyn std::error::Error) -> Error {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    Error::Unreachable(causes.last().map_or_else(|| error.to_string(), ToString::to_string))
}
