//! Images from before the cluster and from a laptop, and nodes that cannot run them.

use std::fs;

use serde_json::json;
use store::Blobs;

use super::lab::Machine;
use crate::docker::harness::{Site, docker};
use crate::harness::network::Lan;
use crate::harness::{PrivateEngine, Running, Service, wait_until};

/// The archive of `foreign`, which has one empty layer.
fn foreign_image() -> Vec<u8> {
    let layer = vec![0; 1024];
    let layers = json!({"type": "layers", "diff_ids": [format!("sha256:{}", Blobs::digest(&layer))]});
    let config = json!({"architecture": "s390x", "os": "linux", "config": {}, "rootfs": layers}).to_string();
    let manifest =
        json!([{"Config": "config", "RepoTags": ["foreign:latest"], "Layers": ["layer"]}]).to_string();
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in [("layer", layer), ("config", config.into()), ("manifest.json", manifest.into())] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
#[ignore = "needs root and dockerd"]
fn images_come_from_the_first_machine_or_the_caller_and_outlast_every_engine() {
    let (mut laptop, lan) = (Site::new(), Lan::new());
    laptop.host = Some(lan.add_host());
    // Declared first, so that they stop after the daemons, which would start containers again.
    let mut engines = Vec::new();
    let [manager, agent, bare] = ["m1", "a1", "bare"].map(|name| {
        let mut machine = Machine::new(&lan, name);
        let engine = (name != "bare").then(|| machine.host().within(PrivateEngine::start));
        let nowhere = || format!("unix://{}/no-engine.sock", machine.root.display());
        let address = engine.as_ref().map_or_else(nowhere, PrivateEngine::address);
        machine.sandbox.variables.insert("DOCKER_HOST", address);
        engines.extend(engine);
        machine
    });
    let [old, new] = ["v1", "v2"].map(|version| laptop.app_image(version));
    let archive = laptop.root.join("old.tar").display().to_string();
    docker(&["save", "--output", &archive, &old]);
    engines.iter_mut().for_each(PrivateEngine::wait_until_up);
    engines[0].docker(&["load", "--input", &archive]).exits(0);
    let work = |image: &str| {
        let service =
            Service::container("work", image).set("command", ["sleep", "3600"]).set("volumes", [""; 0]);
        service.set("network_mode", "none").set("stop_signal", "SIGKILL")
    };

    manager.up([work(&old)]).exits(0);
    let container = || manager.instance("it runs", |instance| instance.ready).container_id;
    let (before, token) = (container(), manager.init(""));
    manager.run("up").exits(0).says("nothing to do");
    assert_eq!(container(), before);
    agent.run(&agent.join_line(&manager, &token)).exits(0);
    manager.run("node drain m1").exits(0);
    let moved =
        manager.instance("a1 has tried", |it| it.node.as_str() == "a1" && (it.ready || it.reason.is_some()));
    assert_eq!(moved.reason, None);
    manager.run("exec work env").exits(0).says("APP_VERSION=v1");

    let deploy = manager.token("deploy");
    laptop.variables.insert("ROLLWRIGHT_SERVER", format!("https://{}", manager.control_address()));
    laptop.variables.insert("ROLLWRIGHT_TOKEN", deploy);
    laptop.variables.insert("COMPOSE_PROJECT_NAME", "shop".into());
    laptop.up([work(&new)]).exits(0).says("sending");
    laptop.run("up").exits(0).says("nothing to do").never_says("sending");

    laptop.write("notes/today", "copied");
    laptop.run("cp notes work:/tmp").exits(0);
    laptop.run("cp work:/tmp/notes/today back").exits(0);
    assert_eq!(fs::read_to_string(laptop.project.join("back")).unwrap(), "copied");
    laptop.run("cp work:/nothing back").exits(1).says("/nothing");
    let shell = |script| laptop.command(&["exec", "work", "sh", "-c", script]);
    let outcome = Running::with_input(&mut shell("cat; echo $APP_VERSION >&2; exit 7"), "typed").finish();
    assert_eq!((&*outcome.exits(7).stdout, &*outcome.stderr), ("typed", "v2\n"));
    Running::at_keyboard(shell("test -t 0 && exit 9")).0.finish().exits(9);
    laptop.run("run --detach --rm work true").exits(0);

    let id = laptop.image_id(&old);
    for engine in &engines {
        wait_until("the old image is deleted", || {
            let _ = engine.docker(&["image", "rm", "--force", &id]);
            !engine.docker(&["image", "inspect", &id]).status.success()
        });
    }
    laptop.run("rollback").exits(0);
    laptop.run("exec work env").exits(0).says("APP_VERSION=v1");

    fs::write(&archive, foreign_image()).unwrap();
    engines[0].docker(&["load", "--input", &archive]).exits(0);
    let (before, refused) = (container(), manager.up([work("foreign").set("pull_policy", "never")]));
    refused.exits(2).says("on node a1").says("it is for s390x, and this node is");
    assert_eq!(container(), before);

    bare.run(&bare.join_line(&manager, &token)).exits(0);
    laptop.up([work(&new)]).exits(2).says("on node bare").says("Docker engine");
}
