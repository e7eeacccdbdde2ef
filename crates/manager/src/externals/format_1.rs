//! External secrets and configs, as the first release stored them.

use store::SqliteStore;

use super::*;
use crate::frozen;

#[test]
fn they_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = SqliteStore::open(&folder.path().join("manager.db")).unwrap();
    store.put_all(frozen::entries("store/manager.json")).unwrap();
    let read = read(&mut store).unwrap().into_iter().map(|(external, (record, _))| (key(&external), record));
    let stored = frozen::keys("store/manager.json", &["secrets/", "configs/"]);
    frozen::assert_whole(&stored, BTreeMap::from_iter(read));
}
