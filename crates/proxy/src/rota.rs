//! Balances over some backends.

use std::sync::Arc;

use tokio::time::Instant;

use crate::endpoint::Endpoint;
use crate::mesh::RemoteEndpoint;

#[derive(Default)]
pub struct Rota {
    pub endpoints: Vec<Arc<Endpoint>>,
    pub remotes: Vec<Arc<RemoteEndpoint>>,
    /// Counts through the endpoints, and then the remotes.
    turn: usize,
    /// How many requests the remote whose turn it is has had in this turn.
    given: usize,
}

pub enum Target {
    Here(Arc<Endpoint>),
    There(Arc<RemoteEndpoint>),
}

impl Rota {
    /// It begins at any instance, or a stream of new tables would favour the first backend.
    pub fn new(endpoints: Vec<Arc<Endpoint>>, remotes: Vec<Arc<RemoteEndpoint>>) -> Self {
        let mut rota = Self { endpoints, remotes, turn: 0, given: 0 };
        let start = fastrand::usize(..rota.ready().max(1));
        rota.turn = start.min(rota.endpoints.len());
        rota.given = start - rota.turn;
        for remote in &rota.remotes {
            let Some(beyond) = rota.given.checked_sub(remote.weight()) else { break };
            (rota.turn, rota.given) = (rota.turn + 1, beyond);
        }
        rota
    }

    /// Round robin over instances, passing over backends that have just refused.
    pub fn next(&mut self, now: Instant) -> Option<Target> {
        let count = self.endpoints.len() + self.remotes.len();
        for index in (self.turn..self.turn + count).map(|turn| turn % count) {
            let given = std::mem::take(&mut self.given);
            if let Some(endpoint) = self.endpoints.get(index) {
                if endpoint.claim(now) {
                    self.turn = index + 1;
                    return Some(Target::Here(endpoint.clone()));
                }
                continue;
            }
            let remote = &self.remotes[index - self.endpoints.len()];
            let weight = remote.weight();
            if weight > 0 {
                (self.turn, self.given) =
                    if given + 1 < weight { (index, given + 1) } else { (index + 1, 0) };
                return Some(Target::There(remote.clone()));
            }
        }
        None
    }

    /// Whether `next` would find one.
    pub fn has_next(&self, now: Instant) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.retry_at().is_none_or(|at| at <= now))
            || self.remotes.iter().any(|remote| remote.weight() > 0)
    }

    /// How many instances there are, without those that other nodes cannot offer now.
    pub fn ready(&self) -> usize {
        self.endpoints.len() + self.remotes.iter().map(|remote| remote.weight()).sum::<usize>()
    }
}
