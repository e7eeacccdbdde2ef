//! What the daemon and an anchor say to each other.
//!
//! An anchor outlives any number of upgrades. Add requests; never change or remove one.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Listens on exactly these TCP ports, and forwards each only until the target has listened on it.
    Ports(BTreeSet<u16>),
    /// Answered by `Done` with the port's socket, the same one each time.
    Lend(u16),
    /// Where other TCP ports and UDP go.
    Forward(Option<IpAddr>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// Done, except that nothing is forwarded.
    NoNat(String),
    Refused(String),
}
