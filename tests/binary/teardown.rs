//! Nothing is left behind, whoever runs it.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{
    FOR_EVER, Load, Running, Sandbox, Service, Setup, is_free, process, wait_for, wait_until,
};

fn stubborn(version: &str) -> Service {
    Service::web(version).app("GRANDCHILD", 1).app("IGNORE_TERM", 1).set("stop_grace_period", "300ms")
}

#[track_caller]
fn grandchildren(sandbox: &Sandbox, count: usize) -> Vec<u32> {
    let recorded = || Some(sandbox.recorded("grandchild")).filter(|pids| pids.len() >= count);
    wait_for("the grandchildren have started", recorded).iter().map(|pid| pid.parse().unwrap()).collect()
}

#[track_caller]
fn nothing_remains_after_down_and_stop(sandbox: &Sandbox, grandchildren: &[u32]) {
    let instances = sandbox.alive();
    sandbox.run("down").exits(0).says("removed shop");
    assert_eq!(sandbox.alive(), []);
    assert_eq!(grandchildren.iter().find(|&&pid| process::is_alive(pid)), None);
    assert!(is_free(sandbox.port()));
    assert!(instances.iter().all(|instance| !process::is_alive(instance.pid)));
    sandbox.run("daemon stop").exits(0);
    assert_eq!(sandbox.processes(), [0; 0]);
}

#[test]
fn down_and_stop_leave_no_process_and_no_port_even_of_an_app_that_resists() {
    let sandbox = Sandbox::running([stubborn("v1").replicas(2)]);
    let grandchildren = grandchildren(&sandbox, 2);
    for &pid in &grandchildren {
        assert_eq!(process::field(pid, "NSsid"), Some(pid.to_string()), "it leads a session of its own");
    }
    nothing_remains_after_down_and_stop(&sandbox, &grandchildren);
}

#[test]
fn an_instance_s_grandchild_ends_with_it_and_its_neighbour_s_does_not() {
    let api = Service::server("api", "v1").app("GRANDCHILD", 1);
    let sandbox = Sandbox::running([api.clone()]);
    let neighbour = grandchildren(&sandbox, 1)[0];
    sandbox.up([api.clone(), stubborn("v1")]).exits(0);
    let replaced = grandchildren(&sandbox, 2)[1];
    sandbox.up([api, stubborn("v2")]).exits(0);
    let crashed = grandchildren(&sandbox, 3)[2];
    wait_until("the replaced instance's grandchild is gone", || !process::is_alive(replaced));
    sandbox.started("web.1=v2").exit(1);
    wait_until("the crashed instance's grandchild is gone", || !process::is_alive(crashed));
    assert!(process::is_alive(neighbour));
}

#[test]
fn an_app_that_ignores_the_signal_gets_its_whole_grace_period() {
    let sandbox = Sandbox::running([stubborn("v1").set("stop_grace_period", "1s")]);
    let began = Instant::now();
    sandbox.run("down").exits(0);
    assert!(began.elapsed() >= Duration::from_secs(1), "killed after {:?}", began.elapsed());
}

#[test]
fn stop_signal_is_the_one_that_is_sent() {
    let web = Service::web("v1").app("IGNORE_TERM", 1).set("stop_grace_period", FOR_EVER);
    let sandbox = Sandbox::running([web.set("stop_signal", "SIGINT")]);
    sandbox.run("down").exits(0);
    assert_eq!(sandbox.alive(), []);
}

#[test]
fn down_works_with_a_stopped_daemon_and_can_be_repeated() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.run("daemon stop").exits(0);
    let removed = || sandbox.run("down --format json").exits(0).json::<Value>();
    assert_eq!(removed(), json!({"stack": "shop", "removed": true, "one_offs": [], "warnings": []}));
    assert_eq!(removed(), json!({"stack": "shop", "removed": false, "one_offs": [], "warnings": []}));
    assert_eq!(sandbox.alive(), []);
    sandbox.run("status").exits(2);
    sandbox.run("up").exits(0);
    assert_eq!(sandbox.get("/"), "v1");
}

#[test]
fn all_of_it_works_for_a_user_who_is_not_root() {
    let sandbox = Sandbox::with(Setup { unprivileged: true, ..Setup::default() });
    sandbox.up([stubborn("v1").ours("data", true)]).exits(0);
    for pid in sandbox.processes() {
        assert_ne!(process::field(pid, "Uid").as_deref(), Some("0"), "{}", process::command_line(pid));
    }
    let load = Load::start(&sandbox);
    sandbox.define([stubborn("v2")]);
    for up in [sandbox.start("up"), sandbox.start("up")] {
        up.finish().exits(0);
    }
    sandbox.up([Service::web("v3").app("EXIT", 7)]).exits(3).says("v3 is leaving");
    let before = sandbox.settles_on(&["web.1=v2"]);
    let daemon = sandbox.daemon();
    for pid in [daemon.pid, daemon.helper_pids[0]] {
        process::kill(pid);
        sandbox.daemon_that("it is back", |now| {
            now.helper_pids.len() >= 2 && now.pid != pid && now.helper_pids[0] != pid
        });
    }
    sandbox.run("daemon upgrade").exits(0);
    assert_eq!(sandbox.alive(), before);
    sandbox.run("rollback").exits(0);
    assert_eq!(sandbox.get("/"), "v1");
    load.finish();
    nothing_remains_after_down_and_stop(&sandbox, &grandchildren(&sandbox, 3));
}

#[test]
fn the_demo_counts_its_requests_and_cleans_up() {
    let sandbox = Sandbox::with(Setup { unprivileged: true, ..Setup::default() });
    let demo = Running::start(sandbox.command(&["demo", "--format=json"]).env("PATH", ""));
    let outcome = demo.finish();
    let counts: Value = outcome.exits(0).says("rolled back").json();
    let answered =
        |version: &str| ["get", "post"].map(|method| counts["answered"][version][method].as_u64().unwrap());
    let answered = [answered("v1"), answered("v2")].concat();
    assert!(answered.iter().all(|&count| count > 0), "{counts}");
    // Only the version that answers 500 fails any: at most 20, and one in flight for each of the 4 clients.
    let errors = counts["answered"]["v4"]["errors"].as_u64().unwrap();
    assert!((1..=24).contains(&errors), "{counts}");
    let requests = answered.iter().sum::<u64>() + errors;
    assert_eq!((&counts["requests"], &counts["failed"]), (&json!(requests), &json!(errors)));
    assert_demo_is_gone(&sandbox);
}

#[test]
fn an_interrupted_demo_cleans_up_too() {
    let sandbox = Sandbox::new();
    let demo = sandbox.start("demo");
    demo.wait_for_output("Roll out v2");
    demo.interrupt();
    demo.finish().exits(1).says("Cleaned up");
    assert_demo_is_gone(&sandbox);
}

#[track_caller]
fn assert_demo_is_gone(sandbox: &Sandbox) {
    assert_eq!(sandbox.processes(), [0; 0]);
    assert!(!sandbox.data.root().exists());
    for folder in [&sandbox.temporary(), &sandbox.home(), &sandbox.project] {
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0, "in {}", folder.display());
    }
}
