//! `daemon set`: the metrics' listener, and the form of the logs.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use model::api::{DaemonSettings, LogFormat};
use serde_json::{Value, json};

use crate::harness::{Connection, Port, Sandbox, Service, get, is_free, process, wait_for, wait_until};

#[test]
fn the_listener_is_off_until_it_is_set_and_a_refused_change_changes_nothing() {
    let (sandbox, taken) = (Sandbox::new(), Port::reserve());
    let _holder = taken.occupy();
    let in_use = format!("daemon set --metrics 127.0.0.1:{} --log-format json", taken.number);
    sandbox.run("daemon set").exits(2).says("--metrics");
    sandbox.run("daemon set --metrics localhost").exits(2).says("such as 127.0.0.1:9464");
    sandbox.run(&in_use).exits(2).says("the port is in use");
    sandbox.wait_until_empty();

    sandbox.run("daemon start").exits(0);
    assert_eq!(sandbox.daemon().settings, DaemonSettings::default());
    let (mut api, mut answer) = (UnixStream::connect(sandbox.data.api_socket()).unwrap(), String::new());
    api.write_all(b"GET /v1/metrics HTTP/1.0\r\n\r\n").unwrap();
    api.read_to_string(&mut answer).unwrap();
    assert!(
        answer.contains("text/plain; version=0.0.4") && answer.contains("\nrollwright_leader 1\n"),
        "{answer}"
    );

    let metrics = sandbox.expose();
    let (port, before) = (metrics.0.number, sandbox.daemon().settings);
    sandbox.run("daemon status").exits(0).says(&format!("http://127.0.0.1:{port}/metrics"));
    sandbox.run(&format!("daemon set --metrics 127.0.0.1:{port}")).exits(0);
    sandbox.run(&in_use).exits(2).says("the port is in use");
    assert_eq!(sandbox.daemon().settings, before);
    let mut kept = Connection::open(port).unwrap();
    for (method, path, status) in [
        ("GET", "/metrics", 200),
        ("POST", "/metrics", 405),
        ("GET", "/v1/stacks", 404),
        ("POST", "/v1/daemon/stop", 404),
    ] {
        assert_eq!(kept.request(method, path, "").unwrap().status, status, "{method} {path}");
    }

    sandbox.run("daemon set --metrics off").exits(0).says("off");
    assert!(is_free(port));
    wait_until("its connections are closed too", || kept.request("GET", "/metrics", "").is_err());
    let picked: DaemonSettings =
        sandbox.run("daemon set --metrics 127.0.0.1:0 --format json").exits(0).json();
    assert!(get(picked.metrics.unwrap().port(), "/metrics").contains("rollwright_leader 1"));
}

#[test]
fn the_settings_outlast_a_reboot_and_none_keeps_the_daemon_from_starting() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let metrics = sandbox.expose();
    sandbox.run("daemon set --log-format json").exits(0);
    let settings = sandbox.daemon().settings;
    assert_eq!((settings.metrics.unwrap().port(), settings.log_format), (metrics.0.number, LogFormat::Json));

    sandbox.power_off();
    let holder = metrics.0.occupy();
    sandbox.run("daemon start").exits(0).says("cannot serve the metrics").says("the port is in use");
    sandbox.settles_on(&["web.1=v1"]);
    drop(holder);
    assert_eq!(
        sandbox.daemon_that("it has got the port", |daemon| daemon.problems.is_empty()).settings,
        settings
    );
    metrics.scrape().has(&[("slots_wanted", 1)]);

    sandbox.run("daemon stop").exits(0);
    fs::write(sandbox.data.root().join("settings.json"), "{").unwrap();
    sandbox.run("daemon start").exits(0).says("cannot read").says("settings.json");
    sandbox.run("daemon set --log-format text").exits(0);
    sandbox.run("daemon status").exits(0).never_says("settings.json");
}

#[test]
fn all_three_processes_turn_to_json_at_once_and_the_log_tells_of_rollouts() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let log = |process| fs::read_to_string(sandbox.data.own_log(process)).unwrap_or_default();
    let ended = r#"event="rollout_ended" stack="shop" rollout=1 revision=1 outcome="succeeded""#;
    assert!(log("daemon").contains(ended), "{}", log("daemon"));
    sandbox.run("daemon set --log-format json").exits(0);
    let before = ["daemon", "supervisor", "proxy"].map(|process| (process, log(process).lines().count()));

    sandbox.up([Service::web("v2").app("EXIT", 3).set("environment.KEY", "s3cret")]).exits(3);
    let old_proxy = sandbox.daemon().helper_pids[1];
    let next = sandbox.copy(&sandbox.binary, "next");
    sandbox.run(&format!("daemon upgrade --binary {}", next.display())).exits(0);
    wait_until("the old proxy has retired", || !process::is_alive(old_proxy));
    let [daemon, ..] = before.map(|(process, skipped)| {
        let text =
            wait_for("it has logged", || Some(log(process)).filter(|text| text.lines().count() > skipped));
        assert!(!text.contains("s3cret"));
        let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        let lines = Vec::from_iter(text.lines().skip(skipped).map(parse));
        for line in &lines {
            line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            assert!(line["process"] == process && line["level"].is_string() && line["message"].is_string());
        }
        lines
    });
    for expected in [
        json!({"event": "rollout_started", "level": "info", "stack": "shop", "rollout": 2, "revision": 2}),
        json!({"event": "instance_ended", "level": "warn", "service": "web", "slot": 1, "reason": "exited"}),
        json!({"event": "slot_failed", "level": "warn", "rollout": 2, "service": "web", "slot": 1}),
        json!({"event": "rollout_ended", "level": "warn", "rollout": 2, "outcome": "rolled_back"}),
    ] {
        let has_it =
            |line: &Value| expected.as_object().unwrap().iter().all(|(key, value)| line[key] == *value);
        assert!(daemon.iter().any(has_it), "no {expected} in:\n{}", log("daemon"));
    }
}
