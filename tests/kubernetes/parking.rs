//! The partition of an idle set: parking it, losing it, and giving it back.

use serde_json::{Value, json};

use crate::harness::{CRASH_LOOPING, Health, NEVER_READY, PARKED, Policy, Site, Spec, under_both_policies};

under_both_policies!(
    a_change_waits_for_the_canary_while_the_controller_is_down,
    a_write_that_resets_the_partition_is_reported_and_taken_over,
);

fn a_change_waits_for_the_canary_while_the_controller_is_down(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 3));
    db.update("v2");
    db.ends("Done", "v2");
    db.mark();
    site.kill();
    db.update_and(CRASH_LOOPING, &[("replicas", json!(4))]);
    db.is_observed();
    db.runs("v2 v2 v2 v2");
    site.start();
    db.ends("RolledBack", "v2");
    assert_eq!(db.past().started(), ["db-3=v2", "db-3=crash-looping", "db-3=v2"]);
}

fn a_write_that_resets_the_partition_is_reported_and_taken_over(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4));
    site.kill();
    db.hold(2);
    db.update_and("v2", &[("updateStrategy/rollingUpdate/partition", json!(0))]);
    db.runs("v1 v1 !v2 v2");
    site.start();
    db.warns("partition");
    assert!(db.partition() >= Some(2), "{:?}", db.partition());
    site.record.lock().unwrap().held.clear();
    db.make(2, Health::CrashLooping);
    db.ends("RolledBack", "v1");
    assert_eq!(db.past().started(), ["db-3=v2", "db-2=v2", "db-2=v1", "db-3=v1"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_idle_set_whose_partition_is_reset_is_parked_again() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    db.patch(json!({"spec": {"updateStrategy": null}}));
    db.ends("Done", "v1");
    assert_eq!(db.past().started(), [""; 0]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn nothing_is_written_to_an_idle_set_or_to_one_that_has_not_opted_in() {
    let site = Site::new();
    let plain = site.create(Spec::plain(Policy::OrderedReady, 1).named("plain"));
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    site.let_controllers_work();
    let writes = db.writes();
    for write in &writes {
        assert!(write["requestObject"].to_string().contains("resourceVersion"), "{write}");
    }
    assert!(!writes.is_empty());

    plain.update("v2");
    db.annotate("example.com/note", "hello");
    db.make(1, Health::Unready);
    site.let_controllers_work();
    db.make(1, Health::Ready);
    site.kill();
    site.start();
    site.let_controllers_work();
    assert_eq!(db.writes().len(), writes.len());
    assert_eq!(plain.writes().len(), 0);
    assert_eq!(db.deleted(), [""; 0]);
}

fn partitioned(name: &str, partition: i64) -> Spec {
    let strategy = json!({"rollingUpdate": {"partition": partition}});
    Spec::new(Policy::OrderedReady, 3).named(name).field("updateStrategy", strategy)
}

#[test]
#[ignore = "needs Kubernetes"]
fn opting_out_gives_the_partition_back_also_during_a_rollout() {
    let site = Site::new();
    let idle = site.settled(partitioned("idle", 2));
    idle.annotate("rollwright/enabled", Value::Null);
    idle.is("given back", |set| set["spec"]["updateStrategy"]["rollingUpdate"]["partition"] == 2);
    assert_eq!(idle.annotation("rollwright/state") + &idle.annotation("rollwright/progress"), "");

    let db = site.settled(partitioned("db", 0).holding());
    db.update("v2");
    db.reaches("Paused");
    db.annotate("rollwright/enabled", "false");
    db.runs("v2 v2 v2");
    assert_eq!(db.partition(), Some(0));
}

#[test]
#[ignore = "needs Kubernetes"]
fn release_gives_partitions_back_with_no_controller() {
    let site = Site::new();
    let sets =
        [("a", 0), ("b", 1), ("c", 2)].map(|(name, partition)| site.settled(partitioned(name, partition)));
    let partitions = || sets.each_ref().map(|set| set.partition().unwrap());
    site.kill();
    site.run("release b").exits(0);
    assert_eq!(partitions(), [PARKED, 1, PARKED]);
    site.run("release --all").exits(0);
    assert_eq!(partitions(), [0, 1, 2]);
    site.start();
    sets[0].update(NEVER_READY);
    site.let_controllers_work();
    assert_eq!(partitions(), [0, 1, 2]);
}
