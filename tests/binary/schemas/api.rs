//! Real answers, held against the description.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::Client;
use super::validate;
use crate::harness::{Machine, Paced, Port, Service, hook, wait_for};

#[derive(Deserialize)]
struct Findings {
    faults: Vec<String>,
    /// The operations of which no success was seen.
    unseen: BTreeSet<String>,
}

/// `doctor` would ask the machine's own.
fn with_no_engine() -> Machine {
    let mut machine = Machine::new();
    let absent = format!("unix://{}/none.sock", machine.root.display());
    machine.sandbox.variables.insert("DOCKER_HOST", absent);
    machine
}

fn web(version: &str) -> Service {
    let canary = json!({"steps": [{"slots": 1, "hold": true}], "checks": [{"command": hook("smoke")}]});
    Service::web(version).replicas(2).hooks(&["install", "upgrade", "post_start", "backup"]).canary(canary)
}

/// Reads the rollout's stream to its end, and returns its exit code.
#[track_caller]
fn follow(api: &Client, rollout: &Value) -> Value {
    let stream = api.send(&format!("GET /v1/stacks/shop/rollouts/{rollout}/progress"), None).body;
    serde_json::from_str::<Value>(stream.lines().last().unwrap()).unwrap()["rollout"]["exit_code"].take()
}

#[track_caller]
fn deploy(machine: &Machine, api: &Client, service: Service) -> Value {
    machine.define([service]);
    machine.run("up --no-wait").exits(0);
    follow(api, &api.ok("GET /v1/stacks/shop")["rollout"]["id"])
}

/// `command` is the end of a path, and maybe a body.
#[track_caller]
fn roll(api: &Client, command: &str) -> Value {
    follow(api, &api.ok(&format!("POST /v1/stacks/shop/{command}"))["rollout"])
}

