//! Losing all of etcd, or every manager, and coming back from a backup.

use serde_json::json;

use super::lab::{Lab, Machine};
use super::stack::{api, db, web};
use crate::harness::{Load, Start, get_at, process, wait_for};

#[test]
#[ignore = "needs root, etcd and seaweedfs"]
fn workloads_and_traffic_outlive_etcd_and_the_managers_and_a_backup_brings_those_back() {
    let lab = Lab::new();
    lab.laptop.write("key.txt", "open sesame");
    let secrets = json!({"secrets": {"key": {"file": "key.txt"}}});
    lab.laptop.write("compose.override.yaml", &secrets.to_string());
    let lone = |version| api(version).replicas(1).set("secrets", ["key"]);
    lab.laptop.up([web("v1"), lone("v1"), db("v1")]).exits(0);
    lab.laptop.up([web("v1"), lone("v2"), db("v1")]).exits(0);
    let backup = lab.laptop.root.join("backup");
    lab.managers[1].run(&format!("cluster backup {}", backup.display())).exits(0);

    let entrances = lab.agents.each_ref().map(Machine::web);
    let (load, before) = (Load::across(&lab.laptop, &entrances), lab.laptop.alive());
    lab.servers.etcd.iter().for_each(|member| member.kill());
    let scale = lab.laptop.start("scale web=7");
    load.flows();
    lab.managers.iter().for_each(|manager| manager.power_off());
    drop(scale);
    load.finish();
    assert_eq!(lab.laptop.alive(), before);

    // Its agent restarts it on another port, and the other nodes find it there.
    let crashed = lab.laptop.started("api.1=v2");
    process::kill(crashed.pid);
    wait_for("api is restarted", || {
        Some(lab.laptop.started("api.1=v2")).filter(|new| new.pid != crashed.pid)
    });
    entrances.iter().for_each(|&entrance| assert_eq!(get_at(entrance, "/"), "v1"));
    lab.agents[0].kill_daemon();

    let (load, before) = (Load::across(&lab.laptop, &entrances), lab.laptop.alive());
    lab.servers.etcd.iter().for_each(|member| member.start());
    let restored = &lab.managers[1];
    std::fs::remove_dir_all(restored.data.root()).unwrap();
    restored.run(&format!("cluster restore {} {}", backup.display(), lab.servers.flags("second"))).exits(0);
    lab.laptop.wait_for_true_status();
    assert_eq!(lab.laptop.alive(), before, "the restore restarted a workload");

    // The way back needs a bundle and a secret that only the backup had, on a node that never had either.
    let home = lab.home_of("api", 1).name;
    restored.run(&format!("node drain {home} --move-stateful")).exits(0);
    lab.laptop.run("rollback").exits(0);
    assert_eq!(secret_of(&lab, &lab.laptop.started("api.1=v1")), "open sesame");
    load.finish();
}

fn secret_of(lab: &Lab, start: &Start) -> String {
    lab.home_of(&start.service, start.slot).host().within(|| {
        let environment = start.get("/environment");
        let folder =
            environment.lines().find_map(|line| line.strip_prefix("ROLLWRIGHT_SECRETS_DIR=")).unwrap();
        start.get(&format!("/file{folder}/key"))
    })
}
