//! How a client's address passes the proxy: who is believed about it, and how an instance is told.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A service's `trusted_proxies` and `proxy_protocol`. Ports are targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientAddresses {
    pub trusted_proxies: Option<Vec<Network>>,
    /// Where the instance expects a PROXY header on every connection.
    pub send: BTreeMap<u16, ProxyProtocol>,
    /// Where a trusted proxy begins every connection with one.
    pub accept: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyProtocol {
    V1,
    V2,
}

/// Which peers of one published port may speak for a client.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    /// `None` is [`Network::PRIVATE`], and lets anyone else's `X-Forwarded-For` through as well.
    pub proxies: Option<Vec<Network>>,
    /// Each of them sends a PROXY header.
    pub expects_header: bool,
}

/// A range of addresses, written `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Network {
    address: IpAddr,
    prefix: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not an IP address or a range of them")]
pub struct InvalidNetwork;

impl ClientAddresses {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn trust(&self, target: u16) -> Trust {
        Trust { proxies: self.trusted_proxies.clone(), expects_header: self.accept.contains(&target) }
    }
}

impl Trust {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn covers(&self, peer: IpAddr) -> bool {
        self.proxies.as_deref().unwrap_or(&Network::PRIVATE).iter().any(|network| network.contains(peer))
    }
}

impl Network {
    /// Loopback and private addresses.
    pub const PRIVATE: [Self; 6] = [
        Self { address: IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), prefix: 8 },
        Self { address: IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), prefix: 8 },
        Self { address: IpAddr::V4(Ipv4Addr::new(172, 16, 0, 0)), prefix: 12 },
        Self { address: IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), prefix: 16 },
        Self { address: IpAddr::V6(Ipv6Addr::LOCALHOST), prefix: 128 },
        Self { address: IpAddr::V6(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0)), prefix: 7 },
    ];

    pub fn contains(self, address: IpAddr) -> bool {
        let shared_bits = match (self.address, address.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

impl FromStr for Network {
    type Err = InvalidNetwork;

    fn from_str(text: &str) -> Result<Self, InvalidNetwork> {
        let (address, prefix) =
            text.split_once('/').map_or((text, None), |(left, right)| (left, Some(right)));
        let written: IpAddr = address.parse().map_err(|_| InvalidNetwork)?;
        let width = |address: IpAddr| if address.is_ipv4() { 32 } else { 128 };
        let prefix: u32 = prefix.map_or(Ok(width(written)), str::parse).map_err(|_| InvalidNetwork)?;
        // Peers are compared in their IPv4 form, so `::ffff:10.0.0.0/104` has to become `10.0.0.0/8`.
        let address = written.to_canonical();
        let prefix = prefix.checked_sub(width(written) - width(address));
        let prefix = prefix.filter(|prefix| *prefix <= width(address)).ok_or(InvalidNetwork)?;
        Ok(Self { address, prefix })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

impl TryFrom<String> for Network {
    type Error = InvalidNetwork;

    fn try_from(text: String) -> Result<Self, InvalidNetwork> {
        text.parse()
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_the_addresses_that_share_its_prefix() {
        for (network, inside, outside) in [
            ("10.1.0.0/16", "::ffff:10.1.255.255", "10.2.0.0"),
            ("192.0.2.7", "192.0.2.7", "192.0.2.6"),
            ("0.0.0.0/0", "203.0.113.9", "2001:db8::1"),
            ("2001:db8::/33", "2001:db8:7fff::1", "2001:db8:8000::1"),
            ("::ffff:10.0.0.0/104", "10.9.9.9", "11.0.0.0"),
        ] {
            let network: Network = network.parse().unwrap();
            assert!(network.contains(inside.parse().unwrap()), "{network}");
            assert!(!network.contains(outside.parse().unwrap()), "{network}");
            assert_eq!(network.to_string().parse(), Ok(network));
        }
        for text in ["", "lb.example", "10.0.0.0/33", "10.0.0.0/", "10.0.0/8", "::/129", "::ffff:10.0.0.0/8"]
        {
            assert_eq!(text.parse::<Network>(), Err(InvalidNetwork), "{text}");
        }
    }
}
