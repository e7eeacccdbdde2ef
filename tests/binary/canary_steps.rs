//! Stated steps: shares, holds, `promote`, blue-green and previews.

use model::api::Plan;
use model::rollout::{RolloutKind, RolloutState};
use serde_json::json;

use crate::harness::paced::CONNECTIONS;
use crate::harness::{Connection, FOR_EVER, Paced, Port, Sandbox, Service, get, is_free, wait_until};

fn web(version: &str) -> Service {
    Service::web(version).replicas(4)
}

fn in_three_steps(version: &str) -> Service {
    web(version).steps(json!([
        {"slots": 1, "traffic": "10%", "hold": true},
        {"slots": "50%", "hold": true},
        {"slots": 3, "hold": true},
    ]))
}

/// How many instances of each are alive.
fn census(sandbox: &Sandbox) -> [usize; 2] {
    ["v1", "v2"].map(|version| sandbox.alive().iter().filter(|start| start.version == version).count())
}

/// Waits for the proxy to follow that share, and measures it.
#[track_caller]
fn assert_share(sandbox: &Sandbox, load: &Paced, share: f64) {
    sandbox.trial_that("the share is in force", |trial| trial.traffic == share);
    load.next(4 * CONNECTIONS);
    load.next(1_000).assert_share("v2", share);
}

#[test]
fn each_step_has_its_slots_and_its_share_and_waits_for_promote() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 2_000);
    sandbox.up([in_three_steps("v2")]).exits(5).says("step 1 of 3").says(" promote` goes on");
    assert_eq!((sandbox.rollout().state, census(&sandbox)), (RolloutState::Paused, [4, 1]));
    assert_share(&sandbox, &load, 0.1);
    sandbox.run("status").exits(0).says("step 1 of 3: the canary gets 10%").says(" promote` goes on");
    for line in ["resume", "wait", "up"] {
        sandbox.run(line).exits(5).says(" promote` goes on");
        assert_eq!((sandbox.trial().unwrap().step, census(&sandbox)), (Some(1), [4, 1]), "after {line}");
    }

    sandbox.run("pause").exits(0);
    sandbox.run("status").exits(0).says("rollwright resume").never_says("promote");
    sandbox.run("promote").exits(2).says("resume");
    sandbox.run("resume").exits(5);

    sandbox.run("promote").exits(5).says("was promoted").says("step 2 of 3").never_says("web.1 moves");
    assert_eq!(census(&sandbox), [4, 2]);
    assert_share(&sandbox, &load, 0.5);
    sandbox.run("promote web --no-wait").exits(0).concludes("is under way");
    sandbox.run("wait").exits(5).says("step 3 of 3");
    assert_eq!(census(&sandbox), [4, 3]);
    assert_share(&sandbox, &load, 0.75);
    sandbox.run("promote").exits(0).concludes("succeeded").concludes("no harm seen").never_says("hint");
    sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v2", "web.4=v2"]);
    load.finish().assert_no_failure();
}

#[test]
fn promote_all_skips_the_remaining_steps_of_the_named_service_only() {
    let api = |version| Service::server("api", version).steps(json!([{"hold": true}]));
    let sandbox = Sandbox::running([web("v1"), api("v1")]);
    sandbox.run("promote").exits(2);
    sandbox.up([in_three_steps("v2"), api("v2")]).exits(5);
    sandbox.run("promote nobody").exits(2).says("nobody");
    sandbox.run("promote web --all").exits(5).concludes("api");
    sandbox.settles_on(&["api.1=v1", "api.1=v2", "web.1=v2", "web.2=v2", "web.3=v2", "web.4=v2"]);
    sandbox.run("promote").exits(0);
    sandbox.settles_on(&["api.1=v2", "web.1=v2", "web.2=v2", "web.3=v2", "web.4=v2"]);
}

#[test]
fn promote_cuts_an_observation_short_but_not_the_wait_for_a_ready_canary() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("GATE", "listen").steps(json!([{"observe": FOR_EVER}]))]);
    let up = sandbox.start("up");
    sandbox.started("web.1=v2");
    sandbox.run("promote").exits(2).says("ready");
    sandbox.open_gate("listen");
    sandbox.trial_that("the canary is ready", |trial| trial.canary.ready == 1);
    sandbox.run("promote").exits(0);
    up.finish().exits(0);
}

#[test]
fn a_share_is_cut_to_what_the_ready_instances_can_carry() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 2_000);
    sandbox.up([web("v2").steps(json!([{"slots": 1, "traffic": "90%", "hold": true}]))]).exits(5);
    assert_share(&sandbox, &load, 0.25);
    load.finish().assert_no_failure();
}

fn with_header(port: u16, header: &str) -> String {
    let mut connection = Connection::open(port).unwrap();
    connection.write(format!("GET / HTTP/1.1\r\nhost: shop.test\r\n{header}\r\n\r\n")).unwrap();
    connection.answer().unwrap().body
}

