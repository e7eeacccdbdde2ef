//! Sets that bear the annotations of the Quarks StatefulSet operator. `webhook` runs some with the webhook.

use serde_json::{Value, json};

use crate::harness::{
    Health, NEVER_READY, PARKED, Policy, Set, Site, Spec, quarks, under_both_policies, wait_until,
};

const A_DAY_MS: &str = "86400000";

under_both_policies!(
    an_update_goes_down_the_ordinals,
    a_new_template_replaces_a_broken_canary,
    an_update_that_scales_up_waits_for_the_new_pod,
    a_new_template_mends_a_broken_start_or_scale_up,
    a_missed_canary_deadline_freezes_until_a_new_template,
    a_missed_update_deadline_fails_a_scale_up_or_a_rollout,
    deadlines_mean_nothing_once_it_is_done,
    a_ready_canary_that_is_seen_late_passes,
    the_next_pod_is_deleted_if_unready_but_only_after_the_write,
    a_pending_pod_is_deleted_and_an_absent_one_is_no_obstacle,
    no_pods_and_no_partition_are_done,
);

/// Moves the start of the update so far back that any deadline has passed.
fn backdate(db: &Set) {
    db.annotate(&quarks("update-start-time"), "1");
}

fn stages_under_way(db: &Set) -> Vec<String> {
    let mut stages = db.past().stages();
    stages.retain(|stage| stage.starts_with("Canary") || stage.starts_with("Rollout"));
    stages
}

#[track_caller]
fn stays_untouched(site: &Site, db: &Set) {
    site.let_controllers_work();
    let before = (db.writes().len(), db.deleted(), db.pods());
    db.annotate("example.com/nudge", fastrand::u64(..).to_string());
    site.let_controllers_work();
    assert_eq!((db.writes().len(), db.deleted(), db.pods()), before);
}

fn an_update_goes_down_the_ordinals(policy: Policy) {
    update(&Site::new(), policy);
}

pub fn update(site: &Site, policy: Policy) {
    let db = site.settled(Spec::quarks(policy, 4).named("update"));
    db.hold(3);
    db.update("v2");
    db.runs("v1 v1 v1 !v2");
    stays_untouched(site, &db);
    db.release(3);
    db.ends("Done", "v2");
    assert_eq!(stages_under_way(&db), ["Canary 3", "Rollout 2", "Rollout 1", "Rollout 0"]);
    assert_eq!(db.past().most_down(), 1);
    assert_eq!(db.deleted(), [""; 0], "ready pods are Kubernetes' to replace");
}

fn a_new_template_replaces_a_broken_canary(policy: Policy) {
    broken_canary(&Site::new(), policy);
}

pub fn broken_canary(site: &Site, policy: Policy) {
    let db = site.settled(Spec::quarks(policy, 4).named("canary"));
    db.update(NEVER_READY);
    db.runs("v1 v1 v1 !never-ready");
    db.hold(3);
    db.update("v2");
    if policy == Policy::OrderedReady {
        wait_until("the broken pod is deleted", || db.deleted() == ["canary-3=never-ready"]);
    }
    db.runs("v1 v1 v1 !v2");
    assert_eq!(db.reaches("Canary").partition, Some(3));
    db.release(3);
    db.ends("Done", "v2");
}

fn an_update_that_scales_up_waits_for_the_new_pod(policy: Policy) {
    scale_up(&Site::new(), policy);
}

pub fn scale_up(site: &Site, policy: Policy) {
    let db = site.settled(Spec::quarks(policy, 4).named("upscale"));
    db.hold(4);
    db.update_and("v2", &[("replicas", json!(5))]);
    db.runs("v1 v1 v1 v1 !v2");
    assert_eq!(db.reaches("CanaryUpscale").partition, Some(3));
    db.release(4);
    db.ends("Done", "v2");
    assert_eq!(stages_under_way(&db), ["CanaryUpscale 3", "Rollout 2", "Rollout 1", "Rollout 0"]);
}

fn a_new_template_mends_a_broken_start_or_scale_up(policy: Policy) {
    broken_start(&Site::new(), policy);
}

pub fn broken_start(site: &Site, policy: Policy) {
    let db = site.create(Spec::quarks(policy, 2).named("start").at(NEVER_READY));
    db.reaches("CanaryUpscale");
    wait_until("a pod is broken", || db.pods().starts_with("!never-ready"));
    db.update("v2");
    db.ends("Done", "v2");

    db.update_and(NEVER_READY, &[("replicas", json!(4))]);
    wait_until("a pod is broken", || db.pods().contains("!never-ready"));
    db.update("v3");
    db.ends("Done", "v3");
}

