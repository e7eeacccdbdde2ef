//! The proxy's routing table, and its control protocol.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::clients::{ProxyProtocol, Trust};
use crate::cluster::Peer;
use crate::port::{AppProtocol, Listen};
use crate::traffic::{ServiceKey, Traffic};
use crate::trial::{Trial, TrialId};
use crate::{InstanceId, NodeId, RevisionNumber, ServiceName, StackName, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routes {
    /// A proxy refuses a table older than the one it has.
    pub generation: u64,
    /// The kernel's boot ID. A stored table from another boot points at nothing of ours.
    pub boot: String,
    pub routes: Vec<Route>,
    /// Those that go on, and so keep their evidence, even with no route.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub trials: BTreeSet<TrialId>,
    /// Those whose canary a proxy has withdrawn. All others do the same.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub withdrawn: BTreeSet<TrialId>,
    /// `None` on a lone machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<Mesh>,
}

/// What a proxy needs in order to trade traffic with those of other nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mesh {
    /// The traffic port. Its socket comes by `AddListener`, like any other.
    pub listen: Listen,
    /// Nobody else gets in or is called, and one that leaves the list loses its connections.
    pub peers: Arc<[Peer]>,
    pub entrances: Vec<Entrance>,
}

/// A port of a service's instances, whether it is published or not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServicePort {
    pub stack: StackName,
    pub service: ServiceName,
    pub target: u16,
}

/// This node's instances that other nodes' proxies may reach. It leads to no further node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entrance {
    pub port: ServicePort,
    /// The ready instances. They leave and are drained like those of a route.
    pub backends: Vec<Backend>,
    /// Those that run and have yet to become ready. Only a remote that `takes_rising` reaches them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rising: Vec<Backend>,
}

/// One revision's instances behind another node's entrance. It names none, so it outlasts their restarts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    pub node: NodeId,
    pub port: ServicePort,
    pub revision: RevisionNumber,
    /// Its weight. At 0 the node is asked now and then whether it has one after all.
    pub ready: u32,
    /// For calls by name while the service has no ready instance anywhere.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_rising: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub listen: Listen,
    /// What its traffic is counted under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceKey>,
    pub protocol: Option<AppProtocol>,
    /// With no backend, a request is held until this time or for 10 s, whichever ends later.
    pub hold_until: Option<Timestamp>,
    /// The ready instances. One that leaves the list gets nothing new and keeps what it has.
    pub backends: Vec<Backend>,
    /// Those on other nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remotes: Vec<Remote>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Arc<Trial>>,
    /// It reaches only the trial's canary.
    #[serde(default)]
    pub is_preview: bool,
    #[serde(default, skip_serializing_if = "Trust::is_default")]
    pub trust: Trust,
}

impl Route {
    pub fn new(listen: Listen, protocol: Option<AppProtocol>) -> Self {
        let trust = Trust::default();
        Self {
            listen,
            service: None,
            protocol,
            hold_until: None,
            backends: Vec::new(),
            remotes: Vec::new(),
            trial: None,
            is_preview: false,
            trust,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub instance: InstanceId,
    pub revision: RevisionNumber,
    pub address: SocketAddr,
    /// The header that it expects. Two revisions behind one port may differ in this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<ProxyProtocol>,
}

/// Sent to a proxy's socket by the agent or the supervisor. Each gets one `ProxyReply`, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Answered by `Evidence`.
    Evidence,
    /// `Done` comes once the canary of one of these is withdrawn.
    AwaitWithdrawal(BTreeSet<TrialId>),
    /// Answered by `Traffic`.
    Traffic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyReply {
    Done,
    Status { pid: u32, retiring: bool, listeners: Vec<Listen> },
    Evidence(Vec<Findings>),
    Traffic(Traffic),
    Refused(String),
}

/// All that one proxy has seen of one trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub trial: TrialId,
    /// Its key in `TrialReport::evidence`.
    pub witness: String,
    pub evidence: judge::Evidence,
    pub is_withdrawn: bool,
}
