//! Who gets in.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::lab::{Machine, WEB_PORT};
use crate::harness::network::Lan;
use crate::harness::{Connection, PATIENCE, Sandbox, Service, get_at, wait_until};

#[test]
#[ignore = "needs root"]
fn a_wrong_expired_or_revoked_token_or_certificate_gets_nothing() {
    let lan = Lan::new();
    let [manager, agent, foreign] = ["m1", "a1", "foreign"].map(|name| Machine::new(&lan, name));
    let (token, foreign_token) = (manager.init("--certificate-lifetime 10s"), foreign.init(""));
    let pinned = Service::worker("web", "v1").set("deploy.placement.constraints", ["node.role == manager"]);
    manager.up([pinned.set("ports", [format!("{WEB_PORT}:8080")])]).exits(0);

    let create = |flags: &str| -> Value {
        manager.run(&format!("cluster token create {flags} --format json")).exits(0).json()
    };
    let text = |token: &Value| token["token"].as_str().unwrap().to_owned();
    let revoked = |role: &str| {
        let token = create(&format!("--role {role}"));
        manager.run(&format!("cluster token rm {}", token["id"].as_str().unwrap())).exits(0);
        text(&token)
    };
    let expired = |role: &str| text(&create(&format!("--role {role} --ttl 1ms")));

    for refused in [foreign_token.clone(), expired("agent"), revoked("agent"), manager.token("deploy")] {
        let outcome = agent.run(&agent.join_line(&manager, &refused));
        assert!(!outcome.status.success() && manager.node("a1").is_none(), "{outcome}");
    }
    let mut laptop = Sandbox::new();
    laptop.variables.insert("ROLLWRIGHT_SERVER", format!("https://{}", manager.control_address()));
    for refused in [foreign_token, expired("deploy"), revoked("deploy"), token.clone()] {
        laptop.variables.insert("ROLLWRIGHT_TOKEN", refused);
        let outcome = laptop.run("ls");
        assert!(!outcome.never_says("shop").status.success(), "{outcome}");
    }
    laptop.variables.insert("ROLLWRIGHT_TOKEN", manager.token("read"));
    laptop.run("ls").exits(0).says("shop");
    for line in ["down", "restart", "exec web true", "cluster token create --role deploy", "node drain m1"] {
        let outcome = laptop.run(&format!("-p shop {line}"));
        assert!(!outcome.status.success(), "{outcome}");
    }
    assert_eq!(manager.starts().len(), 1);

    for port in [7420, 7421] {
        let mut plain = TcpStream::connect((manager.host().address, port)).unwrap();
        plain.set_read_timeout(Some(*PATIENCE)).unwrap();
        plain.write_all(b"GET /v1/stacks HTTP/1.1\r\nhost: m1\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        let _ = plain.read_to_end(&mut answer);
        assert!(!answer.starts_with(b"HTTP"), "{port}: {}", String::from_utf8_lossy(&answer));
    }

    // The third certificate is made after the first is half spent, and the fourth after it has expired.
    agent.run(&agent.join_line(&manager, &token)).exits(0);
    let identity = || fs::read(agent.data.node_identity()).unwrap();
    for _ in 0..3 {
        let before = identity();
        wait_until("the certificate is renewed", || identity() != before);
    }
    agent.kill_daemon();
    manager.sees("a1", "ready");
    assert_eq!(get_at(agent.web(), "/"), "v1");

    manager.run("node rm a1 --force").exits(0);
    wait_until("the removed node reaches no instance", || {
        let answer = Connection::open_at(agent.web()).and_then(|mut open| open.request("GET", "/", ""));
        !answer.is_ok_and(|answer| answer.status == 200)
    });
    agent.daemon_that("it knows", |daemon| daemon.problems.iter().any(|problem| problem.contains("removed")));
    assert_eq!(manager.node("a1"), None);
}
