//! How services find each other, and which of them cannot.

use std::thread;

use model::instance::InstanceState;
use serde_json::json;

use super::harness::{Container, Site, server, web};
use crate::harness::{FOR_EVER, Load, Service, wait_until};

/// Keeps the engine from asking the machine's resolver for a name that it does not have.
fn without_outside_names(service: Service) -> Service {
    service.set("dns", "127.0.0.1").set("dns_search", ".")
}

#[test]
#[ignore = "needs Docker"]
fn a_name_keeps_its_address_and_reaches_every_port_from_its_networks_alone() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    site.declare(json!({"networks": {"front": {}, "back": {}}}));
    let services = |image| {
        let networks = json!({"front": {"aliases": ["backend"]}, "back": {}});
        let api = server("api", image).app("LISTEN", "8080,9090").set("networks", networks);
        [web(&v1).set("networks", ["front"]), api, server("db", &v1).set("networks", ["back"])]
            .map(without_outside_names)
    };
    let ways = ["api:8080", "backend:8080", "api:9090", "backend:9090"];
    let answers = || ways.map(|way| site.get(&format!("/call/{way}")));
    site.up(services(&v1)).exits(0);
    let before = site.runs_only(&["api.1=v1", "db.1=v1", "web.1=v1"]);
    assert_eq!(answers(), ["v1"; 4]);
    let address = site.get("/resolve/api");
    assert_eq!((address.lines().count(), site.get("/resolve/backend")), (1, address.clone()));
    assert_eq!(site.get("/call/web:8080"), "v1", "a service cannot call itself");

    let ask = |from: &Container, path: &str| from.shell(&format!("wget -qO- http://127.0.0.1:8080{path}"));
    assert_eq!(ask(&before[0], "/call/db:8080"), "v1");
    site.fails_to_get("/resolve/db");
    let own = before[1].at("NetworkSettings.Networks")[format!("{}_back", site.name())]["IPAddress"].clone();
    for address in [&ask(&before[0], "/resolve/db"), own.as_str().unwrap()] {
        assert_eq!(ask(&before[0], &format!("/call/{address}:8080")), "v1");
        site.fails_to_get(&format!("/knock/{address}:8080"));
    }

    // A call that is under way is finished by the old instance.
    let call = thread::scope(|scope| {
        let call = scope.spawn(|| before[2].shell(&format!("wget -qO- http://{address}:8080/slow/answer")));
        wait_until("the call has arrived", || !site.recorded("holding").is_empty());
        site.define(services(&v2).map(|service| service.ours("drain", FOR_EVER)));
        let up = site.start("up");
        site.instance("it drains", |instance| instance.state == InstanceState::Draining);
        site.open_gate("answer");
        up.finish().exits(0);
        call.join().unwrap()
    });
    assert_eq!(call, "v1");
    assert_eq!(site.runs_only(&["api.1=v2", "db.1=v1", "web.1=v1"])[1..], before[1..]);
    assert_eq!([site.get("/resolve/api"), site.get("/resolve/backend")], [address.as_str(); 2]);
    assert_eq!(answers(), ["v2"; 4]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn replacing_a_service_replaces_those_that_share_its_network_or_restart_with_it() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let fixed = format!("{}-fixed", site.name());
    let depends = |restart| json!({"owner": {"condition": "service_started", "restart": restart}});
    let services = |image| {
        [
            server("owner", image).set("container_name", fixed.as_str()),
            Service::container("guest", &v1).app("LISTEN", 9090).set("network_mode", "service:owner"),
            web(&v1).set("depends_on", depends(true)),
            server("aloof", &v1).set("depends_on", depends(false)),
        ]
    };
    let runs = |version: &str| {
        let all = site.runs_only(&["aloof.1=v1", "guest.1=v1", &format!("owner.1={version}"), "web.1=v1"]);
        let [guest, owner] = [&all[1], &all[2]].map(|container| container.shell("readlink /proc/1/ns/net"));
        assert_eq!(guest, owner);
        assert_eq!(all[2].text("Name"), format!("/{fixed}"));
        assert_eq!(site.get(&format!("/call/{fixed}:8080")), version);
        // It has no port of its own to be ready by.
        wait_until("the guest listens", || all[1].shell("netstat -ltn").contains(":9090"));
        assert_eq!(site.get("/call/owner:9090"), "v1");
        all
    };
    site.up(services(&v1)).exits(0);
    let (before, load) = (runs("v1"), Load::start(&site));

    site.define(services(&v2));
    let mut replaced: Vec<_> = site.would_replace("").into_iter().map(|(name, _)| name).collect();
    replaced.sort();
    assert_eq!(replaced, ["guest", "owner", "web"]);
    site.run("up").exits(0);
    let after = runs("v2");
    assert_eq!(Vec::from_iter(before.iter().map(|old| after.contains(old))), [true, false, false, false]);
    assert_eq!(site.would_replace("--exit-code"), []);

    site.run("rollback").exits(0);
    assert_eq!(runs("v1")[0], before[0]);

    let [owner, rest @ ..] = services(&v2);
    site.up(rest.into_iter().chain([owner.order("start-first")])).exits(2).says("container_name");
    load.finish();
    site.finish();
}
