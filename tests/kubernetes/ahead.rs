//! The partition that runs ahead of quick pods. The crate's own tests time its stints, on a clock of their own.

use serde_json::json;

use crate::harness::{Policy, Set, Site, Spec, under_both_policies, wait_for, wait_until};

under_both_policies!(it_runs_ahead_of_quick_pods_and_comes_back_for_one_that_is_stuck);

/// A set of five whose partition went from its canary straight to 0, and whose new pod 1 is held.
///
/// On a loaded machine no pod is made within a second. So it opts in with its canary ready, and only one
/// write has to be that quick.
fn running_ahead(site: &Site, policy: Policy) -> Set<'_> {
    let mut names = (0..).map(|number| format!("db{number}"));
    wait_for("a partition runs ahead", || {
        let spec = Spec::plain(policy, 5).named(&names.next().unwrap());
        let db = site.create(spec.field("updateStrategy", json!({"rollingUpdate": {"partition": 4}})));
        db.runs("v1 v1 v1 v1 v1");
        db.mark();
        db.hold(1);
        db.update("v2");
        db.runs("v1 v1 v1 v1 v2");
        db.patch(
            json!({"metadata": {"annotations": {"rollwright/enabled": "true", "rollwright/monitor": "0s"}}}),
        );
        db.reaches("Rollout");
        let first = db.past().stages().into_iter().find(|stage| stage.starts_with("Rollout"));
        (first.unwrap() == "Rollout 0").then_some(db)
    })
}

fn it_runs_ahead_of_quick_pods_and_comes_back_for_one_that_is_stuck(policy: Policy) {
    let site = Site::new();
    let db = running_ahead(&site, policy);
    wait_until("pod 1 is stuck", || {
        // A take-back that meets its replacement has it made anew at v1, and the hold would keep it so.
        if db.pods().starts_with("v1 !v1") {
            db.make_ready_if(1, |tag| tag == "v1");
        }
        db.pods() == "v1 !v2 v2 v2 v2"
    });
    db.comes_to("taken back", |stage| stage.partition == Some(1) && stage.reason.contains("-1 to be ready"));
    site.run(&format!("pause {}", db.name)).exits(0);
    db.reaches("Paused");
    db.release(1);
    site.let_controllers_work();
    assert_eq!((db.stage().as_str(), db.pods().as_str()), ("Paused 1", "v1 v2 v2 v2 v2"));
    site.run(&format!("rollback {}", db.name)).exits(0);
    db.ends("RolledBack", "v1");

    db.update("v3");
    site.run(&format!("wait {}", db.name)).exits(0);
    assert_eq!(db.pods(), "v3 v3 v3 v3 v3");
    assert_eq!(db.past().most_down(), 1);
}
