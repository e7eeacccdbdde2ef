//! Bundles, secrets, logs and `exec` across two nodes on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use model::api::LogEntry;
use serde_json::json;

use crate::harness::{Machine, Running, Service, process, wait_until};

/// A manager `a` and an agent `b`.
fn pair() -> [Machine; 2] {
    let (a, b) = (Machine::new(), Machine::new());
    b.join("b", &a, &a.init()).exits(0);
    // In the order in which they must stop: a `down` waits for every node.
    [a, b]
}

/// With a secret of the same name.
fn on(node: &str, name: &str, version: &str) -> Service {
    let service = Service::worker(name, version).set("deploy.restart_policy.delay", "10ms");
    service.set("deploy.placement.constraints", [format!("node.name == {node}")]).set("secrets", [name])
}

fn declare(manager: &Machine, secrets: [(&str, &str); 2]) {
    secrets.iter().for_each(|(name, text)| manager.write(&format!("{name}.txt"), text));
    let secrets = serde_json::Map::from_iter(
        secrets.map(|(name, _)| (name.into(), json!({"file": format!("{name}.txt")}))),
    );
    manager.write("compose.override.yaml", &json!({"secrets": secrets}).to_string());
}

fn shell(machine: &Machine, service: &str, script: &str) -> std::process::Command {
    machine.command(&["exec", service, "sh", "-c", script])
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The manager's whole answer to a request with the node's certificate.
fn ask_as(node: &Machine, manager: &Machine, path: &str) -> String {
    let identity = tls::Identity::from_pem(&fs::read_to_string(node.data.node_identity()).unwrap()).unwrap();
    let mut config = rustls::ClientConfig::clone(&identity.client_config());
    config.alpn_protocols.clear();
    let connection = rustls::ClientConnection::new(config.into(), tls::MANAGER_NAME.try_into().unwrap());
    let mut stream =
        rustls::StreamOwned::new(connection.unwrap(), TcpStream::connect(manager.address()).unwrap());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: manager\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn a_node_gets_its_own_bundles_and_secrets_and_no_others_and_keeps_them_without_a_manager() {
    let [a, b] = &pair();
    let seen = || {
        let script = r#"cat "$ROLLWRIGHT_SECRETS_DIR/far" settings"#;
        Running::start(&mut shell(a, "far", script)).finish().exits(0).stdout.clone()
    };
    declare(a, [("far", "first "), ("near", "not for b")]);
    a.up([on("b", "far", "v1").hooks(&["install"]), on("a", "near", "v1")]).exits(0);
    assert!(seen().starts_with("first VERSION=v1\n"));
    assert_ne!(fs::read(b.data.secrets_key()).ok(), fs::read(a.data.secrets_key()).ok());

    let [far, near] = [b, a].map(|node| names_in(&node.data.supplies().join("files")).remove(0));
    assert!(ask_as(b, a, &format!("/v1/supply/shop/far/1/blobs/{far}")).ends_with("first "));
    for slot in ["shop/far/1", "shop/near/1", "other/near/1"] {
        let answer = ask_as(b, a, &format!("/v1/supply/{slot}/blobs/{near}"));
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("no part of"), "{answer}");
    }

    declare(a, [("far", "second "), ("near", "not for b")]);
    a.up([on("b", "far", "v2"), on("a", "near", "v1")]).exits(0);
    assert!(seen().starts_with("second VERSION=v2\n"));
    a.run("rollback").exits(0);
    assert!(seen().starts_with("first VERSION=v1\n"));

    let before =
        a.instance("far runs", |instance| instance.node.as_str() == "b" && instance.ready).pid.unwrap();
    a.run("daemon stop").exits(0);
    b.run("daemon stop").exits(0);
    b.run("daemon start").exits(0);
    let starts = a.starts().len();
    process::kill(before);
    wait_until("b has restarted it", || a.starts().len() > starts);
    a.run("daemon start").exits(0);
    a.instance("it is heard of", |instance| {
        instance.node.as_str() == "b" && instance.pid != Some(before) && instance.ready
    });
    assert!(seen().starts_with("first VERSION=v1\n"));
}

#[test]
fn a_node_gets_no_secret_of_a_revision_whose_constraints_it_does_not_meet() {
    let [a, b] = &pair();
    declare(a, [("far", "first"), ("near", "y")]);
    a.up([on("b", "far", "v1")]).exits(0);
    declare(a, [("far", "guarded"), ("near", "y")]);
    a.run("node label a safe=yes").exits(0);
    a.define([on("b", "far", "v2").set("deploy.placement.constraints", ["node.labels.safe == yes"])]);
    a.run("up --paused").exits(5);
    let b_gets_it = || {
        let ask = |blob| ask_as(b, a, &format!("/v1/supply/shop/far/1/blobs/{blob}"));
        names_in(&a.data.blobs()).into_iter().any(|blob| ask(blob).ends_with("guarded"))
    };
    assert!(!b_gets_it());
    a.run("node label b safe=yes").exits(0);
    assert!(b_gets_it());
}

#[test]
fn a_bundle_that_the_leader_has_lost_is_the_cause_of_the_failure() {
    let [a, _b] = &pair();
    declare(a, [("far", "x"), ("near", "y")]);
    a.define([on("b", "far", "v1")]);
    a.run("up --paused").exits(5);
    for blob in names_in(&a.data.blobs()).iter().map(|name| a.data.blobs().join(name)) {
        if fs::read(&blob).unwrap().windows(10).any(|bytes| bytes == b"VERSION=v1") {
            fs::write(blob, "damaged").unwrap();
        }
    }
    a.run("resume").exits(4).says("cannot fetch the bundle").says("is damaged");
}

#[test]
fn exec_and_actions_reach_another_node_and_a_read_token_gets_only_logs() {
    let [a, _b] = &pair();
    declare(a, [("far", "x"), ("near", "y")]);
    a.up([on("b", "far", "v1").hooks(&["backup"]), on("a", "near", "v1")]).exits(0);

    let outcome = Running::with_input(&mut shell(a, "far", "cat; echo oh >&2; exit 7"), "typed").finish();
    assert_eq!((&*outcome.exits(7).stdout, &*outcome.stderr), ("typed", "oh\n"));
    let big = Running::start(&mut shell(a, "far", "head -c 3000000 /dev/zero")).finish();
    assert_eq!(big.exits(0).stdout.len(), 3_000_000);
    let mut unread = shell(a, "far", "echo done");
    unread.stdin(fs::File::open("/dev/zero").unwrap());
    assert_eq!(unread.output().unwrap().stdout, b"done\n");
    a.run("exec far no-such-command").exits(127).says("no-such-command");
    a.run("exec -u root far id").exits(2).says("--user");
    let (running, mut keyboard) =
        Running::at_keyboard(shell(a, "far", "test -t 0 && echo ready; read x; exit $x"));
    running.wait_for_output("ready");
    keyboard.write_all(b"9\r").unwrap();
    running.finish().exits(9);
    let running =
        Running::start(&mut shell(a, "far", "trap 'exit 8' INT; echo ready; while :; do sleep 1; done"));
    running.wait_for_output("ready");
    running.interrupt();
    running.finish().exits(8);
    a.run("action far backup").exits(0).says("backup of v1 is at work in slot 1");
    a.run("cp far:settings .").exits(2).says("node b").says("exec");

    let (read, deploy) = (a.token("--role read"), a.token("--role deploy"));
    let remote = |token, line| a.start_remote(&a.address(), token, line).finish();
    for line in ["exec -e A=b far printenv A", "exec -e A=b near printenv A"] {
        assert_eq!(remote(&deploy, line).exits(0).stdout, "b\n");
        remote(&read, line).exits(2).says("read");
    }
    remote(&read, "logs far").exits(0).says("v1 is starting");
    remote(&deploy, "run far true").exits(2).says("--detach");
    let script = format!(r#"cp "$ROLLWRIGHT_SECRETS_DIR/far" settings {}"#, a.temporary().display());
    Running::start(&mut a.command(&["run", "far", "sh", "-c", &script])).finish().exits(0);
    assert_eq!(fs::read_to_string(a.temporary().join("far")).unwrap(), "x");
}

#[test]
fn logs_are_merged_by_time_follow_new_nodes_and_name_a_silent_one() {
    let [a, b] = &pair();
    declare(a, [("far", "x"), ("near", "y")]);
    a.up([on("a", "near", "v1")]).exits(0);
    let following = a.start("logs -f");
    following.wait_for_output("v1 is starting");
    a.up([on("b", "far", "v2"), on("a", "near", "v1")]).exits(0);
    following.wait_for_output("v2 is starting");
    a.up([on("b", "far", "v2"), on("a", "near", "v3")]).exits(0);

    let entries: Vec<LogEntry> = a.run("logs --format json").exits(0).json_lines();
    let starts = entries.iter().filter(|entry| entry.line.text.ends_with("is starting"));
    let starts = starts.map(|entry| format!("{} {}", entry.node.as_ref().unwrap(), &entry.line.text[..2]));
    assert_eq!(Vec::from_iter(starts), ["a v1", "b v2", "a v3"]);

    b.run("daemon stop").exits(0);
    following.wait_for_output("node b cannot be reached");
    a.run("logs")
        .exits(0)
        .says("node b cannot be reached")
        .says("v3 is starting")
        .never_says("v2 is starting");
    a.run("exec far true").exits(1).says("node b");
    b.run("daemon start").exits(0);
    a.up([on("b", "far", "v4"), on("a", "near", "v3")]).exits(0);
    following.wait_for_output("v4 is starting");
    following.interrupt();
    let shown = following.finish().stdout;
    assert_eq!(shown.matches("is starting").count(), 4, "{shown}");
}
