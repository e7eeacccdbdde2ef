//! Bad updates, and the way back.

use serde_json::{Value, json};

use crate::harness::{
    CRASH_LOOPING, CRASHES_ONCE_READY, FOR_EVER, Health, NEVER_READY, Policy, Site, Spec, under_both_policies,
};

under_both_policies!(
    a_bad_canary_of_a_set_that_opted_in_later_touches_one_pod,
    a_revert_unsticks_the_broken_pod_and_keeps_volumes,
    a_revert_unsticks_the_broken_pod_under_the_feature_gate,
    a_late_failure_brings_pods_back_one_at_a_time,
    a_newer_template_supersedes_and_keeps_the_way_back,
    an_unready_pod_of_the_good_revision_is_left_alone,
    a_broken_first_deploy_is_mended_by_a_new_template,
);

fn a_bad_canary_of_a_set_that_opted_in_later_touches_one_pod(policy: Policy) {
    let site = Site::new();
    let db = site.create(Spec::plain(policy, 5));
    db.runs("v1 v1 v1 v1 v1");
    db.mark();
    db.annotate("rollwright/enabled", "true");
    db.ends("Done", "v1");
    let template = db.get()["spec"]["template"].take();
    db.update(CRASH_LOOPING);
    let reason = db.ends("RolledBack", "v1");
    assert!(reason.contains("db-4") && reason.contains("CrashLoopBackOff"), "{reason}");
    assert_eq!(db.get()["spec"]["template"], template);
    assert_eq!(db.past().started(), ["db-4=crash-looping", "db-4=v1"]);
    db.warns("db-4");
    site.run("wait db").exits(3).concludes("db-4");
    assert_eq!(site.refusals(), [""; 0]);
}

fn revert(site: &Site, policy: Policy) {
    let db = site.settled(Spec::new(policy, 3).with_volume());
    let volumes = site.list("persistentvolumeclaims");
    assert_eq!(volumes.len(), 3);
    db.update(NEVER_READY);
    db.runs("v1 v1 !never-ready");
    db.update("v1");
    db.ends("Done", "v1");
    assert_eq!(db.past().started(), ["db-2=never-ready", "db-2=v1"]);
    // Under `Parallel`, Kubernetes may get there first.
    let deleted = db.deleted();
    assert!(
        deleted == ["db-2=never-ready"] || (deleted.is_empty() && policy == Policy::Parallel),
        "{deleted:?}"
    );
    assert_eq!(site.list("persistentvolumeclaims"), volumes);
}

fn a_revert_unsticks_the_broken_pod_and_keeps_volumes(policy: Policy) {
    revert(&Site::new(), policy);
}

fn a_revert_unsticks_the_broken_pod_under_the_feature_gate(policy: Policy) {
    revert(&Site::gated(), policy);
}

fn a_late_failure_brings_pods_back_one_at_a_time(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4).pod_by_pod().field("revisionHistoryLimit", json!(0)));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2 v2 v2");
    db.mark();
    site.record.lock().unwrap().held.clear();
    db.make(1, Health::CrashLooping);
    db.ends("RolledBack", "v1");
    let past = db.past();
    assert_eq!(past.started(), ["db-1=v1", "db-3=v1", "db-2=v1"]);
    assert_eq!(past.most_down(), 1);
    assert_eq!(past.states(), ["RollingBack", "RolledBack"]);
}

fn a_newer_template_supersedes_and_keeps_the_way_back(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3));
    db.update(NEVER_READY);
    db.runs("v1 v1 !never-ready");
    db.update(CRASH_LOOPING);
    db.ends("RolledBack", "v1");
    assert!(db.past().started().iter().all(|pod| pod.starts_with("db-2=")), "{:?}", db.past().started());

    db.update(NEVER_READY);
    db.runs("v1 v1 !never-ready");
    db.update("v2");
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 1);
}

fn an_unready_pod_of_the_good_revision_is_left_alone(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3));
    db.update(NEVER_READY);
    db.runs("v1 v1 !never-ready");
    db.make(0, Health::Unready);
    db.runs("!v1 v1 !never-ready");
    site.run("rollback db --no-wait").exits(0);
    db.is("back at v1", |set| set["spec"]["template"]["spec"]["containers"][0]["image"] == "app:v1");
    site.let_controllers_work();
    assert!(db.pods().starts_with("!v1 v1"), "{}", db.pods());
    db.make(0, Health::Ready);
    db.ends("RolledBack", "v1");
    assert_eq!(db.past().started(), ["db-2=never-ready", "db-2=v1"]);
}

fn a_broken_first_deploy_is_mended_by_a_new_template(policy: Policy) {
    let site = Site::new();
    let db = site.create(Spec::new(policy, 3).at(CRASH_LOOPING));
    db.runs(match policy {
        Policy::OrderedReady => "!crash-looping",
        Policy::Parallel => "!crash-looping !crash-looping !crash-looping",
    });
    site.let_controllers_work();
    db.update("v2");
    db.ends("Done", "v2");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_canary_that_crashes_restarts_or_goes_unready_within_the_monitor_period_fails() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    for (tag, health) in
        [(CRASHES_ONCE_READY, None), ("v2", Some(Health::Restarted)), ("v3", Some(Health::Unready))]
    {
        db.annotate("rollwright/monitor", FOR_EVER);
        db.hold(1);
        db.update(tag);
        db.runs(&format!("v1 !{tag}"));
        db.make(1, Health::Ready);
        if let Some(health) = health {
            db.comes_to("seen ready", |stage| stage.reason.starts_with("watching"));
            db.make(1, health);
        }
        db.runs("v1 !v1");
        db.annotate("rollwright/monitor", "0s");
        db.release(1);
        let reason = db.ends("RolledBack", "v1");
        assert!(reason.contains("db-1"), "{reason}");
    }
    assert!(db.past().started().iter().all(|pod| pod.starts_with("db-1=")), "{:?}", db.past().started());
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_template_that_was_rolled_back_is_tried_again_when_it_is_applied_again() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    for _ in 0..2 {
        db.mark();
        db.update(CRASH_LOOPING);
        db.ends("RolledBack", "v1");
        assert_eq!(db.past().started(), ["db-1=crash-looping", "db-1=v1"]);
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_pod_that_misses_its_ready_deadline_fires_the_failure_action() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2).with("failure-action", "pause"));
    db.annotate("rollwright/ready-deadline", "1s");
    db.update(NEVER_READY);
    let reason = db.reaches("Paused").reason;
    assert!(reason.contains("db-1"), "{reason}");
    site.run("wait db").exits(4);
    db.runs("v1 !never-ready");
    db.annotate("rollwright/ready-deadline", Value::Null);
    site.run("rollback db").exits(0);
    db.ends("RolledBack", "v1");
}

#[test]
#[ignore = "needs Kubernetes"]
fn continue_goes_on_past_a_pod_that_failed_and_recovered() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2).with("failure-action", "continue"));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2");
    db.make(1, Health::CrashLooping);
    db.warns("db-1");
    db.make(1, Health::Restarted);
    db.runs("v2 v2");
    site.run("wait db").exits(4).concludes("db-1");
}
