//! What Swarm's files count on: overlays, `tasks.` names, external secrets, and networks that stacks share.

use std::collections::BTreeSet;

use serde_json::json;

use super::harness::{Container, Site, docker, server, web};
use crate::harness::{Service, wait_until};

/// Keeps the engine from asking the machine's resolver for a name that it does not have.
fn inward(service: Service) -> Service {
    service.set("dns", "127.0.0.1").set("dns_search", ".")
}

#[test]
#[ignore = "needs Docker"]
fn stacks_on_one_network_call_each_other_by_swarms_names_and_outlive_each_other() {
    let site = Site::new();
    let (v1, front) = (site.app_image("v1"), site.name());
    let (back, shared) = (format!("{front}-back"), format!("{front}-shared"));
    let secrets = json!({"key": {"external": true, "name": "api_key"}});
    site.declare(json!({"networks": {"default": {"name": shared, "external": true}}}));
    site.define([web(&v1)]);
    site.run("plan").exits(0).says(&format!("external network {shared} does not exist"));
    site.write("key", "hush");
    site.run("secret create api_key key").exits(0);

    // The first stack makes the network, and the second takes it as external.
    site.declare(json!({"networks": {"public": {"name": shared, "driver": "overlay", "attachable": true}}}));
    let api = server("api", &v1).replicas(2).app("VERSION", "back");
    site.define([inward(api.set("networks", json!({"public": {"aliases": ["backend"]}})))]);
    site.run(&format!("-p {back} up")).exits(0);
    site.declare(json!({"networks": {"public": {"name": shared, "external": true}}, "secrets": secrets}));
    site.up([inward(web(&v1).set("networks", ["public"]).set("secrets", ["key"]))]).exits(0);
    assert_eq!(site.get("/file/run/secrets/key"), "hush");

    let instances = || {
        let filter = format!("label=rollwright.stack={back}");
        let ids = docker(&["ps", "--quiet", "--filter", &filter, "--filter", "label=rollwright.instance"]);
        Container::inspect(&ids.lines().collect::<Vec<_>>())
    };
    let address = |one: &Container| {
        one.at("NetworkSettings.Networks")[&shared]["IPAddress"].as_str().unwrap().to_owned()
    };
    let addresses = || instances().iter().map(address).collect::<BTreeSet<_>>();
    let resolve = |name: &str| site.get(&format!("/resolve/{name}")).lines().map(str::to_owned).collect();
    let own = addresses();
    assert_eq!(own.len(), 2);
    for name in ["api", "backend", &format!("{back}_api")] {
        assert_eq!(site.get(&format!("/call/{name}:8080")), "back");
        let (one, each): (BTreeSet<_>, BTreeSet<_>) = (resolve(name), resolve(&format!("tasks.{name}")));
        assert!(one.len() == 1 && one.is_disjoint(&own), "{name} is {one:?}");
        assert_eq!(each, own, "tasks.{name}");
    }
    let call_front = format!("wget -qO- http://127.0.0.1:8080/call/{front}_web:8080");
    assert_eq!(instances()[0].shell(&call_front), "v1");

    site.run(&format!("-p {back} scale api=1")).exits(0);
    wait_until("one instance is left", || instances().len() == 1);
    wait_until("its name has one address", || addresses() == resolve("tasks.api"));

    site.run(&format!("-p {back} down")).exits(0);
    site.fails_to_get("/resolve/tasks.api");
    site.run("restart").exits(0);
    assert_eq!(site.get(&format!("/call/{front}_web:8080")), "v1");
    site.finish_keeping(&[&shared]);
}
