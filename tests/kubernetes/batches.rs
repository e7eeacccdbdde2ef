//! Several pods at a time, which takes the feature gate `MaxUnavailableStatefulSet`.

use serde_json::{Value, json};

use crate::harness::{Policy, Site, Spec, under_both_policies};

under_both_policies!(
    five_of_twenty_update_at_once_and_never_six,
    the_sets_own_limit_is_honoured,
    without_the_gate_it_is_refused_by_name,
);

fn five_of_twenty_update_at_once_and_never_six(policy: Policy) {
    let site = Site::gated();
    let db = site.settled(Spec::new(policy, 20).with("max-unavailable", "25%"));
    (14..19).for_each(|ordinal| db.hold(ordinal));
    db.update("v2");
    // `OrderedReady` deletes the five together, but creates each only when the one before is ready.
    let batch = if policy == Policy::Parallel { "!v2 ".repeat(5) } else { "!v2 ".to_owned() };
    db.runs(&format!("{}{batch}v2", "v1 ".repeat(14)));
    site.let_controllers_work();
    site.record.lock().unwrap().held.clear();
    (14..if policy == Policy::Parallel { 19 } else { 15 }).for_each(|ordinal| db.release(ordinal));
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 5);
    assert_eq!(db.past().started().len(), 20);
}

fn the_sets_own_limit_is_honoured(policy: Policy) {
    let site = Site::gated();
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 2}});
    let db = site.settled(Spec::new(policy, 5).field("updateStrategy", strategy));
    db.hold(2);
    db.hold(3);
    db.update("v2");
    db.runs(if policy == Policy::Parallel { "v1 v1 !v2 !v2 v2" } else { "v1 v1 !v2 v2" });
    site.record.lock().unwrap().held.clear();
    (2..if policy == Policy::Parallel { 4 } else { 3 }).for_each(|ordinal| db.release(ordinal));
    db.ends("Done", "v2");
    assert_eq!(db.past().most_down(), 2);
    assert_eq!(db.get()["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"], 2);
}

fn without_the_gate_it_is_refused_by_name(policy: Policy) {
    let site = Site::new();
    let db = site.settled(Spec::new(policy, 4));
    db.annotate("rollwright/max-unavailable", "2");
    db.update("v2");
    let reason = db.reaches("Paused").reason;
    assert!(reason.contains("MaxUnavailableStatefulSet"), "{reason}");
    db.warns("MaxUnavailableStatefulSet");
    site.let_controllers_work();
    let writes = db.writes().len();
    site.let_controllers_work();
    assert_eq!((db.writes().len(), db.pods().as_str()), (writes, "v1 v1 v1 v1"));
    db.annotate("rollwright/max-unavailable", Value::Null);
    db.ends("Done", "v2");
}