fn roll_out(machine: &Machine, api: &Client) {
    assert_eq!(deploy(machine, api, web("v1")), 0);
    let load = Paced::start(machine, 200);
    assert_eq!(deploy(machine, api, web("v2")), 5);
    machine.trial_that("the canary has answered", |trial| trial.canary.requests > 0);
    api.ok("GET /v1/stacks/shop?all=true&latencies=true");
    load.finish();
    api.ok("POST /v1/stacks/shop/pause");
    assert_eq!(roll(api, "resume"), 5);
    assert_eq!(roll(api, r#"promote {"services": ["web"], "all": true}"#), 0);
    api.ok("GET /v1/stacks/shop/diff?from=1&to=2");
    assert_eq!(deploy(machine, api, web("v3")), 5);
    api.ok("POST /v1/stacks/shop/abort");
    assert_eq!(roll(api, r#"rollback {"revision": 2, "request": "back"}"#), 0);
    assert_eq!(roll(api, r#"scale {"replicas": {"web": 1}}"#), 0);
    for command in [r#"stop {"services": ["web"], "slots": "1", "stop_grace": 100}"#, "start", "restart"] {
        assert_eq!(roll(api, command), 0, "{command}");
    }
}

fn run_hooks(machine: &Machine, api: &Client) {
    let slot = "/v1/stacks/shop/slots/web/1";
    machine.hold("backup");
    api.ok(&format!(r#"POST {slot}/actions {{"request": "one", "action": "backup"}}"#));
    api.ok(&format!("DELETE {slot}/actions/one"));
    machine.release("backup");
    machine.fail("upgrade");
    assert_eq!(deploy(machine, api, web("v4").update("failure_action", "pause")), 4);
    let run = wait_for("the failure stands", || {
        Some(api.ok(&format!("GET {slot}"))["failed_hook"]["run"].take()).filter(Value::is_string)
    });
    api.ok("GET /v1/stacks/shop?all=true");
    api.ok(&format!(r#"POST {slot}/resolve {{"run": {run}, "no_retry": true}}"#));
    for path in ["history", "events?after=1", "logs?gaps=true&tail=50", "one-offs"] {
        api.ok(&format!("GET /v1/stacks/shop/{path}"));
    }
}

fn keep_things(api: &Client) {
    for kind in ["secrets", "configs"] {
        api.ok(&format!(r#"POST /v1/{kind}/key {{"content": "aGk="}}"#));
        api.ok(&format!("GET /v1/{kind}"));
        api.ok(&format!("DELETE /v1/{kind}/key?force=true"));
    }
    let digest = model::Digest::from(<[u8; 32]>::from(Sha256::digest("blob")));
    api.fails(&format!("HEAD /v1/blobs/{digest}"), 404);
    api.ok(&format!("PUT /v1/blobs/{digest} blob"));
    api.ok(&format!("HEAD /v1/blobs/{digest}"));
    let closed = Port::reserve();
    api.ok(&format!(r#"POST /v1/webhooks/chat {{"url": "http://127.0.0.1:{}/"}}"#, closed.number));
    api.ok("POST /v1/webhooks/chat/test");
    api.ok("GET /v1/webhooks");
    api.ok("DELETE /v1/webhooks/chat");
    api.ok(r#"PATCH /v1/daemon/settings {"metrics": null, "log_format": "text"}"#);
}

fn make_mistakes(api: &Client) {
    api.fails("GET /v1/stacks/other", 404);
    api.fails("GET /v1/stacks/No-Name", 400);
    api.fails("GET /v1/stacks/shop?all=maybe", 400);
    api.fails("GET /v1/stacks/shop/slots/web/9", 404);
    api.fails("POST /v1/stacks/shop/scale {", 400);
    api.fails("POST /v1/stacks/shop/abort?rollout=1", 400);
    api.fails("DELETE /v1/daemon/membership?force=maybe", 400);
    api.fails("GET /v1/cluster/tokens", 400);
}

/// Sends a request after which another daemon takes over, and waits for that one.
#[track_caller]
fn renew(machine: &Machine, api: &Client, request: &str) {
    let before = machine.daemon().started_at;
    api.ok(request);
    machine.daemon_that("another has started", |daemon| daemon.started_at != before);
}

fn open_up(machine: &Machine, api: &Client) {
    let (port, traffic_port) = (machine.control.number, machine.traffic.number);
    let place = json!({"name": "a", "listen": "127.0.0.1", "port": port, "traffic_port": traffic_port});
    renew(machine, api, &format!("POST /v1/daemon/init {place}"));
    machine.run("node ls").exits(0);
    api.ok(r#"POST /v1/nodes/a/labels {"set": {"zone": "one"}}"#);
    api.ok(r#"POST /v1/nodes/a/availability {"availability": "active"}"#);
    for path in ["nodes", "nodes/a", "nodes/a/drain", "cluster", "cluster/backup", "daemon"] {
        api.ok(&format!("GET /v1/{path}"));
    }
    let token = api.ok(r#"POST /v1/cluster/tokens {"role": "read", "ttl": 60000}"#);
    api.ok("GET /v1/cluster/tokens");
    api.ok(&format!("DELETE /v1/cluster/tokens/{}", token["id"].as_str().unwrap()));
    assert_eq!(api.send("GET /v1/stacks", token["token"].as_str()).status, 401);
    renew(machine, api, "DELETE /v1/daemon/membership");
}

#[test]
#[ignore = "needs curl and Python's validators"]
fn the_description_is_valid_and_so_is_every_request_and_answer_of_a_stacks_life() {
    let machine = with_no_engine();
    let api = Client::new(&machine);
    machine.run("daemon start").exits(0);
    assert_eq!(api.ok("GET /v1/openapi.json"), machine.json("schema openapi"));
    roll_out(&machine, &api);
    run_hooks(&machine, &api);
    keep_things(&api);
    make_mistakes(&api);
    for path in ["stacks", "daemon", "daemon/doctor", "cluster", "metrics"] {
        api.ok(&format!("GET /v1/{path}"));
    }
    api.ok("POST /v1/cluster/confirm/shop");
    api.ok("DELETE /v1/stacks/shop?volumes=true");
    open_up(&machine, &api);
    renew(&machine, &api, "POST /v1/daemon/restart");
    renew(&machine, &api, &format!("POST /v1/daemon/upgrade {}", json!({"binary": machine.binary})));
    api.ok("POST /v1/daemon/stop");

    let Findings { faults, unseen } = validate(&machine, "openapi", &api.into_exchanges());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let for_the_command_line = ["createOneOff", "deployStack", "execInInstance", "planStack"];
    let need_an_engine = ["copyArchive", "ejectStack", "secureImage", "uploadImage"];
    let need_other_machines = ["joinCluster", "moveStore", "removeNode"];
    let excused = [&for_the_command_line[..], &need_an_engine, &need_other_machines].concat();
    assert_eq!(unseen, excused.into_iter().map(String::from).collect(), "a new route needs a request here");
}

#[test]
#[ignore = "needs curl and Python's validators"]
fn a_token_reaches_exactly_the_operations_that_name_its_role() {
    let machine = with_no_engine();
    machine.init();
    let (api, description) = (Client::new(&machine), machine.json("schema openapi"));
    for role in ["read", "deploy"] {
        let token = machine.token(&format!("--role {role}"));
        for (path, operations) in description["paths"].as_object().unwrap() {
            // Nothing has this name, so nothing changes.
            let target =
                Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { "1" } else { part }));
            for (method, operation) in operations.as_object().unwrap() {
                let request = format!("{} {}", method.to_uppercase(), target.join("/"));
                let answer = api.send(&request, Some(&token));
                let is_allowed =
                    operation["x-token-roles"].as_array().is_some_and(|all| all.contains(&role.into()));
                let seen = format!("{request} with a {role} token: {} {}", answer.status, answer.body);
                assert_eq!(answer.status != 403, is_allowed, "{seen}");
                assert!(
                    answer.status < 500 && answer.status != 405 && !answer.body.contains("no such route"),
                    "{seen}"
                );
            }
        }
    }
    let Findings { faults, .. } = validate(&machine, "openapi", &api.into_exchanges());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
