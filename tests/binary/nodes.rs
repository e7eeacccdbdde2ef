//! The verbs of `node` that a manager takes, with two data folders on loopback.

use serde_json::json;

use crate::harness::{Machine, Service, process, wait_until};

#[test]
fn nodes_are_labelled_paused_drained_and_removed() {
    let (a, b) = (Machine::new(), Machine::new());
    b.join("b", &a, &a.init()).exits(0);
    a.run("node ls").exits(0).says("leader").says("agent");
    a.run("node label b disk=ssd zone=1 old=x").exits(0).says("disk=ssd");
    assert_eq!(a.json("node label b old- ZONE=2")["labels"], json!({"disk": "ssd", "ZONE": "2"}));
    a.run("node label b disk").exits(2).says("KEY=VALUE");
    a.run("node label b a,b=1").exits(2).says("cannot be a label's key");
    a.run("node pause nobody").exits(2).says("there is no node nobody");

    a.run("node pause a").exits(0).says("paused");
    a.open_gate("gate");
    let db = Service::server("db", "v1").ours("data", true).app("GATE", "gate");
    a.up([db, Service::worker("work", "v1")]).exits(0);
    a.run("status").exits(0).says("NODE");
    a.run("events").exits(0).says("node b");
    a.run("eject").exits(2).says("one machine");
    a.run("node drain b").exits(4).says("work.1").concludes("keeps 2 slots");
    a.run("node activate a").exits(0).says("active");
    a.run("node drain b").exits(4).says("--move-stateful").concludes("keeps 1 slot");
    a.run("node rm b").exits(2).says("db.1");
    std::fs::remove_file(a.control().join("gate")).unwrap();
    let mut drain = a.start("node drain b --move-stateful");
    a.instance("db has left b", |it| it.node.as_str() == "a" && it.pid.is_some() && !it.ready);
    drain.wait_for_output("db.1 is starting on node a");
    a.run("node rm b").exits(2).says("db.1");
    assert!(drain.is_running(), "the drain ended before its stop-first slot was up again");
    a.open_gate("gate");
    drain.finish().exits(0).concludes("node b is drained");
    let nodes = a.json("node ls");
    assert_eq!(
        json!([nodes[0]["slots"], nodes[1]["slots"], nodes[1]["availability"]]),
        json!([2, 0, "drain"])
    );

    b.run("daemon stop").exits(0);
    wait_until("b is silent", || a.json("node ls")[1]["state"] == "silent");
    a.run("down").exits(0).says("node b could not be reached");
    a.run("node rm a").exits(2).says("leads");
    a.run("node rm b").exits(0).says("locked out");
    assert_eq!(a.json("node ls").as_array().unwrap().len(), 1);
}

#[test]
fn a_removed_node_joins_again_only_once_it_has_stopped_what_it_ran() {
    let (a, b) = (Machine::new(), Machine::new());
    let token = a.init();
    b.join("b", &a, &token).exits(0);
    let work = |version| [Service::worker("work", version).replicas(2)];
    a.up(work("v1")).exits(0);
    let duplicate = a.pid_on("b");
    a.run("node rm b --force").exits(0);
    b.join("b", &a, &token).exits(2).says("node leave --force");
    assert_eq!(a.json("cluster status")["nodes"], 1);
    b.run("node leave --force").exits(0);
    assert!(!process::is_alive(duplicate));
    b.join("b", &a, &token).exits(0);
    a.up(work("v2")).exits(0);
    a.run("down").exits(0);
}

#[test]
fn a_file_is_read_for_a_cluster_also_through_the_managers_socket() {
    let a = Machine::new();
    a.define([Service::worker("work", "v1").set("deploy.placement.constraints", ["node.name == other"])]);
    let plan = format!("--server unix://{} plan", a.data.api_socket().display());
    a.run("daemon start").exits(0);
    a.run(&plan).exits(0).says("runs here regardless");
    a.init();
    a.run(&plan).exits(0).never_says("runs here regardless");
}
