//! What changes in a message's head as it passes through.

use hyper::body::Body;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::uri::{Authority, Parts, PathAndQuery, Scheme};
use hyper::http::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use model::clients::Trust;

use crate::preamble::Ends;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// The two ends of a client's connection, written once for all its requests.
pub struct Origin {
    pub ends: Ends,
    peer: HeaderValue,
    local_port: HeaderValue,
    /// The peer may be a proxy that ended TLS, so its account of the request is kept.
    trusted: bool,
    /// The file lists the proxies, and the peer is none of them. So it is the client, whatever it says.
    is_client: bool,
    /// A container called a service by name. An app that counts the proxies before it expects none here.
    is_by_name: bool,
}

impl Origin {
    pub fn new(ends: Ends, trust: &Trust, is_by_name: bool) -> Option<Self> {
        let peer = ends.source.ip();
        let trusted = trust.covers(peer);
        Some(Self {
            peer: peer.to_string().try_into().ok()?,
            ends,
            local_port: ends.destination.port().into(),
            is_by_name,
            trusted,
            is_client: !trusted && trust.proxies.is_some(),
        })
    }

    fn describe(&self, headers: &mut HeaderMap) {
        if self.is_by_name {
            return;
        }
        while let Some(name) = headers.keys().find(|name| is_lookalike(name)).cloned() {
            headers.remove(name);
        }
        if self.is_client {
            headers.remove(&FORWARDED_FOR);
            headers.remove(&REAL_IP);
        }
        let chain = joined(headers.get_all(&FORWARDED_FOR).iter().chain([&self.peer]), b", ");
        headers.insert(&FORWARDED_FOR, chain.unwrap_or_else(|| self.peer.clone()));
        if !self.trusted {
            for name in [&FORWARDED, &FORWARDED_HOST, &FORWARDED_PORT, &FORWARDED_PROTO] {
                headers.remove(name);
            }
        }
        // Beside another proxy's scheme, our port would make a URL that nobody used.
        if !headers.contains_key(&FORWARDED_PROTO) {
            headers.insert(&FORWARDED_PROTO, HeaderValue::from_static("http"));
            headers.entry(&FORWARDED_PORT).or_insert_with(|| self.local_port.clone());
        }
        if let Some(host) = headers.get(HOST).cloned() {
            headers.entry(&FORWARDED_HOST).or_insert(host);
        }
    }
}

/// CGI, WSGI and Rack servers may read `X_Forwarded_For` as `X-Forwarded-For`, and put it after ours.
fn is_lookalike(name: &HeaderName) -> bool {
    let ours = [&FORWARDED_FOR, &FORWARDED_HOST, &FORWARDED_PORT, &FORWARDED_PROTO, &REAL_IP];
    name.as_str().contains('_') && ours.iter().any(|own| own.as_str() == name.as_str().replace('_', "-"))
}

/// Checks a client's request and makes it ours. Returns whether it asks for an upgrade.
pub fn prepare_request<B>(request: &mut Request<B>, origin: &Origin) -> Result<bool, StatusCode> {
    if request.method() == Method::CONNECT || !is_plainly_framed(request.headers()) {
        return Err(StatusCode::NOT_IMPLEMENTED);
    }
    let version = request.version();
    match request.headers().get_all(HOST).iter().count() {
        1 => {}
        0 if request.uri().authority().is_some() => {}
        0 if version != Version::HTTP_11 => {
            let host = origin.ends.destination.to_string().try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
            request.headers_mut().insert(HOST, host);
        }
        _ => return Err(StatusCode::BAD_REQUEST),
    }
    move_authority_to_host(request);
    request.extensions_mut().clear();

    let headers = request.headers_mut();
    let trailers = has_token(headers, &TE, "trailers");
    // After an upgrade to h2c, requests would pass unseen. The offer may be ignored, so it is.
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| {
        version == Version::HTTP_11
            && has_token(headers, &CONNECTION, "upgrade")
            && !has_token(headers, &UPGRADE, "h2c")
    });
    // We answer the expectation ourselves, as soon as a backend takes the body.
    if has_token(headers, &EXPECT, "100-continue") {
        headers.remove(EXPECT);
    }
    remove_hop_by_hop(headers);
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if version == Version::HTTP_2
        && let Some(cookies) = joined(headers.get_all(COOKIE).iter(), b"; ")
    {
        headers.insert(COOKIE, cookies);
    }
    origin.describe(headers);
    Ok(upgrade.map(|protocol| set_upgrade(headers, protocol)).is_some())
}

