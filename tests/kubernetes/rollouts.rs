//! Good updates, and sets of every shape.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{CRASH_LOOPING, PARKED, Policy, Site, Spec, under_both_policies, wait_until};

under_both_policies!(
    a_good_update_goes_through_a_canary_and_then_a_pod_at_a_time,
    scaling_alone_is_no_rollout,
    scaling_up_during_a_canary_adds_to_the_rollout,
    scaling_down_past_the_canary_tries_another_pod,
    scaling_to_zero_ends_a_rollout,
    an_update_that_scales_up_ends_with_every_pod_on_it,
    a_set_of_no_pods_is_done_at_once,
    a_set_with_no_partition_gets_one,
    on_delete_is_paused_until_the_strategy_changes,
    a_deleted_set_is_forgotten_and_its_name_starts_afresh,
);

fn a_good_update_goes_through_a_canary_and_then_a_pod_at_a_time(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4).pod_by_pod());
    db.hold(3);
    db.update("v2");
    db.runs("v1 v1 v1 !v2");
    site.let_controllers_work();
    assert_eq!(db.stage(), "Canary 3");
    db.release(3);
    db.ends("Done", "v2");
    let past = db.past();
    assert_eq!(past.started(), ["db-3=v2", "db-2=v2", "db-1=v2", "db-0=v2"]);
    assert_eq!(past.most_down(), 1);
    let (pending, done) = (format!("Pending {PARKED}"), format!("Done {PARKED}"));
    assert_eq!(past.stages(), [&pending, "Canary 3", "Rollout 2", "Rollout 1", "Rollout 0", &done]);
    wait_until("it has Events", || !db.events("Normal").is_empty());
    assert_eq!(db.events("Warning"), [""; 0]);
    assert_eq!(db.deleted(), [""; 0]);
    assert_eq!(site.refusals(), [""; 0]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn each_pod_is_watched_for_the_whole_monitor_period() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 3));
    db.annotate("rollwright/monitor", "2s");
    (0..3).for_each(|ordinal| db.hold(ordinal));
    db.update("v2");
    db.runs("v1 v1 !v2");
    for (ordinal, next) in [(2, "v1 !v2 v2"), (1, "!v2 v2 v2")] {
        let released = Instant::now();
        db.release(ordinal);
        db.runs(next);
        assert!(released.elapsed() >= Duration::from_secs(2), "{:?}", released.elapsed());
    }
    let released = Instant::now();
    db.release(0);
    db.ends("Done", "v2");
    assert!(released.elapsed() >= Duration::from_secs(2), "{:?}", released.elapsed());
}

fn scaling_alone_is_no_rollout(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 2));
    db.update("v2");
    db.ends("Done", "v2");
    db.mark();
    db.scale(3);
    db.ends("Done", "v2");
    db.scale(1);
    db.ends("Done", "v2");
    assert_eq!(db.past().started(), ["db-2=v2"]);
    assert_eq!(db.past().stages(), [""; 0]);
}

fn scaling_up_during_a_canary_adds_to_the_rollout(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3).holding());
    db.update("v2");
    db.reaches("Paused");
    db.scale(5);
    wait_until("five pods are ready", || {
        db.pods().split(' ').filter(|pod| !pod.starts_with('!')).count() == 5
    });
    site.let_controllers_work();
    assert!(db.pods().starts_with("v1 v1 "), "{}", db.pods());
    db.reaches("Paused");
    site.run("promote db").exits(0);
    db.ends("Done", "v2");
}

fn scaling_down_past_the_canary_tries_another_pod(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 5));
    db.hold(4);
    db.update(CRASH_LOOPING);
    db.runs("v1 v1 v1 v1 !crash-looping");
    db.scale(3);
    db.ends("RolledBack", "v1");
    let started = db.past().started();
    assert!(!started.iter().any(|pod| pod.starts_with("db-0") || pod.starts_with("db-1")), "{started:?}");
}

