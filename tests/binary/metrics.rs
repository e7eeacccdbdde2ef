//! What the metrics say. `prometheus` has a real server read them.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::scrape::Scrape;
use crate::harness::{Connection, Machine, Port, Sandbox, Service, get, process, wait_for};

const REFERENCE: &str = include_str!("../../docs/reference/metrics.md");

/// Each metric's type and labels.
type Shapes<'a> = BTreeMap<&'a str, (&'a str, BTreeSet<&'a str>)>;

fn documented() -> Shapes<'static> {
    let rows = REFERENCE.lines().filter_map(|line| line.strip_prefix("| `rollwright_"));
    let shape = |row: &'static str| {
        let [name, kind, labels, ..] = Vec::from_iter(row.split('|').map(str::trim))[..] else {
            panic!("{row}")
        };
        (name.trim_end_matches('`'), (kind, labels.split(", ").filter(|label| !label.is_empty()).collect()))
    };
    rows.map(shape).collect()
}

fn served(scrape: &Scrape) -> Shapes<'_> {
    let types = scrape.0.lines().filter_map(|line| line.strip_prefix("# TYPE rollwright_")?.split_once(' '));
    let labels = |name: &str, kind| {
        let name = if kind == "histogram" { format!("{name}_sum") } else { name.to_owned() };
        scrape
            .series()
            .filter(|series| series.name == name)
            .flat_map(|series| series.labels.into_keys())
            .collect()
    };
    types.map(|(name, kind)| (name, (kind, labels(name, kind)))).collect()
}

#[test]
fn the_metrics_follow_a_stack_from_up_to_down_and_are_those_of_the_manual() {
    let sandbox = Sandbox::new();
    let metrics = sandbox.expose();
    let web = |version| Service::web(version).replicas(2).set("deploy.restart_policy.delay", "10ms");
    sandbox.up([web("v1")]).exits(0);
    metrics.scrape().has(&[
        ("stack_revision stack=shop", 1),
        ("rollout_state state=succeeded", 1),
        ("rollout_state", 1),
        ("rollouts_total kind=update outcome=succeeded", 1),
        ("slots_wanted service=web", 2),
        ("slots_ready revision=1", 2),
        ("slots_missing", 0),
        ("instance_restarts_total", 0),
        ("proxy_requests_total stack=shop service=web revision=1", 0),
        ("leader", 1),
        ("daemon_problems", 0),
    ]);

    sandbox.started("web.1=v1").exit(7);
    metrics
        .scrape_that("the slot is back", |now| {
            (now.sum("instance_restarts_total"), now.sum("slots_ready")) == (Some(1.0), Some(2.0))
        })
        .has(&[("instance_ends_total reason=exited", 1), ("instance_ends_total", 1)]);

    sandbox.up([web("v2").app("EXIT", 3).slow_to_restart()]).exits(3);
    metrics.scrape().has(&[
        ("rollout_state state=rolled_back", 1),
        ("rollouts_total outcome=rolled_back", 1),
        ("rollout_duration_seconds_count", 2),
        ("slot_failures_total", 1),
        ("instance_ends_total reason=exited", 2),
        ("stack_revision", 1),
    ]);

    // Nothing listens there, so its deliveries stay pending.
    let receiver = Port::reserve();
    sandbox.run(&format!("webhook add chat http://127.0.0.1:{}/s3cret", receiver.number)).exits(0);
    sandbox.up([web("v3").steps(json!([{"slots": 1, "traffic": "25%", "hold": true}]))]).exits(5);
    let held = metrics
        .scrape_that("a delivery has failed", |now| now.sum("webhook_failed_attempts_total") > Some(0.0));
    held.has(&[("rollout_held", 1), ("canary_step", 1), ("slots_ready revision=3", 1), ("slots_ready", 2)]);
    held.has(&[
        ("canary_verdict verdict=not_enough_evidence", 1),
        ("webhook_delivered_total webhook=chat", 0),
    ]);
    assert_eq!(held.sum("canary_traffic_ratio"), Some(0.25));
    assert!(held.sum("webhook_pending") > Some(0.0) && !held.0.contains("s3cret"));
    assert_eq!(served(&held), documented());

    sandbox.run("promote").exits(0);
    let promoted = metrics.scrape();
    promoted.has(&[("canary_steps_total result=promoted", 1), ("instance_ends_total reason=stopped", 2)]);
    assert_eq!((promoted.sum("canary_step"), promoted.sum("slots_ready revision=1")), (None, None));

    // The next daemon counts from zero, and the proxy goes on.
    assert_eq!(sandbox.get("/"), "v3");
    sandbox.run("daemon stop").exits(0);
    sandbox.run("daemon start").exits(0);
    metrics.scrape().has(&[
        ("rollouts_total", 0),
        ("instance_ends_total", 0),
        ("instance_restarts_total", 0),
        ("proxy_requests_total revision=3 code=2xx", 1),
    ]);

    sandbox.run("stop web --slots 2").exits(0);
    metrics.scrape().has(&[("slots_wanted", 2), ("slots_ready", 1), ("slots_missing", 0)]);
    sandbox.run("down").exits(0);
    metrics.scrape_that("the stack's series are gone", |now| !now.0.contains("shop"));
}

