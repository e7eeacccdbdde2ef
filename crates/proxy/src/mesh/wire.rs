//! What two proxies say in a tunnel.
//!
//! The near proxy begins with an `Ask`, and for a request its head. All that comes from a client or an instance
//! travels inside frames of its own kind, so neither can pass anything off as a `Note`.
//!
//! The two may be of different releases: add fields with `#[serde(default)]`, and never rename one.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use hyper::body::Body;
use hyper::ext::ReasonPhrase;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::uri::{Authority, Parts, PathAndQuery, Scheme};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use model::RevisionNumber;
use model::port::AppProtocol;
use model::routes::ServicePort;
use serde::{Deserialize, Serialize};

use crate::delivery::Terms;
use crate::preamble::Ends;

/// A frame is its kind, its length in four bytes, and its content.
pub const PREFIX_BYTES: usize = 5;
pub const PADDING: u8 = 0;
pub const NOTE: u8 = 1;
pub const FIELDS: u8 = 2;
pub const DATA: u8 = 3;

pub enum Frame {
    Note(Note),
    /// A head, or trailers, which also end a body.
    Fields(Fields),
    Data(Bytes),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Ask(Ask),
    /// The answer to a look, or a refusal. No instance has seen anything.
    Vacancy(Vacancy),
    /// The instance that was chosen took no connection.
    Unreachable,
    /// The instance's drain now waits for this. A connection's bytes follow as data, until the stream ends.
    Admitted,
    /// Lets a request be delivered that cannot be repeated. Its body follows.
    Go,
    /// For how long the instance has had the request. The last one comes before the response's head.
    Waited {
        time: Duration,
        is_last: bool,
    },
    /// In place of a response.
    Failed {
        failure: Failure,
        is_excused: bool,
    },
    /// Ends a body, one half of a connection, or a probe on which the instance has said nothing.
    End,
    /// Breaks off a body.
    Cut {
        is_excused: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ask {
    pub port: ServicePort,
    pub revision: RevisionNumber,
    pub takes_rising: bool,
    pub errand: Errand,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Only asks for the vacancy.
    Look,
    /// A probe is admitted only once the instance has spoken.
    Connection { ends: Ends, is_probe: bool },
    /// `is_timed` asks for `Waited`.
    Request { ends: Ends, protocol: Option<AppProtocol>, terms: Terms, is_timed: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vacancy {
    pub ready: usize,
    /// Another revision that is ready there, for a near proxy whose routes are behind.
    pub instead: Option<RevisionNumber>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    NoAnswer,
    TimedOut,
    Invalid,
}

/// What a head says of the body that follows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    NoBody,
    Exact(u64),
    Unknown,
}

/// Byte strings, each after its length in four bytes. Those of a head end with the headers' names and values.
pub struct Fields(pub Bytes);

pub fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its proxy said something unexpected")
}

impl Length {
    pub fn of(body: &impl Body) -> Self {
        if body.is_end_stream() {
            Self::NoBody
        } else {
            body.size_hint().exact().map_or(Self::Unknown, Self::Exact)
        }
    }

    fn written(self) -> Vec<u8> {
        match self {
            Self::NoBody => Vec::new(),
            Self::Exact(bytes) => bytes.to_be_bytes().into(),
            Self::Unknown => b"?".into(),
        }
    }

    fn read(field: &[u8]) -> Self {
        match field.try_into() {
            Ok(bytes) => Self::Exact(u64::from_be_bytes(bytes)),
            Err(_) if field.is_empty() => Self::NoBody,
            Err(_) => Self::Unknown,
        }
    }
}

impl Fields {
    pub fn of_request(request: &Request<impl Body>) -> Self {
        let authority = request.uri().authority().map_or("", Authority::as_str);
        let path = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
        let (method, length) = (request.method().as_str(), Length::of(request.body()).written());
        Self::new(&[method.as_bytes(), authority.as_bytes(), path.as_bytes(), &length], request.headers())
    }

    pub fn of_response(response: &Response<impl Body>) -> Self {
        let reason = response.extensions().get().map_or(&[][..], ReasonPhrase::as_bytes);
        let (status, length) = (response.status(), Length::of(response.body()).written());
        Self::new(&[status.as_str().as_bytes(), reason, &length], response.headers())
    }

    pub fn new(first: &[&[u8]], headers: &HeaderMap) -> Self {
        let pairs = headers.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
        let mut written = Vec::with_capacity(512);
        for field in first.iter().copied().chain(pairs) {
            written.put_u32(field.len() as u32);
            written.put_slice(field);
        }
        Self(written.into())
    }

    pub fn into_request(mut self) -> Option<Request<Length>> {
        let (method, authority, path) = (self.take()?, self.take()?, self.take()?);
        let mut request = Request::new(Length::read(&self.take()?));
        let mut target = Parts::default();
        target.path_and_query = Some(PathAndQuery::from_maybe_shared(path).ok()?);
        if !authority.is_empty() {
            target.scheme = Some(Scheme::HTTP);
            target.authority = Some(Authority::from_maybe_shared(authority).ok()?);
        }
        *request.method_mut() = Method::from_bytes(&method).ok()?;
        *request.uri_mut() = Uri::from_parts(target).ok()?;
        *request.headers_mut() = self.into_headers()?;
        Some(request)
    }

    pub fn into_response(mut self) -> Option<Response<Length>> {
        let (status, reason) = (self.take()?, self.take()?);
        let mut response = Response::new(Length::read(&self.take()?));
        *response.status_mut() = StatusCode::from_bytes(&status).ok()?;
        if let Some(reason) =
            ReasonPhrase::try_from(reason).ok().filter(|reason| !reason.as_bytes().is_empty())
        {
            response.extensions_mut().insert(reason);
        }
        *response.headers_mut() = self.into_headers()?;
        Some(response)
    }

    pub fn into_headers(mut self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        while !self.0.is_empty() {
            let name = HeaderName::from_bytes(&self.take()?).ok()?;
            headers.try_append(name, HeaderValue::from_maybe_shared(self.take()?).ok()?).ok()?;
        }
        Some(headers)
    }

    fn take(&mut self) -> Option<Bytes> {
        let length = self.0.try_get_u32().ok()? as usize;
        (length <= self.0.len()).then(|| self.0.split_to(length))
    }
}
