//! The proxy's routing table, and its control protocol.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::port::{AppProtocol, Listen};
use crate::{InstanceId, RevisionNumber, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// A proxy refuses a table older than the one it has.
    pub generation: u64,
    /// The kernel's boot ID. A stored table from another boot points at nothing of ours.
    pub boot: String,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub listen: Listen,
    pub protocol: Option<AppProtocol>,
    /// With no backend, a request is held until this time or for 10 s, whichever ends later.
    pub hold_until: Option<Timestamp>,
    /// The ready instances. One that leaves the list gets nothing new and keeps what it has.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub instance: InstanceId,
    pub revision: RevisionNumber,
    pub address: SocketAddr,
}

/// Sent to a proxy's socket by the agent or the supervisor. Each gets one `ProxyReply`, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyRequest {
    /// `Done` means that no request is admitted to a backend that left.
    SetRoutes(Routes),
    /// `Done` comes once nothing is in flight to the instance.
    Drain(InstanceId),
    /// Carries the listening socket. Repeating it changes nothing.
    AddListener(Listen),
    /// `Done` means that the proxy's copy of the socket is closed.
    RemoveListener(Listen),
    /// Answered by `Status`.
    Status,
    /// Answered by `Done` with the socket. It is how a new supervisor gets the ports back.
    LendListener(Listen),
    /// Closes the listeners, answers, goes on following routes, and exits with its last connection.
    Retire,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyReply {
    Done,
    Status { pid: u32, retiring: bool, listeners: Vec<Listen> },
    Refused(String),
}
