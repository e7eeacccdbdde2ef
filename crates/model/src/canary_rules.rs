//! What a canary's settings may hold. The loader refuses the rest with its line, and the manager for clients
//! that bypass the loader. No text that comes from here repeats a header or a URL, as they may be secret.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

use crate::Millis;

pub const STEPS: usize = 100;
pub const CHECKS: usize = 32;
pub const QUERY_BYTES: usize = 16 << 10;
pub const HEADERS: usize = 16;
/// Of a URL, and of a header's name or value.
pub const FIELD_BYTES: usize = 8 << 10;
pub const SHORTEST_INTERVAL: Millis = Millis(100);
pub const LONGEST: Millis = Millis::seconds(365 * 86_400);
pub const TOLERANCE: RangeInclusive<f64> = 1.0..=1_000.0;
pub const FALSE_ALARMS: RangeInclusive<f64> = 0.000_001..=0.25;
pub const PLACEHOLDERS: [&str; 4] = ["stack", "service", "revision", "baseline"];

/// Why this cannot be the name of a preview's or a query's header, if it cannot.
pub fn header_name_fault(name: &str) -> Option<&'static str> {
    const FRAMING: [&str; 9] = [
        "accept-encoding",
        "connection",
        "content-length",
        "content-type",
        "host",
        "keep-alive",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let is_token = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b));
    if !is_token || !(1..=FIELD_BYTES).contains(&name.len()) {
        Some("its name is not a word of letters, digits and `-`")
    } else {
        let is_framing = FRAMING.iter().any(|known| known.eq_ignore_ascii_case(name));
        is_framing.then_some("HTTP itself uses a header of that name")
    }
}

pub fn header_value_fault(value: &str) -> Option<&'static str> {
    if value.trim().is_empty() {
        Some("its value is empty")
    } else if value.len() > FIELD_BYTES {
        Some("its value is too long")
    } else {
        let is_printable = value.bytes().all(|b| b == b' ' || b.is_ascii_graphic());
        (!is_printable).then_some("its value is not printable ASCII on one line")
    }
}

/// Why this cannot be the base of a Prometheus server, if it cannot.
pub fn url_fault(url: &str) -> Option<&'static str> {
    let Some(rest) = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://")) else {
        return Some("it does not start with `http://` or `https://`");
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, Some(port)),
        None => (authority, None),
    };
    let is_in =
        |text: &str, marks: &[u8]| text.bytes().all(|b| b.is_ascii_alphanumeric() || marks.contains(&b));
    let is_host = match host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && is_in(host, b".-_"),
    };
    let is_port = |port: &str| is_in(port, b"") && port.parse::<u16>().is_ok_and(|port| port > 0);
    if authority.contains('@') {
        Some("it holds credentials, which belong in an `Authorization` header")
    } else if rest.contains(['?', '#']) {
        Some("it has a query or a fragment")
    } else if !is_host || !port.is_none_or(is_port) {
        Some("its host or port is not valid")
    } else {
        (url.len() > FIELD_BYTES || !is_in(path, b"-._~!$&'()*+,;=:@/%")).then_some("its path is not valid")
    }
}
