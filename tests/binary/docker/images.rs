//! A revision holds its images and its files, whatever becomes of tags, registries and the project.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::harness::{Container, Registry, Site, docker, server, try_docker, web};
use crate::harness::Load;

fn images_of(containers: &[Container]) -> Vec<&str> {
    containers.iter().map(|container| container.text("Image")).collect()
}

#[track_caller]
fn assert_only_replaces(site: &Site, options: &str, service: &str, cause: &str) {
    let replaced = site.would_replace(options);
    assert!(matches!(&replaced[..], [(name, why)] if name == service && why.contains(cause)), "{replaced:?}");
}

#[test]
#[ignore = "needs Docker"]
fn a_tag_is_pinned_for_the_revision_and_a_moved_one_is_a_change() {
    let site = Site::new();
    let latest = site.image_name("app:latest");
    let [v1, v2, v3] = ["v1", "v2", "v3"].map(|version| site.app_image(version));
    let [id1, id2] = [&v1, &v2].map(|image| site.image_id(image));
    let web = |image| web(image).replicas(2).app("GATE", "listen");
    let gate = site.control().join("listen");
    site.open_gate("listen");
    docker(&["tag", &v1, &latest]);
    site.up([web(&latest)]).exits(0);
    let before = site.runs_only(&["web.1=v1", "web.2=v1"]);
    assert_eq!(site.would_replace("--exit-code"), []);

    // Nothing listens at the registry's address.
    let missing = site.image_name("app:missing");
    site.up([web(&missing), server("api", &v1)]).exits(2).says(&missing).says("connection refused");
    assert_eq!((site.containers(), site.history().rollouts.len()), (before, 1));
    site.define([web(&latest)]);

    docker(&["tag", &v2, &latest]);
    assert_only_replaces(&site, "", "web", "image");
    site.run("plan --exit-code").exits(10);

    // The tag moves on while the first replica starts.
    fs::remove_file(gate).unwrap();
    let up = site.start("up");
    site.started("web.1=v2");
    docker(&["tag", &v3, &latest]);
    site.open_gate("listen");
    up.finish().exits(0);
    assert_eq!(images_of(&site.runs_only(&["web.1=v2", "web.2=v2"])), [&id2; 2]);
    assert_only_replaces(&site, "", "web", "image");

    docker(&["rmi", &v1]);
    assert_ne!(
        docker(&["image", "inspect", "--format", "{{len .RepoTags}}", &id1]),
        "0",
        "a prune would take it"
    );
    site.run("rollback").exits(0);
    assert_eq!(images_of(&site.runs_only(&["web.1=v1", "web.2=v1"])), [&id1; 2]);
    site.finish();
    assert_eq!(site.image_id(&v2), id2, "the user's own tag is gone");
}

#[test]
#[ignore = "needs Docker"]
fn images_are_pulled_with_the_user_s_password_and_a_rollback_needs_no_registry() {
    let site = Site::new();
    let (registry, latest) = (Registry::start(&site), site.image_name("app:latest"));
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let [id1, id2] = [&v1, &v2].map(|image| site.image_id(image));
    let web = web(&latest).replicas(2).order("stop-first").slow_to_restart();
    let runs = |version: &str| site.runs_only(&[1, 2].map(|slot| format!("web.{slot}={version}")));
    registry.publish(&v1, &latest);
    site.up([web.clone()]).exits(2).says(&latest).says("auth");
    registry.log_in();
    site.run("up --pull never").exits(2).says(&latest);
    assert_eq!(site.containers(), []);
    site.run("up").exits(0);
    assert_eq!(images_of(&runs("v1")), [&id1; 2]);

    registry.publish(&v2, &latest);
    assert_eq!(site.would_replace("--exit-code"), []);
    assert_only_replaces(&site, "--pull always", "web", "image");

    // The registry and the user's tag go in the middle of an update, which then fails.
    site.define([web.clone().app("GATE@2", "crash").app("EXIT@2", 7)]);
    let (load, up) = (Load::start(&site), site.start("up --pull always"));
    site.started("web.2=v2");
    assert_eq!(images_of(&runs("v2")), [&id2; 2]);
    drop(registry);
    docker(&["rmi", &latest]);
    site.open_gate("crash");
    up.finish().exits(3).concludes("web.2 exited with code 7");
    assert_eq!(images_of(&runs("v1")), [&id1; 2]);
    try_docker(&["image", "inspect", &latest]).exits(1);

    let before = runs("v1");
    site.run("up --pull always").exits(2).says("connection refused");
    assert_eq!(runs("v1"), before);
    load.finish();
    site.finish();
}

/// Also as they would be if they were only encoded.
#[track_caller]
fn assert_keeps_quiet(place: &str, bytes: &[u8], secrets: &[&str]) {
    let text = String::from_utf8_lossy(bytes);
    for secret in secrets {
        let hex = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        for form in [(*secret).to_owned(), BASE64_STANDARD.encode(secret), hex] {
            assert!(!text.contains(&form), "{place} holds {form}");
        }
    }
}

