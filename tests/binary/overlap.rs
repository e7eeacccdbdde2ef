//! Commands that meet a rollout that is under way.

use model::api::StackStatus;
use model::event::{Event, EventKind};
use model::rollout::{RolloutKind, RolloutState};

use crate::harness::{FOR_EVER, Load, Running, Sandbox, Service, wait_until};

fn web(version: &str) -> Service {
    Service::web(version).replicas(3)
}

/// v1 runs, and the returned `up` has moved slot 1 to v2 and waits for slot 2 until the gate `listen` opens.
fn midway() -> (Sandbox, Running) {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("GATE@2", "listen")]);
    let up = sandbox.start("up");
    sandbox.settles_on(&["web.1=v2", "web.2=v1", "web.2=v2", "web.3=v1"]);
    (sandbox, up)
}

#[test]
fn several_first_ups_at_once_make_one_daemon_and_one_deploy() {
    let sandbox = Sandbox::new();
    sandbox.define([web("v1")]);
    let ups = [(); 4].map(|()| sandbox.start("up"));
    ups.into_iter().for_each(|up| _ = up.finish().exits(0));
    let history = sandbox.history();
    assert_eq!((history.revisions.len(), history.rollouts.len(), sandbox.starts().len()), (1, 1, 3));
    wait_until("one daemon, two helpers and three instances", || sandbox.processes().len() == 6);
}

#[test]
fn of_two_different_ups_at_once_the_later_one_wins() {
    let web = web("unused").set("environment.APP_VERSION", "${VERSION:-v0}");
    let sandbox = Sandbox::running([web]);
    let load = Load::start(&sandbox);
    for round in 1..=4 {
        let versions = [format!("a{round}"), format!("b{round}")];
        let start =
            |version| Running::start(sandbox.command(&["up", "--format=json"]).env("VERSION", version));
        let mut ends = versions.each_ref().map(|version| (start(version), version)).map(|(up, version)| {
            let outcome = up.finish();
            (outcome.json::<StackStatus>().rollout.unwrap().id, outcome, version)
        });
        ends.sort_by_key(|(id, ..)| *id);
        let [(_, earlier, _), (_, later, version)] = ends;
        assert!(matches!(earlier.status.code(), Some(0 | 6)), "{earlier}");
        later.exits(0);
        sandbox.settles_on(&[1, 2, 3].map(|slot| format!("web.{slot}={version}")));
    }
    load.finish();
}

#[test]
fn an_up_of_the_same_content_joins_the_rollout() {
    let (sandbox, first) = midway();
    let second = sandbox.start("up");
    second.wait_for_output("join rollout 2");
    sandbox.open_gate("listen");
    first.finish().exits(0).concludes("rollout 2 succeeded");
    second.finish().exits(0).concludes("rollout 2 succeeded");
    assert_eq!(sandbox.starts_after(3), ["web.1=v2", "web.2=v2", "web.3=v2"]);
}

#[test]
fn an_up_of_other_content_supersedes_the_rollout_which_exits_6() {
    let (sandbox, first) = midway();
    let load = Load::start(&sandbox);
    sandbox.up([web("v3")]).exits(0).says("superseding rollout 2");
    first.finish().exits(6).concludes("superseded");
    sandbox.settles_on(&["web.1=v3", "web.2=v3", "web.3=v3"]);
    load.finish();
}

#[test]
fn a_superseding_rollout_that_fails_goes_back_to_the_last_good_revision() {
    let (sandbox, first) = midway();
    let untouched = sandbox.started("web.3=v1");
    sandbox.up([web("v3").app("EXIT", 7)]).exits(3).concludes("rolled back to revision 1");
    first.finish().exits(6);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"])[2], untouched);
}

#[test]
fn reapplying_the_good_revision_mid_rollout_is_a_rollback_without_a_canary() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").update("monitor", FOR_EVER).ours("canary", false)]);
    let first = sandbox.start("up");
    sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v2"]);
    let load = Load::start(&sandbox);
    sandbox.up([web("v1")]).exits(0).concludes("back on revision 1");
    first.finish().exits(6);
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    load.finish();
    let rollout = sandbox.rollout();
    assert_eq!(
        (rollout.kind, rollout.to.0, sandbox.history().revisions.len()),
        (RolloutKind::Rollback, 1, 2)
    );
    let events: Vec<Event> = sandbox.run("events --format json").exits(0).json_lines();
    let ends_of_a_step = [EventKind::CanaryPassed, EventKind::CanaryUnproven];
    assert_eq!(events.iter().find(|event| ends_of_a_step.contains(&event.kind)), None);
}

#[test]
fn a_rollback_mid_rollout_touches_only_the_slots_that_moved() {
    let (sandbox, first) = midway();
    let untouched = [sandbox.started("web.2=v1"), sandbox.started("web.3=v1")];
    sandbox.run("scale web=5").exits(2).says("rollout 2");
    sandbox.run("rollback").exits(0);
    first.finish().exits(6);
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"])[1..], untouched);
}

#[test]
fn down_mid_rollout_aborts_it_with_exit_6() {
    let (sandbox, up) = midway();
    sandbox.run("down").exits(0);
    up.finish().exits(6).concludes("aborted");
    assert_eq!(sandbox.alive(), []);
}

#[test]
fn ctrl_c_leaves_the_rollout_running_and_says_how_to_follow_it() {
    // This `up` also starts the daemon, which the signal to its process group must not reach.
    let sandbox = Sandbox::new();
    sandbox.define([web("v1").app("GATE", "listen")]);
    let up = sandbox.start("up");
    up.wait_for_output("first deploy");
    let (before, daemon) = (sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]), sandbox.daemon());
    up.interrupt();
    let outcome = up.finish();
    outcome.exits(1).says("keeps running");
    assert_eq!((sandbox.rollout().state, sandbox.daemon()), (RolloutState::Running, daemon));

    let (_, advice) = outcome.stderr.trim_end().rsplit_once("follow it with: rollwright ").unwrap();
    let mut follow = sandbox.command_of("sh", &["-c", &format!(r#"exec "$0" {advice}"#)]);
    let follow =
        Running::start(follow.arg(&sandbox.binary).env_remove("ROLLWRIGHT_DATA_DIR").current_dir("/"));
    sandbox.open_gate("listen");
    follow.finish().exits(0).concludes("succeeded");
    assert_eq!(sandbox.alive(), before);
}

#[test]
fn no_wait_returns_while_the_rollout_runs_and_wait_gives_its_exit_code() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("GATE", "crash").app("EXIT", 7)]);
    sandbox.run("up --no-wait").exits(0).says("wait");
    let mut wait = sandbox.start("wait --format json");
    sandbox.started("web.1=v2");
    assert!(wait.is_running());
    sandbox.open_gate("crash");
    assert_eq!(wait.finish().exits(3).json::<StackStatus>().rollout.unwrap().state, RolloutState::RolledBack);
}
