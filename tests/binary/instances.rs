//! What a process is given, how it is found ready, and when it is restarted.

use std::collections::BTreeMap;

use model::api::ServiceStatus;
use serde_json::json;

use crate::harness::{FOR_EVER, Load, Running, Sandbox, Service};

#[track_caller]
fn has_given_up(sandbox: &Sandbox) -> ServiceStatus {
    sandbox.watch("it is not restarted", |mut status| {
        status
            .services
            .pop()
            .filter(|service| service.notes.iter().any(|note| note.contains("not restarted")))
    })
}

#[test]
fn a_process_gets_its_own_environment_and_a_minimal_base() {
    let web = Service::web("v1")
        .set("expose", ["9090"])
        .set("environment.GREETING", "two words; $$(not run) \"é\"");
    let sandbox = Sandbox::new();
    sandbox
        .define([web.set("command", ["${APP}", "${CONTROL}", "--port=$$PORT", "$${PORT_9090}", "$$HOME *"])]);
    Running::start(sandbox.command(&["up"]).env("SECRET_OF_THE_SHELL", "1")).finish().exits(0);

    let text = sandbox.get("/environment");
    let environment: BTreeMap<_, _> = text.lines().map(|line| line.split_once('=').unwrap()).collect();
    let port = sandbox.started("web.1=v1").port.unwrap().to_string();
    let (home, path) = (sandbox.home(), std::env::var("PATH").unwrap());
    let expected = [
        ("GREETING", "two words; $(not run) \"é\""),
        ("HOME", home.to_str().unwrap()),
        ("LANG", "C.UTF-8"),
        ("PATH", &path),
        ("PORT", &port),
        ("PORT_8080", &port),
        ("PORT_9090", environment["PORT_9090"]),
        ("ROLLWRIGHT_ADDRESS_WEB", environment["ROLLWRIGHT_ADDRESS_WEB_8080"]),
        ("ROLLWRIGHT_ADDRESS_WEB_8080", environment["ROLLWRIGHT_ADDRESS_WEB"]),
        ("ROLLWRIGHT_ADDRESS_WEB_9090", environment["ROLLWRIGHT_ADDRESS_WEB_9090"]),
        ("ROLLWRIGHT_REVISION", "1"),
        ("ROLLWRIGHT_SERVICE", "web"),
        ("ROLLWRIGHT_SLOT", "1"),
        ("ROLLWRIGHT_STACK", "shop"),
    ];
    assert_eq!(environment, expected.into());
    assert_ne!(environment["PORT_9090"], port);
    assert_eq!(sandbox.get("/arguments"), format!("--port={port}\n{}\n$HOME *", environment["PORT_9090"]));
}

#[test]
fn by_default_a_crashed_instance_is_restarted_in_its_slot() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let before = sandbox.alive();
    before[1].exit(9);
    let restarted = sandbox.instance("it is restarted", |instance| instance.ready && instance.restarts == 1);
    assert_eq!((restarted.slot.0, &sandbox.alive()[0]), (2, &before[0]));
    sandbox.run("status --all").exits(0).says("exited with code 9");
    sandbox.run("status").exits(0).never_says("exited with code 9");
}

#[test]
fn with_restart_no_a_crashed_instance_stays_down_until_the_next_up() {
    let sandbox = Sandbox::running([Service::web("v1").set("restart", "no")]);
    sandbox.started("web.1=v1").exit(9);
    assert_eq!((has_given_up(&sandbox).ready, sandbox.starts().len()), (0, 1));
    sandbox.run("up").exits(0);
    assert_eq!((sandbox.get("/").as_str(), sandbox.history().revisions.len()), ("v1", 1));
}

#[test]
fn exit_code_0_is_restarted_only_under_condition_any() {
    let web = |condition| [Service::web("v1").set("deploy.restart_policy.condition", condition)];
    let (any, on_failure) = (Sandbox::running(web("any")), Sandbox::running(web("on-failure")));
    any.started("web.1=v1").exit(0);
    on_failure.started("web.1=v1").exit(0);
    any.instance("it is restarted", |instance| instance.ready && instance.restarts == 1);
    has_given_up(&on_failure);
}

