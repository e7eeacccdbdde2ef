//! Volumes and bound files: what is found, what is kept, and what a rollback cannot undo.

use model::api::Plan;
use serde_json::json;

use super::harness::{Site, docker, server, web};

#[test]
#[ignore = "needs Docker"]
fn compose_s_volumes_are_found_and_down_deletes_only_the_stack_s_own() {
    let site = Site::new();
    let (v1, stack) = (site.app_image("v1"), site.name());
    let [earlier, external, network] = ["_files", "-external", "-network"].map(|end| format!("{stack}{end}"));
    let project = format!("com.docker.compose.project={stack}");
    docker(&[
        "volume",
        "create",
        "--label",
        &project,
        "--label",
        "com.docker.compose.volume=files",
        &earlier,
    ]);
    let fill = "echo -n from Compose > /files/note";
    docker(&["run", "--rm", "--network", "none", "-v", &format!("{earlier}:/files"), &v1, "sh", "-c", fill]);
    site.declare(json!({
        "volumes": {"files": {}, "shared": {"external": true, "name": external}},
        "networks": {"default": {"external": true, "name": network}},
    }));
    site.write("bound/note", "on the host");
    let web = web(&v1).replicas(2).mount("files:/files").mount("shared:/shared").mount("/own");
    let web = web.mount("./bound:/bound");

    docker(&["network", "create", &network]);
    site.up([web.clone()]).exits(2).says(&external);
    assert_eq!(site.containers(), []);
    docker(&["volume", "create", &external]);
    site.run("up").exits(0);
    assert_eq!([site.get("/file/files/note"), site.get("/file/bound/note")], ["from Compose", "on the host"]);

    // An anonymous volume belongs to its slot, also while there is no such slot.
    for container in site.runs_only(&["web.1=v1", "web.2=v1"]) {
        container.shell(&format!("echo {} > /own/note", container.slot()));
    }
    site.run("scale web=1").exits(0);
    site.up([web.app("VERSION", "v2")]).exits(0);
    for container in site.runs_only(&["web.1=v2", "web.2=v2"]) {
        assert_eq!(container.shell("cat /own/note"), container.slot());
    }

    let volumes = site.volumes();
    assert_eq!(volumes.len(), 4, "{volumes:?}");
    site.run("down").exits(0);
    assert_eq!(site.volumes(), volumes);
    site.finish_keeping(&[&external, &network]);
    assert!(site.project.join("bound/note").exists());
}

#[test]
#[ignore = "needs Docker"]
fn a_stateful_service_stays_on_its_new_image_and_an_orphan_goes_only_when_told() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    site.declare(json!({"volumes": {"rows": {}}}));
    site.write("settings.ini", "first");
    let db = |image| server("db", image).mount("rows:/rows");
    let web = |image| web(image).mount("./settings.ini:/settings.ini:ro").slow_to_restart();
    let dependant = |image| web(image).set("depends_on", ["db"]);
    site.up([db(&v1), dependant(&v1)]).exits(0);
    let before = site.runs_only(&["db.1=v1", "web.1=v1"]);

    site.write("settings.ini", "second");
    let plan: Plan = site.run("plan --format json").exits(0).json();
    let is_drift = |warning: &String| warning.contains("settings.ini") && warning.contains("rollback");
    assert!(plan.warnings.iter().any(is_drift), "{plan:?}");
    assert_eq!(site.would_replace(""), []);
    site.write("settings.ini", "first");
    site.run("plan --exit-code").exits(0).never_says("settings.ini");

    site.define([db(&v2), dependant(&v2).app("EXIT", 7)]);
    site.run("plan").exits(0).says("keep_on_rollback");
    site.run("up").exits(4).concludes("web.1 exited with code 7").concludes("db");
    let kept = site.runs_only(&["db.1=v2", "web.1=v1"]);
    assert_eq!(kept[1], before[1]);

    site.define([web(&v2)]);
    site.run("plan").exits(0).says("db").says("--remove-orphans");
    site.run("up").exits(0);
    assert_eq!(site.runs_only(&["db.1=v2", "web.1=v2"])[0], kept[0]);
    site.define([web(&v2).app("EXIT", 7)]);
    site.run("up --remove-orphans").exits(3);
    assert_eq!(site.runs_only(&["db.1=v2", "web.1=v2"])[0], kept[0]);
    site.define([web(&v2)]);
    site.run("up --remove-orphans").exits(0);
    site.runs_only(&["web.1=v2"]);
    assert_eq!(site.volumes(), [format!("{}_rows", site.name())]);
    site.finish();
}