#[test]
fn a_retiring_proxy_keeps_its_own_series_and_frozen_helpers_hang_no_scrape() {
    let sandbox = Sandbox::running([Service::web("v1").slow_to_restart()]);
    let metrics = sandbox.expose();
    let old = sandbox.daemon().helper_pids[1];
    let mut socket = Connection::websocket(sandbox.port());
    let next = sandbox.copy(&sandbox.binary, "next");
    sandbox.run(&format!("daemon upgrade --binary {}", next.display())).exits(0);
    let new = *sandbox.daemon().helper_pids[1..].iter().find(|pid| **pid != old).unwrap();
    assert_eq!((sandbox.get("/").as_str(), socket.echo("hi").unwrap().as_str()), ("v1", "hi"));
    let (of_old, of_new) =
        (format!("proxy_requests_total pid={old}"), format!("proxy_requests_total pid={new}"));
    metrics.scrape().has(&[(&format!("{of_old} code=1xx"), 1), (&of_new, 1), ("proxy_requests_total", 2)]);

    let supervisor = sandbox.daemon().helper_pids[0];
    assert!(process::signal(old, Signal::STOP) && process::signal(supervisor, Signal::STOP));
    let partial = wait_for("only the frozen proxy is left out", || {
        Some(metrics.scrape_as_it_is()).filter(|now| {
            now.sum(&of_old).is_none() && now.sum(&of_new).is_some() && now.sum("slots_ready").is_some()
        })
    });
    process::signal(old, Signal::CONT);
    process::signal(supervisor, Signal::CONT);
    partial.has(&[("source_up source=proxy", 0), ("source_up source=supervisor", 0)]);
    partial.has(&[("source_up source=manager", 1), (&of_new, 1)]);
    drop(socket);
    metrics.scrape_that("the old proxy is gone", |now| now.sum(&of_old).is_none()).has(&[(&of_new, 1)]);

    sandbox.started("web.1=v1").exit(1);
    metrics
        .scrape_that("the slot is missed", |now| now.sum("slots_missing") == Some(1.0))
        .has(&[("slots_ready", 0)]);
}

#[test]
fn in_a_cluster_only_the_leader_has_the_stacks() {
    let (a, b) = (Machine::new(), Machine::new());
    b.join("b", &a, &a.init()).exits(0);
    let (of_a, of_b) = (a.expose(), b.expose());
    a.up([Service::worker("work", "v1").replicas(2)]).exits(0);
    of_a.scrape().has(&[("leader", 1), ("slots_ready", 2), ("node_state state=ready", 2)]);
    let agents = of_b.scrape();
    agents.has(&[("leader", 0), ("has_leader", 1)]);
    assert!(!agents.0.contains("shop") && !agents.0.contains("node_state"), "{}", agents.0);

    b.run("daemon stop").exits(0);
    of_a.scrape_that("b is silent", |now| now.sum("node_state node=b state=silent") == Some(1.0))
        .has(&[("slots_ready", 1), ("slots_missing", 1)]);
    a.run("daemon stop").exits(0);
    b.run("daemon start").exits(0);
    of_b.scrape().has(&[("has_leader", 0), ("daemon_problems", 1)]);
    assert!(get(of_b.0.number, "/metrics").contains("rollwright_build_info{version="));
}
