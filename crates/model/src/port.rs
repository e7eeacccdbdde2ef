//! Published ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One entry of `ports`. A range of targets in the file becomes one of these per target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub target: u16,
    /// `None` is every address, IPv4 and IPv6.
    pub host_ip: Option<IpAddr>,
    /// What the file allows on the host. `None` is any free port.
    pub published: Option<PortRange>,
    /// The manager's pick where `published` leaves a choice. It passes from revision to revision.
    #[serde(default)]
    pub chosen: Option<u16>,
    pub transport: Transport,
    /// `mode: host`.
    pub host_mode: bool,
    /// `None` lets the proxy tell from the first bytes.
    pub app_protocol: Option<AppProtocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppProtocol {
    Http,
    H2c,
    Tcp,
}

/// A TCP address that the supervisor holds and the proxy serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Listen {
    /// `None` is every address, IPv4 and IPv6.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// Why an address could not be bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("cannot listen on {listen}: {cause}")]
pub struct BindError {
    pub listen: Listen,
    pub cause: BindCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum BindCause {
    #[error("the port is already in use")]
    InUse,
    #[error("the port is already in use by stack {0}")]
    OtherStack(crate::StackName),
    #[error("permission denied")]
    Denied,
    #[error("this machine has no such address")]
    NoSuchAddress,
    #[error("{0}")]
    Other(String),
}

impl Port {
    /// UDP and host-mode ports belong to the instance itself.
    pub fn is_proxied(&self) -> bool {
        self.transport == Transport::Tcp && !self.host_mode
    }

    /// The port on the host, once it is known.
    pub fn host_port(&self) -> Option<u16> {
        self.published.filter(|range| range.first == range.last).map(|range| range.first).or(self.chosen)
    }

    /// Where the proxy serves this port, if it does.
    pub fn listen(&self) -> Option<Listen> {
        self.host_port().filter(|_| self.is_proxied()).map(|port| Listen { ip: self.host_ip, port })
    }
}

impl Listen {
    /// Whether the kernel would refuse to bind both.
    pub fn overlaps(self, other: Self) -> bool {
        self.port == other.port
            && match (self.ip, other.ip) {
                (Some(a), Some(b)) => {
                    a == b || (a.is_ipv4() == b.is_ipv4() && (a.is_unspecified() || b.is_unspecified()))
                }
                _ => true,
            }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "*:{}", self.port),
        }
    }
}
