//! Updates and the way back, on sets of every shape.

use model::trial::CheckResult;
use rollwright_kubernetes::decide::{PARKED, Pod, Verb};
use serde_json::json;

use crate::world::{POLICIES, World};

const HOLD: (&str, &str) = ("steps", "[{hold: true}]");

#[test]
fn a_roll_of_slow_pods_costs_a_write_for_each_and_two_more_and_an_idle_set_none() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 4, &[]);
        db.update("v2").held.extend(0..4);
        for ordinal in (0..4).rev() {
            db.pass(1.0).set_ready(ordinal, true);
        }
        db.is("Done", "v2 v2 v2 v2");
        assert_eq!(db.stages, ["Pending", "Canary 3", "Rollout 2", "Rollout 1", "Rollout 0", "Done"]);
        db.scale(6).pass(1000.0).set_ready(0, false).pass(1000.0);
        assert_eq!((db.writes, db.warnings()), (6, vec![]));
    }
}

#[test]
fn the_last_pod_can_fail_after_kubernetes_has_pruned_the_good_revision() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 2, &[("monitor", "5s")]);
        db.edit_spec(|spec| spec.revision_history_limit = Some(0))
            .update("v2")
            .pass(6.0)
            .is("Rollout", "v2 v2");
        db.set_ready(0, false);
        db.control(&[db.pods[&0].clone(), db.pods[&1].clone()]);
        db.held.clear();
        let reason = db.is("RolledBack", "v1 v1");
        assert!(reason.starts_with("db-0 went unready"), "{reason}");
        assert_eq!((db.report().exit_code, db.partition()), (Some(3), PARKED));
    }
}

#[test]
fn a_newer_template_mends_a_broken_pod_of_a_revision_that_has_become_current() {
    let mut db = World::settled("OrderedReady", 3, &[("monitor", "5s"), ("failure-action", "pause")]);
    db.update("v2").pass(11.0).set_ready(0, false).is("Paused", "!v2 v2 v2");
    db.annotate("rollwright/steps", HOLD.1).update("v3").is("Canary", "!v3 v2 v2");
    db.set_ready(0, true).is("Paused", "v3 v2 v3");
    assert_eq!(db.ask(Verb::Rollback), None);
    db.is("RolledBack", "v1 v1 v1");
}

#[test]
fn no_ready_pod_is_taken_down_beside_one_that_is_recovering() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 3, &[HOLD]);
        let reason = db.set_ready(0, false).update("v2").pass(1000.0).is("Canary", "!v1 v1 v1");
        assert_eq!(reason, "waiting for db-0 to be ready");
        db.set_ready(0, true).is("Paused", "v1 v1 v2");
        assert_eq!(db.set_ready(0, false).ask(Verb::Promote), None);
        db.pass(1000.0).is("Rollout", "!v1 v1 v2");
        db.set_ready(0, true).is("Done", "v2 v2 v2");
        assert_eq!((db.most_down, db.deleted.len()), (1, 0));
    }
}

#[test]
fn a_newer_template_mends_the_broken_pod_before_it_takes_a_ready_one() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 3, &[]);
        // Without the webhook, Kubernetes acts on the newer template before the partition can be parked.
        (db.has_webhook, db.held) = (true, [1].into());
        db.update("v2").is("Rollout", "v1 !v2 v2");
        db.update("v3").is("Canary", "v1 !v1 v2");
        db.set_ready(1, true).is("Done", "v3 v3 v3");
        assert_eq!(db.most_down, 1);
    }
}

#[test]
fn a_rollback_leaves_the_pods_that_never_moved_below_the_partition() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 4, &[HOLD]);
        db.update("v2").is("Paused", "v1 v1 v1 v2");
        db.held.insert(3);
        assert_eq!(db.ask(Verb::Rollback), None);
        db.set_ready(3, true).is_down = true;
        db.update("v2").is("Pending", "v1 v1 v1 v2");
    }
}

#[test]
fn a_broken_template_that_went_out_to_no_pods_is_mended_by_the_next() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 0, &[]);
        db.update("crash").is("Done", "");
        db.scale(3).settle().update("v2").is("Done", "v2 v2 v2");
        db.update("crash").is("RolledBack", "v2 v2 v2");
    }
}

