//! A controller that dies, comes back, or hands over to another.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{
    CRASH_LOOPING, Controller, FOR_EVER, NEVER_READY, Policy, Site, Spec, text, under_both_policies,
    wait_until,
};

under_both_policies!(a_good_update_survives_a_kill_at_each_write, a_bad_update_survives_a_kill_at_each_write);

/// Each controller dies right after its first write, so one rollout is cut at every write that it takes.
fn sweep(policy: Policy, tag: &str, (state, ends_at): (&str, &str), started: &[&str]) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3).pod_by_pod());
    site.kill();
    db.update(tag);
    let mut kills = 0;
    while db.ended(state, ends_at).is_none() {
        let mut controller = Controller::start(site.controller().env("ROLLWRIGHT_KUBE_KILL_AT_WRITE", "1"));
        wait_until("the controller dies or the rollout ends", || {
            !controller.is_running() || db.ended(state, ends_at).is_some()
        });
        drop(controller);
        site.forget_leader();
        kills += 1;
        assert!(kills < 100, "the rollout does not end");
    }
    assert!(kills >= 3, "only {kills} kills: is this a release build?");
    assert_eq!(db.past().started(), started);
    assert_eq!(db.past().most_down(), 1);
}

fn a_good_update_survives_a_kill_at_each_write(policy: Policy) {
    sweep(policy, "v2", ("Done", "v2"), &["db-2=v2", "db-1=v2", "db-0=v2"]);
}

fn a_bad_update_survives_a_kill_at_each_write(policy: Policy) {
    sweep(policy, CRASH_LOOPING, ("RolledBack", "v1"), &["db-2=crash-looping", "db-2=v1"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn deadlines_run_on_across_restarts() {
    for (key, stuck) in [("canary-deadline", 1), ("deadline", 0)] {
        let site = Site::new();
        let db = site.settled(Spec::new(Policy::OrderedReady, 2).with("failure-action", "pause"));
        db.annotate(&format!("rollwright/{key}"), "5s");
        db.hold(stuck);
        let began = Instant::now();
        db.update("v2");
        // No controller lives as long as the deadline, so one that began it anew would never see it pass.
        wait_until("the deadline passes", || {
            thread::sleep(Duration::from_millis(500));
            site.kill();
            site.start();
            db.annotation("rollwright/state") == "Paused"
        });
        assert!(began.elapsed() >= Duration::from_secs(5));
        let reason = db.reaches("Paused").reason;
        assert!(reason.contains("deadline"), "{reason}");
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_missed_deadline_rolls_back() {
    let site = Site::new();
    for key in ["canary-deadline", "deadline"] {
        let db = site.settled(Spec::new(Policy::OrderedReady, 2).named(key));
        db.annotate(&format!("rollwright/{key}"), "1s");
        db.update(NEVER_READY);
        let reason = db.ends("RolledBack", "v1");
        assert!(reason.contains("deadline"), "{reason}");
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_hold_outlasts_a_restart() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 3).holding());
    db.update("v2");
    db.reaches("Paused");
    site.kill();
    site.start();
    site.let_controllers_work();
    assert_eq!((db.stage().as_str(), db.pods().as_str()), ("Paused 2", "v1 v1 v2"));
    site.run("promote db").exits(0);
    db.ends("Done", "v2");
}

fn replica(site: &Site, lease: &str) -> Controller {
    let mut controller = Controller::start(site.controller().args(["--lease-duration", lease]));
    controller.wait_until_ready();
    controller
}

fn holder(site: &Site) -> String {
    text(&site.api.get(&site.lease_path())["spec"]["holderIdentity"])
}

/// No Lease runs out here, so it changes hands only by being handed over.
#[test]
#[ignore = "needs Kubernetes"]
fn only_the_leader_acts_and_it_hands_over_when_it_is_stopped() {
    let site = Site::bare();
    let first = replica(&site, FOR_EVER);
    let (leader, second) = (holder(&site), replica(&site, FOR_EVER));
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    db.update("v2");
    db.ends("Done", "v2");
    assert_eq!(holder(&site), leader);
    assert_eq!([&first, &second].map(|replica| replica.metric("leader")), [1, 0]);
    assert_eq!([&first, &second].map(|replica| replica.metric("writes_total") > 0), [true, false]);
    assert!(first.page("/healthz").is_some() && second.page("/healthz").is_some());

    first.stop();
    db.update(CRASH_LOOPING);
    db.ends("RolledBack", "v2");
    assert_ne!(holder(&site), leader);
    assert_eq!(site.refusals(), [""; 0]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_leader_that_was_frozen_past_its_lease_writes_nothing_when_it_thaws() {
    let site = Site::bare();
    let mut first = replica(&site, "5s");
    let db = site.settled(Spec::new(Policy::OrderedReady, 3).pod_by_pod());
    db.hold(1);
    db.hold(0);
    db.update("v2");
    db.runs("v1 !v2 v2");
    site.let_controllers_work();
    let leader = holder(&site);
    first.freeze();

    // The news that calls for the next write waits in the frozen one's sockets.
    let _second = replica(&site, FOR_EVER);
    db.release(1);
    db.runs("!v2 v2 v2");
    let next = holder(&site);
    assert_ne!(next, leader, "it wrote without the Lease");
    site.let_controllers_work();
    let writes = db.writes().len();
    first.signal(Signal::CONT);
    wait_until("it stands by", || first.metric("leader") == 0 && first.page("/readyz").is_some());
    assert_eq!((db.writes().len(), holder(&site)), (writes, next));
    db.release(0);
    db.ends("Done", "v2");
    assert_eq!(db.past().started(), ["db-2=v2", "db-1=v2", "db-0=v2"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn its_log_can_be_json_with_the_set_as_a_field() {
    let site = Site::bare();
    let mut controller = Controller::start(site.controller().args(["--log-format", "json"]));
    controller.wait_until_ready();
    let db = site.settled(Spec::new(Policy::Parallel, 1));
    db.update("v2");
    db.ends("Done", "v2");
    let log = controller.stop();
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()));
    assert!(lines.iter().all(|line| line["process"] == "controller" && line["message"].is_string()), "{log}");
    assert!(lines.iter().any(|line| line["set"] == "db" && line["namespace"] == *site.namespace), "{log}");
}
