//! `data: true` and bundles: what a slot keeps, and what a revision keeps.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use model::api::Plan;
use model::policy::Order;

use crate::harness::{Sandbox, Service, Start};

fn slot_folder(instance: &Start) -> PathBuf {
    let environment = instance.get("/environment");
    environment.lines().find_map(|line| line.strip_prefix("ROLLWRIGHT_SLOT_DIR=")).unwrap().into()
}

#[test]
fn a_slot_keeps_its_folder_until_down_with_volumes() {
    let db = |version| [Service::server("db", version).replicas(2).ours("data", true)];
    let sandbox = Sandbox::running(db("v1"));
    for instance in sandbox.alive() {
        fs::write(slot_folder(&instance).join("rows"), format!("of slot {}", instance.slot)).unwrap();
    }
    sandbox.define(db("v2"));
    let plan: Plan = sandbox.run("plan --format json").exits(0).json();
    assert_eq!(plan.services[0].order, Order::StopFirst);

    let rows = || {
        Vec::from_iter(
            sandbox.alive().iter().map(|one| fs::read_to_string(slot_folder(one).join("rows")).ok()),
        )
    };
    for commands in [&["up"][..], &["rollback"], &["scale db=0", "scale db=2"], &["down", "up"]] {
        commands.iter().for_each(|command| _ = sandbox.run(command).exits(0));
        assert_eq!(rows(), [Some("of slot 1".into()), Some("of slot 2".into())], "after {commands:?}");
    }
    assert_eq!(sandbox.starts().iter().find(|start| !start.alone), None, "two instances shared a folder");

    let folder = slot_folder(&sandbox.alive()[0]);
    sandbox.run("down --volumes").exits(0);
    assert!(!folder.exists());
    sandbox.run("up").exits(0);
    assert_eq!(rows(), [None, None]);
}

#[test]
fn a_bundle_is_a_read_only_copy_that_restarts_and_rollbacks_use_without_the_project() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.up([Service::web("v2")]).exits(0);
    let instance = sandbox.settles_on(&["web.1=v2"]).remove(0);
    let folder = fs::read_link(format!("/proc/{}/cwd", instance.pid)).unwrap();
    assert!(folder.starts_with(sandbox.data.root()));
    for path in [folder.join("settings"), folder] {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o222, 0, "{}", path.display());
    }

    fs::remove_dir_all(sandbox.project.join("web")).unwrap();
    instance.exit(1);
    sandbox.instance("it is restarted", |instance| instance.ready && instance.restarts == 1);
    assert_eq!(sandbox.get("/"), "v2");
    fs::remove_file(sandbox.project.join("compose.yaml")).unwrap();
    sandbox.run("-p shop rollback").exits(0);
    assert_eq!(sandbox.get("/"), "v1");
}

#[test]
fn a_script_in_a_bundle_stays_executable() {
    let sandbox = Sandbox::new();
    sandbox.write("web/bin/start it", "#!/bin/sh\nexec \"$@\"\n");
    fs::set_permissions(sandbox.project.join("web/bin/start it"), fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.up([Service::web("v1").set("command", ["./bin/start it", "${APP}", "${CONTROL}"])]).exits(0);
    assert_eq!(sandbox.get("/"), "v1");
}
