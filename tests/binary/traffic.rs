//! A planned change fails no request, although the app dies the moment it is signalled.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use model::instance::InstanceState;

use crate::harness::{Connection, FOR_EVER, Load, Sandbox, Service, process, wait_until};

fn on(version: &str, replicas: u32) -> Vec<String> {
    (1..=replicas).map(|slot| format!("web.{slot}={version}")).collect()
}

fn update_roll_back_and_scale(order: &str, replicas: u32) -> Sandbox {
    let web = |version| [Service::web(version).replicas(replicas).order(order)];
    let sandbox = Sandbox::running(web("v1"));
    let load = Load::start(&sandbox);
    sandbox.define(web("v2"));
    let (grow, shrink) = (format!("scale web={}", replicas + 2), format!("scale web={replicas}"));
    let changes = [
        ("up", on("v2", replicas)),
        ("rollback", on("v1", replicas)),
        (&grow, on("v1", replicas + 2)),
        (&shrink, on("v1", replicas)),
        ("up --force-recreate", on("v2", replicas)),
    ];
    for (command, result) in changes {
        sandbox.run(command).exits(0);
        sandbox.settles_on(&result);
        load.flows();
        load.assert_no_failure();
    }
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1", "v2"]);
    assert_eq!(sandbox.starts().len() as u32, 4 * replicas + 2);
    sandbox
}

#[test]
fn start_first_fails_no_request() {
    update_roll_back_and_scale("start-first", 3);
}

#[test]
fn start_first_with_one_replica_fails_no_request() {
    let sandbox = update_roll_back_and_scale("start-first", 1);
    assert!(!sandbox.starts()[1].alone, "the old instance was gone before the new one started");
}

#[test]
fn stop_first_fails_no_request() {
    let sandbox = update_roll_back_and_scale("stop-first", 3);
    assert_eq!(sandbox.starts().iter().find(|start| !start.alone), None);
}

#[test]
fn stop_first_with_one_replica_fails_no_request() {
    let sandbox = update_roll_back_and_scale("stop-first", 1);
    assert_eq!(sandbox.starts().iter().find(|start| !start.alone), None);
}

#[test]
fn replacing_every_slot_at_once_fails_no_request() {
    for order in ["start-first", "stop-first"] {
        let web = |version| [Service::web(version).replicas(4).order(order).update("parallelism", 0)];
        let sandbox = Sandbox::running(web("v1"));
        let load = Load::start(&sandbox);
        sandbox.up(web("v2")).exits(0);
        sandbox.settles_on(&on("v2", 4));
        load.finish();
    }
}

#[test]
fn a_request_is_held_while_the_only_instance_is_replaced() {
    let sandbox = Sandbox::running([Service::web("v1").order("stop-first")]);
    sandbox.define([Service::web("v2").order("stop-first").app("GATE", "listen")]);
    let up = sandbox.start("up");
    sandbox.settles_on(&["web.1=v2"]);
    let mut connection = Connection::open(sandbox.port()).unwrap();
    connection.send("POST", "/orders/held", "a teapot").unwrap();
    sandbox.open_gate("listen");
    assert_eq!(connection.answer().unwrap().body, "v2");
    assert_eq!(sandbox.recorded("post"), ["held"]);
    up.finish().exits(0);
}

fn slow_request(sandbox: &Sandbox, gate: &str) -> Connection {
    let mut connection = Connection::open(sandbox.port()).unwrap();
    connection.send("GET", &format!("/slow/{gate}"), "").unwrap();
    wait_until("the app holds the request", || sandbox.recorded("holding") == [gate]);
    connection
}

fn long_exchanges_outlast_the_update(order: &str) {
    let web = |version| [Service::web(version).order(order).ours("drain", FOR_EVER)];
    let sandbox = Sandbox::running(web("v1"));
    let (old, load) = (sandbox.started("web.1=v1"), Load::start(&sandbox));
    let (mut slow, mut socket) = (slow_request(&sandbox, "answer"), Connection::websocket(sandbox.port()));
    sandbox.define(web("v2"));
    let up = sandbox.start("up");
    sandbox.instance("v1 drains", |instance| instance.state == InstanceState::Draining);
    assert_eq!(socket.echo("while draining").unwrap(), "while draining");

    sandbox.open_gate("answer");
    assert_eq!(slow.answer().unwrap().body, "v1");
    assert_eq!(socket.echo("the last one left").unwrap(), "the last one left");
    assert!(process::is_alive(old.pid));

    drop(socket);
    up.finish().exits(0);
    sandbox.settles_on(&["web.1=v2"]);
    assert_eq!(slow.request("GET", "/", "").unwrap().body, "v2", "the client's connection is kept");
    load.finish();
}

#[test]
fn a_slow_request_and_a_websocket_outlast_a_start_first_update() {
    long_exchanges_outlast_the_update("start-first");
}

#[test]
fn a_slow_request_and_a_websocket_outlast_a_stop_first_update() {
    long_exchanges_outlast_the_update("stop-first");
}

#[test]
fn what_is_still_open_at_the_drain_limit_is_cut_then_and_no_sooner() {
    let web = |version| [Service::web(version).ours("drain", "2s")];
    let sandbox = Sandbox::running(web("v1"));
    let (mut slow, mut socket) = (slow_request(&sandbox, "never"), Connection::websocket(sandbox.port()));
    sandbox.define(web("v2"));
    let (began, up) = (Instant::now(), sandbox.start("up"));
    wait_until("the WebSocket is cut", || socket.echo("still here").is_err());
    assert!(began.elapsed() >= Duration::from_secs(2), "cut after {:?}", began.elapsed());
    match slow.answer() {
        Ok(answer) => assert!(answer.status >= 500, "{answer:?}"),
        Err(error) => assert_ne!(error.kind(), ErrorKind::WouldBlock, "the request was left hanging"),
    }
    assert_eq!(sandbox.recorded("holding"), ["never"], "a request that the app had seen was sent again");
    up.finish().exits(0);
    sandbox.settles_on(&["web.1=v2"]);
}

#[test]
fn down_lets_a_request_in_flight_finish() {
    let sandbox = Sandbox::running([Service::web("v1").ours("drain", FOR_EVER)]);
    let mut slow = slow_request(&sandbox, "answer");
    let down = sandbox.start("down");
    sandbox.instance("v1 drains", |instance| instance.state == InstanceState::Draining);
    sandbox.open_gate("answer");
    assert_eq!(slow.answer().unwrap().body, "v1");
    down.finish().exits(0);
}
