//! What a proxy has counted since it started. A request counts at the node where it came in, and at no other.

use serde::{Deserialize, Serialize};

use crate::{RevisionNumber, ServiceName, StackName};

/// The upper bounds of the latency buckets. Proxies of two releases may run at once, so they never change.
pub const LATENCY_BOUNDS_US: [u64; 15] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 30_000_000, 60_000_000,
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceKey {
    pub stack: StackName,
    pub service: ServiceName,
}

impl ServiceKey {
    pub fn new(stack: &StackName, service: &ServiceName) -> Self {
        Self { stack: stack.clone(), service: service.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Of the proxy.
    pub pid: u32,
    pub services: Vec<ServiceTraffic>,
}

/// Held, retried and refused are HTTP requests and TCP connections alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceTraffic {
    pub key: ServiceKey,
    pub connections: u64,
    pub open_connections: u64,
    pub held: u64,
    pub held_now: u64,
    pub retried: u64,
    pub refused_for_no_instance: u64,
    pub refused_for_full_hold: u64,
    pub revisions: Vec<RevisionTraffic>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionTraffic {
    /// `None` has the requests that went to no instance.
    pub revision: Option<RevisionNumber>,
    /// By the first digit of their status. At 0 are those whose client left before the answer.
    pub requests: [u64; 6],
    /// The requests in each bucket, by the time to their answer's head. The last has no upper bound.
    pub latencies: [u64; LATENCY_BOUNDS_US.len() + 1],
    pub latency_sum_us: u64,
    pub tcp_connections: u64,
}
