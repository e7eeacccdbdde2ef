//! A trial whose daemon, proxy or canary dies, or whose time runs out.

use std::time::{Duration, Instant};

use model::api::Verdict;
use model::rollout::RolloutState;
use serde_json::json;

use crate::harness::{FOR_EVER, Paced, Running, Sandbox, Service, process, wait_until};

const OLD: [&str; 3] = ["web.1=v1", "web.2=v1", "web.3=v1"];

fn web(version: &str) -> Service {
    Service::web(version).replicas(3)
}

/// It answers 500 once the gate `fail` is open.
fn going_bad() -> Service {
    web("v2").app("FAIL_PERCENT", 100).app("FAULTS_GATE", "fail")
}

fn on_trial(sandbox: &Sandbox) -> (Paced, Running) {
    let load = Paced::start(sandbox, 1_000);
    sandbox.define([going_bad().update("monitor", FOR_EVER).canary(json!({}))]);
    let up = sandbox.start("up");
    sandbox.trial_that("the canary serves", |trial| trial.canary.requests >= 100);
    (load, up)
}

fn evidence_survives(kill: impl Fn(&Sandbox)) {
    let sandbox = Sandbox::running([web("v1")]);
    let (load, up) = on_trial(&sandbox);
    let sent = load.finish().reached("v2") + 1;
    // The canary has the last request, so a report that counts it also counts all of the baseline's.
    wait_until("the canary answers once more", || sandbox.get("/") == "v2");
    let before = sandbox.trial_that("all is counted", |trial| trial.canary.requests == sent);
    kill(&sandbox);

    let load = Paced::start(&sandbox, 1_000);
    load.next(500).assert_share("v2", 0.25);
    let more = load.finish();
    let expected = (before.baseline.requests + more.reached("v1"), sent + more.reached("v2"));
    sandbox.trial_that("the counts add up", |trial| {
        (trial.baseline.requests, trial.canary.requests) == expected
    });

    let load = Paced::start(&sandbox, 1_000);
    sandbox.open_gate("fail");
    up.finish().exits(3).concludes("requests failed");
    load.finish().assert_caught_early("v2");
    assert_eq!(sandbox.starts_after(3), ["web.1=v2"]);
}

#[test]
fn evidence_survives_a_killed_daemon() {
    evidence_survives(Sandbox::kill_daemon);
}

#[test]
fn evidence_survives_a_killed_proxy() {
    evidence_survives(|sandbox| {
        let proxy = sandbox.daemon().helper_pids[1];
        process::kill(proxy);
        sandbox
            .daemon_that("the proxy is back", |now| now.helper_pids.get(1).is_some_and(|&pid| pid != proxy));
    });
}

#[test]
fn the_proxy_withdraws_a_bad_canary_while_the_daemon_is_away() {
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    let (load, up) = on_trial(&sandbox);
    let daemon = sandbox.freeze_daemon();
    sandbox.open_gate("fail");
    wait_until("the canary gets nothing", || load.next(2_000).reached("v2") == 0);
    assert!(process::is_alive(sandbox.started("web.1=v2").pid));
    process::kill(daemon);
    up.finish().exits(3).concludes("requests failed");
    assert_eq!(sandbox.settles_on(&OLD), before);
    load.finish().assert_caught_early("v2");
}

#[test]
fn a_canary_that_dies_while_held_is_rolled_back_and_cannot_be_promoted() {
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    sandbox.up([web("v2").steps(json!([{"observe": "200ms", "hold": true}]))]).exits(5);
    sandbox.started("web.1=v2").exit(42);
    sandbox.watch("the hold is over", |status| status.rollout.filter(|rollout| rollout.state.is_final()));
    sandbox.run("wait").exits(3).concludes("web.1 exited with code 42");
    sandbox.run("promote").exits(2);
    assert_eq!(sandbox.settles_on(&OLD), before);
}

#[test]
fn a_canary_that_goes_bad_while_held_stays_withdrawn_through_a_pause() {
    let sandbox = Sandbox::running([web("v1")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 1_000));
    sandbox.up([going_bad().update("failure_action", "pause").steps(json!([{"hold": true}]))]).exits(5);
    sandbox.open_gate("fail");
    sandbox.watch("it has failed", |status| status.rollout.filter(|rollout| rollout.exit_code == Some(4)));
    assert_eq!(sandbox.trial().unwrap().verdict, Verdict::Worse);
    sandbox.run("status").exits(0).says("worse: ").never_says("promote");
    sandbox.run("promote").exits(2);
    sandbox.kill_daemon();
    load.next(500).assert_share("v1", 1.0);
    sandbox.run("rollback").exits(0);
    assert_eq!(sandbox.settles_on(&OLD), before);
    load.finish().assert_caught_early("v2");
}

#[test]
fn either_deadline_ends_a_rollout_that_is_stuck_also_across_a_kill() {
    let sandbox = Sandbox::running([web("v1")]);
    let stuck = |version| web(version).app("GATE@2", "never").steps(json!([{"slots": 1}, {"slots": 2}]));
    for (version, key, cause) in
        [("v2", "canary.deadline", "deadline of 2 s"), ("v3", "deadline", "web was not rolled within 2 s")]
    {
        sandbox.define([stuck(version).ours(key, "2s")]);
        sandbox.run("up --no-wait").exits(0);
        sandbox.kill_daemon();
        sandbox.run("wait").exits(3).concludes(cause);
        sandbox.settles_on(&OLD);
    }
}

#[test]
fn neither_deadline_runs_while_the_canary_is_held() {
    const DEADLINE: Duration = Duration::from_secs(8);
    let sandbox = Sandbox::running([web("v1")]);
    let deadline = format!("{}s", DEADLINE.as_secs());
    let held = web("v2").steps(json!([{"slots": 1, "hold": true}, {"slots": 2}]));
    sandbox.up([held.ours("canary.deadline", &*deadline).ours("deadline", &*deadline)]).exits(5);
    let held_at = Instant::now();
    sandbox.kill_daemon();
    wait_until("both would be over", || held_at.elapsed() > DEADLINE);
    assert_eq!(sandbox.rollout().state, RolloutState::Paused);
    sandbox.run("promote").exits(0);
}
