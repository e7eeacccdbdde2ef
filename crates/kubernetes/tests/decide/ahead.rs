//! The partition that runs ahead of quick pods, and all that takes it back.

use rollwright_kubernetes::decide::{PARKED, Verb};
use serde_json::json;

use crate::world::{POLICIES, World};

/// Six pods, with the partition at 0 and pod 2 on its way up.
fn each(annotations: &[(&str, &str)], scenario: impl Fn(&mut World)) {
    for policy in POLICIES {
        let mut db = World::settled(policy, 6, annotations);
        db.held.insert(2);
        db.update("v2").is("Rollout", "v1 v1 !v2 v2 v2 v2");
        assert_eq!(db.stages, ["Pending", "Canary 5", "Rollout 0"]);
        scenario(&mut db);
    }
}

#[test]
fn a_roll_of_quick_pods_costs_four_writes_and_one_for_each_second() {
    each(&[], |db| {
        db.set_ready(2, true).is("Done", "v2 v2 v2 v2 v2 v2");
        assert_eq!((db.writes, db.most_down, db.started.len(), db.partition()), (4, 1, 6, PARKED));
    });
    let mut db = World::settled("Parallel", 20, &[]);
    db.update("v2").held.extend(0..19);
    for ordinal in (0..19).rev() {
        db.pass(0.3).set_ready(ordinal, true);
    }
    db.settle();
    assert_eq!(db.stages, ["Pending", "Canary 19", "Rollout 0", "Done"]);
    assert_eq!(db.writes, 4 + 5);
}

#[test]
fn it_never_runs_ahead_of_a_step_or_a_monitor_period() {
    let mut db = World::settled("Parallel", 6, &[("steps", "[{slots: 3, hold: true}]")]);
    db.update("v2").is("Paused", "v1 v1 v1 v2 v2 v2");
    assert_eq!(db.ask(Verb::Promote), None);
    assert_eq!(db.stages, ["Pending", "Canary 5", "Canary 4", "Canary 3", "Paused 3", "Rollout 0", "Done"]);
    for (monitor, min_ready) in [("1ms", 0), ("0s", 1)] {
        let mut db = World::settled("Parallel", 4, &[("monitor", monitor)]);
        db.edit_spec(|spec| spec.min_ready_seconds = Some(min_ready)).update("v2").pass(10.0);
        assert_eq!(db.stages, ["Pending", "Canary 3", "Rollout 2", "Rollout 1", "Rollout 0", "Done"]);
    }
}

#[test]
fn a_slow_pod_takes_it_back_and_has_its_deadline() {
    each(&[("ready-deadline", "10s")], |db| {
        assert_eq!(db.pass(2.0).is("Rollout", "v1 v1 !v2 v2 v2 v2"), "waiting for db-2 to be ready");
        assert_eq!(db.partition(), 2);
        db.pass(8.9).is("Rollout", "v1 v1 !v2 v2 v2 v2");
        let reason = db.pass(0.1).is("RollingBack", "v1 v1 !v1 v2 v2 v2");
        assert!(reason.starts_with("db-2 was not ready within"), "{reason}");
    });
}

#[test]
fn a_pause_takes_it_back_to_the_pod_that_is_under_way() {
    each(&[], |db| {
        db.pods.remove(&2);
        db.annotate("rollwright/request", r#"{"id": "1", "verb": "pause"}"#);
        db.control(&db.pods.values().cloned().collect::<Vec<_>>());
        assert_eq!(db.partition(), 2);
        db.settle().set_ready(2, true).pass(100.0).is("Paused", "v1 v1 v2 v2 v2 v2");
        assert_eq!(db.ask(Verb::Resume), None);
        db.is("Done", "v2 v2 v2 v2 v2 v2");
    });
}

#[test]
fn a_pod_that_restarts_before_it_is_ready_still_fails() {
    for (action, state, pods) in
        [("rollback", "RolledBack", "v1 v1 v1 v1 v1 v1"), ("pause", "Paused", "v1 v1 v2 v2 v2 v2")]
    {
        each(&[("failure-action", action)], |db| {
            db.pods.get_mut(&2).unwrap().restarts = 1;
            db.settle().set_ready(2, true);
            assert!(db.is(state, pods).starts_with("db-2 restarted"));
            assert_eq!(db.most_down, 1);
        });
    }
}

#[test]
fn a_rollback_on_request_takes_it_back() {
    each(&[], |db| {
        assert_eq!(db.ask(Verb::Rollback), None);
        db.set_ready(2, true).is("RolledBack", "v1 v1 v1 v1 v1 v1");
        assert_eq!(db.started[4..], ["2=v1", "5=v1", "4=v1", "3=v1"]);
    });
}

#[test]
fn another_pod_that_goes_down_takes_it_back() {
    each(&[], |db| {
        assert_eq!(db.set_ready(0, false).settle().partition(), 2);
        db.set_ready(2, true).pass(100.0).is("Rollout", "!v1 v1 v2 v2 v2 v2");
        db.set_ready(0, true).is("Done", "v2 v2 v2 v2 v2 v2");
    });
}

#[test]
fn a_change_to_the_spec_parks_it_before_kubernetes_tells_what_that_was() {
    let look = |db: &mut World| {
        db.control(&db.pods.values().cloned().collect::<Vec<_>>());
        assert_eq!((db.partition(), db.report().state.as_str()), (PARKED, "Pending"));
    };
    each(&[], |db| {
        db.annotate("rollwright/steps", "[{hold: true}]").update("v3");
        look(db);
        db.settle().set_ready(2, true).is("Paused", "v1 v1 v1 v2 v2 v3");
    });
    each(&[], |db| {
        look(db.scale(7));
        db.settle().set_ready(2, true).is("Done", "v2 v2 v2 v2 v2 v2 v2");
    });
}

#[test]
fn kubernetes_goes_on_while_the_controller_is_down() {
    each(&[], |db| {
        db.is_down = true;
        db.set_ready(2, true).pass(1000.0).is_down = false;
        db.is("Done", "v2 v2 v2 v2 v2 v2");
        assert_eq!((db.partition(), db.most_down, db.warnings()), (PARKED, 1, vec![]));
    });
}

#[test]
fn it_never_runs_ahead_where_kubernetes_would_take_more_pods_than_the_annotation() {
    let mut db = World::settled("Parallel", 4, &[("max-unavailable", "1")]);
    db.has_gate = true;
    db.strategy(json!({"rollingUpdate": {"partition": PARKED, "maxUnavailable": 3}})).settle().forget();
    db.update("v2").is("Done", "v2 v2 v2 v2");
    assert_eq!(db.stages, ["Pending", "Canary 3", "Rollout 2", "Rollout 1", "Rollout 0", "Done"]);
    assert_eq!(db.most_down, 1);
}

#[test]
fn an_old_restart_of_a_pod_that_already_runs_the_target_is_no_failure() {
    let mut db = World::settled("Parallel", 6, &[]);
    db.update("v2").is("Done", "v2 v2 v2 v2 v2 v2");
    db.pods.get_mut(&3).unwrap().restarts = 1;
    db.held.insert(4);
    assert_eq!(db.ask(Verb::Rollback), None);
    db.is("RollingBack", "v2 v2 v2 v2 !v1 v1");
    db.held.clear();
    db.set_ready(4, true).update("v2").is("Done", "v2 v2 v2 v2 v2 v2");
}
