//! Containers on two engines that share no registry.

use std::fs;

use serde_json::json;

use super::lab::{Machine, WEB_PORT};
use crate::docker::harness::{Site, docker, server};
use crate::harness::network::Lan;
use crate::harness::{Load, PrivateEngine, Service, get_at};

#[test]
#[ignore = "needs root and dockerd"]
fn images_reach_another_node_and_its_containers_are_called_by_name() {
    let site = Site::new();
    let images = ["v1", "v2"].map(|version| site.app_image(version));
    let archive = site.root.join("images.tar");
    docker(&["save", "--output", archive.to_str().unwrap(), &images[0], &images[1]]);

    let lan = Lan::new();
    // Declared first, so that they stop after the daemons, which would start containers again.
    let mut engines = Vec::new();
    let [manager, agent] = ["m1", "a1"].map(|name| {
        let mut machine = Machine::new(&lan, name);
        let engine = machine.host().within(PrivateEngine::start);
        machine.sandbox.variables.insert("DOCKER_HOST", engine.address());
        machine.sandbox.variables.insert("CONTROL", site.control().display().to_string());
        engines.push(engine);
        machine
    });
    engines.iter_mut().for_each(PrivateEngine::wait_until_up);
    engines[0].docker(&["load", "--input", archive.to_str().unwrap()]).exits(0);
    agent.run(&agent.join_line(&manager, &manager.init(""))).exits(0);

    let on = |role: &str, network: &str, service: Service| {
        let service = service.set("deploy.placement.constraints", [format!("node.role == {role}")]);
        service.set("networks", [network]).ours("canary.slow_after", "5m")
    };
    let top = json!({"networks": {"front": {}, "back": {}}, "secrets": {"key": {"file": "key.txt"}}});
    manager.write("compose.override.yaml", &top.to_string());
    manager.write("key.txt", "open sesame");
    let web = Service::container("web", &images[0]).set("ports", [format!("{WEB_PORT}:8080")]);
    let web = on("manager", "front", web.app("CALLS", "API").set("environment.API", "api:8080"));
    let stack = |image: &str| {
        let api = on("worker", "front", server("api", image).set("secrets", ["key"]));
        [web.clone(), api, on("worker", "back", server("vault", &images[0]))]
    };
    manager.up(stack(&images[0])).exits(0);
    assert_eq!(get_at(agent.web(), "/call/api:8080"), "v1");
    let mut connection = crate::harness::Connection::open_at(agent.web()).unwrap();
    assert_eq!(connection.request("GET", "/knock/vault:8080", "").unwrap().status, 502);

    let load = Load::across(&site, &[manager.web(), agent.web()]);
    manager.up(stack(&images[1])).exits(0);
    assert_eq!(get_at(manager.web(), "/call/api:8080"), "v2");
    manager.run("rollback").exits(0);
    assert_eq!(get_at(manager.web(), "/call/api:8080"), "v1");
    load.finish();

    manager.run("logs api").exits(0).says("v1 is starting");
    assert_eq!(manager.run("exec api cat /run/secrets/key").exits(0).stdout, "open sesame");
    manager.run("exec api false").exits(1);
    manager.run("cp api:/run/secrets/key copy.txt").exits(0);
    assert_eq!(fs::read_to_string(manager.project.join("copy.txt")).unwrap(), "open sesame");

    manager.run("down").exits(0);
    for engine in &engines {
        assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).exits(0).stdout, "");
    }
}
