//! When each hook runs, and what it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::harness::{Load, Sandbox, Service, hook, process, wait_until};

fn web(version: &str) -> Service {
    let steps = json!([{"command": hook("migrate")}, {"command": hook("warm"), "per_replica": true}]);
    Service::web(version)
        .hooks(&["install", "upgrade", "post_start", "pre_stop", "remove"])
        .set("pre_start", steps)
}

/// `around` puts the old instance's `pre_stop` where the order has it.
fn lives_through(order: &str, around: impl Fn(&str, &str) -> String) {
    let web = |version| web(version).replicas(2).order(order);
    let sandbox = Sandbox::new();
    let mut story = sandbox.story();
    sandbox.up([web("v1")]).exits(0);
    let fresh = "install=v1 warm=v1 start=v1 post_start=v1";
    let deploy = story.goes(&["install=v1 migrate=v1 warm=v1 start=v1 post_start=v1", fresh]);
    assert_eq!(deploy[..2], [(1, "install=v1".into()), (1, "migrate=v1".into())]);

    let load = Load::start(&sandbox);
    sandbox.run("restart").exits(0);
    story.goes(&[&*around("pre_stop=v1", "start=v1 post_start=v1"); 2]);
    sandbox.up([web("v2")]).exits(0);
    story.goes(&[
        &around("pre_stop=v1", "upgrade=v2 migrate=v2 warm=v2 start=v2 post_start=v2"),
        &around("pre_stop=v1", "upgrade=v2 warm=v2 start=v2 post_start=v2"),
    ]);
    sandbox.run("rollback").exits(0);
    story.goes(&[&*around("pre_stop=v2", "upgrade=v1 start=v1 post_start=v1"); 2]);
    let upgrades = sandbox.runs("upgrade");
    assert_eq!(
        Vec::from_iter(upgrades.iter().map(|run| run.span())),
        [["1", "2"], ["1", "2"], ["2", "1"], ["2", "1"]]
    );

    for _ in 0..2 {
        sandbox.run("scale web=3").exits(0);
        story.goes(&["", "", fresh]);
        sandbox.run("scale web=2").exits(0);
        story.goes(&["", "", "pre_stop=v1 remove=v1"]);
    }
    load.finish();
    sandbox.run("down").exits(0);
    story.goes(&["pre_stop=v1 remove=v1"; 2]);
    sandbox.assert_one_hook_at_a_time();
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
}

#[test]
fn hooks_run_in_order_through_a_start_first_life() {
    lives_through("start-first", |old, new| format!("{new} {old}"));
}

#[test]
fn hooks_run_in_order_through_a_stop_first_life() {
    lives_through("stop-first", |old, new| format!("{old} {new}"));
}

#[test]
fn only_what_a_change_calls_for_is_run() {
    let sandbox = Sandbox::running([web("v1")]);
    let mut story = sandbox.story();
    sandbox.run("up").exits(0);
    story.goes(&[]);

    sandbox.started("web.1=v1").exit(1);
    sandbox.instance("it is restarted", |instance| instance.ready && instance.restarts == 1);
    story.goes(&["start=v1 post_start=v1"]);

    // The bundle is the same, so there is nothing to upgrade.
    sandbox.up([web("v1").set("environment.COLOUR", "red")]).exits(0);
    story.goes(&["migrate=v1 warm=v1 start=v1 post_start=v1 pre_stop=v1"]);
}

#[test]
fn a_stopped_slot_is_not_removed_and_is_upgraded_only_once_it_is_started() {
    let sandbox = Sandbox::running([web("v1").replicas(2)]);
    let mut story = sandbox.story();
    sandbox.run("stop web --slots 1").exits(0);
    story.goes(&["pre_stop=v1"]);
    sandbox.up([web("v2").replicas(2)]).exits(0);
    story.goes(&["", "upgrade=v2 migrate=v2 warm=v2 start=v2 post_start=v2 pre_stop=v1"]);
    sandbox.run("start").exits(0);
    story.goes(&["upgrade=v2 warm=v2 start=v2 post_start=v2"]);

    sandbox.run("stop web --slots 2").exits(0);
    sandbox.run("down").exits(0);
    story.goes(&["pre_stop=v2 remove=v2", "pre_stop=v2 remove=v2"]);
}

#[test]
fn an_instance_gets_no_traffic_before_post_start_has_passed_nor_during_pre_stop() {
    let web = |version| Service::web(version).hooks(&["post_start", "pre_stop"]);
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.hold("post_start");
    sandbox.hold("pre_stop");
    sandbox.define([web("v2")]);
    let mut up = sandbox.start("up");
    assert_eq!(sandbox.nth_run("post_start", 2).seen["instance"], "v2");
    assert_eq!(Vec::from_iter(Load::start(&sandbox).finish().bodies), ["v1"]);

    sandbox.release("post_start");
    assert_eq!(sandbox.nth_run("pre_stop", 1).seen["instance"], "v1");
    assert_eq!(Vec::from_iter(Load::start(&sandbox).finish().bodies), ["v2"]);
    assert!(up.is_running() && process::is_alive(sandbox.started("web.1=v1").pid));
    sandbox.release("pre_stop");
    up.finish().exits(0);
    sandbox.settles_on(&["web.1=v2"]);
}