fn scaling_to_zero_ends_a_rollout(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2 v2");
    db.scale(0);
    db.ends("Done", "v2");
}

fn an_update_that_scales_up_ends_with_every_pod_on_it(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3));
    db.hold(3);
    db.update_and("v2", &[("replicas", json!(4))]);
    db.reaches("CanaryUpscale");
    wait_until("the new pod exists", || db.pods().starts_with("v1 v1 v1 !"));
    db.release(3);
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 1);
}

fn a_set_of_no_pods_is_done_at_once(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 0));
    db.update("v2");
    db.ends("Done", "v2");
    site.run("wait db").exits(0);
    db.scale(2);
    db.ends("Done", "v2");
    assert!(db.past().started().iter().all(|pod| pod.ends_with("=v2")), "{:?}", db.past().started());
}

fn a_set_with_no_partition_gets_one(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 2).field("updateStrategy", json!({"type": "RollingUpdate"})));
    assert_eq!(db.partition(), Some(PARKED));
    db.update("v2");
    db.ends("Done", "v2");
    assert_eq!(db.past().started(), ["db-1=v2", "db-0=v2"]);
}

fn on_delete_is_paused_until_the_strategy_changes(policy: Policy) {
    let site = Site::new();
    let db = site.create(Spec::new(policy, 2).field("updateStrategy", json!({"type": "OnDelete"})));
    db.runs("v1 v1");
    db.mark();
    db.update("v2");
    let reason = db.reaches("Paused").reason;
    assert!(reason.contains("OnDelete"), "{reason}");
    site.let_controllers_work();
    assert_eq!(db.get()["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
    assert_eq!(db.past().started(), [""; 0]);

    db.patch(
        json!({"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}}),
    );
    db.ends("Done", "v2");
    assert_eq!(db.past().started(), ["db-1=v2", "db-0=v2"]);
}

fn a_deleted_set_is_forgotten_and_its_name_starts_afresh(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 2));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2");
    site.api.delete(&db.path());
    db.runs("");
    site.let_controllers_work();
    let writes = db.writes().len();
    site.let_controllers_work();
    assert_eq!(db.writes().len(), writes);
    site.run("status db").exits(2).says("db");

    site.record.lock().unwrap().held.clear();
    let db = site.settled(Spec::new(policy, 2));
    db.update("v3");
    db.ends("Done", "v3");
}

#[test]
#[ignore = "needs Kubernetes"]
fn ordinals_need_not_start_at_zero() {
    let site = Site::new();
    let db = site.settled(
        Spec::new(Policy::OrderedReady, 3).pod_by_pod().holding().field("ordinals", json!({"start": 5})),
    );
    db.update("v2");
    db.reaches("Paused");
    db.runs("v1 v1 v2");
    site.run("promote db").exits(0);
    db.ends("Done", "v2");
    assert_eq!(db.past().started(), ["db-7=v2", "db-6=v2", "db-5=v2"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_burst_of_changes_is_one_rollout_to_the_last() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 3).pod_by_pod().holding());
    for version in 2..=20 {
        db.update(&format!("v{version}"));
    }
    db.runs("v1 v1 v20");
    site.run("wait db").exits(5);
    site.run("promote db").exits(0);
    db.ends("Done", "v20");
    let mut started = db.past().started();
    started.retain(|pod| !pod.starts_with("db-2="));
    assert_eq!(started, ["db-1=v20", "db-0=v20"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_ready_pod_that_is_slow_to_terminate_is_waited_for() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::Parallel, 2));
    let finalize = |names| site.api.patch(&db.pod_path(1), &json!({"metadata": {"finalizers": names}}));
    finalize(json!(["example.com/slow"]));
    db.update("v2");
    db.runs("v1 !v1");
    site.let_controllers_work();
    assert_eq!(db.stage(), "Canary 1");
    finalize(json!([]));
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 1);
}