#[test]
fn restarts_wait_out_their_delay_and_max_attempts_survives_the_daemon() {
    let policy = json!({"condition": "on-failure", "delay": "300ms", "max_attempts": 2});
    let sandbox = Sandbox::running([Service::web("v1").set("deploy.restart_policy", policy)]);
    for restarts in 0..=2 {
        sandbox.instance("it runs", |instance| instance.ready && instance.restarts == restarts);
        sandbox.run("daemon stop").exits(0);
        sandbox.started("web.1=v1").exit(9);
        sandbox.run("daemon start").exits(0);
    }
    let mut instances = has_given_up(&sandbox).instances;
    instances.sort_by_key(|instance| instance.id.number);
    assert_eq!((instances.len(), sandbox.starts().len()), (3, 3));
    for pair in instances.windows(2) {
        assert!(pair[1].started_at.unwrap().since(pair[0].ended_at.unwrap()).0 >= 300, "{pair:?}");
    }
}

#[test]
fn restarts_outside_the_window_do_not_count_and_the_instance_history_is_bounded() {
    let policy = json!({"condition": "on-failure", "delay": "20ms", "max_attempts": 1, "window": "10ms"});
    let sandbox = Sandbox::running([Service::web("v1").set("deploy.restart_policy", policy)]);
    let kept = model::limits::KEPT_ENDED_INSTANCES;
    for restarts in 1..=kept as u32 + 3 {
        sandbox.started("web.1=v1").exit(9);
        sandbox.instance("it is restarted", |instance| instance.ready && instance.restarts == restarts);
    }
    sandbox.watch("old ones are dropped", |status| {
        (status.services[0].instances.len() == kept + 1).then_some(())
    });
}

#[test]
fn an_instance_gets_traffic_only_while_its_ready_check_passes() {
    let web = |version| Service::web(version).ours("ready.http", "/health");
    let sandbox = Sandbox::running([web("v1")]);
    let load = Load::start(&sandbox);
    sandbox.define([web("v2").app("SICK", 1)]);
    let up = sandbox.start("up");
    sandbox.instance("the probe's answer is shown", |instance| {
        !instance.ready && instance.probe_output.as_ref().is_some_and(|output| output.contains("503"))
    });
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1"]);
    let new = sandbox.started("web.1=v2");
    new.get("/recover");
    up.finish().exits(0);
    assert_eq!(sandbox.get("/"), "v2");

    new.get("/sicken");
    sandbox.watch("it leaves the routes", |status| (status.services[0].ready == 0).then_some(()));
    new.get("/recover");
    sandbox.watch("it is back in the routes", |status| (status.services[0].ready == 1).then_some(()));
    assert_eq!(sandbox.settles_on(&["web.1=v2"]), [new], "a ready check never restarts an instance");
}

#[test]
fn a_healthcheck_decides_readiness_and_an_unhealthy_instance_is_restarted() {
    let test = r#"test -e "${CONTROL}/well-$$PORT" || { echo not well yet; exit 1; }"#;
    let check = json!({"test": test, "interval": "100ms", "retries": 2, "start_period": FOR_EVER});
    let sandbox = Sandbox::new();
    sandbox.define([Service::web("v1").set("healthcheck", check)]);
    let up = sandbox.start("up");
    let gate = format!("well-{}", sandbox.started("web.1=v1").port.unwrap());
    sandbox.instance("the probe's output is shown", |instance| {
        !instance.ready
            && instance.probe_output.as_ref().is_some_and(|output| output.contains("not well yet"))
    });
    sandbox.open_gate(&gate);
    up.finish().exits(0);

    std::fs::remove_file(sandbox.control().join(gate)).unwrap();
    sandbox.instance("it is restarted", |instance| instance.restarts == 1);
    sandbox.run("status --all").exits(0).says("unhealthy");
}
