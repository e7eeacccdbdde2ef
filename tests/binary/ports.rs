//! Published ports: chosen, moved, and held by an instance itself.

use model::api::Plan;
use model::policy::Order;
use serde_json::json;

use crate::harness::{Load, Port, Sandbox, Service, get, is_free, wait_until};

#[test]
fn a_random_port_is_chosen_once_and_kept() {
    let web = |version| [Service::web(version).set("ports", ["127.0.0.1::8080"])];
    let sandbox = Sandbox::running(web("v1"));
    let published = || sandbox.status().services[0].ports[0].published;
    let port = published();
    sandbox.run("status").exits(0).says(&format!("127.0.0.1:{port}"));
    sandbox.run("plan --exit-code").exits(0);
    sandbox.define(web("v2"));
    for (command, version) in [("up", "v2"), ("rollback", "v1"), ("daemon upgrade", "v1"), ("up", "v2")] {
        sandbox.run(command).exits(0);
        assert_eq!((published(), get(port, "/").as_str()), (port, version), "after {command}");
    }
}

#[test]
fn a_port_that_moves_is_let_go_only_if_the_rollout_succeeds() {
    let (sandbox, other) = (Sandbox::running([Service::web("v1")]), Port::reserve());
    let moved = |version| Service::web(version).set("ports", [format!("127.0.0.1:{}:8080", other.number)]);
    let load = Load::start(&sandbox);
    sandbox.up([moved("v2").app("EXIT", 7)]).exits(3);
    load.finish();
    wait_until("the new port is let go", || is_free(other.number));
    sandbox.up([moved("v3")]).exits(0);
    assert_eq!(get(other.number, "/"), "v3");
    wait_until("the old port is let go", || is_free(sandbox.port()));
}

#[test]
fn requests_are_spread_over_the_replicas() {
    let web = Service::web("v1").replicas(3).app("VERSION@2", "second").app("VERSION@3", "third");
    let sandbox = Sandbox::running([web]);
    let mut seen = std::collections::BTreeSet::new();
    wait_until("each replica has answered", || seen.insert(sandbox.get("/")) && seen.len() == 3);
}

#[test]
fn a_host_mode_port_announces_stop_first_and_refuses_start_first() {
    let port = json!([{"target": 8080, "published": "${WEB_PORT}", "host_ip": "127.0.0.1", "mode": "host"}]);
    let web = |version| Service::web(version).set("ports", port.clone());
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    assert_eq!(before[0].port, Some(sandbox.port()));

    sandbox.define([web("v2").update("order", "start-first")]);
    for verb in ["plan", "up"] {
        sandbox.run(verb).exits(2).says("start-first").says("host-mode").says("compose.yaml:");
    }
    sandbox.up([web("v2").replicas(2)]).exits(2).says("host-mode");
    assert_eq!(sandbox.alive(), before);

    sandbox.define([web("v2")]);
    let plan: Plan = sandbox.run("plan --format json").exits(0).json();
    assert_eq!(plan.services[0].order, Order::StopFirst);
    assert!(plan.services[0].order_reason.contains("host-mode"), "{plan:?}");
    sandbox.run("up").exits(0).says("bypasses the proxy");
    assert!(sandbox.started("web.1=v2").alone);
    assert_eq!(sandbox.get("/"), "v2");
}
