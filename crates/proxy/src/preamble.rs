//! The PROXY protocol's header, which names the two ends of a client's connection before its first byte.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use model::clients::ProxyProtocol;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

const V1_START: &[u8] = b"PROXY ";
const V1_BYTES: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_BYTES: usize = 16;
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;

/// Where a connection came from, and the address that it reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ends {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Debug, PartialEq, Eq)]
enum Parsed {
    /// With its length. One without ends is the sender's own connection, such as a health check.
    Header(usize, Option<Ends>),
    Incomplete,
    Invalid,
}

impl Ends {
    /// A socket on every address gives IPv4 in IPv6 form, which servers would not match with their rules.
    pub fn new(source: SocketAddr, destination: SocketAddr) -> Self {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { source: canonical(source), destination: canonical(destination) }
    }

    pub fn header(self, version: ProxyProtocol) -> Vec<u8> {
        let (from, to) = (self.source.port(), self.destination.port());
        let v1 =
            |family, a: IpAddr, b: IpAddr| format!("PROXY {family} {a} {b} {from} {to}\r\n").into_bytes();
        let v2 = |family, a: &[u8], b: &[u8]| {
            let length = (a.len() + b.len() + 4) as u8;
            [V2_START, &[V2_PROXY, family, 0, length], a, b, &from.to_be_bytes(), &to.to_be_bytes()].concat()
        };
        match (version, self.source.ip(), self.destination.ip()) {
            (ProxyProtocol::V1, a @ IpAddr::V4(_), b @ IpAddr::V4(_)) => v1("TCP4", a, b),
            (ProxyProtocol::V1, a, b) => v1("TCP6", widen(a).into(), widen(b).into()),
            (ProxyProtocol::V2, IpAddr::V4(a), IpAddr::V4(b)) => v2(V2_TCP4, &a.octets(), &b.octets()),
            (ProxyProtocol::V2, a, b) => v2(V2_TCP6, &widen(a).octets(), &widen(b).octets()),
        }
    }
}

fn widen(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

pub enum Received {
    /// With the bytes that came after it.
    Header(Option<Ends>, Vec<u8>),
    Closed,
    SomethingElse,
}

/// Reads a header of either version.
pub async fn receive(peer: &mut (impl AsyncRead + Unpin)) -> Received {
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(256);
        if !matches!(peer.read_buf(&mut bytes).await, Ok(1..)) {
            return Received::Closed;
        }
        match parse(&bytes) {
            Parsed::Header(length, ends) => return Received::Header(ends, bytes.split_off(length)),
            Parsed::Invalid => return Received::SomethingElse,
            Parsed::Incomplete => {}
        }
    }
}

fn parse(bytes: &[u8]) -> Parsed {
    if bytes.starts_with(V1_START) {
        match bytes.windows(2).take(V1_BYTES - 1).position(|pair| pair == b"\r\n") {
            Some(end) => v1_ends(&bytes[V1_START.len()..end])
                .map_or(Parsed::Invalid, |ends| Parsed::Header(end + 2, ends)),
            None if bytes.len() < V1_BYTES => Parsed::Incomplete,
            None => Parsed::Invalid,
        }
    } else if let Some(rest) = bytes.strip_prefix(V2_START) {
        let [command, family, high, low, rest @ ..] = rest else { return Parsed::Incomplete };
        let length = usize::from(u16::from_be_bytes([*high, *low]));
        let Some(block) = rest.get(..length) else { return Parsed::Incomplete };
        let ends = match (*command, *family) {
            (V2_PROXY, V2_TCP4) => v2_ends::<4>(block).map(Some),
            (V2_PROXY, V2_TCP6) => v2_ends::<16>(block).map(Some),
            // No family, UDP and Unix sockets are valid, and name no client of ours.
            (V2_LOCAL, _) | (V2_PROXY, 0x00 | 0x12 | 0x22 | 0x31 | 0x32) => Some(None),
            _ => None,
        };
        ends.map_or(Parsed::Invalid, |ends| Parsed::Header(V2_FIXED_BYTES + length, ends))
    } else if V1_START.starts_with(bytes) || V2_START.starts_with(bytes) {
        Parsed::Incomplete
    } else {
        Parsed::Invalid
    }
}

