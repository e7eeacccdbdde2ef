//! Reads and writes the heads of messages. The parser is the one that hyper uses.

use std::io::Write;
use std::mem::MaybeUninit;

use bytes::Bytes;
use httparse::{Header, ParserConfig, Status};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use hyper::http::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};

use super::Malformed;
use crate::headers::{decimal, has_token};
use crate::settings::HEAD_BYTES;

pub const HEADERS: usize = 100;
/// Room for the headers that we add.
const ADDED_HEADERS: usize = 4;

#[expect(
    clippy::large_enum_variant,
    reason = "it is taken apart at once, and a box would cost every request"
)]
pub enum Parsed {
    /// With its body, and what follows it.
    Whole(Request<Bytes>, Bytes),
    PartialHead,
    PartialBody,
    /// It may be valid or not.
    Unusual,
}

pub fn parse_request(bytes: &Bytes) -> Parsed {
    let mut space = [const { MaybeUninit::uninit() }; HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    let start = match parsed.parse_with_uninit_headers(bytes, &mut space) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Parsed::PartialHead,
        Err(_) => return Parsed::Unusual,
    };
    let Some((mut request, length)) = common_request(bytes, &parsed) else { return Parsed::Unusual };
    if length > bytes.len() - start {
        return Parsed::PartialBody;
    }
    *request.body_mut() = bytes.slice(start..start + length);
    Parsed::Whole(request, bytes.slice(start + length..))
}

/// With the length of its body.
fn common_request(bytes: &Bytes, parsed: &httparse::Request) -> Option<(Request<Bytes>, usize)> {
    let target = parsed.path.filter(|target| target.starts_with('/') && parsed.version == Some(1))?;
    let mut request = Request::new(Bytes::new());
    *request.method_mut() = parsed.method?.parse().ok().filter(|method| method != Method::CONNECT)?;
    *request.uri_mut() = Uri::from_maybe_shared(bytes.slice_ref(target.as_bytes())).ok()?;
    *request.headers_mut() = header_map(bytes, parsed.headers, ADDED_HEADERS).ok()?;
    let mut length = None;
    for (name, value) in request.headers() {
        match *name {
            CONTENT_LENGTH if length.is_none() => length = Some(decimal(value.as_bytes())?),
            CONTENT_LENGTH | TRANSFER_ENCODING | TE | TRAILER | EXPECT | UPGRADE => return None,
            CONNECTION if !value.as_bytes().is_ascii() => return None,
            _ => {}
        }
    }
    Some((request, usize::try_from(length.unwrap_or(0)).ok()?))
}

/// With the length of the head. `None` if it is incomplete.
pub fn parse_response(bytes: &Bytes) -> Result<Option<(Response<()>, usize)>, Malformed> {
    let mut space = [const { MaybeUninit::uninit() }; HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let length =
        match ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, bytes, &mut space) {
            Ok(Status::Complete(length)) if length <= HEAD_BYTES as usize => length,
            Ok(Status::Partial) if bytes.len() < HEAD_BYTES as usize => return Ok(None),
            _ => return Err(Malformed),
        };
    let mut response = Response::new(());
    *response.status_mut() = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(Malformed)?;
    *response.version_mut() = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };
    *response.headers_mut() = header_map(bytes, parsed.headers, 0)?;
    if let Some(reason) = parsed.reason.filter(|_| parsed.reason != response.status().canonical_reason()) {
        response.extensions_mut().insert(ReasonPhrase::try_from(reason.as_bytes()).map_err(|_| Malformed)?);
    }
    Ok(Some((response, length)))
}

/// The values share the memory of `bytes`, which they were parsed from.
pub fn header_map(bytes: &Bytes, parsed: &[Header], room: usize) -> Result<HeaderMap, Malformed> {
    let mut headers = HeaderMap::with_capacity(parsed.len() + room);
    for header in parsed {
        let name = HeaderName::from_bytes(header.name.as_bytes()).map_err(|_| Malformed)?;
        let value = HeaderValue::from_maybe_shared(bytes.slice_ref(header.value)).map_err(|_| Malformed)?;
        headers.append(name, value);
    }
    Ok(headers)
}

pub fn says_close(headers: &HeaderMap) -> bool {
    has_token(headers, &CONNECTION, "close")
}

/// Whatever its headers say.
pub fn has_no_body(is_head: bool, status: StatusCode) -> bool {
    is_head
        || status.is_informational()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

pub fn write(out: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// In title case. Of the headers that frame a body, only `length` is written, whatever `headers` say.
pub fn write_headers(out: &mut Vec<u8>, headers: &HeaderMap, mut length: Option<u64>) {
    for (name, value) in headers.iter().filter(|(name, _)| **name != TRANSFER_ENCODING) {
        if name == CONTENT_LENGTH {
            write_length(out, length.take());
            continue;
        }
        let mut previous = b'-';
        out.extend(name.as_str().bytes().map(|byte| {
            if std::mem::replace(&mut previous, byte) == b'-' { byte.to_ascii_uppercase() } else { byte }
        }));
        write(out, &[b": ", value.as_bytes(), b"\r\n"]);
    }
    write_length(out, length);
}

fn write_length(out: &mut Vec<u8>, length: Option<u64>) {
    if let Some(length) = length {
        // A vector takes all that it is given.
        let _ = write!(out, "Content-Length: {length}\r\n");
    }
}
