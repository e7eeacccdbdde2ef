//! Sets with the Quarks annotations, with the webhook and without.

use crate::world::{POLICIES, World};

fn key(name: &str) -> String {
    format!("quarks.cloudfoundry.org/{name}")
}

fn each(replicas: i32, scenario: impl Fn(&mut World)) {
    for (policy, has_webhook) in POLICIES.into_iter().flat_map(|policy| [(policy, false), (policy, true)]) {
        let mut db = World::new(policy, replicas);
        db.has_webhook = has_webhook;
        db.annotate(&key("canary-rollout-enabled"), "true")
            .is("Done", &vec!["v1"; replicas as usize].join(" "));
        db.forget();
        scenario(&mut db);
    }
}

fn under_way(db: &World) -> Vec<&String> {
    db.stages.iter().filter(|stage| stage.starts_with("Canary") || stage.starts_with("Rollout")).collect()
}

#[test]
fn an_update_goes_down_the_ordinals_and_writes_nothing_while_it_waits() {
    each(4, |db| {
        db.held.insert(1);
        db.update("v2").set_ready(1, true).held.insert(1);
        db.is("Rollout", "v1 !v2 v2 v2");
        let writes = db.writes;
        db.set_ready(0, false).pass(1000.0);
        assert_eq!((db.writes, db.deleted.len()), (writes, 0));
        db.set_ready(1, true).is("Rollout", "!v2 v2 v2 v2");
        db.set_ready(0, true).is("Done", "v2 v2 v2 v2");
        assert_eq!(under_way(db), ["Canary 3", "Rollout 2", "Rollout 1", "Rollout 0"]);
    });
}

#[test]
fn a_missed_deadline_freezes_until_a_new_template() {
    for name in ["canary-watch-time-ms", "update-watch-time-ms"] {
        each(2, |db| {
            db.annotate(&key(name), "10000").update("never").pass(9.0).is("Canary", "v1 !never");
            assert!(db.pass(1.0).is("Failed", "v1 !never").contains(name));
            db.set_ready(1, true).pass(100.0).is("Failed", "v1 never");
            db.update("v2").pass(100.0).is("Done", "v2 v2");
        });
    }
}

#[test]
fn an_empty_watch_time_is_unlimited_and_a_malformed_one_is_over() {
    each(2, |db| {
        db.annotate(&key("update-watch-time-ms"), "").update("never").pass(1e6).is("Canary", "v1 !never");
        db.annotate(&key("update-watch-time-ms"), "soon").is("Failed", "v1 !never");
    });
}

#[test]
fn a_ready_canary_that_is_seen_late_passes() {
    each(2, |db| {
        db.held.insert(1);
        db.annotate(&key("canary-watch-time-ms"), "10000").update("v2").settle().is_down = true;
        db.set_ready(1, true).pass(100.0).is_down = false;
        db.is("Done", "v2 v2");
    });
}

#[test]
fn a_scale_up_waits_for_its_pods_to_be_ready_at_the_new_revision() {
    each(4, |db| {
        db.held.insert(4);
        db.scale(5).update("v2").is("CanaryUpscale", "v1 v1 v1 v1 !v2");
        db.set_ready(4, true).is("Done", "v2 v2 v2 v2 v2");
        assert_eq!(under_way(db), ["CanaryUpscale 3", "Rollout 2", "Rollout 1", "Rollout 0"]);
    });
}

#[test]
fn a_new_template_mends_a_broken_canary_or_scale_up() {
    each(2, |db| {
        db.update("never").settle().update("v2").is("Done", "v2 v2");
        db.scale(4).update("never").settle().update("v3").is("Done", "v3 v3 v3 v3");
    });
}

#[test]
fn no_replicas_and_no_strategy_are_done() {
    each(0, |db| {
        db.strategy(serde_json::json!(null)).update("v2").is("Done", "");
        db.scale(1).is("Done", "v2");
    });
}

#[test]
fn a_canary_that_is_being_replaced_is_not_taken_for_a_scale_up() {
    each(4, |db| {
        db.update("never").settle().pods.remove(&3);
        db.set.status.as_mut().unwrap().replicas = 3;
        db.update("v2").native();
        db.pods.remove(&3);
        db.control(&db.pods.values().cloned().collect::<Vec<_>>());
        db.held.insert(3);
        db.is("Canary", "v1 v1 v1 !v2");
    });
}
