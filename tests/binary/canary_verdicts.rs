//! The default canary: what it catches, what it lets through, and how that is shown.

use std::time::Instant;

use model::api::Verdict;
use serde_json::json;

use crate::harness::paced::Counts;
use crate::harness::{FOR_EVER, Outcome, Paced, Running, Sandbox, Service};

fn web(version: &str) -> Service {
    Service::web(version).replicas(3).ours("ready", json!({"http": "/health"}))
}

/// Says nothing of a canary, of `monitor` or of any other policy.
fn ordinary(version: &str) -> Service {
    web(version).set("deploy", json!({"replicas": 3}))
}

/// Rolls out `bad` under load, and checks that it is judged worse before any old instance has stopped.
#[track_caller]
fn roll_back(bad: Service, per_second: u32) -> (Outcome, Counts) {
    let sandbox = Sandbox::running([web("v1")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, per_second));
    let began = Instant::now();
    let outcome = sandbox.up([bad]);
    // A slow machine gives less than was asked for. `--nocapture` tells how much.
    let (counts, seconds) = (load.counts(), began.elapsed().as_secs_f64());
    eprintln!("{:.0} of {per_second} requests/s: {counts:?}", counts.total() as f64 / seconds);
    outcome.exits(3).concludes("rolled back");
    load.next(100).assert_share("v1", 1.0);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]), before);
    assert_eq!(sandbox.starts_after(3), ["web.1=v2"]);
    assert_eq!(sandbox.trial().unwrap().verdict, Verdict::Worse);
    (outcome, load.finish())
}

#[test]
fn a_healthy_version_that_answers_500_is_rolled_back_at_200_requests_a_second() {
    let (outcome, counts) = roll_back(ordinary("v2").app("FAIL_PERCENT", 100), 200);
    counts.assert_caught_early("v2");
    outcome.concludes("requests failed, against 0 of").says("REQUESTS").says("(100%)");
}

#[test]
fn a_healthy_version_that_answers_500_is_rolled_back_at_5000_requests_a_second() {
    roll_back(ordinary("v2").app("FAIL_PERCENT", 100), 5_000).1.assert_caught_early("v2");
}

#[test]
fn a_version_that_fails_a_fifth_of_its_requests_is_rolled_back() {
    roll_back(ordinary("v2").app("FAIL_PERCENT", 20), 200).0.concludes("requests failed");
}

#[test]
fn a_version_with_the_same_median_and_a_much_slower_tail_is_rolled_back() {
    let (outcome, counts) = roll_back(ordinary("v2").app("SLOW_PERCENT", 25).app("SLOW_MS", 300), 200);
    outcome.concludes("requests took over");
    counts.assert_no_failure();
}

#[test]
fn five_percent_of_errors_against_a_clean_baseline_are_rolled_back() {
    roll_back(ordinary("v2").app("FAIL_PERCENT", 5), 1_000).0.concludes("against 0 of");
}

#[test]
fn no_traffic_is_not_enough_evidence_and_the_file_says_what_follows() {
    let sandbox = Sandbox::running([web("v1")]);
    let under = |version, policy| web(version).ours("canary", json!({"on_no_evidence": policy}));
    let concludes = |outcome: Outcome, code| {
        outcome.exits(code).concludes("not enough evidence").never_says("no harm").never_says("passed");
        assert_eq!(sandbox.trial().unwrap().verdict, Verdict::NotEnoughEvidence);
    };
    concludes(sandbox.up([under("v2", "rollback")]), 3);
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    concludes(sandbox.up([under("v3", "hold")]), 5);
    sandbox.settles_on(&["web.1=v1", "web.1=v3", "web.2=v1", "web.3=v1"]);
    concludes(sandbox.run("promote"), 0);
    concludes(sandbox.up([under("v4", "promote")]), 0);
    let by_default = sandbox.up([web("v5")]);
    by_default.never_says("REQUESTS");
    concludes(by_default, 0);
    sandbox.settles_on(&["web.1=v5", "web.2=v5", "web.3=v5"]);
}

#[test]
fn the_default_share_is_a_quarter_or_what_one_more_replica_would_get() {
    for (replicas, share) in [(1, 0.25), (9, 0.1)] {
        let sandbox = Sandbox::running([web("v1").replicas(replicas)]);
        let load = Paced::start(&sandbox, 2_000);
        sandbox.define([web("v2").replicas(replicas).update("monitor", FOR_EVER).canary(json!({}))]);
        sandbox.run("up --no-wait").exits(0);
        let trial = sandbox.trial_that("the canary serves", |trial| trial.canary.requests > 0);
        assert_eq!((trial.traffic, trial.baseline.ready, trial.canary.ready), (share, replicas, 1));
        load.next(2_000).assert_share("v2", share);
        load.finish().assert_no_failure();
    }
}

#[test]
fn a_version_that_goes_bad_after_the_first_batch_is_still_caught() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 500);
    let late = web("v2").app("FAIL_PERCENT", 100).app("FAULTS_GATE", "fail").app("GATE@2", "never");
    sandbox.define([late.canary(json!({}))]);
    let up = sandbox.start("up");
    sandbox.settles_on(&["web.1=v2", "web.2=v1", "web.2=v2", "web.3=v1"]);
    sandbox.open_gate("fail");
    up.finish().exits(3).concludes("requests failed");
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    load.next(100).assert_no_failure();
}

#[test]
fn up_and_status_show_both_revisions_while_the_trial_goes_on() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 500);
    sandbox.define([web("v2").update("monitor", FOR_EVER).canary(json!({}))]);
    let (plain, live) = (sandbox.start("up"), Running::on_terminal(sandbox.command(&["up"])));
    let trial = sandbox.trial_that("it has a verdict", |trial| trial.verdict == Verdict::NoHarmSeen);
    for side in [trial.baseline, trial.canary] {
        assert!(
            side.requests > 0 && side.errors == 0 && side.p50_ms.unwrap() <= side.p99_ms.unwrap(),
            "{side:?}"
        );
    }
    let status = sandbox.run("status");
    for text in ["the canary gets 25% of the traffic", "P99", "baseline  1", "canary    2", "no harm seen"] {
        status.exits(0).says(text);
        plain.wait_for_output(text);
        live.wait_for_output(text);
    }
    sandbox.run("rollback").exits(0);
    plain.finish().exits(6).never_says("\u{1b}");
    live.finish().exits(6);
    load.finish().assert_no_failure();
}

#[test]
fn with_the_canary_off_a_version_that_answers_500_goes_out() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Paced::start(&sandbox, 500);
    let bad = |version| web(version).app("FAIL_PERCENT", 100);
    for (off, version) in [(bad("v2").ours("canary", false), "v2"), (bad("v3").update("monitor", "0s"), "v3")]
    {
        sandbox.up([off]).exits(0).never_says("evidence").never_says("REQUESTS");
        assert_eq!(sandbox.trial(), None);
        load.next(100);
        load.next(100).assert_share(version, 1.0);
    }
}
