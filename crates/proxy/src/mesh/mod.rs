//! Traffic between the proxies of a cluster.
//!
//! The *near* proxy is the one that a client reached. It picks a `RemoteEndpoint`, and opens a `Tunnel` to that
//! node's *far* proxy: one HTTP/2 stream on a `line`, which is a connection with mutual TLS. The far proxy admits
//! by an `entrance`, which has only its own instances. `wire` is what the two say in a tunnel.

mod entrance;
mod far;
mod gate;
mod line;
mod near;
mod peer;
mod remote;
mod tunnel;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use model::{InstanceId, NodeId, routes};
use tls::IdentityFile;

use self::entrance::Entrances;
pub use self::gate::serve;
pub use self::near::{Carried, Passage, RemoteDownload};
use self::peer::Peer;
pub use self::remote::RemoteEndpoint;
pub use self::tunnel::{Inflow, Tunnel};
use crate::gauge::Gauge;
use crate::{Settings, lock};

/// On a lone machine it stays empty.
pub struct Mesh {
    settings: Arc<Settings>,
    identity: Arc<IdentityFile>,
    peers: Mutex<HashMap<NodeId, Arc<Peer>>>,
    entrances: Mutex<Entrances>,
}

impl Mesh {
    pub fn new(settings: Arc<Settings>, identity: IdentityFile) -> Self {
        Self { settings, identity: identity.into(), peers: Mutex::default(), entrances: Mutex::default() }
    }

    /// Once this returns, nothing more is admitted to an instance that left.
    pub fn apply(&self, mesh: Option<&routes::Mesh>, gauge: impl FnMut(&InstanceId) -> Arc<Gauge>) {
        lock(&self.entrances).apply(mesh, &self.settings, gauge);
        let mut peers = lock(&self.peers);
        let mut leaving = std::mem::take(&mut *peers);
        for listed in mesh.iter().flat_map(|mesh| mesh.peers.iter()) {
            let stays = leaving.get(&listed.id).is_some_and(|known| known.key == listed.contact.key);
            let kept = if stays { leaving.remove(&listed.id) } else { None };
            let peer =
                kept.unwrap_or_else(|| Peer::new(listed, self.settings.clone(), self.identity.clone()));
            peer.set_address(&listed.contact);
            peers.insert(listed.id, peer);
        }
        for peer in leaving.values() {
            peer.removed.raise();
        }
    }

    fn peer(&self, node: NodeId) -> Option<Arc<Peer>> {
        lock(&self.peers).get(&node).cloned()
    }
}
