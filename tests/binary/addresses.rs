//! Processes call their stack's services at the addresses in their environment.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::json;

use crate::harness::{Load, Machine, Sandbox, Service, get, is_free, wait_until};

/// It answers only once `my-api` has.
fn web() -> Service {
    Service::web("v1").app("CALLS", "ROLLWRIGHT_ADDRESS_MY_API")
}

fn api(version: &str) -> Service {
    Service::server("my-api", version).set("expose", json!(["8080", "81"]))
}

/// As `web` has them, by what follows `ROLLWRIGHT_ADDRESS_`.
fn addresses(sandbox: &Sandbox) -> BTreeMap<String, u16> {
    parse(&sandbox.get("/environment"))
}

fn parse(environment: &str) -> BTreeMap<String, u16> {
    let parse = |line: &str| {
        let (name, address) = line.strip_prefix("ROLLWRIGHT_ADDRESS_")?.split_once('=')?;
        let address: SocketAddr = address.parse().unwrap();
        assert_eq!(address.ip().to_string(), "127.0.0.1");
        Some((name.to_owned(), address.port()))
    };
    environment.lines().filter_map(parse).collect()
}

#[test]
fn an_address_fails_no_call_in_an_update_and_lasts_until_down() {
    let sandbox = Sandbox::running([web(), api("v1")]);
    let first = addresses(&sandbox);
    assert_eq!(Vec::from_iter(first.keys()), ["MY_API", "MY_API_8080", "MY_API_81", "WEB", "WEB_8080"]);
    assert!(first["MY_API"] == first["MY_API_8080"] && first["MY_API"] != first["MY_API_81"]);

    let load = Load::start(&sandbox);
    for (version, order) in [("v2", "start-first"), ("v3", "stop-first")] {
        sandbox.up([web(), api(version).order(order), Service::server("extra", "v1")]).exits(0);
        assert_eq!(get(first["MY_API"], "/"), version);
        load.flows();
    }
    load.finish();
    assert_eq!(sandbox.starts().iter().filter(|start| start.service == "web").count(), 1);

    sandbox.reboot();
    sandbox.settles_on(&["extra.1=v1", "my-api.1=v3", "web.1=v1"]);
    sandbox.wait_for_true_status();
    let later = addresses(&sandbox);
    assert!(first.iter().all(|(name, port)| later[name] == *port), "{first:?} became {later:?}");
    assert_eq!([get(later["MY_API"], "/"), get(later["EXTRA"], "/")], ["v3", "v1"]);

    sandbox.run("down").exits(0);
    assert!(later.values().all(|port| is_free(*port)));
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
}

#[test]
fn a_port_that_is_an_address_cannot_be_published() {
    let sandbox = Sandbox::running([web(), api("v1")]);
    let taken = addresses(&sandbox)["MY_API"];
    let rival = Service::worker("rival", "v1").set("ports", [format!("{taken}:80")]);
    sandbox.up([web(), api("v1"), rival]).exits(2).says("already in use");
    assert_eq!(get(taken, "/"), "v1");
}

#[test]
fn an_address_leads_to_another_node_also_after_a_reboot_with_no_manager() {
    let (a, b) = (Machine::new(), Machine::new());
    b.join("b", &a, &a.init()).exits(0);
    let on = |role: &str, service: Service| {
        service.set("deploy.placement.constraints", [format!("node.role == {role}")])
    };
    let stack = |api: Service| {
        let web = Service::server("web", "v1").app("CALLS", "ROLLWRIGHT_ADDRESS_MY_API");
        [on("worker", web), on("manager", api.ours("canary.slow_after", "5m"))]
    };
    a.up(stack(api("v1"))).exits(0);
    let on_b = parse(&a.started("web.1=v1").get("/environment"));

    let load = Load::across(&a, &[([127, 0, 0, 1], on_b["WEB"]).into()]);
    for (version, order) in [("v2", "start-first"), ("v3", "stop-first")] {
        a.up(stack(api(version).order(order))).exits(0);
        assert_eq!(get(on_b["MY_API"], "/"), version);
        load.flows();
    }
    load.finish();

    a.run("daemon stop").exits(0);
    b.reboot();
    wait_until("the address is back", || !is_free(on_b["MY_API"]));
    assert_eq!(get(on_b["MY_API"], "/"), "v3");

    a.run("daemon start").exits(0);
    a.watch("b is heard again", |status| status.services.iter().all(|each| each.ready == 1).then_some(()));
    a.run("down").exits(0);
    assert!(on_b.values().all(|port| is_free(*port)));
}
