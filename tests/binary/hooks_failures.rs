//! Hooks that fail, time out or are no longer wanted, and the ways past them.

use serde_json::json;

use crate::harness::{FOR_EVER, Load, Sandbox, Service, hook, process, wait_until};

fn web(version: &str) -> Service {
    Service::web(version).hooks(&["install", "upgrade", "pre_start", "post_start"])
}

#[test]
fn a_failed_hook_rolls_an_update_back_and_the_old_code_is_upgraded_to_again() {
    for (name, forward) in [
        ("upgrade", "upgrade=v2"),
        ("pre_start", "upgrade=v2 pre_start=v2"),
        ("post_start", "upgrade=v2 pre_start=v2 start=v2 post_start=v2"),
    ] {
        let sandbox = Sandbox::running([web("v1").replicas(2)]);
        let (before, mut story, load) = (sandbox.alive(), sandbox.story(), Load::start(&sandbox));
        sandbox.fail(&format!("{name}=v2"));
        let up = sandbox.up([web("v2").replicas(2)]);
        up.exits(3).concludes(name).concludes("exited with code 7").says(&format!("{name} is giving up"));
        story.goes(&[&format!("{forward} upgrade=v1")]);
        assert_eq!(sandbox.runs("upgrade")[1].span(), ["2", "1"]);
        assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1"]), before);
        assert_eq!(Vec::from_iter(load.finish().bodies), ["v1"]);
        sandbox.at_rest("web.1");
    }
}

#[test]
fn a_failed_migration_stops_the_service_and_its_dependents_whatever_the_file_tolerates() {
    let sandbox = Sandbox::new();
    sandbox.fail("pre_start");
    sandbox.hold("pre_start");
    let web = web("v1").replicas(3).update("max_failure_ratio", 1).update("failure_action", "continue");
    sandbox.define([web, Service::worker("mail", "v1").set("depends_on", ["web"])]);
    let up = sandbox.start("up");
    sandbox.nth_run("pre_start", 1);
    sandbox.release("pre_start");
    up.finish().exits(4).says("pre_start step 1");
    assert_eq!(sandbox.starts(), []);
    assert!(sandbox.all_runs().iter().all(|run| run.slot == 1));

    sandbox.mend("pre_start");
    sandbox.run("up").exits(0);
    sandbox.settles_on(&["mail.1=v1", "web.1=v1", "web.2=v1", "web.3=v1"]);
}

#[test]
fn a_further_attempt_repeats_only_the_step_that_failed() {
    let steps = json!([{"command": hook("first")}, {"command": hook("second")}]);
    let sandbox = Sandbox::running([web("v1")]);
    let mut story = sandbox.story();
    sandbox.fail("second");
    sandbox
        .up([web("v2").set("pre_start", steps).ours("max_attempts", 3)])
        .exits(3)
        .concludes("pre_start step 2");
    story.goes(&["upgrade=v2 first=v2 second=v2 second=v2 second=v2 upgrade=v1"]);
}

#[test]
fn a_hook_past_its_timeout_is_ended_with_all_that_it_started() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.hold("child");
    let script = "\"$$0\" \"$$1\" --hook child & wait";
    let step =
        json!({"command": ["sh", "-c", script, "${APP}", "${CONTROL}"], "x-rollwright": {"timeout": "2s"}});
    sandbox.up([Service::web("v2").set("pre_start", [step])]).exits(3).concludes("timed out after 2");
    let is_hook = |pid: &u32| process::command_line(*pid).contains("--hook");
    wait_until("its child is gone", || !sandbox.processes().iter().any(is_hook));
    assert_eq!(sandbox.starts_after(0), ["web.1=v1"]);
}

#[test]
fn a_hook_whose_program_is_missing_says_so() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let up = sandbox.up([Service::web("v2").set("pre_start", json!([{"command": "./migrat"}]))]);
    up.exits(3).concludes("could not start").concludes("./migrat");
}

#[test]
fn outside_a_rollout_a_hook_is_retried_with_growing_waits_that_spend_no_restart() {
    let sandbox = Sandbox::running([web("v1").set("restart", "on-failure:1")]);
    sandbox.fail("post_start");
    sandbox.started("web.1=v1").exit(1);
    let failed = sandbox.slot_that("web.1", "waits for its third try or later", |slot| {
        slot["failed_hook"]["failures"].as_u64() >= Some(2) && !slot["failed_hook"]["retry_at"].is_null()
    });
    assert_eq!(failed["failed_hook"]["hook"], "post_start");
    sandbox.run("status").exits(0).says("exited with code 7");
    sandbox.nth_run("post_start", 4);
    sandbox.mend("post_start");
    sandbox.at_rest("web.1");
    assert_eq!(sandbox.get("/"), "v1");

    let instances = sandbox.watch("the instances", |mut status| Some(status.services.pop()?.instances));
    let of = |number| instances.iter().find(|instance| instance.id.number == number).unwrap();
    // An instance starts only after the wait that follows the failure of the hook of the one before.
    let gap = |number| of(number + 1).started_at.unwrap().since(of(number).started_at.unwrap()).0;
    assert_eq!(instances.last().unwrap().restarts, 1, "only the crash counts: {instances:#?}");
    assert!(gap(2) >= 1_000 && gap(3) >= 2_000, "{instances:#?}");
}

/// The update to v2 is paused by that hook's failure, so nothing tries it again unasked.
fn stuck_on(name: &str) -> Sandbox {
    let web = |version| web(version).replicas(2).order("stop-first").update("failure_action", "pause");
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.fail(&format!("{name}=v2"));
    sandbox.up([web("v2")]).exits(4);
    let slot = sandbox.slot("web.1");
    assert_eq!((&slot["activity"], &slot["failed_hook"]["hook"]), (&json!("waiting"), &json!(name)));
    sandbox
}

