//! Trials of services that stop first, have one replica or none, or grow.

use model::api::Verdict;
use serde_json::json;

use crate::harness::{FOR_EVER, Paced, Sandbox, Service};

/// It is watched until it is judged worse.
fn bad(version: &str) -> Service {
    Service::web(version).app("FAIL_PERCENT", 100).update("monitor", FOR_EVER)
}

#[test]
fn a_stop_first_service_is_judged_against_its_remaining_old_slots() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(3).order("stop-first")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 500));
    sandbox.up([bad("v2").replicas(3).order("stop-first")]).exits(3).concludes("requests failed");
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"])[1..], before[1..]);
    assert_eq!(sandbox.starts_after(3), ["web.1=v2", "web.1=v1"]);
    assert!(sandbox.starts().iter().all(|start| start.alone));
    load.finish().assert_caught_early("v2");
}

#[test]
fn one_replica_that_starts_first_is_judged_against_its_old_instance() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 500));
    sandbox.up([bad("v2")]).exits(3).concludes("requests failed");
    assert_eq!(sandbox.settles_on(&["web.1=v1"]), before);
    load.finish().assert_caught_early("v2");
}

#[test]
fn one_replica_that_stops_first_has_no_baseline_and_is_not_called_harmless() {
    let web = |version| Service::web(version).order("stop-first");
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 500);
    sandbox.define([web("v2")]);
    sandbox.run("plan").exits(0).says("cannot be judged");
    sandbox.run("up").exits(0).says("cannot be judged").never_says("no harm");
    assert_eq!(sandbox.get("/"), "v2");
    load.finish().assert_no_failure();
}

#[test]
fn a_service_of_no_replicas_waits_for_no_step() {
    let web = |version| Service::web(version).replicas(0);
    let sandbox = Sandbox::running([web("v1")]);
    let settings = json!({"steps": [{"slots": 1, "hold": true}], "on_no_evidence": "rollback"});
    sandbox.up([web("v2").canary(settings)]).exits(0).never_says("no harm");
    assert_eq!(sandbox.starts(), []);
    sandbox.run("scale web=2").exits(0);
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
}

#[test]
fn an_update_that_scales_up_adds_its_slots_only_after_the_steps() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 1_000));
    sandbox.up([bad("v2").replicas(6)]).exits(3);
    assert_eq!(sandbox.trial().unwrap().verdict, Verdict::Worse);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1"]), before);
    assert_eq!(sandbox.starts_after(2), ["web.1=v2"]);
    load.finish().assert_caught_early("v2");

    let load = Paced::start(&sandbox, 1_000);
    sandbox.up([Service::web("v3").replicas(4).steps(json!([{"slots": "50%", "hold": true}]))]).exits(5);
    assert_eq!(sandbox.starts_after(3), ["web.1=v3"]);
    load.next(500).assert_share("v3", 0.5);
    sandbox.run("promote").exits(0);
    sandbox.settles_on(&["web.1=v3", "web.2=v3", "web.3=v3", "web.4=v3"]);
    load.finish().assert_no_failure();
}
