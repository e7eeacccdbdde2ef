//! Answers a client's requests for as long as they are common ones.

use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use hyper::body::Body;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, DATE, HeaderValue};
use hyper::{Method, Request, Response};
use tokio::io::AsyncWriteExt;

use super::head::{self, Parsed};
use super::{READ_BYTES, append, poll_bytes};
use crate::body::{RequestBody, ResponseBody};
use crate::client::Client;
use crate::forward::{Session, forward};
use crate::headers::content_length;
use crate::pipe::Pipe;
use crate::relay::End;

/// Pieces of a body that have arrived together are gathered for one write, up to this size.
const GATHERED_BYTES: usize = 16 << 10;
/// A request is parsed anew after each, so one that trickles in is left to hyper.
const READS: usize = 4;

pub enum Parting {
    /// The next request is left unread, for hyper.
    Unusual,
    /// The client will send nothing more, so the socket can be closed at once.
    Finished,
    /// We are done, but the client may still be sending.
    Closing,
}

pub async fn serve(session: &Session) -> Parting {
    let mut client = session.client.clone();
    loop {
        let (mut response, is_head, is_last_word) = {
            let mut request = match next_request(&mut client).await {
                Ok(request) => request.map(RequestBody::from_bytes),
                Err(parting) => return parting,
            };
            let (is_head, asks_close) =
                (request.method() == Method::HEAD, head::says_close(request.headers()));
            // Some clients send a stray line end after a body, even an empty one.
            let is_last_word = asks_close && !request.headers().contains_key(CONTENT_LENGTH);
            let answer = pin!(forward(session, &mut request, client.busy()));
            let Some(mut response) = unless_left(&client, answer).await else { return Parting::Closing };
            if asks_close {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            (response, is_head, is_last_word)
        };
        let closes = head::says_close(response.headers());
        let written =
            unless_left(&session.client, pin!(write(&mut client, &mut response, is_head, closes))).await;
        match written {
            Some(Ok(())) if !closes => {}
            Some(Ok(())) if is_last_word && !client.has_unread() => return Parting::Finished,
            _ => return Parting::Closing,
        }
    }
}

async fn unless_left<T>(client: &Client, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(done) => Poll::Ready(Some(done)),
        Poll::Pending => client.poll_left(cx).map(|()| None),
    })
    .await
}

/// It never waits for a body: the instance must have the head meanwhile, and hyper streams the rest.
async fn next_request(client: &mut Client) -> Result<Request<Bytes>, Parting> {
    let (mut bytes, mut waits) = (Bytes::new(), true);
    for _ in 0..READS {
        let read = poll_fn(|cx| match poll_bytes(cx, client) {
            Poll::Pending if !waits => Poll::Ready(Ok(Bytes::new())),
            read => read,
        });
        match read.await {
            Ok(more) if !more.is_empty() => append(&mut bytes, more),
            _ if bytes.is_empty() => return Err(Parting::Finished),
            _ => break,
        }
        match head::parse_request(&bytes) {
            Parsed::Whole(request, rest) => {
                client.unread(rest);
                return Ok(request);
            }
            Parsed::PartialHead if bytes.len() < READ_BYTES => {}
            Parsed::PartialBody if bytes.len() < READ_BYTES => waits = false,
            _ => break,
        }
    }
    client.unread(bytes);
    Err(Parting::Unusual)
}

/// How the client learns where a response ends.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// What is left.
    Length(u64),
    Chunked,
}

async fn write(
    client: &mut Client,
    response: &mut Response<ResponseBody>,
    is_head: bool,
    closes: bool,
) -> io::Result<()> {
    let mut out = Vec::with_capacity(1_000);
    let framing = write_head(&mut out, response, is_head);
    let copied = copy_body(client, &mut out, response.body_mut(), framing).await;
    // The instance is free, however long the client takes over the last bytes.
    *response.body_mut() = ResponseBody::Text("");
    if closes {
        client.write_last(&out).await?;
    } else {
        client.write_all(&out).await?;
    }
    copied
}

fn write_head(out: &mut Vec<u8>, response: &Response<ResponseBody>, is_head: bool) -> Framing {
    let (status, headers, body) = (response.status(), response.headers(), response.body());
    let reason = response.extensions().get().map(ReasonPhrase::as_bytes);
    let reason = reason.unwrap_or(status.canonical_reason().unwrap_or_default().as_bytes());
    head::write(out, &[b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason, b"\r\n"]);
    let known = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
    let stated = || content_length(headers);
    let length = match is_head {
        true => stated().or(known.filter(|&length| length > 0)),
        false if head::has_no_body(is_head, status) => None,
        false => known.or_else(stated),
    };
    head::write_headers(out, headers, length);
    let framing = match length {
        _ if head::has_no_body(is_head, status) => Framing::Length(0),
        Some(length) => Framing::Length(length),
        None => {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
            Framing::Chunked
        }
    };
    if !headers.contains_key(DATE) {
        head::write(out, &[b"Date: ", httpdate::fmt_http_date(SystemTime::now()).as_bytes(), b"\r\n"]);
    }
    out.extend_from_slice(b"\r\n");
    framing
}

enum Piece {
    Data(Bytes),
    Spliced(Pipe),
    End,
}

/// Leaves the last bytes in `out`.
async fn copy_body(
    client: &mut Client,
    out: &mut Vec<u8>,
    body: &mut ResponseBody,
    mut framing: Framing,
) -> io::Result<()> {
    while framing != Framing::Length(0) {
        // With something to write, we only look.
        let look = poll_fn(|cx| match poll_piece(cx, body) {
            Poll::Pending if !out.is_empty() => Poll::Ready(None),
            piece => piece.map(Some),
        });
        let Some(piece) = look.await.transpose()? else {
            client.write_all(&std::mem::take(out)).await?;
            continue;
        };
        let count = match &piece {
            Piece::Data(data) => data.len(),
            Piece::Spliced(pipe) => pipe.bytes(),
            Piece::End => 0,
        };
        match &mut framing {
            Framing::Length(left) if (1..=*left).contains(&(count as u64)) => *left -= count as u64,
            Framing::Length(_) => return Err(io::Error::other("the body is not as long as was said")),
            Framing::Chunked => write!(out, "{count:X}\r\n")?,
        }
        match piece {
            Piece::Data(data) if out.len() + count <= GATHERED_BYTES => out.extend_from_slice(&data),
            Piece::Data(data) => {
                client.write_all_buf(&mut Bytes::from(std::mem::take(out)).chain(data)).await?
            }
            Piece::Spliced(mut pipe) => {
                client.write_ahead(&std::mem::take(out)).await?;
                poll_fn(|cx| client.poll_drain(cx, &mut pipe)).await?;
            }
            Piece::End => {}
        }
        if framing == Framing::Chunked {
            out.extend_from_slice(b"\r\n");
        }
        if count == 0 {
            break;
        }
    }
    Ok(())
}

/// Only the end is empty. Trailers are dropped, since a client that takes them says so with `TE`.
fn poll_piece(cx: &mut Context<'_>, body: &mut ResponseBody) -> Poll<io::Result<Piece>> {
    if let Some(pipe) = body.splice(cx)? {
        return Poll::Ready(Ok(Piece::Spliced(pipe)));
    }
    while let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) {
        match frame?.into_data() {
            Ok(data) if data.is_empty() => {}
            Ok(data) => return Poll::Ready(Ok(Piece::Data(data))),
            Err(_trailers) => break,
        }
    }
    Poll::Ready(Ok(Piece::End))
}
