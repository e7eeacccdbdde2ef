//! The webhook, and leaving.

use rollwright_kubernetes::decide::{PARKED, admit, is_managed, release};
use serde_json::json;

use crate::world::{World, apply};

#[test]
fn the_webhook_keeps_the_partition_and_the_progress_through_a_write_that_replaces_all() {
    let mut db = World::settled("Parallel", 3, &[("steps", "[{hold: true}]")]);
    db.has_webhook = true;
    db.update("v2").is("Paused", "v1 v1 v2");
    db.edit(|set| {
        set.metadata
            .annotations
            .as_mut()
            .unwrap()
            .retain(|key, _| key.ends_with("enabled") || key.ends_with("steps"));
        set.spec.as_mut().unwrap().update_strategy = None;
    });
    assert_eq!((db.partition(), db.report().state.as_str()), (2, "Paused"));
    assert_eq!(db.update("crash").partition(), PARKED);
    db.is("RolledBack", "v1 v1 v1");
    assert_eq!(db.warnings(), ["RolloutFailed"]);
}

#[test]
fn a_set_that_the_webhook_parked_at_its_creation_gets_its_partition_back() {
    let mut db = World::new("Parallel", 3);
    assert_eq!(admit(None, &db.set, db.now), None);
    db.annotate("rollwright/enabled", "true").strategy(json!({"rollingUpdate": {"partition": 2}}));
    let write = admit(None, &db.set, db.now).unwrap();
    assert_eq!(db.edit(|set| apply(set, write)).partition(), PARKED);
    db.pass(5.0).is("Done", "v1 v1 v1");
    let write = release(&db.set).unwrap();
    assert_eq!(db.edit(|set| apply(set, write)).settle().partition(), 2);
    assert_eq!((is_managed(&db.set), release(&db.set)), (false, None));
}

#[test]
fn a_partition_that_comes_with_opting_out_is_kept() {
    let mut db = World::settled("Parallel", 3, &[]);
    db.annotate("rollwright/enabled", "false").strategy(json!({"rollingUpdate": {"partition": 1}}));
    assert_eq!(db.settle().partition(), 1);
    assert!(!is_managed(&db.set));
}
