//! Monitor periods and deadlines.

use model::Timestamp;
use rollwright_kubernetes::decide::Verb;

use crate::world::{POLICIES, World};

#[test]
fn a_nodes_clock_does_not_shorten_the_monitor_period() {
    let mut db = World::settled("OrderedReady", 2, &[("monitor", "5s")]);
    db.held.insert(1);
    db.update("v2").pass(0.9).set_ready(1, true).pods.get_mut(&1).unwrap().ready_changed_at =
        Some(Timestamp(0));
    db.pass(4.999).is("Canary", "v1 v2");
    db.pass(5.0).is("Rollout", "v2 v2");
    db.pass(0.001).is("Done", "v2 v2");
}

#[test]
fn min_ready_seconds_lengthens_the_monitor_period() {
    let mut db = World::settled("OrderedReady", 2, &[("ready-deadline", "5s")]);
    db.edit_spec(|spec| spec.min_ready_seconds = Some(30)).update("v2").pass(29.0).is("Canary", "v1 v2");
    db.pass(31.0).is("Done", "v2 v2");
}

#[test]
fn a_canary_that_was_ready_in_time_passes_however_late_it_is_seen() {
    let limits =
        [("monitor", "5s"), ("ready-deadline", "9s"), ("canary-deadline", "20s"), ("deadline", "30s")];
    let mut db = World::settled("OrderedReady", 2, &limits);
    db.held.insert(1);
    db.update("v2").pass(2.0).is_down = true;
    db.set_ready(1, true).pass(1000.0).is_down = false;
    db.pass(10.0).is("Done", "v2 v2");
}

#[test]
fn a_pod_that_went_unready_and_came_back_unseen_has_failed() {
    let mut db = World::settled("OrderedReady", 2, &[("monitor", "5s")]);
    db.update("v2").pass(1.0).is_down = true;
    db.set_ready(1, false).pass(1.0).set_ready(1, true).is_down = false;
    assert!(db.is("RolledBack", "v1 v1").starts_with("db-1 went unready"));
}

#[test]
fn an_evicted_canary_is_watched_anew() {
    let mut db = World::settled("OrderedReady", 2, &[("monitor", "5s")]);
    db.update("v2").pass(4.0).pods.remove(&1);
    db.pass(4.0).is("Canary", "v1 v2");
    db.pass(6.0).is("Done", "v2 v2");
}

#[test]
fn paused_time_counts_toward_no_deadline() {
    for key in ["ready-deadline", "canary-deadline", "deadline"] {
        let mut db = World::settled("OrderedReady", 2, &[(key, "10s")]);
        assert_eq!(db.update("never").pass(3.0).ask(Verb::Pause), None);
        assert_eq!(db.pass(100.0).ask(Verb::Resume), None);
        db.pass(3.0).annotate("rollwright/monitor", "soon").pass(100.0).is("Paused", "v1 !never");
        db.annotate("rollwright/monitor", "0s").pass(3.9).is("Canary", "v1 !never");
        let reason = db.pass(0.1).is("RolledBack", "v1 v1");
        assert!(reason.contains("deadline of 10 s"), "{reason}");
    }
}

#[test]
fn a_canary_is_not_blamed_for_waiting_behind_a_pod_of_the_good_revision() {
    let mut db = World::settled("OrderedReady", 3, &[("ready-deadline", "10s")]);
    let reason = db.set_ready(0, false).update("v2").pass(100.0).is("Canary", "!v1 v1 v1");
    assert_eq!(reason, "waiting for db-0 to be ready");
    db.set_ready(0, true).is("Done", "v2 v2 v2");
    assert_eq!(db.deleted, [""; 0]);
}

#[test]
fn resume_after_a_failure_tries_the_pod_again() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 2, &[("monitor", "5s"), ("failure-action", "pause")]);
        db.update("v2").pass(4.0).pods.get_mut(&1).unwrap().restarts = 1;
        db.pass(100.0).is("Paused", "v1 v2");
        assert_eq!((db.report().exit_code, db.ask(Verb::Resume)), (Some(4), None));
        db.pass(4.0).is("Canary", "v1 v2");
        db.pass(6.0).is("Done", "v2 v2");
    }
}

#[test]
fn continue_skips_the_steps_and_ends_failed() {
    let settings = [("steps", "[{observe: 1h}]"), ("canary-deadline", "10s"), ("failure-action", "continue")];
    let mut db = World::settled("Parallel", 3, &settings);
    assert!(db.update("v2").pass(10.0).is("Failed", "v2 v2 v2").contains("deadline"));
}
