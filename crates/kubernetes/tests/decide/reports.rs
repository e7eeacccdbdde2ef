//! What `kube status` and `kube wait` are told right after a change: never an earlier rollout's state.

use serde_json::json;

use crate::world::World;

/// With the native controller yet to see the latest change.
#[track_caller]
fn stays_pending(db: &mut World) {
    loop {
        let report = db.report();
        assert_eq!((report.state.as_str(), report.exit_code), ("Pending", None), "{}", report.summary);
        if !db.control(&db.pods.values().cloned().collect::<Vec<_>>()) {
            return;
        }
    }
}

#[test]
fn parking_again_does_not_hide_the_template_that_came_with_the_reset() {
    for key in ["rollwright/enabled", "quarks.cloudfoundry.org/canary-rollout-enabled"] {
        let mut db = World::new("OrderedReady", 2);
        db.annotate(key, "true").pass(10.0).is("Done", "v1 v1");
        stays_pending(db.strategy(json!(null)).update("v2"));
        assert_eq!(db.warnings(), ["PartitionLowered"]);
        db.pass(10.0).is("Done", "v2 v2");
    }
}

#[test]
fn a_write_that_the_api_server_dropped_does_not_hide_the_next_template() {
    let mut db = World::settled("OrderedReady", 2, &[("max-unavailable", "2")]);
    db.annotate("rollwright/max-unavailable", "3").is("Paused", "v1 v1");
    db.annotate("rollwright/max-unavailable", "1").is("Done", "v1 v1");
    stays_pending(db.update("v2"));
}

#[test]
fn a_template_that_supersedes_a_hold_is_pending_until_it_is_taken_in() {
    let mut db = World::settled("Parallel", 2, &[("steps", "[{hold: true}]")]);
    db.update("v2").is("Paused", "v1 v2");
    stays_pending(db.update("v3"));
    db.is_down = true;
    stays_pending(db.settle());
}
