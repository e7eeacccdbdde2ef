//! Planned changes under load.

use rustix::process::Signal;
use serde_json::json;

use super::lab::{Lab, Machine};
use super::stack::{api, db, on_agents, web};
use crate::harness::{Load, Service, get_at, process, wait_until};

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn a_move_to_etcd_an_update_a_rollback_and_a_drain_fail_no_request() {
    let lab = Lab::on_sqlite();
    lab.deploy();
    let before = lab.laptop.alive();
    lab.move_to_etcd();
    lab.laptop.wait_for_true_status();
    assert_eq!(lab.laptop.alive(), before, "the move restarted a workload");
    assert_eq!(lab.agents.each_ref().map(|agent| lab.slots_on(agent, "web").len()), [2, 2, 2]);
    for machine in lab.machines() {
        wait_until("its port is open", || std::net::TcpStream::connect(machine.web()).is_ok());
    }

    let load = lab.load_without(&[]);
    // One node has no instance, and gets no new routes until the whole update is over.
    let leader = lab.leader().name;
    let behind = lab.managers.iter().rfind(|manager| manager.name != leader).unwrap();
    let (through_it, frozen) = (Load::across(&lab.laptop, &[behind.web()]), behind.freeze_daemon());
    lab.laptop.up([web("v2"), api("v2"), db("v2")]).exits(0);
    lab.settles_on("v2", "v2", "v2");
    lab.machines().for_each(|machine| assert_eq!(get_at(machine.web(), "/"), "v2"));
    assert!(process::signal(frozen, Signal::CONT));
    lab.wait_until_whole();
    assert_eq!(Vec::from_iter(through_it.finish().bodies), ["v1", "v2"]);
    // Any manager takes any request.
    lab.managers[2].run("-p shop rollback").exits(0);
    lab.settles_on("v1", "v1", "v1");

    lab.laptop.run("scale api=1").exits(0);
    let (home, owner) = (lab.home_of("db", 1), &lab.managers[1]);
    let lone = lab.home_of("api", 1);
    let drained = owner.run(&format!("node drain {}", lone.name));
    assert_eq!(drained.status.success(), lone.name != home.name, "{drained}");
    assert!(lab.slots_on(lone, "api").is_empty() && lab.slots_on(lone, "web").is_empty());
    assert!(!lab.laptop.starts().iter().rfind(|start| start.service == "api").unwrap().alone);
    owner.run(&format!("node activate {}", lone.name)).exits(0);

    let stays = owner.run(&format!("node drain {}", home.name));
    assert!(!stays.says("db.1").status.success(), "{stays}");
    assert_eq!(lab.home_of("db", 1).name, home.name);
    owner.run(&format!("node drain {} --move-stateful", home.name)).exits(0);
    assert_ne!(lab.home_of("db", 1).name, home.name);
    lab.laptop.run("scale api=2").exits(0);
    lab.settles_on("v1", "v1", "v1");
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1", "v2"]);
}

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn a_bad_release_is_caught_by_the_sum_of_the_proxies_and_slots_go_where_the_file_says() {
    let lab = Lab::new();
    lab.deploy();
    let (load, before) = (lab.load_without(&[]), lab.laptop.alive());
    let bad = web("bad").app("FAIL_PERCENT", 50).update("monitor", "1h");
    lab.laptop.up([bad, api("v1"), db("v1")]).exits(3).concludes("rolled back");
    assert_eq!(lab.laptop.alive(), before);
    let failures = load.finish_despite_failures().failures;
    assert!(failures.iter().all(|failure| failure.contains("status: 500")), "{failures:?}");

    let elsewhere = lab.home_of("db", 1).name;
    lab.laptop.run("logs db").exits(0).says("v1 is starting");
    let home = lab.laptop.run("exec db printenv HOME");
    assert_eq!(home.exits(0).stdout.trim(), lab.machine(elsewhere).home().to_str().unwrap());

    let on_ssd = json!(["node.labels.disk == ssd"]);
    let cache = Service::worker("cache", "v1").set("deploy.placement.constraints", on_ssd);
    let probe = on_agents(Service::worker("probe", "v1")).set("deploy.mode", "global");
    lab.laptop.define([web("v1"), api("v1"), db("v1"), cache, probe]);
    let up = lab.laptop.start("up");
    up.wait_for_output("node.labels.disk");
    let owner = &lab.managers[1];
    owner.run("node label m3 disk=ssd").exits(0);
    up.finish().exits(0);
    assert_eq!(lab.home_of("cache", 1).name, "m3");
    let probes = || lab.machines().map(|machine| lab.slots_on(machine, "probe").len()).collect::<Vec<_>>();
    assert_eq!(probes(), [0, 0, 0, 1, 1, 1]);

    let late = Machine::new(&lab.lan, "a4");
    late.run(&late.join_line(owner, &owner.token("agent"))).exits(0);
    wait_until("the global service follows the node", || lab.slots_on(&late, "probe").len() == 1);
    owner.run("node drain a4").exits(0);
    assert!(lab.slots_on(&late, "probe").is_empty());

    lab.laptop.run("down --volumes").exits(0);
    assert_eq!(lab.laptop.alive(), []);
    assert!(!lab.machine(elsewhere).data.root().join("data/shop").exists());
}