#[test]
fn a_finished_rollout_can_be_rolled_back_once_even_with_no_history() {
    for limit in [None, Some(0)] {
        let mut db = World::settled("Parallel", 2, &[]);
        assert!(db.ask(Verb::Rollback).is_some());
        db.edit_spec(|spec| spec.revision_history_limit = limit).update("v2").is("Done", "v2 v2");
        assert_eq!(db.ask(Verb::Rollback), None);
        db.is("RolledBack", "v1 v1");
        assert_eq!((db.report().exit_code, db.most_down), (Some(0), 1));
        assert!(db.ask(Verb::Rollback).is_some());
    }
}

#[test]
fn a_rollback_that_fails_says_so_and_ends_when_its_pod_recovers() {
    let mut db = World::settled("OrderedReady", 2, &[("ready-deadline", "10s")]);
    db.held.insert(1);
    let reason = db.update("v2").pass(20.0).is("Failed", "v1 !v1");
    assert!(reason.contains("the rollback failed too"), "{reason}");
    db.set_ready(1, true).is("RolledBack", "v1 v1");
}

#[test]
fn a_set_that_opts_in_mid_update_goes_on_from_its_pods_and_can_go_back() {
    for policy in POLICIES {
        let mut db = World::new(policy, 4);
        db.settle().strategy(json!({"rollingUpdate": {"partition": 2}})).update("v2").settle();
        db.annotate("rollwright/enabled", "true").is("Canary", "v1 v1 v2 v2");
        db.pods.get_mut(&2).unwrap().restarts = 1;
        db.is("RolledBack", "v1 v1 v1 v1");
        assert_eq!(db.annotate("rollwright/enabled", "false").settle().partition(), 2);
    }
}

#[test]
fn a_set_that_never_had_a_good_revision_fails_in_place_and_takes_any_fix() {
    for (policy, pods) in POLICIES.into_iter().zip(["!crash", "!crash !crash"]) {
        let mut db = World::new(policy, 2);
        let reason = db.update("crash").annotate("rollwright/enabled", "true").is("Failed", pods);
        assert!(reason.contains("no earlier revision"), "{reason}");
        assert!(db.ask(Verb::Rollback).is_some());
        db.update("never").settle().update("v2").pass(5.0).is("Done", "v2 v2");
        db.update("crash").is("RolledBack", "v2 v2");
    }
}

