//! Starting, joining and leaving a cluster, and its tokens, with several data folders on loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Machine, Service, is_free, process, wait_until};

fn two_workers(version: &str) -> [Service; 1] {
    [Service::worker("work", version).replicas(2).set("deploy.restart_policy.delay", "10ms")]
}

#[test]
fn init_restarts_nothing_and_can_be_repeated_and_undone() {
    let a = Machine::new();
    a.up([Service::web("v1")]).exits(0);
    a.run("cluster token ls").exits(2).says("cluster init");
    a.run("cluster status").exits(0).says("alone");
    for (taken, flag) in [(&a.control, "--port"), (&a.traffic, "--traffic-port")] {
        let _holder = taken.occupy();
        a.run(&format!("cluster init {}", a.place("a"))).exits(2).says("in use").says(flag);
    }
    a.run(&format!("cluster init {} --advertise 0.0.0.0", a.place("a"))).exits(2).says("cannot advertise");
    assert_eq!(a.daemon().node, None);

    let first = a.init();
    let status = a.json("cluster status");
    assert_eq!((&status["leader"], &status["store"]), (&"a".into(), &"sqlite".into()));
    assert_eq!(a.data.membership().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let started_at = a.daemon().started_at;
    assert_ne!(a.init(), first);
    a.run("cluster init").exits(0).says("already").says(&a.address());
    assert_eq!(a.daemon().started_at, started_at);
    a.run("up").exits(0).says("nothing to do");

    a.run("node leave").exits(0).says("alone");
    wait_until("its ports are closed", || is_free(a.control.number) && is_free(a.traffic.number));
    assert_eq!((a.daemon().node, a.data.node_identity().exists()), (None, false));
    assert_eq!((a.get("/").as_str(), a.starts().len()), ("v1", 1));
    a.up([Service::web("v2")]).exits(0);
}

#[test]
fn an_agent_takes_slots_restarts_them_with_no_manager_and_leaves() {
    let (a, b) = (Machine::new(), Machine::new());
    let token = a.init();
    b.join("b", &a, &token).exits(0).says("joined as b, an agent");
    assert!(is_free(b.control.number));
    b.run("ls").exits(2).says("is an agent").says(&a.address());
    assert_eq!(b.json("cluster status")["leader"], "a");
    a.up(two_workers("v1")).exits(0);
    let on_b = a.pid_on("b");
    assert_ne!(a.pid_on("a"), on_b);
    b.join("c", &a, &token).exits(0).says("keeps its name, b");
    assert_eq!(a.pid_on("b"), on_b);

    a.run("daemon stop").exits(0).says("no other manager");
    b.run("daemon stop").exits(0);
    b.run("doctor").exits(11).says("the node b is silent");
    b.run("daemon start").exits(0).says("no link to a leader");
    assert_eq!(b.json("cluster status")["leader"], Value::Null);
    assert!(process::signal(on_b, Signal::KILL));
    wait_until("the agent has restarted it", || a.starts().len() == 3);
    a.run("daemon start").exits(0);
    let again = a.starts()[2].pid;
    a.instance("the manager has heard of it", |instance| instance.pid == Some(again) && instance.ready);

    a.run("node leave").exits(2).says("other nodes: b");
    b.run("node leave").exits(2).says("drain");
    b.run("node leave --force").exits(0).says("b has left");
    assert!(!process::is_alive(again) && !b.data.node_identity().exists());
    assert_eq!(a.json("cluster status")["nodes"], 1);
    a.watch("its slot has moved", |status| (status.services[0].ready == 2).then_some(()));
    b.run("node leave").exits(0).says("in no cluster");
    b.run("ls").exits(0);
    b.run("daemon stop").exits(0);
    a.run("down").exits(0);
    a.run("daemon stop").exits(0);
    [a, b].iter().for_each(|machine| machine.wait_until_empty());
}

#[test]
fn a_join_that_would_go_wrong_is_refused() {
    let (a, b) = (Machine::new(), Machine::new());
    let token = a.init();
    b.run(&format!("node join {}", a.address())).exits(2).says("needs a token");
    b.join("b", &a, &token[..token.len() - 1]).exits(2).says("not a whole token").never_says(&token[..40]);
    b.join("b", &b, &token).exits(2).says("cannot reach");
    let traffic = format!("127.0.0.1:{}", a.traffic.number);
    wait_until("the traffic port is open", || !is_free(a.traffic.number));
    b.run(&format!("node join {traffic} --token {token} {}", b.place("b"))).exits(2).says("traffic port");
    b.start_remote(&traffic, &token, "ls").finish().exits(2).says("traffic port");
    b.wait_until_empty();

    b.up([Service::worker("work", "v1")]).exits(0);
    b.join("b", &a, &token).exits(2).says("stacks of its own: shop");
    b.run("down").exits(0);
    b.run(&format!("webhook add chat http://{traffic}/")).exits(0);
    b.join("b", &a, &token).exits(2).says("webhooks of its own");
    b.run("webhook rm chat").exits(0);
    b.join("b", &a, &a.token("--role manager")).exits(2).says("cluster move");
    b.join("b", &a, &a.token("--role deploy")).exits(2).says("token");
    b.join("a", &a, &token).exits(2).says("named a");
    assert_eq!(a.json("cluster status")["nodes"], 1);

    let others = b.init();
    b.join("b", &a, &token).exits(2).says("holds its store");
    b.run("node leave").exits(0);
    b.join("b", &a, &others).exits(2).says("cannot trust");
    b.join("b", &a, &token).exits(0);
    b.join("b", &a, &others).exits(2).says("another cluster");
    b.run("cluster init").exits(2).says("node leave");
    b.run("node leave").exits(0);
    assert_eq!(a.json("cluster status")["nodes"], 1);
}

#[test]
fn a_new_lifetime_for_certificates_holds_at_once_and_a_bad_one_changes_nothing() {
    let a = Machine::new();
    a.init();
    a.run("cluster init --name z --certificate-lifetime 1s").exits(2).says("lifetime");
    assert_eq!(a.json("cluster status")["leader"], "a");
    a.run("cluster init --certificate-lifetime 2s").exits(0).says("already");
    for _ in 0..2 {
        let before = fs::read(a.data.node_identity()).unwrap();
        wait_until("it is renewed", || fs::read(a.data.node_identity()).unwrap() != before);
    }
}

#[test]
fn a_restore_that_is_unfinished_or_undoes_the_cluster_is_warned_of() {
    let a = Machine::new();
    a.run("daemon start").exits(0);
    a.run("cluster backup saved").exits(0);
    a.init();
    a.run("cluster token create --role manager").exits(0).says("cluster move");
    let pending = a.data.root().join("restoring");
    fs::create_dir(&pending).unwrap();
    a.run("daemon status").says("`cluster restore` is unfinished");
    fs::remove_dir(pending).unwrap();
    a.run("cluster restore saved").exits(0).says("alone again");
    a.run("daemon status").exits(0).never_says("unfinished");
}

#[test]
fn a_token_allows_only_its_role_and_only_until_it_expires_or_is_revoked() {
    let (a, laptop) = (Machine::new(), Machine::new());
    let joining = a.init();
    let (read, deploy) = (a.token("--role read"), a.token("--role deploy --name ci"));
    let expired = a.token("--role deploy --ttl 1ms");
    // Nothing listens at the first.
    let servers = format!("{},{}", laptop.address(), a.address());
    let run = |token: &str, line: &str| laptop.start_remote(&servers, token, line).finish();

    laptop.define([Service::web("v1")]);
    run(&read, "up").exits(2).says("read");
    run(&deploy, "up").exits(0).concludes("succeeded");
    assert_eq!(laptop.get("/"), "v1");
    run(&read, "status").exits(0).says("web");
    run(&read, "down").exits(2).says("read");
    run(&deploy, "cluster token create --role deploy").exits(2);
    for line in ["daemon stop", "doctor", "cluster init", "node leave", "up --adopt"] {
        run(&deploy, line).exits(2).says("one machine");
    }

    let mut parts: Vec<_> = deploy.split('-').map(str::to_owned).collect();
    parts[2] = "0".repeat(parts[2].len());
    run(&parts.join("-"), "ls").exits(2).says("token").never_says("shop");
    run(&joining, "ls").exits(2).says("token").never_says("shop");
    run(&expired, "ls").exits(2).says("expired");
    run("", "ls").exits(2).says("needs a token");
    laptop.start_remote(&laptop.address(), &read, "ls").finish().exits(1).says("cannot reach");

    fs::write(laptop.project.join("token"), format!("{read}\n")).unwrap();
    run("", "ls --token-file token").exits(0).says("shop");
    a.run("cluster token ls").exits(0).says(&parts[1]).says("ci").never_says(&deploy[20..40]);
    a.run(&format!("cluster token rm {}", parts[1])).exits(0);
    run(&deploy, "ls").exits(2).says("token").never_says("shop");
    assert!(!laptop.data.root().exists());
}

#[cfg(debug_assertions)]
#[test]
fn a_token_whose_revocation_outlives_its_daemon_is_reported_as_revoked() {
    let a = Machine::new();
    // A stack keeps the supervisor alive, which brings the daemon back.
    a.up([Service::web("v1")]).exits(0);
    a.init();
    let token = a.token("--role read");
    let remove = format!("cluster token rm {}", token.split('-').nth(1).unwrap());
    let kills = crate::harness::Kills::start(&a, [1]);
    a.run(&remove).exits(0).says("revoked the read token");
    assert_eq!(kills.end(), 1);
    a.run(&remove).exits(2).says("no token has this id");
}

#[test]
fn a_remote_up_rides_through_a_manager_that_freezes_and_is_killed() {
    let (a, laptop) = (Machine::new(), Machine::new());
    a.init();
    let token = a.token("--role deploy");
    laptop.define([Service::web("v1").app("GATE", "gate")]);
    let mut up = laptop.start_remote(&a.address(), &token, "up");
    laptop.started("web.1=v1");
    let daemon = a.daemon().pid;
    assert!(process::signal(daemon, Signal::STOP));
    up.wait_for_output("reconnecting");
    assert!(process::signal(daemon, Signal::KILL) && up.is_running());
    laptop.open_gate("gate");
    up.finish().exits(0).concludes("succeeded");
}
