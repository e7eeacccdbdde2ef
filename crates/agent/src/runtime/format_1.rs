//! The agent's store, as the first release wrote it.

use std::path::Path;

use model::NodeId;
use model::port::Listen;
use store::{SqliteStore, Store};

use super::{Cluster, Records, Seat, SharedStore};
use crate::frozen::{self, assert_whole};

const STORE: &str = "store/agent.json";

fn old(folder: &Path) -> SharedStore {
    let mut store = SqliteStore::open(&folder.join("old.db")).unwrap();
    store.put_all(frozen::entries(STORE)).unwrap();
    SharedStore::new(Box::new(store))
}

#[test]
fn slots_and_their_launches_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (_, slots) = Records::load(old(folder.path())).unwrap();
    let new = SharedStore::new(Box::new(SqliteStore::open(&folder.path().join("new.db")).unwrap()));
    Records::load(new.clone()).unwrap().0.save(slots.iter().map(|slot| (slot.key(), Some(slot)))).unwrap();
    let saved = new.range("").unwrap().into_iter().map(|entry| (entry.key, entry.value));
    assert_whole(&frozen::keys(STORE, &["slot/", "launch/"]), frozen::dump(saved));
}

#[test]
fn the_peers_and_the_directory_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let seat = Seat { node: NodeId::FIRST, traffic: Listen { ip: None, port: 7947 } };
    let (cluster, stored) = (Cluster::load(old(folder.path()), Some(seat)).unwrap(), frozen::json(STORE));
    assert_whole(&stored["cluster/peers"], &cluster.peers);
    let listing = cluster.directory.get(&"shop".parse().unwrap(), &"web".parse().unwrap());
    assert_whole(&stored["cluster/listings/shop/web"], listing);
}
