//! `diff`.

use model::RevisionNumber;
use serde_json::{Value, json};

use crate::harness::{Sandbox, Service};

#[test]
fn any_two_kept_revisions_are_compared_without_their_values() {
    let web = |version, password: &str| Service::web(version).set("environment.PASSWORD", password);
    let sandbox = Sandbox::running([web("v1", "hunter1"), Service::worker("old", "v1")]);
    sandbox.run("diff").exits(0).concludes("shop keeps no revision before 1");
    assert_eq!(sandbox.history().rollback_to, None);
    sandbox.up([web("v1", "hunter2"), Service::worker("old", "v1")]).exits(0);
    sandbox.define([web("v2", "hunter2").replicas(2), Service::worker("new", "v1")]);
    sandbox.run("up --remove-orphans").exits(0);
    assert_eq!(sandbox.history().rollback_to, Some(RevisionNumber(2)));

    let latest = "shop: from revision 2 to 3\nnew: added\nold: removed\nweb: changed\n  bundle changed\n  replicas: 1 to 2\n";
    assert_eq!(sandbox.run("diff").exits(0).stdout, latest);
    sandbox.run("diff 1").exits(0).says("1 to 3").says("environment: PASSWORD changed").never_says("hunter");
    sandbox.run("diff 3 1").exits(0).says("new: removed").says("replicas: 2 to 1");
    sandbox.run("diff 2 2").exits(0).concludes("are the same");
    let services =
        json!([{"name": "web", "change": "changed", "differences": ["environment: PASSWORD changed"]}]);
    assert_eq!(
        sandbox.run("diff 1 2 --format json").exits(0).json::<Value>(),
        json!({"stack": "shop", "from": 1, "to": 2, "services": services, "differences": []})
    );
    sandbox.run("diff 1 4").exits(2).says("shop has no revision 4").says("history");
    sandbox.run("diff 0").exits(2).says("revision's number");
}
