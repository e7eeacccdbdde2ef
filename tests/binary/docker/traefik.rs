//! A real Traefik, which finds the stack's containers by their labels.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::harness::{Site, docker, server};
use crate::harness::{Connection, Load, Running, Service, wait_until};

/// scripts/test installs it there.
fn program() -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/traefik/bin");
    let path = std::env::var_os("PATH").unwrap();
    let mut places = [installed].into_iter().chain(std::env::split_paths(&path));
    places.find_map(|folder| folder.join("traefik").canonicalize().ok()).expect("traefik is not installed")
}

#[test]
#[ignore = "needs Docker and Traefik"]
fn traefik_finds_only_instances_and_loses_no_request_that_it_sends_to_a_name() {
    let site = Site::new();
    let (v1, stack) = (site.app_image("v1"), site.name());
    let command = [
        "/traefik",
        "--api",
        "--global.checkNewVersion=false",
        "--entryPoints.web.address=:8080",
        "--providers.providersThrottleDuration=10ms",
        &format!("--providers.docker.constraints=Label(`rollwright.stack`, `{stack}`)"),
    ];
    let router = |name: &str, path: &str| format!("traefik.http.routers.{name}.rule=PathPrefix(`{path}`)");
    let traefik = Service::container("traefik", &v1)
        .published(8080)
        .set("command", command)
        .set("labels", [router("api", "/api"), "traefik.http.routers.api.service=api@internal".into()])
        .mount(&format!("{}:/traefik:ro", program().display()))
        .mount("/var/run/docker.sock:/var/run/docker.sock:ro");
    // It may need the C library, or only its loader, and the image has neither.
    let libraries = Running::start(Command::new("ldd").arg("/bin/sh")).finish().stdout;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    let traefik = libraries.fold(traefik, |traefik, path| traefik.mount(&format!("{path}:{path}:ro")));
    let direct = server("direct", &v1).replicas(2).set("labels", [router("direct", "/environment")]);
    let url = "traefik.http.services.web.loadbalancer.server.url=http://web:8080";
    let web = server("web", &v1).set("labels", [router("web", "/"), url.into()]);
    let told = "warning: direct: Traefik routes by the labels";
    site.define([traefik.clone(), direct.clone(), web.clone()]);
    site.run("plan").exits(0).says(told);
    site.run("up").exits(0).says(told);

    // Both replicas are one service, named as under Compose. No anchor is a service or has a router.
    let found = |kind: &str| {
        let answer =
            Connection::open(site.port()).and_then(|mut open| open.request("GET", "/api/rawdata", ""));
        let all: Value = serde_json::from_str(&answer.ok()?.body).ok()?;
        let entries = all[kind].as_object()?.iter();
        let describe = |(name, entry): (&String, &Value)| {
            let servers = entry["loadBalancer"]["servers"].as_array().map_or(0, Vec::len);
            Some(json!([name.strip_suffix("@docker")?, servers]))
        };
        Some(Value::from_iter(entries.filter_map(describe)))
    };
    let services = json!([[format!("direct-{stack}"), 2], [format!("traefik-{stack}"), 1], ["web", 1]]);
    wait_until("Traefik has every instance", || found("services").as_ref() == Some(&services));
    assert_eq!(found("routers").unwrap(), json!([["api", 0], ["direct", 0], ["web", 0]]));
    assert!(site.get("/environment").contains("ROLLWRIGHT_SERVICE=direct"));
    for anchor in ["direct", "web"] {
        let filters =
            [format!("label=rollwright.stack={stack}"), format!("label=rollwright.anchor={anchor}")];
        let format = r#"{{.Label "traefik.enable"}}"#;
        let words = ["ps", "--format", format, "--filter", &filters[0], "--filter", &filters[1]];
        assert_eq!(docker(&words), "false");
    }

    // Compose does not take the instances for its own, though they have two of its labels.
    let instance = site.container("direct.1");
    assert_eq!(instance.label("com.docker.compose.service"), Some("direct"));
    site.compose(&format!("-p {stack} down --remove-orphans")).exits(0).never_says("Container");
    site.run("plan --adopt --exit-code").exits(0);
    assert_eq!(site.container("direct.1").id(), instance.id());

    let load = Load::start(&site);
    site.up([traefik, direct, web.app("VERSION", "v2")]).exits(0).never_says("Traefik");
    assert_eq!(site.get("/"), "v2");
    load.finish();
    site.finish();
}