#[test]
fn a_hook_has_its_instance_s_environment_and_learns_what_it_runs_for() {
    let web = |version| {
        let hooks = [
            "install",
            "upgrade",
            "pre_start",
            "post_start",
            "update_status",
            "pre_stop",
            "remove",
            "backup",
        ];
        let service = Service::web(version).hooks(&hooks).order("stop-first").ours("data", true);
        service
            .set("environment", json!({"SHARED": "service", "OWN": "service"}))
            .ours("hooks.install.environment", ["OWN=hook"])
            .ours("hooks.install.command", json!(["${APP}", "${CONTROL}", "--hook", "install", "$$PORT"]))
    };
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.nth_run("update_status", 1);
    sandbox.up([web("v2")]).exits(0);
    sandbox.nth_run("update_status", 2);
    sandbox.run("action web backup").exits(0);
    let instance = sandbox.started("web.1=v2").get("/environment");
    let slot_dir = instance.lines().find_map(|line| line.strip_prefix("ROLLWRIGHT_SLOT_DIR=")).unwrap();
    assert!(!instance.contains("ROLLWRIGHT_HOOK"), "{instance}");
    sandbox.run("logs").exits(0).says("upgrade of v2 is at work");
    sandbox.run("down").exits(0);

    let runs = sandbox.all_runs();
    assert_eq!(runs.len(), 12, "{runs:#?}");
    for (index, run) in runs.iter().enumerate() {
        let (is_action, port) =
            (run.name == "backup", sandbox.started(&format!("web.1={}", run.version)).port);
        let port = port.unwrap().to_string();
        let expected = [
            ("ROLLWRIGHT_HOOK", Some(if is_action { "action" } else { &run.name })),
            ("ROLLWRIGHT_ACTION", is_action.then_some("backup")),
            ("ROLLWRIGHT_HOOK_RUN", Some(&*format!("shop.web.1.h{}", index + 1))),
            ("ROLLWRIGHT_REVISION", Some(&run.version[1..])),
            ("ROLLWRIGHT_FROM_REVISION", (run.name == "upgrade").then_some("1")),
            ("ROLLWRIGHT_STACK", Some("shop")),
            ("COMPOSE_PROJECT_NAME", Some("shop")),
            ("ROLLWRIGHT_SLOT_DIR", Some(slot_dir)),
            ("ROLLWRIGHT_DATA_DIR", sandbox.data.root().to_str()),
            ("SHARED", Some("service")),
            ("OWN", Some(if run.name == "install" { "hook" } else { "service" })),
            ("WEB_PORT", None),
        ]
        .map(|(name, value)| (name, value.map(str::to_owned)));
        assert_eq!(
            expected.clone().map(|(name, _)| (name, run.seen.get(name).cloned())),
            expected,
            "{}",
            run.name
        );
        assert!(run.name == "remove" || run.seen["PORT"] == port, "{run:#?}");
        assert!(run.name != "install" || run.seen["arguments"] == format!("{:?}", [port]), "{run:#?}");
    }
}

#[test]
fn a_hook_is_found_in_the_bundle_and_runs_in_its_own_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("web/hooks/where", "#!/bin/sh\nexec cat note\n");
    sandbox.write("web/hooks/note", "in hooks\n");
    sandbox.write("web/note", "at the top\n");
    fs::set_permissions(sandbox.project.join("web/hooks/where"), fs::Permissions::from_mode(0o755)).unwrap();
    let actions = json!({"top": "./hooks/where", "inner": {"command": "./where", "working_dir": "hooks"}});
    sandbox.up([Service::web("v1").ours("actions", actions)]).exits(0);
    fs::remove_dir_all(sandbox.project.join("web")).unwrap();
    assert_eq!(sandbox.run("-p shop action web top").exits(0).stdout, "at the top\n");
    assert_eq!(sandbox.run("-p shop action web inner").exits(0).stdout, "in hooks\n");
}

#[test]
fn a_process_and_its_hooks_find_their_files_in_private_folders_that_go_with_the_instance() {
    let sandbox = Sandbox::new();
    sandbox.configure("hunter2");
    let web = Service::web("v1")
        .set("command", ["${APP}", "${CONTROL}", "$$ROLLWRIGHT_SECRETS_DIR/key"])
        .set("configs", json!([{"source": "site", "target": "conf.d/site", "mode": "0400"}]))
        .set("secrets", ["key"])
        .set("pre_start", json!([{"command": ["test", "-s", "$$ROLLWRIGHT_CONFIGS_DIR/conf.d/site"]}]))
        .ours("hooks.install", ["test", "-s", "$$ROLLWRIGHT_SECRETS_DIR/key"])
        .ours("actions.show", ["cat", "$$ROLLWRIGHT_SECRETS_DIR/key"]);
    sandbox.up([web]).exits(0).never_says("hunter2");
    let secret = sandbox.get("/arguments");
    assert_eq!(fs::read_to_string(&secret).unwrap(), "hunter2");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert!(
        Path::new(&secret)
            .ancestors()
            .any(|path| path.starts_with(sandbox.data.root()) && mode(path) == 0o700)
    );
    let environment = sandbox.get("/environment");
    let configs = environment.lines().find_map(|line| line.strip_prefix("ROLLWRIGHT_CONFIGS_DIR=")).unwrap();
    assert_eq!(mode(&Path::new(configs).join("conf.d/site")), 0o400);
    for line in ["plan", "status --all --format json", "events", "history"] {
        sandbox.run(line).exits(0).never_says("hunter2");
    }
    sandbox.run("action web show").exits(0).says("hunter2");

    sandbox.run("stop").exits(0);
    wait_until("the secret is gone", || !Path::new(&secret).exists());
}