fn a_missed_canary_deadline_freezes_until_a_new_template(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::quarks(policy, 3));
    db.hold(2);
    db.update("v2");
    db.runs("v1 v1 !v2");
    db.annotate(&quarks("canary-watch-time-ms"), "2000");
    db.reaches("Failed");
    db.release(2);
    db.runs("v1 v1 v2");
    stays_untouched(&site, &db);
    assert_eq!(db.stage(), "Failed 2");
    site.run("wait db").exits(4);

    db.annotate(&quarks("canary-watch-time-ms"), "");
    db.update("v3");
    db.ends("Done", "v3");
}

fn a_missed_update_deadline_fails_a_scale_up_or_a_rollout(policy: Policy) {
    let site = Site::new();
    let spec = Spec::quarks(policy, 3).annotated(&quarks("update-watch-time-ms"), A_DAY_MS);
    let starting = site.create(spec.clone().named("starting").at(NEVER_READY));
    starting.reaches("CanaryUpscale");
    backdate(&starting);
    starting.reaches("Failed");

    let malformed = site.create(spec.clone().named("malformed").at(NEVER_READY));
    malformed.reaches("CanaryUpscale");
    malformed.annotate(&quarks("update-watch-time-ms"), "soon");
    malformed.reaches("Failed");

    let db = site.settled(spec);
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2 v2");
    assert_eq!(db.stage(), "Rollout 1");
    backdate(&db);
    assert_eq!(db.reaches("Failed").partition, Some(1));
}

fn deadlines_mean_nothing_once_it_is_done(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::quarks(policy, 2));
    site.let_controllers_work();
    let writes = db.writes().len();
    db.annotate(&quarks("canary-watch-time-ms"), "1");
    db.annotate(&quarks("update-watch-time-ms"), "1");
    backdate(&db);
    site.let_controllers_work();
    assert_eq!((db.stage(), db.writes().len()), (format!("Done {PARKED}"), writes));
}

fn a_ready_canary_that_is_seen_late_passes(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::quarks(policy, 2).annotated(&quarks("canary-watch-time-ms"), A_DAY_MS));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2");
    site.kill();
    db.release(1);
    backdate(&db);
    db.runs("v1 v2");
    site.start();
    db.ends("Done", "v2");
}

fn the_next_pod_is_deleted_if_unready_but_only_after_the_write(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::quarks(policy, 3));
    db.hold(1);
    db.update("v2");
    db.runs("v1 !v2 v2");
    db.make(0, Health::Unready);
    db.runs("!v1 !v2 v2");
    stays_untouched(&site, &db);

    let rules = site.forbid("patch");
    db.release(1);
    wait_until("two writes have failed", || site.refusals().len() >= 2);
    assert_eq!((db.partition(), db.deleted()), (Some(1), vec![]));
    site.set_rules(&rules);
    db.ends("Done", "v2");
    if policy == Policy::OrderedReady {
        assert_eq!(db.deleted(), ["db-0=v1"]);
    }
}

fn a_pending_pod_is_deleted_and_an_absent_one_is_no_obstacle(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::quarks(policy, 2));
    db.hold(1);
    site.api.delete(&db.pod_path(1));
    wait_until("its successor is pending", || db.past().started() == ["db-1=v1"]);
    site.record.lock().unwrap().held.clear();
    db.update("v2");
    db.ends("Done", "v2");
    if policy == Policy::Parallel {
        return;
    }
    assert_eq!(db.deleted(), ["db-1=v1"]);

    // `OrderedReady` does not create pod 1 again while pod 0 is unready.
    db.make(0, Health::Unready);
    db.is("short of a pod", |set| set["status"]["readyReplicas"] == 1);
    site.api.delete(&db.pod_path(1));
    db.runs("!v2");
    db.update("v3");
    db.comes_to("under way", |stage| stage.state != "Done");
    site.let_controllers_work();
    db.make(0, Health::Ready);
    db.ends("Done", "v3");
}

fn no_pods_and_no_partition_are_done(policy: Policy) {
    let site = Site::new();
    for (name, replicas, strategy) in
        [("empty", 0, Value::Null), ("bare", 2, json!({"type": "RollingUpdate"}))]
    {
        let db = site.settled(Spec::quarks(policy, replicas).named(name).field("updateStrategy", strategy));
        db.update("v2");
        db.ends("Done", "v2");
    }
}
