//! Configs and secrets that change under a running instance.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::harness::{Load, Sandbox, Service};

fn web(version: &str) -> Service {
    let hooks = ["upgrade", "pre_start", "post_start", "config_changed", "pre_stop"];
    Service::web(version).hooks(&hooks).replicas(3).ours("ready", json!({"http": "/health"}))
}

fn running(web: Service) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure("one");
    sandbox.up([web]).exits(0);
    assert_eq!(sandbox.runs("config_changed"), []);
    sandbox
}

/// What each instance has loaded.
fn loaded(sandbox: &Sandbox) -> Vec<String> {
    sandbox.alive().iter().map(|start| start.get("/config")).collect()
}

#[test]
fn a_reload_and_its_rollback_keep_every_process_and_fail_no_request() {
    let sandbox = running(
        web("v1")
            .set("secrets", ["key"])
            .set("command", ["${APP}", "${CONTROL}", "$$ROLLWRIGHT_SECRETS_DIR/key"]),
    );
    let (before, mut story, load) = (sandbox.alive(), sandbox.story(), Load::start(&sandbox));
    let secret = before[0].get("/arguments");
    let inode = fs::metadata(&secret).unwrap().ino();
    sandbox.configure("2");
    sandbox.run("plan").exits(0).says("reload");
    for (line, content, revision) in [("up", "2", 2), ("rollback", "one", 1)] {
        sandbox.run(line).exits(0);
        story.goes(&["config_changed=v1"; 3]);
        assert_eq!(loaded(&sandbox), [content; 3]);
        assert_eq!(
            (fs::read_to_string(&secret).unwrap(), fs::metadata(&secret).unwrap().ino()),
            (content.into(), inode)
        );
        assert_eq!(sandbox.alive(), before);
        let instances = sandbox.status().services.remove(0).instances;
        assert!(instances.iter().all(|one| one.ready && one.revision.0 == revision), "{instances:#?}");
        sandbox.write("site.conf", "the source is not needed again");
    }
    load.finish();
}

#[test]
fn a_plan_does_not_say_that_a_reload_stops_a_slot() {
    let sandbox = running(web("v1").replicas(1).ours("data", true).ours("canary", json!({})));
    sandbox.configure("two");
    sandbox.run("plan").exits(0).says("it reloads its one slot").never_says("it stops");
}

#[test]
fn a_reload_goes_batch_by_batch_and_its_instance_keeps_serving() {
    let sandbox = running(web("v1"));
    sandbox.hold("config_changed@2");
    sandbox.configure("two");
    let (up, load) = (sandbox.start("up"), Load::start(&sandbox));
    sandbox.nth_run("config_changed", 2);
    sandbox.slot_that("web.2", "runs the hook", |slot| slot["hook"] == "config_changed");
    load.flows();
    assert_eq!(loaded(&sandbox), ["two", "one", "one"]);
    assert_eq!((sandbox.status().services[0].ready, sandbox.runs("config_changed").len()), (3, 2));
    sandbox.release("config_changed@2");
    up.finish().exits(0);
    load.finish();
}

#[test]
fn a_config_that_the_hook_rejects_is_taken_back_in_place() {
    let sandbox = running(web("v1"));
    let (before, mut story, load) = (sandbox.alive(), sandbox.story(), Load::start(&sandbox));
    sandbox.configure("invalid");
    sandbox.run("up").exits(3).concludes("config_changed hook");
    // The way back has run the same hook since, and the log of the run that failed is still there.
    sandbox.run("wait").exits(3).says("the hook's last lines");
    story.goes(&["config_changed=v1 config_changed=v1"]);
    assert_eq!((loaded(&sandbox), sandbox.alive()), (vec!["one".to_owned(); 3], before));
    sandbox.at_rest("web.1");
    load.finish();
}

#[test]
fn a_config_that_makes_the_instance_sick_reaches_no_other_and_that_one_is_replaced() {
    let sandbox = running(web("v1"));
    let (mut story, load) = (sandbox.story(), Load::start(&sandbox));
    sandbox.configure("sick");
    sandbox.run("up").exits(3).concludes("web.1 turned unhealthy");
    // The sick one serves nothing, so it may stop while the next one starts.
    let mut story = story.since();
    story.sort();
    let expected = ["config_changed=v1", "post_start=v1", "pre_stop=v1", "start=v1"];
    assert_eq!(story, expected.map(|label| (1, label.to_owned())));
    sandbox.wait_for_true_status();
    assert_eq!(loaded(&sandbox), ["one"; 3]);
    load.finish();
}

#[test]
fn an_instance_that_crashes_after_a_reload_starts_with_the_new_files() {
    let sandbox = running(web("v1").replicas(1));
    sandbox.configure("two");
    sandbox.run("up").exits(0);
    let mut story = sandbox.story();
    sandbox.started("web.1=v1").exit(1);
    sandbox.instance("it is restarted", |instance| instance.ready && instance.id.number == 2);
    story.goes(&["start=v1 post_start=v1"]);
    assert_eq!(sandbox.get("/config"), "two");
}

#[test]
fn without_the_hook_or_with_any_other_change_the_instance_is_replaced() {
    let plain = Service::web("v1").set("configs", ["site"]);
    for (before, after) in [(plain.clone(), plain), (web("v1").replicas(1), web("v2").replicas(1))] {
        let sandbox = running(before);
        sandbox.configure("two");
        sandbox.up([after]).exits(0);
        assert_eq!((sandbox.starts().len(), sandbox.get("/config")), (2, "two".into()));
        assert_eq!(sandbox.runs("config_changed"), []);
    }
}

#[test]
fn a_new_action_replaces_nothing_and_runs_no_hook() {
    let sandbox = running(web("v1"));
    let mut story = sandbox.story();
    sandbox.up([web("v1").hooks(&["backup", "install"])]).exits(0);
    sandbox.run("action web backup").exits(0);
    story.goes(&["backup=v1"; 3]);
}
