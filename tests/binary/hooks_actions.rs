//! Named actions.

use crate::harness::{Load, Running, Sandbox, Service, process, wait_until};

fn web(version: &str) -> Service {
    Service::web(version).hooks(&["install", "upgrade", "backup"])
}

#[test]
fn an_action_runs_on_the_chosen_slots_in_turn_with_its_arguments_as_they_are() {
    let sandbox = Sandbox::running([web("v1").replicas(3)]);
    let all = sandbox.run("action web backup");
    let lines: Vec<_> = (1..=3).map(|slot| format!("backup of v1 is at work in slot {slot}")).collect();
    assert_eq!(Vec::from_iter(all.exits(0).stdout.lines()), lines);

    let arguments = ["a b", "--slots", "$PORT", "; exit 1", ""];
    let words = [&["action", "web", "backup", "--slots", "2-3", "--"], &arguments[..]].concat();
    Running::start(&mut sandbox.command(&words)).finish().exits(0);
    let runs = sandbox.runs("backup");
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.slot)), [1, 2, 3, 2, 3]);
    assert!(runs.iter().all(|run| run.alone_on_node));
    assert_eq!(runs[4].seen["arguments"], format!("{arguments:?}"));
}

#[test]
fn a_failed_action_gives_its_code_and_its_streams_and_leaves_the_slot_as_it_was() {
    let sandbox = Sandbox::running([web("v1").replicas(3)]);
    let mut story = sandbox.story();
    sandbox.fail("backup@2");
    let outcome = sandbox.run("action web backup");
    assert!(
        outcome.exits(7).stderr.contains("is giving up") && !outcome.stdout.contains("is giving up"),
        "{outcome}"
    );
    sandbox.at_rest("web.2");
    story.goes(&["backup=v1"; 2]);
}

#[test]
fn an_action_that_cannot_be_meant_is_refused_before_any_slot_runs_it() {
    let sandbox = Sandbox::running([web("v1").replicas(2)]);
    sandbox.run("action web bakup").exits(2).says("backup");
    sandbox.run("action wbe backup").exits(2).says("wbe");
    sandbox.run("action web backup --slots 2-3").exits(2).says("slot 3");
    assert_eq!(sandbox.runs("backup"), []);
}

#[test]
fn an_action_ends_at_its_timeout() {
    let sandbox = Sandbox::running([web("v1").ours("actions.backup.timeout", "1s")]);
    sandbox.hold("backup");
    sandbox.run("action web backup").exits(1).says("timed out after 1");
    assert!(sandbox.runs("backup").iter().all(|run| !process::is_alive(run.pid)));
}

#[test]
fn an_action_waits_for_a_running_upgrade_and_is_refused_after_a_failed_one() {
    let web = |version| web(version).order("stop-first").update("failure_action", "pause");
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.hold("upgrade");
    sandbox.define([web("v2")]);
    let up = sandbox.start("up");
    sandbox.nth_run("upgrade", 1);
    let action = sandbox.start("action web backup");
    action.wait_for_output("is queued");
    sandbox.release("upgrade");
    action.finish().exits(0).says("backup of v2");
    up.finish().exits(0);

    sandbox.fail("upgrade");
    sandbox.up([web("v3")]).exits(4);
    sandbox.run("action web backup").exits(2).says("upgrade");
    assert_eq!(sandbox.runs("backup").len(), 1);
    sandbox.assert_one_hook_at_a_time();
}

#[test]
fn an_action_runs_beside_a_failed_hook_and_does_not_clear_it() {
    let web = |version| web(version).hook("pre_start").order("stop-first").update("failure_action", "pause");
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.fail("pre_start");
    sandbox.up([web("v2")]).exits(4);
    sandbox.run("action web backup").exits(0).says("backup of v2");
    assert_eq!(sandbox.slot("web.1")["failed_hook"]["hook"], "pre_start");
}

#[test]
fn an_update_lets_an_action_finish_and_a_stop_cancels_it() {
    let web = |version| web(version).order("stop-first");
    let sandbox = Sandbox::running([web("v1")]);
    let (mut story, load) = (sandbox.story(), Load::start(&sandbox));
    sandbox.hold("backup");
    let action = sandbox.start("action web backup");
    sandbox.nth_run("backup", 1);
    sandbox.define([web("v2")]);
    let up = sandbox.start("up");
    wait_until("the slot is taken up", || {
        sandbox.run("events --format json").stdout.matches("slot_taken_up").count() == 2
    });
    load.flows();
    story.goes(&["backup=v1"]);
    sandbox.release("backup");
    action.finish().exits(0);
    up.finish().exits(0);
    load.finish();

    sandbox.hold("backup");
    let action = sandbox.start("action web backup");
    let run = sandbox.nth_run("backup", 2);
    sandbox.run("stop").exits(0);
    action.finish().exits(1).says("cancelled");
    sandbox.run("action web backup").exits(2).says("it is stopped");
    assert!(!process::is_alive(run.pid));
}

#[test]
fn ctrl_c_cancels_an_action() {
    let sandbox = Sandbox::running([web("v1").replicas(2)]);
    sandbox.hold("backup");
    let action = sandbox.start("action web backup");
    action.wait_for_output("backup of v1 is at work");
    action.interrupt();
    action.finish().exits(1).says("cancelled");
    sandbox.at_rest("web.1");
    assert!(!process::is_alive(sandbox.nth_run("backup", 1).pid));
    assert_eq!(sandbox.runs("backup").len(), 1);
}

#[test]
fn by_default_an_action_runs_in_every_slot_whatever_its_number_but_for_one_that_is_being_removed() {
    let sandbox = Sandbox::running([web("v1").hook("remove").replicas(3)]);
    sandbox.run("stop web --slots 2").exits(0);
    sandbox.run("action web backup").exits(2).says("it is stopped").says("has passed in slots 1,");
    sandbox.hold("remove");
    let scale = sandbox.start("scale web=2");
    assert_eq!(sandbox.nth_run("remove", 1).slot, 2);
    sandbox.run("action web backup").exits(0);
    sandbox.release("remove");
    scale.finish().exits(0);
    assert_eq!(Vec::from_iter(sandbox.runs("backup").iter().map(|run| run.slot)), [1, 1, 3]);
}

#[test]
fn output_that_outgrows_its_log_comes_with_a_warning() {
    let flood = serde_json::json!(["sh", "-c", "yes $$(printf %01000d 0) | head -n $$0"]);
    let sandbox = Sandbox::running([web("v1").ours("actions.flood", flood)]);
    assert_eq!(
        sandbox.run("action web flood -- 100").exits(0).never_says("missing").stdout.lines().count(),
        100
    );
    let stderr = sandbox.run("action web flood -- 12000").exits(0).stderr.clone();
    assert!(stderr.contains("lines may be missing"), "{stderr}");
}