/// Puts a prepared request in the form for an HTTP/1.1 backend, whatever form it had.
pub fn shape_for_h1(request: &mut Request<impl Body>) {
    move_authority_to_host(request);
    *request.version_mut() = Version::HTTP_11;
    // Left to itself, hyper would drop a GET's body of unknown length.
    if request.body().size_hint().exact().is_none() {
        request.headers_mut().remove(CONTENT_LENGTH);
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// Puts a prepared request in the form for an h2c backend, whatever form it had.
pub fn shape_for_h2<B>(request: &mut Request<B>) -> Result<(), StatusCode> {
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(TRANSFER_ENCODING);
    if let Some(host) = request.headers_mut().remove(HOST) {
        let mut parts = Parts::default();
        parts.scheme = Some(Scheme::HTTP);
        parts.authority = Authority::try_from(host.as_bytes()).ok();
        parts.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(parts).map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    Ok(())
}

/// Makes a backend's response ours. Returns false if its body cannot be passed on faithfully.
pub fn prepare_response<B>(response: &mut Response<B>) -> bool {
    // The client's connection does not end just because the backend speaks HTTP/1.0.
    *response.version_mut() = Version::HTTP_11;
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    if headers.contains_key(TRANSFER_ENCODING) {
        if !is_plainly_framed(headers) {
            return false;
        }
        headers.remove(CONTENT_LENGTH);
    }
    // It may be repeated, and in an answer to HEAD nothing has checked it.
    if tokens(headers, &CONTENT_LENGTH)
        .enumerate()
        .any(|(index, length)| index > 0 || decimal(length).is_none())
    {
        match content_length(headers) {
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => headers.remove(CONTENT_LENGTH),
        };
    }
    let upgrade = if switching { headers.get(UPGRADE).cloned() } else { None };
    remove_hop_by_hop(headers);
    if let Some(protocol) = upgrade {
        set_upgrade(headers, protocol);
    }
    true
}

/// `None` unless it is a number, and the same wherever it is repeated.
pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    let mut lengths = tokens(headers, &CONTENT_LENGTH).map(decimal);
    let first = lengths.next()?;
    first.filter(|_| lengths.all(|other| other == first))
}

pub fn decimal(digits: &[u8]) -> Option<u64> {
    let add =
        |sum: u64, &digit: &u8| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// Whether there is no transfer coding but one `chunked`.
fn is_plainly_framed(headers: &HeaderMap) -> bool {
    let mut codings = tokens(headers, &TRANSFER_ENCODING);
    codings.next().is_none_or(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

fn move_authority_to_host<B>(request: &mut Request<B>) {
    let Some(authority) = request.uri().authority() else { return };
    let host = authority.as_str().rsplit('@').next().and_then(|host| HeaderValue::from_str(host).ok());
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.unwrap_or(PathAndQuery::from_static("/")).into();
    if let Some(host) = host {
        request.headers_mut().insert(HOST, host);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        return;
    }
    let named: Vec<HeaderName> = tokens(headers, &CONNECTION)
        .filter(|token| !["keep-alive", "close", "host"].iter().any(|word| is_word(token, word)))
        .filter_map(|token| HeaderName::from_bytes(token).ok())
        .collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

pub fn has_token(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    tokens(headers, name).any(|token| is_word(token, word))
}

fn is_word(token: &[u8], word: &str) -> bool {
    token.eq_ignore_ascii_case(word.as_bytes())
}

/// `None` unless there are several values.
fn joined<'a>(mut values: impl Iterator<Item = &'a HeaderValue>, separator: &[u8]) -> Option<HeaderValue> {
    let both = [values.next()?, values.next()?];
    let all: Vec<&[u8]> = both.into_iter().chain(values).map(HeaderValue::as_bytes).collect();
    HeaderValue::from_bytes(&all.join(separator)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims_from(peer: &str) -> HeaderMap {
        claims_under(&Trust::default(), peer)
    }

    fn claims_under(trust: &Trust, peer: &str) -> HeaderMap {
        let mut request = Request::get("/")
            .header("host", "shop.test")
            .header("x-forwarded-for", "198.51.100.1")
            .header("x-forwarded-proto", "https")
            .header("x-forwarded-host", "other.test")
            .header("forwarded", "proto=https")
            .header("x-real-ip", "198.51.100.1")
            .header("X_Forwarded-For", "198.51.100.1")
            .header("x_real_ip", "198.51.100.1")
            .header("x_token", "kept")
            .body(())
            .unwrap();
        let ends = Ends::new(peer.parse().unwrap(), "[::]:8080".parse().unwrap());
        let origin = Origin::new(ends, trust, false).unwrap();
        prepare_request(&mut request, &origin).unwrap();
        request.headers().clone()
    }

    #[test]
    fn a_public_peer_cannot_choose_its_scheme_or_host() {
        let headers = claims_from("[::ffff:203.0.113.9]:1");
        assert_eq!(headers["x-forwarded-for"], "198.51.100.1, 203.0.113.9");
        assert_eq!(headers["x-forwarded-proto"], "http");
        assert_eq!(headers["x-forwarded-host"], "shop.test");
        assert_eq!(headers["x-forwarded-port"], "8080");
        assert!(!headers.contains_key("forwarded"));
    }

    #[test]
    fn no_peer_passes_our_headers_under_another_spelling() {
        for headers in ["203.0.113.9:1", "10.0.0.1:1"].map(claims_from) {
            let underscored = headers.keys().map(HeaderName::as_str).filter(|name| name.contains('_'));
            assert_eq!(Vec::from_iter(underscored), ["x_token"]);
        }
    }

    #[test]
    fn with_a_list_only_those_on_it_are_believed() {
        let trust = Trust { proxies: Some(vec!["203.0.113.0/24".parse().unwrap()]), ..Trust::default() };
        let listed = claims_under(&trust, "203.0.113.9:1");
        assert_eq!(listed["x-forwarded-for"], "198.51.100.1, 203.0.113.9");
        assert_eq!(listed["x-forwarded-proto"], "https");
        assert_eq!(listed["x-real-ip"], "198.51.100.1");
        let other = claims_under(&trust, "10.0.0.7:1");
        assert_eq!(other["x-forwarded-for"], "10.0.0.7");
        assert_eq!(other["x-forwarded-proto"], "http");
        assert!(!other.contains_key("x-real-ip") && !other.contains_key("forwarded"));
    }

    #[test]
    fn a_private_peer_may_have_ended_tls() {
        let headers = claims_from("10.0.0.7:1");
        assert_eq!(headers["x-forwarded-proto"], "https");
        assert_eq!(headers["x-forwarded-host"], "other.test");
        assert!(!headers.contains_key("x-forwarded-port"));
    }
}
