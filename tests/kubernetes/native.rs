//! What Kubernetes does without Rollwright, which the other tests rely on.

use crate::harness::{CRASH_LOOPING, Policy, Site, Spec};

#[test]
#[ignore = "needs Kubernetes"]
fn kubernetes_rolls_a_pod_at_a_time_and_keeps_a_broken_one_after_a_revert() {
    let site = Site::bare();
    let db = site.create(Spec::plain(Policy::OrderedReady, 3));
    db.runs("v1 v1 v1");
    db.mark();
    db.update("v2");
    db.ends("", "v2");
    assert_eq!(db.past().started(), ["db-2=v2", "db-1=v2", "db-0=v2"]);
    assert_eq!(db.past().most_down(), 1);

    db.update(CRASH_LOOPING);
    db.runs("v2 v2 !crash-looping");
    db.update("v2");
    db.is_observed();
    assert_eq!(db.pods(), "v2 v2 !crash-looping");
    site.api.delete(&db.pod_path(2));
    db.runs("v2 v2 v2");
}
