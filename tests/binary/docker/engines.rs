//! The engine is shared with others, may be down, and need not be ours by being root.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::harness::{Container, Relay, SOCKET, Site, docker, server, web};
use crate::harness::{FOR_EVER, Load, Port, Running, Sandbox, Setup, process, wait_until};

#[test]
#[ignore = "needs Docker"]
fn what_belongs_to_others_is_left_alone_and_a_remote_engine_is_refused() {
    let site = Site::new();
    let (v1, stack) = (site.app_image("v1"), site.name());
    let [composed, foreign] = ["composed", "foreign"].map(|name| format!("{stack}-{name}"));
    let run = |name: &str, label: &str| {
        docker(&[
            "run",
            "--detach",
            "--name",
            name,
            "--network",
            "none",
            "--label",
            label,
            &v1,
            "sleep",
            "3600",
        ]);
    };
    run(&composed, &format!("com.docker.compose.project={stack}"));
    run(&foreign, "team=others");
    let untouched = Container::inspect(&[&composed, &foreign]);

    site.define([web(&v1)]);
    let port = Port::reserve();
    let remote = port.occupy();
    remote.set_nonblocking(true).unwrap();
    let address = format!("tcp://127.0.0.1:{}", port.number);
    Running::start(site.command(&["up"]).env("DOCKER_HOST", &address)).finish().exits(2).says(&address);
    assert_eq!(remote.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "it was contacted");

    site.run("up").exits(2).says("Docker Compose").says(&composed);
    docker(&["kill", &composed]);
    site.run("up").exits(0);
    let before = site.runs_only(&["web.1=v1"]);
    site.up([web(&v1).set("container_name", foreign.as_str())]).exits(2).says(&foreign);

    let other = Sandbox::with(Setup { project: stack.into(), ..Setup::default() });
    other.up([web(&v1)]).exits(2).says(stack).says(site.data.root().to_str().unwrap());
    other.run("down --volumes").exits(0);
    drop(other);
    assert_eq!((site.containers(), site.get("/")), (before, "v1".into()));

    site.define([web(&v1)]);
    site.finish_keeping(&[&composed, &foreign]);
    let after = Container::inspect(&[&composed, &foreign]);
    assert!(after == untouched && after[1].is_running(), "{after:?}");
}

#[test]
#[ignore = "needs Docker"]
fn an_engine_that_is_down_stops_and_restarts_nothing() {
    let mut site = Site::new();
    let relay = Relay::start(site.root.join("engine.sock"));
    site.variables.insert("DOCKER_HOST", relay.address());
    let v1 = site.app_image("v1");
    // One check that counted as failed would end it.
    let check = json!({"test": ["CMD", "true"], "interval": "300ms", "timeout": FOR_EVER, "retries": 1});
    let services =
        |version| [web(&v1).app("VERSION", version).set("healthcheck", check.clone()), server("api", &v1)];
    site.up(services("v1")).exits(0);
    assert_eq!(site.daemon().engine, Some(site.root.join("engine.sock")));
    let (before, load) = (site.runs_only(&["api.1=v1", "web.1=v1"]), Load::start(&site));

    relay.cut();
    let is_told = |problem: &String| problem.contains("engine.sock");
    site.watch("status says so", |status| status.problems.iter().any(is_told).then_some(()));
    wait_until("it has tried several times", || relay.turned_away() >= 8);
    let refused = site.up(services("v2"));
    assert!(matches!(refused.status.code(), Some(1 | 2)) && refused.contains("engine.sock"), "{refused}");

    // Nor does a daemon that starts meanwhile take them for dead.
    let killed = site.daemon().pid;
    process::kill(killed);
    site.daemon_that("the daemon is back", |daemon| daemon.pid != killed);
    let status = site.watch("status says so", |status| status.problems.iter().any(is_told).then_some(status));
    let instances = status.services.iter().flat_map(|service| &service.instances);
    assert_eq!(Vec::from_iter(instances.map(|instance| instance.ended_at)), [None, None]);
    assert_eq!((site.containers(), site.get("/call/api:8080")), (before.clone(), "v1".into()));

    before[0].exit(42);
    relay.mend();
    let ended = site.instance("the exit is known", |instance| instance.ended_at.is_some());
    assert_eq!((ended.container_id.as_deref(), ended.exit_code), (Some(before[0].id()), Some(42)));
    assert_eq!(site.runs_only(&["api.1=v1", "web.1=v1"])[1], before[1]);
    site.watch("the problem is gone", |status| status.problems.is_empty().then_some(()));
    site.run("up").exits(0);
    assert_eq!(site.starts_after(2), ["api.1=v1", "web.1=v2"]);
    load.finish();
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_request_that_was_accepted_is_not_refused_when_it_comes_again_after_the_engine_has_gone() {
    let mut site = Site::new();
    let relay = Relay::start(site.root.join("engine.sock"));
    site.variables.insert("DOCKER_HOST", relay.address());
    site.up([web(&site.app_image("v1"))]).exits(0);
    let scale = |request: &str| -> Value {
        let body = json!({"replicas": {"web": 2}, "request": request});
        let answer: String = site.call(&format!("POST /v1/stacks/{}/scale", site.name()), &body).collect();
        serde_json::from_str(&answer).unwrap()
    };
    assert_eq!(scale("grow")["rollout"], 2);
    site.run("wait").exits(0);

    relay.cut();
    let (again, other) = (scale("grow"), scale("other"));
    assert_eq!(again["rollout"], 2, "{again}");
    assert!(other["rollout"].is_null() && other.to_string().contains("engine.sock"), "{other}");
    relay.mend();
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_daemon_that_is_only_in_the_socket_s_group_does_all_that_root_does() {
    let group = Some(fs::metadata(SOCKET).unwrap().gid());
    let site = Site::with(Setup { unprivileged: true, group, ..Setup::default() });
    let v1 = site.app_image("v1");
    site.write("token.txt", "sesame");
    site.declare(json!({"secrets": {"token": {"file": "token.txt"}}}));
    let services = |version| {
        let token = json!([{"source": "token", "uid": "70", "mode": 0o400}]);
        let api = server("api", &v1).app("VERSION", version).app("LISTEN", "80,9090").set("expose", ["80"]);
        [web(&v1).app("VERSION", version).set("user", "70").set("secrets", token), api]
    };
    let answers = || ["/", "/call/api:80", "/call/api:9090"].map(|path| site.get(path));
    site.up(services("v1")).exits(0);
    assert_ne!(process::field(site.daemon().pid, "Uid").unwrap(), "0");
    assert_eq!(answers(), ["v1"; 3]);
    assert_eq!(site.get("/file/run/secrets/token"), "sesame");

    let (address, load) = (site.get("/resolve/api"), Load::start(&site));
    site.up(services("v2")).exits(0);
    assert_eq!(answers(), ["v2"; 3]);
    assert_eq!(site.get("/resolve/api"), address);
    load.finish();
    site.finish();
}
