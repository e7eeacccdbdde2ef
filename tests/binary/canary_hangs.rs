//! A canary that stays healthy and answers no request.

use model::api::Verdict;
use serde_json::json;

use crate::harness::paced::CONNECTIONS;
use crate::harness::{Paced, Sandbox, Service};

/// Each client waits for its answer, so all are soon stuck on the canary and no more requests come.
#[test]
fn a_canary_that_hangs_under_clients_that_wait_for_each_answer_is_rolled_back() {
    let web = |version| {
        let web = Service::web(version).ours("ready", json!({"http": "/health"}));
        web.set("deploy", json!({"replicas": 4}))
    };
    let sandbox = Sandbox::running([web("v1")]);
    let (before, load) = (sandbox.alive(), Paced::start(&sandbox, 200));
    let outcome = sandbox.up([web("v2").app("SLOW_PERCENT", 100).app("SLOW_MS", 3_600_000)]);
    outcome.exits(3).concludes("rolled back").concludes("got no answer within 10 s");
    assert_eq!(sandbox.trial().unwrap().verdict, Verdict::Worse);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1", "web.4=v1"]), before);
    load.next(100);
    let counts = load.finish();
    assert!(counts.reached("v2") == 0 && counts.failures() <= CONNECTIONS, "{counts:?}");
}
