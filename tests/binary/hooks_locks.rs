//! The node's lock, and hooks that call the command line while they hold it.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Running, Sandbox, Service, wait_until};

fn locking(name: &str) -> Service {
    Service::server(name, "v1").hooks(&["install", "backup"]).ours("hooks.lock", "node")
}

fn waits_for_lock(slot: &Value) -> bool {
    slot["activity"] == "waiting"
        && slot["reason"].as_str().is_some_and(|reason| reason.contains("node's lock"))
}

/// An action of `db` holds the lock until `backup` is released.
fn locked() -> (Sandbox, Running) {
    let sandbox = Sandbox::running([locking("db")]);
    sandbox.hold("backup");
    let action = sandbox.start("action db backup");
    sandbox.nth_run("backup", 1);
    (sandbox, action)
}

#[test]
fn slots_run_their_hooks_side_by_side_unless_they_ask_for_the_node() {
    let sandbox = Sandbox::new();
    sandbox.hold("install");
    sandbox.define([Service::web("v1").hook("install").replicas(3)]);
    let up = sandbox.start("up");
    sandbox.nth_run("install", 3);
    sandbox.release("install");
    up.finish().exits(0);

    let sandbox = Sandbox::new();
    sandbox.hold("install");
    sandbox.define([locking("api").replicas(2), locking("db").replicas(2)]);
    let up = sandbox.start("up");
    let first = sandbox.nth_run("install", 1);
    let holder = format!("{}.{}", first.seen["ROLLWRIGHT_SERVICE"], first.slot);
    for kill in [false, true] {
        if kill {
            sandbox.kill_daemon();
        }
        for name in ["api.1", "api.2", "db.1", "db.2"].into_iter().filter(|name| *name != holder) {
            let names_holder =
                |slot: &Value| waits_for_lock(slot) && slot["reason"].to_string().contains(&holder);
            sandbox.slot_that(name, "waits for the holder", names_holder);
        }
    }
    sandbox.release("install");
    up.finish().exits(0);
    assert_eq!(Vec::from_iter(sandbox.all_runs().iter().map(|run| run.alone_on_node)), [true; 4]);
}

#[test]
fn a_wait_for_the_lock_spends_neither_the_ready_deadline_nor_the_timeout() {
    let (sandbox, action) = locked();
    sandbox.define([locking("db"), locking("api").ours("ready_deadline", "5s").ours("hooks.timeout", "5s")]);
    let mut up = sandbox.start("up");
    sandbox.slot_that("api.1", "waits for the lock", waits_for_lock);
    let both_over = Instant::now() + Duration::from_secs(6);
    wait_until("both periods are over", || Instant::now() > both_over);
    assert!(up.is_running() && waits_for_lock(&sandbox.slot("api.1")));
    sandbox.run("status").exits(0).says("node's lock");
    sandbox.release("backup");
    action.finish().exits(0);
    up.finish().exits(0);
}

#[test]
fn a_wait_for_the_lock_ends_when_its_slot_is_no_longer_wanted() {
    let (sandbox, action) = locked();
    let scale = sandbox.start("scale db=2");
    sandbox.slot_that("db.2", "waits for the lock", waits_for_lock);
    sandbox.run("abort").exits(0);
    scale.finish().exits(6);
    sandbox.run("scale db=1").exits(0);
    sandbox.release("backup");
    action.finish().exits(0);
    sandbox.run("events").exits(0).never_says("failed");
    assert_eq!(sandbox.runs("install").len(), 1);
}

#[test]
fn a_hook_calls_the_command_line_alike_in_a_first_deploy_and_in_an_update() {
    let calls = [
        ("status", 0),
        ("history", 0),
        ("logs", 0),
        ("resolved web", 0),
        ("wait", 2),
        ("action web backup", 2),
    ];
    for name in ["pre_start", "post_start"] {
        let sandbox = Sandbox::new();
        sandbox.steer(&format!("call.{name}"), &calls.map(|(line, _)| line).join("\n"));
        for version in ["v1", "v2"] {
            sandbox.up([Service::web(version).hooks(&[name, "backup"]).ours("hooks.lock", "node")]).exits(0);
        }
        let once = calls.map(|(line, code)| format!("{line}: {code}"));
        assert_eq!(sandbox.recorded("called"), [once.clone(), once].concat(), "from {name}");
        assert_eq!(sandbox.runs("backup"), []);
    }
}

#[test]
fn an_action_can_restart_its_own_service_and_run_an_action_of_another() {
    let web = Service::web("v1").hook("rotate");
    let sandbox = Sandbox::running([web, Service::server("db", "v1").hook("backup")]);
    sandbox.steer("call.rotate", "action db backup\nrestart web");
    sandbox.run("action web rotate").exits(0).says("backup of v1 is at work");
    assert_eq!(sandbox.recorded("called"), ["action db backup: 0", "restart web: 0"]);
    sandbox.run("wait").exits(0);
    assert_eq!(sandbox.starts_after(2), ["web.1=v1"]);
}
