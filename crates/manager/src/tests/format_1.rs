//! The manager's store, as the first release wrote it.

use std::path::Path;

use planner::{Change, Step};
use serde_json::{Value, json};
use store::{Blobs, SqliteStore, Store};
use tempfile::tempdir;

use super::shop;
use crate::frozen::{self, assert_whole};
use crate::homes::Homes;
use crate::records::Records;
use crate::roster::{self, Roster};
use crate::supply::images;

const STORE: &str = "store/manager.json";

fn open(folder: &Path) -> Records {
    let store = SqliteStore::open(&folder.join("manager.db")).unwrap();
    Records::new(Box::new(store), Blobs::open(&folder.join("blobs")).unwrap())
}

fn old(folder: &Path) -> Records {
    frozen::lay(folder);
    let mut records = open(folder);
    records.store().put_all(frozen::entries(STORE)).unwrap();
    records
}

fn dump(store: &mut dyn Store) -> Value {
    frozen::dump(store.range("").unwrap().into_iter().map(|entry| (entry.key, entry.value)))
}

#[test]
fn a_stack_opens_whole() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let state = old(from.path()).load_all().unwrap().remove(&shop()).unwrap();
    let mut changes = vec![Change::Stack(state.stack.clone())];
    changes.extend(state.rollouts.values().cloned().map(Change::Rollout));
    changes.extend(state.slots.values().cloned().map(Change::Slot));
    changes.extend(state.trials.values().cloned().map(Change::Trial));
    changes.extend(state.events.values().cloned().map(Change::Event));
    let mut new = open(to.path());
    new.save(&shop(), &[Step(changes)]).unwrap();
    let mut keys = frozen::keys(STORE, &["stacks/"]);
    // A spec's digest changes with each field that is added, so a revision is compared apart.
    let stored = keys.as_object_mut().unwrap().remove("stacks/shop/revisions/000000000002").unwrap();
    assert_whole(&keys, dump(new.store()));

    let revision = state.revisions.values().next().unwrap();
    assert_eq!(
        json!([revision.number, revision.created_at]),
        json!([stored["number"], stored["created_at"]])
    );
    assert_whole(&frozen::json(&format!("blobs/{}", stored["spec"].as_str().unwrap())), &revision.spec);
}

#[test]
fn the_nodes_and_the_settings_open_whole() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let Roster { entries, last_id, settings, missed } = Roster::load(old(from.path()).store()).unwrap();
    let mut new = open(to.path());
    roster::save(new.store(), &Vec::from_iter(entries.into_values()), last_id.unwrap()).unwrap();
    roster::save_settings(new.store(), &settings).unwrap();
    for (node, stack, removal) in missed {
        roster::save_missed(new.store(), &stack, &[(node, removal)]).unwrap();
    }
    assert_whole(&frozen::keys(STORE, &["nodes/", "settings"]), dump(new.store()));
}

#[test]
fn homes_and_images_open_whole() {
    let folder = tempdir().unwrap();
    let mut records = old(folder.path());
    let homes = Homes::load(records.store()).unwrap().of(&shop());
    let homes = homes.iter().map(|(slot, node)| format!("{slot} on {node}"));
    assert_eq!(Vec::from_iter(homes), ["db.1 on 2", "db.2 on 3"]);

    let image = &frozen::json(STORE)[format!("images/{}", "1d".repeat(32))];
    frozen::assert_reads_as::<images::Stored>(image);
    assert_eq!(json!(Vec::from_iter(images::blobs(records.store()).unwrap())), json!([image["blob"]]));
}