#[test]
fn blue_green_is_previewed_then_switched_and_going_back_starts_nothing() {
    let sandbox = Sandbox::running([web("v1")]);
    let (blue, preview) = (sandbox.alive(), Port::reserve());
    sandbox.define([web("v2").canary(json!({
        "steps": [{"slots": "100%", "traffic": "0%", "hold": true}, {"traffic": "100%", "observe": FOR_EVER}],
        "preview": {"header": "X-Preview: hunter2", "port": preview.number.to_string()},
    }))]);
    let plan = sandbox.run("plan");
    plan.exits(0).says("step 2: ").says("x-preview").says(&preview.number.to_string()).never_says("hunter2");
    sandbox.run("up").exits(5).never_says("hunter2");
    assert_eq!(census(&sandbox), [4, 4]);
    for _ in 0..20 {
        assert_eq!(get(preview.number, "/"), "v2");
        assert_eq!(with_header(sandbox.port(), "x-preview: hunter2"), "v2");
        assert_eq!(with_header(sandbox.port(), "x-preview: other"), "v1");
    }
    let trial = sandbox.trial_that("the requests are counted", |trial| trial.baseline.requests >= 20);
    assert_eq!((trial.baseline.requests, trial.canary.requests), (20, 0));

    let load = Paced::start(&sandbox, 2_000);
    assert_share(&sandbox, &load, 0.0);
    sandbox.run("promote --no-wait").exits(0);
    assert_share(&sandbox, &load, 1.0);
    assert_eq!(census(&sandbox), [4, 4]);
    sandbox.run("rollback").exits(0);
    load.next(500).assert_share("v1", 1.0);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1", "web.4=v1"]), blue);
    assert_eq!(sandbox.starts().len(), 8);
    wait_until("the preview port is given up", || is_free(preview.number));
    load.finish().assert_no_failure();
}

#[test]
fn blue_green_stops_the_old_set_once_its_time_is_over() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 500);
    let steps =
        json!([{"slots": "100%", "traffic": "0%", "hold": true}, {"traffic": "100%", "observe": "200ms"}]);
    sandbox.up([web("v2").canary(json!({"steps": steps, "on_no_evidence": "rollback"}))]).exits(5);
    assert_eq!(with_header(sandbox.port(), "x-preview: 1"), "v1");
    sandbox.run("promote").exits(0);
    assert_eq!((census(&sandbox), sandbox.starts().len()), ([0, 4], 8));
    load.finish().assert_no_failure();
}

#[test]
fn blue_green_keeps_the_old_set_and_holds_if_the_new_one_fails_its_requests() {
    let sandbox = Sandbox::running([web("v1")]);
    let (blue, load) = (sandbox.alive(), Paced::start(&sandbox, 500));
    let steps =
        json!([{"slots": "100%", "traffic": "0%", "hold": true}, {"traffic": "100%", "observe": "5s"}]);
    sandbox.up([web("v2").app("FAIL_PERCENT", 50).steps(steps)]).exits(5);
    load.next(200);
    let held = sandbox.run("promote");
    held.exits(5).concludes("looked worse").concludes("requests failed").says(" rollback` goes back");
    sandbox.run("rollback").exits(0);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1", "web.4=v1"]), blue);
}

#[test]
fn reapplying_the_good_revision_while_held_at_all_traffic_is_a_rollback_with_no_steps() {
    let held = |version| web(version).steps(json!([{"slots": "100%", "traffic": "100%", "hold": true}]));
    let sandbox = Sandbox::running([held("v1")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 2_000));
    sandbox.up([held("v2")]).exits(5);
    assert_share(&sandbox, &load, 1.0);
    sandbox.define([held("v1")]);
    sandbox.run("plan").exits(0).says("go back").never_says("canary");
    sandbox.run("up").exits(0).concludes("back on revision 1");
    assert_eq!((sandbox.rollout().kind, sandbox.history().revisions.len()), (RolloutKind::Rollback, 2));
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1", "web.4=v1"]), before);
    load.finish().assert_no_failure();
}

#[test]
fn plan_shows_the_steps_and_checks_and_names_each_service_that_cannot_be_judged() {
    let sandbox = Sandbox::running([web("v1"), Service::worker("worker", "v1")]);
    let checked = in_three_steps("v2").ours("canary.checks", json!([{"name": "smoke", "command": ["true"]}]));
    sandbox.define([checked, Service::worker("worker", "v2")]);
    let text = sandbox.run("plan");
    text.exits(0).says("step 1: 1 slot with 10%").says("step 3: 3 slots with 75%").says("smoke");
    assert_eq!(text.stdout.matches("cannot be judged").count(), 1, "{text}");
    let plan: Plan = sandbox.run("plan --format json").exits(0).json();
    let unjudged =
        plan.services.iter().filter(|service| service.canary_plan.as_ref().unwrap().unjudged.is_some());
    assert_eq!(unjudged.map(|service| service.name.as_str()).collect::<Vec<_>>(), ["worker"]);
    sandbox.run("up").exits(5).says("cannot be judged, as it has no TCP port").says("check smoke passed");
}