/// `None` if the line is malformed.
fn v1_ends(line: &[u8]) -> Option<Option<Ends>> {
    let words: Vec<&str> = str::from_utf8(line).ok()?.split(' ').collect();
    let (is_v4, [a, b, from, to]) = match words[..] {
        ["UNKNOWN", ..] => return Some(None),
        [family @ ("TCP4" | "TCP6"), a, b, from, to] => (family == "TCP4", [a, b, from, to]),
        _ => return None,
    };
    let address = |ip: &str, port: &str| {
        let ip = ip.parse().ok().filter(|ip: &IpAddr| ip.is_ipv4() == is_v4)?;
        Some(SocketAddr::new(ip, port.parse().ok()?))
    };
    Some(Some(Ends::new(address(a, from)?, address(b, to)?)))
}

/// What follows the addresses is extensions, which are passed over.
fn v2_ends<const N: usize>(block: &[u8]) -> Option<Ends>
where
    IpAddr: From<[u8; N]>,
{
    let (a, rest) = block.split_first_chunk::<N>()?;
    let (b, rest) = rest.split_first_chunk::<N>()?;
    let (from, rest) = rest.split_first_chunk()?;
    let address = |ip: &[u8; N], port: &[u8; 2]| SocketAddr::new((*ip).into(), u16::from_be_bytes(*port));
    Some(Ends::new(address(a, from), address(b, rest.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(source: &str, destination: &str) -> Ends {
        Ends::new(source.parse().unwrap(), destination.parse().unwrap())
    }

    #[test]
    fn headers_are_written_as_the_specification_has_them() {
        let v4 = ends("[::ffff:192.0.2.1]:56324", "198.51.100.2:443");
        assert_eq!(v4.header(ProxyProtocol::V1), b"PROXY TCP4 192.0.2.1 198.51.100.2 56324 443\r\n");
        assert_eq!(
            v4.header(ProxyProtocol::V2),
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc6\x33\x64\x02\xdc\x04\x01\xbb"
        );
        let mixed = ends("[2001:db8::1]:1", "198.51.100.2:2");
        assert_eq!(mixed.header(ProxyProtocol::V1), b"PROXY TCP6 2001:db8::1 ::ffff:198.51.100.2 1 2\r\n");
    }

    #[test]
    fn a_header_is_read_back_only_once_it_is_whole() {
        for sent in [ends("192.0.2.1:1", "192.0.2.2:65535"), ends("[2001:db8::1]:1", "192.0.2.2:2")] {
            for header in [ProxyProtocol::V1, ProxyProtocol::V2].map(|version| sent.header(version)) {
                (1..header.len()).for_each(|end| assert_eq!(parse(&header[..end]), Parsed::Incomplete));
                assert_eq!(parse(&[&header[..], b"GET"].concat()), Parsed::Header(header.len(), Some(sent)));
            }
        }
    }

    #[test]
    fn health_checks_and_extensions_pass_and_malformed_headers_do_not() {
        let v2 = |rest: &[u8]| parse(&[V2_START, rest].concat());
        assert_eq!(parse(b"PROXY UNKNOWN anything\r\n"), Parsed::Header(24, None));
        assert_eq!(v2(b"\x20\0\0\0"), Parsed::Header(16, None));
        assert_eq!(
            v2(b"\x21\x11\0\x10\x01\x02\x03\x04\x05\x06\x07\x08\0\x01\0\x02\x04\0\x01\0"),
            Parsed::Header(32, Some(ends("1.2.3.4:1", "5.6.7.8:2")))
        );
        assert_eq!(v2(b"\x21\x11\0\x04\x01\x02\x03\x04"), Parsed::Invalid);
        assert_eq!(v2(b"\x31\x11\0\0"), Parsed::Invalid);
        let endless = format!("PROXY UNKNOWN {}", "x".repeat(100));
        for line in [
            "GET / HTTP/1.1\r\n",
            "PROXY \r\n",
            "PROXY TCP4 ::1 ::1 1 2\r\n",
            "PROXY TCP4 1.1.1.1 2.2.2.2 1 65536\r\n",
            &endless,
        ] {
            assert_eq!(parse(line.as_bytes()), Parsed::Invalid, "{line}");
        }
    }
}