/// Returns how many files it read.
fn assert_files_keep_quiet(folder: &Path, secrets: &[&str]) -> usize {
    let check = |path: &Path| {
        if path.is_dir() {
            return assert_files_keep_quiet(path, secrets);
        }
        assert_keeps_quiet(&path.display().to_string(), &fs::read(path).unwrap_or_default(), secrets);
        1
    };
    fs::read_dir(folder).unwrap().map(|entry| check(&entry.unwrap().path())).sum()
}

#[test]
#[ignore = "needs Docker"]
fn an_edited_secret_rolls_only_its_consumers_and_a_rollback_needs_no_file() {
    const SECRETS: [&str; 2] = ["first-sesame-0451", "second-sesame-1138"];
    let site = Site::new();
    let v1 = site.app_image("v1");
    let all = ["api.1=v1", "cache.1=v1", "web.1=v1"];
    site.declare(
        json!({"secrets": {"token": {"file": "token.txt"}}, "configs": {"motd": {"file": "motd.txt"}}}),
    );
    for (name, content) in [("token.txt", SECRETS[0]), ("motd.txt", "hello"), ("cache.env", "SIZE=1")] {
        site.write(name, content);
    }
    let private = json!({"source": "token", "target": "/etc/token", "uid": "70", "gid": "71", "mode": 0o400});
    let services = [
        web(&v1).set("secrets", json!(["token", private])),
        server("api", &v1).set("configs", ["motd"]),
        server("cache", &v1).set("env_file", "cache.env"),
    ];
    site.up(services).exits(0);
    let before = site.runs_only(&all);
    assert_eq!(site.get("/file/run/secrets/token"), SECRETS[0]);
    assert_eq!(before[2].shell("stat -c '%a %u %g' /run/secrets/token /etc/token"), "444 0 0\n400 70 71");
    assert_eq!(before[0].shell("cat /motd; test ! -e /run/secrets/token"), "hello");

    site.write("token.txt", SECRETS[1]);
    assert_only_replaces(&site, "", "web", "token");
    let mut outputs = Vec::from(["plan", "plan --format json", "up"].map(|line| (line, site.run(line))));
    assert_eq!(site.get("/file/run/secrets/token"), SECRETS[1]);
    assert_eq!(site.runs_only(&all)[..2], before[..2]);

    site.write("motd.txt", "goodbye");
    assert_only_replaces(&site, "", "api", "motd");
    site.write("motd.txt", "hello");
    site.write("cache.env", "SIZE=2");
    assert_only_replaces(&site, "", "cache", "SIZE");

    fs::remove_dir_all(&site.project).unwrap();
    fs::create_dir(&site.project).unwrap();
    docker(&["rmi", &v1]);
    let by_name = |line: &str| site.run(&format!("-p {} {line}", site.name()));
    by_name("rollback").exits(0);
    assert_eq!(site.get("/file/run/secrets/token"), SECRETS[0]);
    assert_eq!(site.runs_only(&all)[..2], before[..2]);

    let looks = ["status --all --format json", "events --format json", "history --format json", "logs"];
    outputs.extend(looks.map(|line| (line, by_name(line))));
    for (line, outcome) in outputs {
        assert_keeps_quiet(line, (outcome.exits(0).stdout.clone() + &outcome.stderr).as_bytes(), &SECRETS);
    }
    assert_keeps_quiet("inspect", site.container("web.1").0.to_string().as_bytes(), &SECRETS);
    for folder in ["store", "blobs", "logs"] {
        assert!(assert_files_keep_quiet(&site.data.root().join(folder), &SECRETS) > 0);
    }
    site.write("compose.yaml", "services: {}\n");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn the_example_is_built_updated_and_rolled_back_with_no_failed_request() {
    let mut site = Site::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/containers/.");
    site.copy(&example, site.name());
    let base = site.app_image("base");
    site.variables.insert("BASE_IMAGE", base);
    site.run("plan").exits(0).never_says("warning");
    site.run("up").exits(0);
    assert!(site.get("/").contains("Hello from a container"));
    let built = site.image_id(&format!("{}-web", site.name()));
    assert_eq!(images_of(&site.running()), [&built; 3]);

    let load = Load::of_gets(&site);
    site.write("site/index.html", "Howdy");
    assert_eq!(site.would_replace("--exit-code"), [], "only --build builds an image that is there");
    site.run("up --build").exits(0);
    assert_eq!(site.get("/"), "Howdy");
    site.run("rollback").exits(0);
    assert!(site.get("/").contains("Hello from a container"));

    site.write("Dockerfile", "ARG BASE\nFROM ${BASE}\nCOPY no-such-file /\n");
    site.run("up --build").exits(2).says("no-such-file");
    assert_eq!(site.history().rollouts.len(), 3);
    load.finish();
    site.finish();
}
