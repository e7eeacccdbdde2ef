//! Sends a whole request to an instance, and reads the head of its answer.

use std::future::poll_fn;
use std::io::ErrorKind;

use bytes::{Buf, Bytes};
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Request, Response, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{Malformed, Reader, append, head, poll_bytes};
use crate::body::RequestBody;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the connection closed before the request was written")]
    Unsent,
    #[error("the connection closed without an answer")]
    Closed,
    #[error("the answer is malformed")]
    Malformed,
}

impl From<Malformed> for Failure {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Whether the instance has neither closed nor spoken out of turn. While that holds, it takes no system call.
pub fn is_idle(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The body must be whole. The request stays as it was if it is unsent, and otherwise loses only its body.
pub async fn send(
    mut stream: TcpStream,
    request: &mut Request<RequestBody>,
) -> Result<Response<Reader>, Failure> {
    if !is_idle(&stream) {
        return Err(Failure::Unsent);
    }
    let message = encode(request);
    let written = stream.write(&message).await.map_err(|_| Failure::Unsent)?;
    stream.write_all(&message[written..]).await.map_err(|_| Failure::Closed)?;
    drop((message, std::mem::take(request.body_mut())));

    let mut unread = Bytes::new();
    loop {
        match poll_fn(|cx| poll_bytes(cx, &mut stream)).await {
            Ok(more) if !more.is_empty() => append(&mut unread, more),
            _ => return Err(Failure::Closed),
        }
        while let Some((response, length)) = head::parse_response(&unread)? {
            unread.advance(length);
            if !response.status().is_informational() || response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let reader = Reader::new(&response, request.method() == Method::HEAD, stream, unread)?;
                return Ok(response.map(|()| reader));
            }
        }
    }
}

fn encode(request: &Request<RequestBody>) -> Vec<u8> {
    let (uri, body) = (request.uri(), request.body().whole().unwrap_or_default());
    let mut out = Vec::with_capacity(1_000 + body.len());
    head::write(&mut out, &[request.method().as_str().as_bytes(), b" ", uri.path().as_bytes()]);
    if let Some(query) = uri.query() {
        head::write(&mut out, &[b"?", query.as_bytes()]);
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let has_length = !body.is_empty() || request.headers().contains_key(CONTENT_LENGTH);
    head::write_headers(&mut out, request.headers(), has_length.then_some(body.len() as u64));
    head::write(&mut out, &[b"\r\n", body]);
    out
}
