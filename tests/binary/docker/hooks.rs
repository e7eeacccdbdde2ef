//! Hooks and actions, as execs and in containers of their own.

use serde_json::json;

use super::harness::{HOOK, Journal, Site, docker, server, web};
use crate::harness::{Load, Service, wait_until};

#[test]
#[ignore = "needs Docker"]
fn every_hook_runs_in_its_turn_and_in_its_place() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let entrypoint = r#"ENTRYPOINT ["env", "THROUGH=entrypoint"]"#;
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image_with(version, &[entrypoint]));
    let declare = |text: &str| site.declare(json!({"configs": {"motd": {"content": text}}}));
    let report = r#"id -u; pwd; cat /motd; echo; echo "$$1" >&2; exit 7"#;
    let web = |image| {
        let hooks = ["install", "upgrade", "config_changed", "update_status", "remove"];
        let hooks = serde_json::Map::from_iter(hooks.map(|name| (name.to_owned(), HOOK.into())));
        let report = json!({"command": ["sh", "-c", report, "sh"], "user": "70", "working_dir": "/tmp"});
        let actions = json!({"backup": HOOK, "report": report, "absent": "/no/such/program"});
        let step = json!([{"command": HOOK, "environment": {"OWN": "yes"}}]);
        let web = journal.mounted_in(web(image)).set("configs", ["motd"]).slow_to_restart();
        let web = web.set("container_name", format!("{}-web", site.name())).set("tty", true);
        let web = web.set("pre_start", step.clone()).set("post_start", step.clone()).set("pre_stop", step);
        web.ours("hooks", hooks).ours("actions", actions)
    };
    let mut seen = 0;
    let mut assert_ran = |wanted: &[&str]| {
        let mut runs = journal.runs();
        runs.retain(|run| !run.starts_with("update_status"));
        assert_eq!(runs[seen..], *wanted);
        seen = runs.len();
    };
    let assert_actions_work = |motd: &str| {
        let outcome = site.run("action web report -- a;b");
        outcome.exits(7);
        assert_eq!(outcome.stdout, format!("70\n/tmp\n{motd}\n"));
        assert!(outcome.stderr.lines().any(|line| line == "a;b"), "{outcome}");
        site.run("action web absent").says("could not start").says("/no/such/program");
        site.run("action web backup").exits(0).says("backup ends");
    };

    declare("first");
    site.up([web(&v1)]).exits(0);
    assert_ran(&["install 1 v1 alone", "pre_start 1 v1 alone", "post_start 1 v1 inside"]);
    let through = ["install", "pre_start"].map(|name| journal.variable(name, "THROUGH"));
    assert_eq!(through, [None, Some("entrypoint".into())]);
    assert_eq!(["pre_start", "post_start"].map(|name| journal.variable(name, "OWN").unwrap()), ["yes"; 2]);
    site.watch("the status line shows", |status| {
        (status.services[0].slots[0].status.as_deref() == Some("update_status ends")).then_some(())
    });
    site.run("logs").exits(0).says("install ends").says("pre_start ends").says("post_start ends");
    assert_actions_work("first");
    assert_ran(&["backup 1 v1 inside"]);

    let before = site.container("web.1");
    declare("second");
    site.run("up").exits(0);
    assert_ran(&["config_changed 1 v1 inside"]);
    assert_eq!((site.get("/file/motd"), site.container("web.1")), ("second".into(), before));

    site.up([web(&v2)]).exits(0);
    assert_ran(&[
        "pre_stop 1 v1 inside",
        "upgrade 1 v2 alone",
        "pre_start 1 v2 alone",
        "post_start 1 v2 inside",
    ]);
    let revisions =
        ["FROM", "TO"].map(|end| journal.variable("upgrade", &format!("ROLLWRIGHT_{end}_REVISION")));
    assert_eq!(revisions[1].as_deref(), Some("3"));
    assert!(matches!(revisions[0].as_deref(), Some("1" | "2")), "{revisions:?}");
    assert_eq!(site.get("/file/motd"), "second");

    site.container("web.1").exit(4);
    site.instance("its crash is known", |instance| instance.exit_code == Some(4));
    assert_actions_work("second");
    assert_ran(&["backup 1 v2 alone"]);

    site.finish();
    assert_ran(&["remove 1 v2 alone"]);
    assert_eq!(std::fs::read_dir(site.data.root().join("containers")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs Docker"]
fn a_migration_runs_once_from_its_own_image_and_its_failure_is_rolled_back() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let tools = site.app_image_with("tools", &["VOLUME /scratch"]);
    let services = |image, code: i32| {
        let script =
            format!("set -e; wget -qO- http://db:8080/ > /etc/migrated; id -u >> /etc/migrated; {HOOK}");
        let step = json!({"image": tools, "command": ["sh", "-c", script], "environment": {"CODE": code}});
        let web = journal.mounted_in(web(image)).mount("/etc").replicas(3).order("start-first");
        let web = web.set("user", "70").set("labels.route", "here").set("depends_on", ["db"]);
        [web.set("pre_start", [step]), server("db", &v1)]
    };
    site.up(services(&v1, 0)).exits(0);
    assert_eq!(journal.runs(), ["pre_start 1 tools alone"]);
    let old = ["db.1=v1", "web.1=v1", "web.2=v1", "web.3=v1"];
    let before = site.runs_only(&old);
    assert_eq!(before[1].shell("cat /etc/migrated"), "v10", "it calls db, as its image's user");
    assert!(before[1].shell("cat /etc/passwd").contains("postgres"), "the volume has its image's files");

    let load = Load::start(&site);
    journal.hold("pre_start");
    site.define(services(&v2, 9));
    let up = site.start("up");
    journal.wait_for_run("pre_start", 2);
    let step = site.running().into_iter().find(|running| !before.contains(running)).unwrap();
    assert_eq!((step.variable("APP_VERSION"), step.label("route")), (Some("tools"), None));
    let scratch =
        step.at("Mounts").as_array().unwrap().iter().find(|mount| mount["Destination"] == "/scratch");
    let scratch = scratch.unwrap()["Name"].as_str().unwrap();
    wait_until("its output shows while it runs", || site.run("logs web").contains("pre_start is held"));
    load.flows();
    journal.release("pre_start");
    up.finish()
        .exits(3)
        .concludes("rolled back")
        .says("pre_start step 1")
        .says("code 9")
        .says("pre_start ends");
    assert_eq!((site.runs_only(&old), journal.count("pre_start")), (before, 2));
    wait_until("its own volume is gone", || !docker(&["volume", "ls", "--quiet"]).contains(scratch));

    site.up(services(&v2, 0)).exits(0);
    site.runs_only(&["db.1=v1", "web.1=v2", "web.2=v2", "web.3=v2"]);
    let id = site.image_id(&tools);
    docker(&["rmi", &tools]);
    assert_eq!(site.image_id(&id), id, "a tag of ours keeps it");
    docker(&["rmi", "--force", &id]);
    site.run("rollback").exits(0).never_says("may fail");
    site.runs_only(&old);
    assert_eq!(journal.count("pre_start"), 3);
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1", "v2"]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_hook_does_not_answer_to_the_hostname_of_its_service() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let v1 = site.app_image("v1");
    let db = journal.mounted_in(server("db", &v1)).set("hostname", "store").ours("hooks.install", HOOK);
    site.define([db, web(&v1)]);
    journal.hold("install");
    let up = site.start("up");
    journal.wait_for_run("install", 1);
    let aliases = format!("NetworkSettings.Networks.{}_default.Aliases", site.name());
    let has_name = || site.container("db.1").at(&aliases).as_array().unwrap().contains(&json!("store"));
    assert!(!has_name());
    journal.release("install");
    up.finish().exits(0);
    assert!(has_name());
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_step_gets_templates_filled_in_and_no_groups_of_another_image() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let [v1, tools] = ["v1", "tools"].map(|version| site.app_image(version));
    let environment = json!({"SEAT": r#"{{index .Service.Labels "tier"}}-{{.Task.Slot}}"#});
    let command = json!(["sh", "-c", format!("export HAS_GROUPS=\"$$(id -G)\"; {HOOK}")]);
    let web = journal.mounted_in(web(&v1)).set("group_add", ["postgres"]).set("labels.tier", "front");
    let web = web.set("pre_start", json!([{"image": tools, "command": command, "environment": environment}]));
    site.up([web.set("post_start", json!([{"command": command, "environment": environment}]))]).exits(0);
    let steps = ["pre_start", "post_start"];
    assert_eq!(steps.map(|name| journal.variable(name, "SEAT").unwrap()), ["front-1"; 2]);
    assert_eq!(steps.map(|name| journal.variable(name, "HAS_GROUPS").unwrap().contains("70")), [false, true]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn remove_runs_though_the_service_whose_namespaces_it_shares_is_stopped() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let v1 = site.app_image("v1");
    let script = format!("export DEVICES=\"$$(ls /sys/class/net | grep -E '^(lo|eth)' | xargs)\"; {HOOK}");
    let side = Service::container("side", &v1).set("command", ["sleep", "9000"]).set("init", true);
    let side = journal.mounted_in(side).set("network_mode", "service:web").set("pid", "service:web");
    let hook = json!(["sh", "-c", script]);
    site.up([web(&v1), side.ours("hooks", json!({"install": hook, "remove": hook}))]).exits(0);
    site.run("stop").exits(0);
    site.finish();
    let devices = ["install", "remove"].map(|name| journal.variable(name, "DEVICES").unwrap_or_default());
    assert_eq!((devices, journal.count("remove")), (["eth0 lo".into(), "lo".into()], 1));
}