#[test]
fn lost_progress_is_reported_and_the_rollout_keeps_its_way_back() {
    for text in [None, Some("{"), Some(r#"{"version": 99}"#)] {
        let mut db = World::settled("OrderedReady", 3, &[HOLD]);
        db.update("v2").is("Paused", "v1 v1 v2");
        match text {
            Some(text) => db.annotate("rollwright/progress", text),
            None => {
                db.edit(|set| drop(set.metadata.annotations.as_mut().unwrap().remove("rollwright/progress")))
            }
        };
        db.is("Paused", "v1 v1 v2");
        assert_eq!((db.ask(Verb::Rollback), db.warnings()), (None, vec!["ProgressLost"]));
        db.is("RolledBack", "v1 v1 v1");
        assert_eq!(db.annotate("rollwright/enabled", "false").settle().partition(), 0);
    }
}

#[test]
fn places_count_from_the_first_ordinal_also_when_that_moves() {
    let mut db = World::settled("Parallel", 3, &[HOLD]);
    let start = |start: i32| serde_json::from_value(json!({"start": start})).unwrap();
    db.edit_spec(|spec| spec.ordinals = start(5)).settle().update("v2").is("Paused", "v1 v1 v2");
    db.edit_spec(|spec| spec.ordinals = start(4)).is("Paused", "v1 v1 v2");
    assert_eq!((db.pods.keys().copied().collect(), db.ask(Verb::Promote)), (vec![4, 5, 6], None));
    db.is("Done", "v2 v2 v2");
}

#[test]
fn scaling_mid_rollout_keeps_a_canary_and_judges_the_new_pods() {
    for policy in POLICIES {
        let mut db = World::settled(policy, 5, &[HOLD]);
        db.update("v2").settle().scale(3).is("Paused", "v1 v1 v2");
        db.held.insert(3);
        db.scale(4).is("CanaryUpscale", "v1 v1 v2 !v2");
        assert!(db.ask(Verb::Promote).is_some());
        db.set_ready(3, true).is("Paused", "v1 v1 v2 v2");
        db.scale(0).is("Done", "");
    }
}

#[test]
fn a_lowered_partition_is_told_with_its_own_rollout_only() {
    let mut db = World::settled("Parallel", 4, &[HOLD]);
    (db.is_down, db.held) = (true, [2].into());
    db.strategy(json!(null)).update("v2").settle().is_down = false;
    let reason = db.set_ready(2, true).is("Paused", "v1 v1 v2 v2");
    assert!(reason.contains("lowered the partition to 0"), "{reason}");
    assert_eq!(db.warnings(), ["PartitionLowered"]);
    assert!(!db.update("v1").is("Done", "v1 v1 v1 v1").contains("partition"));
}

#[test]
fn checks_get_their_placeholders_filled_and_decide_the_step() {
    let checks = "- name: errors\n  prometheus:\n    query: e{of='{{namespace}}/{{ name }}/{{revision}}/{{baseline}}'}\n    max: 1";
    let mut db = World::settled("OrderedReady", 2, &[("checks", checks)]);
    db.update("v2").is("Canary", "v1 v2");
    db.answer = Some(CheckResult::Passed("0".to_owned()));
    db.is("Done", "v2 v2");
    assert_eq!(db.queries[0], "e{of='shop/db/v2/v1'}");
    db.answer = Some(CheckResult::Failed("2 is too much".to_owned()));
    assert!(db.update("v3").is("RolledBack", "v2 v2").contains("errors: 2 is too much"));
}

#[test]
fn a_view_of_the_pods_from_before_a_rollout_does_not_end_its_rollback() {
    let mut db = World::settled("OrderedReady", 2, &[HOLD]);
    let before: Vec<_> = db.pods.values().cloned().collect();
    db.update("v2").is("Paused", "v1 v2");
    db.update("v1");
    for _ in 0..5 {
        db.native();
        db.control(&before);
    }
    assert_eq!(db.report().exit_code, None);
}

#[test]
fn max_unavailable_is_lent_for_an_update_and_not_for_the_way_back() {
    let limit =
        |db: &World| json!(db.set)["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"].take();
    let mut db = World::settled("Parallel", 8, &[("monitor", "5s")]);
    db.has_gate = true;
    db.strategy(json!({"rollingUpdate": {"partition": PARKED, "maxUnavailable": 2}}));
    db.annotate("rollwright/max-unavailable", "49%").update("v2").pass(5.0);
    assert_eq!((db.partition(), limit(&db)), (4, json!("49%")));
    db.held.insert(7);
    assert_eq!((db.ask(Verb::Rollback), limit(&db)), (None, json!(1)));
    db.set_ready(7, true).settle().annotate("rollwright/enabled", "false").settle();
    assert_eq!(limit(&db), json!(2));
}

#[test]
fn the_progress_of_a_large_set_fits_in_its_annotations() {
    let mut db = World::new("Parallel", 3000);
    for ordinal in 0..3000 {
        let (name, uid) = (format!("db-{ordinal}"), format!("{ordinal:036}"));
        db.pods.insert(ordinal, Pod { name, uid, revision: "v1".to_owned(), restarts: 1, ..Pod::default() });
    }
    db.annotate("rollwright/enabled", "true").native();
    for is_ready in [false, false, true] {
        db.native();
        db.pods.values_mut().for_each(|pod| pod.is_ready = is_ready);
        db.control(&db.pods.values().cloned().collect::<Vec<_>>());
        assert!(db.set.metadata.annotations.as_ref().unwrap()["rollwright/progress"].len() < 128 << 10);
    }
    assert_eq!(db.pass(5.0).report().state, "Done");
}
