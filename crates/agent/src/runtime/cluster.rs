//! What a node knows of the others. It is stored, so that traffic goes on after a restart with no manager about.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use model::cluster::Peer;
use model::directory::Directory;
use model::node::ToAgent;
use model::port::Listen;
use model::{NodeId, ServiceName, StackName, Timestamp};
use store::Op;

use super::AgentError;
use super::records::{SaveError, SharedStore, decode, unreadable};

const PREFIX: &str = "cluster/";
const PEERS: &str = "cluster/peers";
/// Followed by `STACK/SERVICE`.
const LISTINGS: &str = "cluster/listings/";

/// A node's place in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub node: NodeId,
    /// Where its proxy takes the other nodes' proxies.
    pub traffic: Listen,
}

#[derive(Clone, Default)]
struct Known {
    peers: Arc<[Peer]>,
    directory: Directory,
}

/// What the manager has said, with each change applied as it comes. The flag says that the loop has yet to see it.
#[derive(Default)]
pub struct ClusterNews(Mutex<(Known, bool)>);

pub struct Cluster {
    /// `None` on a machine that is alone, which has no peer and an empty directory.
    pub seat: Option<Seat>,
    pub peers: Arc<[Peer]>,
    pub directory: Directory,
    news: Arc<ClusterNews>,
    store: SharedStore,
    stored: Known,
    is_stored: bool,
}

impl ClusterNews {
    pub fn put(&self, message: &ToAgent) {
        let (known, is_new) = &mut *self.lock();
        match message {
            ToAgent::Peers(peers) => known.peers = peers.clone(),
            ToAgent::Directory(update) => known.directory.apply(update, Timestamp::now()),
            _ => return,
        }
        *is_new = true;
    }

    pub fn lists_nothing(&self) -> bool {
        self.lock().0.directory.stacks.is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, (Known, bool)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cluster {
    pub fn load(store: SharedStore, seat: Option<Seat>) -> Result<Self, AgentError> {
        let (mut stored, entries) = (Known::default(), store.range(PREFIX)?);
        // What a machine knew before it left its cluster is never read, so it does no harm if this fails.
        if seat.is_none() && !entries.is_empty() {
            let _ = store.write(vec![Op::DeletePrefix { prefix: PREFIX.into() }]);
        }
        for entry in entries.iter().filter(|_| seat.is_some()) {
            let key = entry.key.as_str();
            if let Some((stack, service)) = key.strip_prefix(LISTINGS).and_then(|name| name.split_once('/')) {
                let invalid = |error| unreadable(key, &error);
                let listings = stored.directory.stacks.entry(stack.parse().map_err(invalid)?).or_default();
                listings.insert(service.parse().map_err(invalid)?, decode(key, &entry.value)?);
            } else if key == PEERS {
                stored.peers = decode(key, &entry.value)?;
            }
        }
        let Known { peers, directory } = stored.clone();
        let news = Arc::new(ClusterNews(Mutex::new((stored.clone(), false))));
        Ok(Self { seat, peers, directory, news, store, stored, is_stored: true })
    }

    pub fn news(&self) -> Arc<ClusterNews> {
        self.news.clone()
    }

    pub fn own(&self) -> NodeId {
        self.seat.map_or(NodeId::FIRST, |seat| seat.node)
    }

    pub fn is_served_elsewhere(&self, stack: &StackName, service: &ServiceName) -> bool {
        self.directory.get(stack, service).is_some_and(|listing| listing.is_served_beyond(self.own()))
    }

    /// Returns whether there was any.
    pub fn take_news(&mut self) -> bool {
        let (known, is_new) = &mut *self.news.lock();
        let is_new = std::mem::take(is_new) && self.seat.is_some();
        if is_new {
            (self.peers, self.directory, self.is_stored) =
                (known.peers.clone(), known.directory.clone(), false);
        }
        is_new
    }

    /// Writes the listings that differ. Each is whole in itself, so any part of them may be all that is stored.
    pub fn save(&mut self) -> Result<(), SaveError> {
        if self.is_stored {
            return Ok(());
        }
        let (mut ops, stored) = (Vec::new(), &self.stored.directory);
        if self.peers != self.stored.peers {
            ops.push(Op::Put { key: PEERS.into(), value: serde_json::to_vec(&self.peers)? });
        }
        for (stack, service, listing) in self.directory.listings() {
            let before = stored.stacks.get(stack).and_then(|listings| listings.get(service));
            if !before.is_some_and(|before| Arc::ptr_eq(before, listing) || before == listing) {
                let key = format!("{LISTINGS}{stack}/{service}");
                ops.push(Op::Put { key, value: serde_json::to_vec(listing)? });
            }
        }
        let gone =
            stored.listings().filter(|(stack, service, _)| self.directory.get(stack, service).is_none());
        ops.extend(
            gone.map(|(stack, service, _)| Op::Delete { key: format!("{LISTINGS}{stack}/{service}") }),
        );
        if !ops.is_empty() {
            self.store.write(ops)?;
        }
        self.stored = Known { peers: self.peers.clone(), directory: self.directory.clone() };
        self.is_stored = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use model::RevisionNumber;
    use model::directory::Listing;
    use store::SqliteStore;

    use super::*;

    #[test]
    fn the_directory_outlives_the_daemon_until_the_machine_is_alone() {
        let folder = tempfile::tempdir().unwrap();
        let store = SharedStore::new(Box::new(SqliteStore::open(&folder.path().join("a.db")).unwrap()));
        let seat = Some(Seat { node: NodeId(2), traffic: Listen { ip: None, port: 7421 } });
        let load = |seat| Cluster::load(store.clone(), seat).unwrap();
        let nodes = [(NodeId(3), [(RevisionNumber(1), 2)].into())].into();
        let listing = Arc::new(Listing { nodes, ..Listing::default() });
        for services in [&["api", "web"][..], &["web"]] {
            let (mut cluster, mut told) = (load(seat), Directory::default());
            let listings = services.iter().map(|name| (name.parse().unwrap(), listing.clone()));
            told.replace(&"shop".parse().unwrap(), listings.collect());
            cluster.news().put(&ToAgent::Directory(told.whole([].into(), Timestamp(0)).into()));
            assert!(cluster.take_news() && !cluster.take_news());
            cluster.save().unwrap();
            assert_eq!(load(seat).directory, told);
        }
        assert_eq!(load(None).directory, Directory::default());
        assert_eq!(store.range("").unwrap(), []);
    }
}
