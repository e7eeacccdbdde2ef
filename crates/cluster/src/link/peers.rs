//! The list of peers on its way to a node. Every node gets it, so sending it whole takes time in the square
//! of their number. A node is sent only what has changed, and a new leader sends nothing to one that is up to date.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use model::cluster::Peer;
use model::{Digest, NodeId};
use serde::{Deserialize, Serialize};
use store::Blobs;

/// A list, and the digest by which a node says that it has it.
#[derive(Clone)]
pub(super) struct Edition {
    pub peers: Arc<[Peer]>,
    pub digest: Digest,
}

/// Works a digest out once for all links.
#[derive(Default)]
pub(crate) struct Editions(Mutex<Option<Edition>>);

#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    /// What it applies to. `None` is the empty list.
    from: Option<Digest>,
    to: Digest,
    changed: Vec<Peer>,
    removed: Vec<NodeId>,
}

impl Editions {
    pub(super) fn of(&self, peers: Arc<[Peer]>) -> Edition {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|latest| !Arc::ptr_eq(&latest.peers, &peers));
        let new =
            || Edition { digest: Blobs::digest(&serde_json::to_vec(&peers).unwrap_or_default()), peers };
        latest.get_or_insert_with(new).clone()
    }
}

impl Change {
    pub fn between(from: Option<&Edition>, to: &Edition) -> Self {
        let (mut changed, mut removed) = (Vec::new(), Vec::new());
        if from.is_none_or(|from| from.digest != to.digest) {
            let mut earlier = from.map(|from| by_id(&from.peers)).unwrap_or_default();
            changed.extend(to.peers.iter().filter(|peer| earlier.remove(&peer.id) != Some(peer)).cloned());
            removed.extend(earlier.into_keys());
        }
        Self { from: from.map(|from| from.digest.clone()), to: to.digest.clone(), changed, removed }
    }

    /// `None` if it applies to another list.
    pub fn apply(self, held: Option<&Edition>) -> Option<Edition> {
        let Some(from) = self.from else {
            return Some(Edition { peers: self.changed.into(), digest: self.to });
        };
        let held = held.filter(|held| held.digest == from)?;
        if from == self.to {
            return Some(held.clone());
        }
        let mut peers = by_id(&held.peers);
        peers.extend(by_id(&self.changed));
        peers.retain(|id, _| !self.removed.contains(id));
        Some(Edition { peers: peers.into_values().cloned().collect(), digest: self.to })
    }
}

fn by_id(peers: &[Peer]) -> BTreeMap<NodeId, &Peer> {
    peers.iter().map(|peer| (peer.id, peer)).collect()
}