#[test]
fn resolved_runs_the_hook_again_and_says_how_that_went() {
    let sandbox = stuck_on("upgrade");
    sandbox.run("resolved web --slots 2").exits(0);
    sandbox.run("resolved web --slots 3").exits(2);
    sandbox.run("resolved wbe").exits(2);
    let mut story = sandbox.story();
    sandbox.run("resolved web --slots 1").exits(4).says("exited with code 7");
    sandbox.mend("upgrade=v2");
    sandbox.run("resolved web").exits(0);
    sandbox.at_rest("web.1");
    sandbox.run("resume").exits(0);
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
    story.goes(&[
        "upgrade=v2 upgrade=v2 pre_start=v2 start=v2 post_start=v2",
        "upgrade=v2 start=v2 post_start=v2",
    ]);
}

#[test]
fn no_retry_takes_the_hook_as_passed() {
    for (name, rest) in [
        ("upgrade", "pre_start=v2 start=v2 post_start=v2"),
        ("pre_start", "start=v2 post_start=v2"),
        ("post_start", "start=v2"),
    ] {
        let sandbox = stuck_on(name);
        let mut story = sandbox.story();
        sandbox.run("resolved web --slots 1 --no-retry").exits(0);
        sandbox.instance("v2 is ready", |instance| instance.ready && instance.revision.0 == 2);
        sandbox.at_rest("web.1");
        story.goes(&[rest]);
    }
}

#[test]
fn a_new_revision_gets_past_a_failed_hook() {
    let sandbox = stuck_on("upgrade");
    sandbox.up([web("v3").replicas(2)]).exits(0);
    sandbox.settles_on(&["web.1=v3", "web.2=v3"]);
    let upgrades = sandbox.runs("upgrade");
    assert_eq!(Vec::from_iter(upgrades.iter().map(|run| run.span())), [["1", "2"], ["2", "3"], ["1", "3"]]);

    let sandbox = Sandbox::new();
    sandbox.fail("install=v1");
    sandbox.up([web("v1")]).exits(4).concludes("install hook");
    sandbox.up([web("v2")]).exits(0);
    assert_eq!(
        (sandbox.runs("install").pop().unwrap().version, sandbox.runs("upgrade")),
        ("v2".into(), vec![])
    );
}

#[test]
fn a_rollback_past_a_failed_hook_succeeds_only_once_every_slot_runs_the_old_code() {
    let sandbox = stuck_on("upgrade");
    sandbox.fail("upgrade=v1");
    sandbox.run("rollback").exits(4).says("upgrade hook");
    assert_eq!(Vec::from_iter(sandbox.alive().iter().map(|start| start.label())), ["web.2=v1"]);

    sandbox.mend("upgrade=v1");
    sandbox.run("rollback").exits(0);
    assert_eq!(Vec::from_iter(sandbox.alive().iter().map(|start| start.label())), ["web.1=v1", "web.2=v1"]);
    assert!(sandbox.status().services[0].instances.iter().all(|one| one.ready && one.revision.0 == 1));
    assert!(sandbox.slot("web.1")["failed_hook"].is_null());
}

#[test]
fn a_slot_that_is_withdrawn_to_its_old_instance_is_not_clean_until_it_is_upgraded_back() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.fail("upgrade");
    sandbox.up([web("v2")]).exits(4).says("upgrade hook");
    assert_eq!(
        (sandbox.get("/"), &sandbox.slot("web.1")["failed_hook"]["hook"]),
        ("v1".into(), &json!("upgrade"))
    );
}

#[test]
fn a_hook_that_is_no_longer_wanted_is_cancelled_and_not_blamed() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.hold("pre_start=v2");
    sandbox.define([web("v2").ours("hooks.timeout", FOR_EVER)]);
    let superseded = sandbox.start("up");
    let run = sandbox.nth_run("pre_start", 2);
    sandbox.up([web("v3")]).exits(0).never_says("failed");
    superseded.finish().exits(6);
    assert!(!process::is_alive(run.pid));

    sandbox.hold("install");
    let scale = sandbox.start("scale web=2");
    let run = sandbox.nth_run("install", 2);
    sandbox.run("down").exits(0);
    assert!(!process::is_alive(run.pid) && !scale.finish().status.success());
    sandbox.assert_one_hook_at_a_time();
}

#[test]
fn pre_stop_and_remove_are_reported_and_keep_no_slot_from_stopping() {
    let web = Service::web("v1").hooks(&["pre_stop", "remove"]).replicas(2);
    let sandbox = Sandbox::running([web]);
    let mut story = sandbox.story();
    sandbox.fail("pre_stop");
    sandbox.fail("remove");
    for line in ["scale web=1", "events", "down"] {
        sandbox.run(line).exits(0).says("pre_stop step 1").says("remove hook").says("exited with code 7");
    }
    story.goes(&["pre_stop=v1 remove=v1 remove=v1 remove=v1"; 2]);
    assert_eq!(sandbox.alive(), []);
}

#[test]
fn a_secret_in_the_last_line_of_a_failed_hook_stays_out_of_what_is_recorded() {
    let leak = json!(["sh", "-c", "echo refused: $$(cat $$ROLLWRIGHT_SECRETS_DIR/key) >&2; exit 1"]);
    let sandbox = Sandbox::new();
    sandbox.configure("correct-horse");
    sandbox.up([Service::web("v1").set("secrets", ["key"]).ours("hooks.install", leak)]).exits(4);
    for verb in ["events", "status", "history --format json"] {
        sandbox.run(verb).exits(0).says("refused: [secret]").never_says("correct-horse");
    }
}
