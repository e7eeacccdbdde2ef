//! Steps and holds, the verbs with their exit codes, and annotations that are wrong.

use serde_json::Value;

use crate::harness::{FOR_EVER, Health, NEVER_READY, Policy, Site, Spec, under_both_policies};

const TWO_HOLDS: &str = "[{slots: 1, hold: true}, {slots: 50%, hold: true}]";

under_both_policies!(each_hold_waits_for_promote, rollback_from_a_hold_brings_ready_pods_back_one_at_a_time);

fn each_hold_waits_for_promote(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4).with("steps", TWO_HOLDS));
    db.update("v2");
    site.run("wait db").exits(5);
    db.runs("v1 v1 v1 v2");
    db.is("counted", |set| set["status"]["updatedReplicas"] == 1);
    let report: Value = site.run("status db --format json").exits(0).json();
    assert_eq!(report["state"], "Paused");
    for (field, value) in [("step", 1), ("steps", 2), ("updated", 1), ("replicas", 4)] {
        assert_eq!(report[field], value, "{field} in {report}");
    }
    site.run("promote db").exits(5);
    db.runs("v1 v1 v2 v2");
    site.run("promote db").exits(0);
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 1);
    assert_eq!(db.annotation("rollwright/request"), "");
}

fn rollback_from_a_hold_brings_ready_pods_back_one_at_a_time(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4).with("steps", r#"[{"slots": 3, "hold": true}]"#));
    db.update("v2");
    site.run("wait db").exits(5);
    db.runs("v1 v2 v2 v2");
    site.run("rollback db").exits(0);
    db.ends("RolledBack", "v1");
    let past = db.past();
    assert_eq!(past.started(), ["db-3=v2", "db-2=v2", "db-1=v2", "db-3=v1", "db-2=v1", "db-1=v1"]);
    assert_eq!(past.most_down(), 1);
    assert_eq!(db.deleted(), [""; 0]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn promote_all_skips_the_remaining_steps() {
    let site = Site::new();
    let steps = format!("[{{slots: 1, hold: true}}, {{slots: 2, observe: {FOR_EVER}}}]");
    let db = site.settled(Spec::new(Policy::OrderedReady, 3).with("steps", &steps));
    db.update("v2");
    site.run("wait db").exits(5);
    site.run("promote db --all").exits(0);
    db.ends("Done", "v2");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_canary_that_breaks_while_it_is_held_is_rolled_back() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 3).holding());
    db.update("v2");
    db.reaches("Paused");
    db.make(2, Health::Restarted);
    db.ends("RolledBack", "v1");
}

#[test]
#[ignore = "needs Kubernetes"]
fn pause_stops_the_partition_until_resume() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 3));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2 v2");
    site.run("pause db --no-wait").exits(0);
    db.reaches("Paused");
    db.release(1);
    site.let_controllers_work();
    site.run("wait db").exits(5);
    assert_eq!(db.pods(), "v1 v2 v2");
    site.run("resume db").exits(0);
    db.ends("Done", "v2");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_wait_for_a_rollout_that_is_superseded_exits_6() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    db.update(NEVER_READY);
    db.runs("v1 !never-ready");
    let waiting = site.begin("wait db");
    waiting.wait_for_output("db");
    db.update("v2");
    waiting.finish().exits(6);
    site.run("wait db").exits(0);
}

#[test]
#[ignore = "needs Kubernetes"]
fn verbs_that_cannot_apply_exit_2() {
    let site = Site::new();
    site.create(Spec::plain(Policy::OrderedReady, 1).named("plain"));
    for verb in ["status", "wait", "promote", "pause", "resume", "rollback"] {
        site.run(&format!("{verb} nothing")).exits(2).says("nothing");
        site.run(&format!("{verb} plain")).exits(2).says("rollwright/enabled");
    }
    let db = site.settled(Spec::new(Policy::OrderedReady, 2).holding());
    site.run("promote db").exits(2);
    db.update(NEVER_READY);
    db.runs("v1 !never-ready");
    site.run("promote db").exits(2);
    assert_eq!(db.partition(), Some(1));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_bad_annotation_is_named_once_and_holds_the_rollout_until_it_is_mended() {
    let site = Site::new();
    let prometheus = r#"[{name: c, prometheus: {url: "http://127.0.0.1:1", query: up, max: 1}}]"#;
    let cases = [
        ("rollwright/deadline", "soon"),
        ("rollwright/moniter", "5s"),
        ("rollwright/failure-action", "explode"),
        ("rollwright/steps", "[{slots: 1, traffic: 10%}]"),
        ("rollwright/steps", "[{"),
        ("rollwright/checks", r#"[{name: c, command: ["true"]}]"#),
        ("rollwright/checks", prometheus),
    ];
    let spec = |number| Spec::new(Policy::OrderedReady, 1).named(&format!("db{number}"));
    let sets: Vec<_> = (0..cases.len()).map(|number| site.settled(spec(number))).collect();
    for (db, (key, value)) in sets.iter().zip(cases) {
        db.annotate(key, value);
        db.update("v2");
        let reason = db.reaches("Paused").reason;
        assert!(reason.contains(key), "{reason}");
        db.warns(key);
    }
    site.let_controllers_work();
    for (db, (key, _)) in sets.iter().zip(cases) {
        assert_eq!(db.pods(), "v1");
        assert_eq!(db.events("Warning").len(), 1, "{:?}", db.events("Warning"));
        db.annotate(key, Value::Null);
        db.ends("Done", "v2");
    }
}
