//! What `status` and `events` say of slots, and of why their instances ended.

use serde_json::json;

use crate::harness::{FOR_EVER, Sandbox, Service, process, wait_until};

fn reporting() -> Service {
    Service::web("v1").hook("update_status").ours("hooks.update_status.interval", "100ms")
}

#[test]
fn the_last_line_of_update_status_is_shown_as_text_for_as_long_as_the_instance_runs() {
    let sandbox = Sandbox::running([reporting()]);
    for line in ["3 orders waiting", "4 orders waiting"] {
        sandbox.steer("say.update_status", &format!("checking\n{line}\n\n"));
        sandbox.slot_that("web.1", "shows the line", |slot| slot["status"] == line);
        sandbox.run("status").exits(0).says(line);
    }
    sandbox.steer("say.update_status", &format!("\u{1b}[2Jodd {}\n", "é".repeat(5_000)));
    let slot =
        sandbox.slot_that("web.1", "shows the line", |slot| slot["status"].to_string().contains("odd"));
    assert!(slot["status"].as_str().unwrap().len() <= model::limits::HOOK_LINE_BYTES);
    sandbox.run("status").exits(0).says("odd").never_says("\u{1b}[2J");
    sandbox.run("events").exits(0).never_says("update_status");

    sandbox.run("stop").exits(0);
    assert!(sandbox.at_rest("web.1")["status"].is_null());
}

#[test]
fn a_failing_update_status_is_shown_and_leaves_its_instance_serving() {
    let sandbox = Sandbox::running([reporting().hook("backup")]);
    sandbox.fail("update_status");
    sandbox.slot_that("web.1", "shows the failure", |slot| slot["failed_hook"]["hook"] == "update_status");
    sandbox.run("action web backup").exits(0);
    assert_eq!((sandbox.get("/"), sandbox.status().services[0].ready), ("v1".into(), 1));
    sandbox.mend("update_status");
    sandbox.slot_that("web.1", "is well again", |slot| slot["failed_hook"].is_null());
    assert_eq!(sandbox.starts().len(), 1);
    sandbox.assert_one_hook_at_a_time();
}

#[test]
fn status_tells_working_and_waiting_from_idle() {
    let sandbox = Sandbox::new();
    sandbox.hold("install");
    sandbox.define([Service::web("v1").hook("install").app("GATE", "listen").slow_to_restart()]);
    let up = sandbox.start("up");
    let waits = |reason: &str| {
        let slot = sandbox.slot_that("web.1", reason, |slot| slot["reason"].to_string().contains(reason));
        assert_eq!(slot["activity"], "waiting");
        sandbox.run("status").exits(0).says(reason);
    };
    sandbox.slot_that("web.1", "installs", |slot| slot["activity"] == "working" && slot["hook"] == "install");
    sandbox.run("status").exits(0).says("install hook");
    up.wait_for_output("install hook");
    sandbox.release("install");
    waits("to be ready");
    sandbox.open_gate("listen");
    up.finish().exits(0);
    let idle = json!({"slot": 1, "activity": "idle", "reason": null, "hook": null, "status": null, "failed_hook": null});
    let slot = sandbox.slot("web.1");
    assert!(idle.as_object().unwrap().iter().all(|(key, value)| slot.get(key) == Some(value)), "{slot}");
    sandbox.started("web.1=v1").exit(1);
    waits("restart");
}

#[track_caller]
fn assert_event(sandbox: &Sandbox, reason: &str) {
    wait_until(&format!("an event says {reason:?}"), || sandbox.run("events").contains(reason));
}

#[track_caller]
fn assert_ended(sandbox: &Sandbox, reason: &str) {
    sandbox.instance(reason, |instance| instance.reason.as_ref().is_some_and(|text| text.contains(reason)));
    sandbox.run("status --all").exits(0).says(reason);
    assert_event(sandbox, reason);
}

#[test]
fn an_instance_that_was_stopped_says_what_for() {
    let web = |version| Service::web(version).replicas(2);
    let sandbox = Sandbox::running([web("v1"), Service::worker("mail", "v1")]);
    sandbox.define([web("v2")]);
    for (line, reason) in [
        ("up", "was replaced by an update"),
        ("rollback", "was rolled back"),
        ("restart web", "was restarted"),
        ("scale web=1", "was scaled down"),
        ("stop web", "was stopped on request"),
    ] {
        sandbox.run(line).exits(0);
        assert_ended(&sandbox, reason);
    }
    sandbox.run("up --remove-orphans").exits(0);
    assert_event(&sandbox, "mail.1 on revision 1 was removed");
}

#[test]
fn an_instance_that_ended_by_itself_says_how() {
    let check =
        json!({"test": ["CMD", "test", "!", "-e", "${CONTROL}/ill"], "interval": "50ms", "retries": 1});
    let web = Service::server("web", "v1").set("healthcheck", check).ours("ready", json!({"tcp": true}));
    let job = Service::worker("job", "v1").ours("job", true).app("EXIT", 0);
    let sandbox = Sandbox::running([web, job]);
    assert_ended(&sandbox, "completed");
    let serving = |number| {
        sandbox.instance("web is ready", |one| {
            one.ready && one.id.to_string() == format!("shop.web.1.{number}")
        });
        sandbox.started("web.1=v1")
    };
    serving(1).exit(3);
    assert_ended(&sandbox, "exited with code 3");
    process::kill(serving(2).pid);
    assert_ended(&sandbox, "was killed by signal 9");
    serving(3);
    sandbox.reboot();
    assert_ended(&sandbox, "was lost");
    serving(4);
    sandbox.open_gate("ill");
    assert_ended(&sandbox, "turned unhealthy");
}

#[test]
fn an_instance_that_failed_its_rollout_says_why() {
    let web = |version| Service::web(version).slow_to_restart();
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.fail("post_start");
    for (service, reason) in [
        (web("v2").hook("post_start"), "failed its post_start step 1, which exited with code 7"),
        (web("v3").app("NEVER_LISTEN", 1).ours("ready_deadline", "300ms"), "missed its deadline"),
        (web("v4").set("command", ["./missing"]), "could not start"),
    ] {
        sandbox.up([service]).exits(3);
        assert_ended(&sandbox, reason);
    }
    sandbox.define([web("v5").ours("ready", json!({"http": "/health"})).update("monitor", FOR_EVER)]);
    let up = sandbox.start("up");
    up.wait_for_output("is ready on revision 5");
    sandbox.started("web.1=v5").get("/sicken");
    up.finish().exits(3);
    assert_ended(&sandbox, "was withdrawn");
}
