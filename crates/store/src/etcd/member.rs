//! gRPC to one member of etcd.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioExecutor;
use prost::Message;
use tokio_rustls::TlsConnector;

use super::proto::{Authenticate, Call};
use crate::net::{Address, cause};

const ANSWER_BYTES: usize = 8 << 20;
/// A flag for compression, and a length.
const FRAME_HEAD: usize = 5;

#[derive(Debug)]
pub enum Fault {
    /// No connection could be made.
    Unreachable(String),
    /// Another try may do better. This one may have been carried out.
    Failed(String),
    /// Every member would say the same.
    Refused(String),
    Compacted,
    TooLarge,
}

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    origin: String,
    token: Option<HeaderValue>,
    /// In TLS 1.3 a server turns a client's certificate down only after the handshake seems to have passed.
    is_on_probation: Arc<AtomicBool>,
}

pub struct Answers {
    body: Incoming,
    buffer: BytesMut,
}

impl Connection {
    pub async fn open(
        address: &Address,
        tls: Option<&TlsConnector>,
        login: Option<&Authenticate>,
    ) -> Result<Self, Fault> {
        let stream = address.connect(tls).await.map_err(Fault::Unreachable)?;
        let handshake = Builder::new(TokioExecutor::new()).handshake(stream).await;
        let (sender, driver) = handshake.map_err(|error| Fault::Unreachable(cause(&error)))?;
        tokio::spawn(driver);
        let is_on_probation = Arc::new(address.is_secure.into());
        let mut connection = Self { sender, origin: address.to_string(), token: None, is_on_probation };
        if let Some(login) = login {
            match connection.call(login).await {
                Ok(answer) => connection.token = HeaderValue::try_from(answer.token).ok(),
                // A user may be set up ahead of `auth enable`.
                Err(Fault::Refused(why)) if why.contains("authentication is not enabled") => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub async fn call<C: Call>(&mut self, request: &C) -> Result<C::Answer, Fault> {
        let mut answers = self.send(request).await?;
        let answer = answers.next().await?;
        // A stream that is dropped before its end is reset, and servers take many resets for an attack.
        let _ = answers.next::<()>().await;
        Ok(answer)
    }

    pub async fn send<C: Call>(&mut self, request: &C) -> Result<Answers, Fault> {
        let length = u32::try_from(request.encoded_len()).map_err(|_| Fault::TooLarge)?;
        let body = [&[0][..], &length.to_be_bytes(), &request.encode_to_vec()].concat();
        let mut head = Request::post(format!("{}{}", self.origin, C::PATH))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            // A member that is cut off from the others then says so at once.
            .header("hasleader", "true");
        if let Some(token) = &self.token {
            head = head.header("token", token);
        }
        let request = head.body(Full::from(body)).map_err(|error| Fault::Refused(cause(&error)))?;
        let answer = self.sender.send_request(request).await.map_err(|error| {
            match self.is_on_probation.load(Ordering::Relaxed) {
                true => {
                    Fault::Unreachable(format!("{}; it may want another client certificate", cause(&error)))
                }
                false => Fault::Failed(cause(&error)),
            }
        })?;
        self.is_on_probation.store(false, Ordering::Relaxed);
        if !answer.status().is_success() {
            return Err(Fault::Failed(format!("it answers {}, unlike etcd", answer.status())));
        }
        check(answer.headers())?;
        Ok(Answers { body: answer.into_body(), buffer: BytesMut::new() })
    }
}

impl Answers {
    pub async fn next<M: Message + Default>(&mut self) -> Result<M, Fault> {
        loop {
            if let Some([_, length @ ..]) = self.buffer.first_chunk::<FRAME_HEAD>() {
                let length = u32::from_be_bytes(*length) as usize;
                if length > ANSWER_BYTES {
                    return Err(Fault::TooLarge);
                }
                if self.buffer.len() >= FRAME_HEAD + length {
                    self.buffer.advance(FRAME_HEAD);
                    return M::decode(self.buffer.split_to(length))
                        .map_err(|error| Fault::Failed(cause(&error)));
                }
            }
            let frame = self.body.frame().await.ok_or(Fault::Failed("its answer is cut short".into()))?;
            let frame = frame.map_err(|error| Fault::Failed(cause(&error)))?;
            frame.trailers_ref().map_or(Ok(()), check)?;
            self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

/// etcd's codes are too coarse to act on, so its clients go by the messages, which it keeps stable.
fn check(headers: &HeaderMap) -> Result<(), Fault> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let Some(code) = text("grpc-status").filter(|code| *code != "0") else { return Ok(()) };
    let message = text("grpc-message").unwrap_or(code).trim_start_matches("etcdserver: ").to_owned();
    let says = |part| message.contains(part);
    Err(if says("has been compacted") {
        Fault::Compacted
    } else if says("database space exceeded") {
        Fault::Refused(
            "its quota is used up; compact and defragment it, then run `etcdctl alarm disarm`".into(),
        )
    } else if says("user name is empty") {
        Fault::Refused("it asks for a user and a password".into())
    } else if says("revision of auth store is old") {
        Fault::Failed(message)
    } else {
        match code {
            // An invalid argument, a lease that is not found, permission denied, and a failed precondition.
            "3" | "5" | "7" | "9" => Fault::Refused(message),
            // A token that has run out is among these, and the next connection fetches another.
            _ => Fault::Failed(message),
        }
    })
}
