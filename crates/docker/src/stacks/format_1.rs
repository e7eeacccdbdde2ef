//! The ledger and the names of volumes, as the first release made them.

use model::{InstanceId, StackName};
use store::{Op, SqliteStore, Store};

use super::ledger::{Key, Ledger};
use crate::frozen::{self, assert_whole};

#[test]
fn the_ledger_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = SqliteStore::open(&folder.path().join("docker.db")).unwrap();
    store.put_all(frozen::entries("store/docker.json")).unwrap();
    let (ledger, shop) = (Ledger::load(&mut store).unwrap(), || "shop".parse::<StackName>().unwrap());
    let keys =
        [Key::Site, Key::Stack(shop()), Key::Heritage(shop()), Key::Volume(shop(), "shop_data".into())];
    let saved = keys.map(|key| match ledger.operation(&key).unwrap() {
        Op::Put { key, value } => (key, value),
        _ => panic!("{key:?} was not read"),
    });
    assert_whole(&frozen::json("store/docker.json"), frozen::dump(saved));
}

/// Under another name, a slot would start on an empty one.
#[test]
fn an_anonymous_volume_keeps_its_name() {
    let slot = "shop.db.1.2".parse::<InstanceId>().unwrap().key;
    assert_whole(&frozen::json("names.json")["anonymous_volume"], crate::anonymous_volume(&slot, "/cache/"));
}
