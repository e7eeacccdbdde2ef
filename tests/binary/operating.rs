//! `restart`, `start`, `stop`, `pause`, `resume`, `abort` and `up --paused`.

use model::rollout::RolloutKind::{Start, Stop, Update};

use crate::harness::{Load, Sandbox, Service};

fn web(version: &str) -> Service {
    Service::web(version).replicas(3)
}

#[test]
fn a_rolling_restart_fails_no_request_in_either_order() {
    for service in [web("v1"), Service::web("v1").order("stop-first")] {
        let sandbox = Sandbox::running([service]);
        let (before, load) = (sandbox.alive(), Load::start(&sandbox));
        sandbox.run("restart").exits(0).concludes("restarted and ready");
        load.finish();
        let after = sandbox.alive();
        assert!(after.len() == before.len() && after.iter().all(|new| !before.contains(new)));
        sandbox.run("status --all").exits(0).says("was restarted");
        assert_eq!(sandbox.history().revisions.len(), 1);
    }
}

#[test]
fn a_stopped_slot_outlasts_an_update_and_the_daemon_and_starts_on_the_new_revision() {
    let sandbox = Sandbox::running([web("v1")]);
    let load = Load::start(&sandbox);
    sandbox.run("stop web --slots 2-4").exits(2).says("no slot 4");
    sandbox.run("stop web --slots 0").exits(2);
    sandbox.run("stop web --slots 2-3").exits(0).concludes("stopped");
    sandbox.run("events").exits(0).says("web.2 on revision 1 was stopped on request");
    sandbox.run("daemon stop").exits(0);
    sandbox.up([web("v2")]).exits(0).concludes("not counting 2");
    assert_eq!(sandbox.starts_after(3), ["web.1=v2"]);
    sandbox.run("status").exits(0).says("2 stopped");

    sandbox.run("start").exits(0);
    sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v2"]);
    sandbox.run("start").exits(0).concludes("nothing to do");
    load.finish();
    let kinds: Vec<_> = sandbox.history().rollouts.iter().map(|rollout| rollout.kind).collect();
    assert_eq!(kinds, [Update, Stop, Update, Start]);
}

#[test]
fn a_rollout_is_held_resumed_and_aborted_and_each_can_be_said_twice() {
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    sandbox.run("pause").exits(2).says("no rollout under way");
    sandbox.define([web("v2").app("GATE@2", "go")]);
    sandbox.run("up --paused").exits(5).concludes("rollwright resume");
    sandbox.run("restart").exits(2).says("rollwright resume");
    assert_eq!(sandbox.alive(), before);

    let resumed = sandbox.start("resume");
    sandbox.started("web.2=v2");
    for _ in 0..2 {
        sandbox.run("pause").exits(0).says("paused");
    }
    resumed.finish().exits(5);
    sandbox.open_gate("go");
    sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v1"]);
    for _ in 0..2 {
        sandbox.run("abort").exits(0).says("aborted");
    }
    sandbox.run("wait").exits(6);
    sandbox.run("rollback").exits(0);
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
}

#[test]
fn resume_names_no_revision_and_says_when_the_rollout_is_over() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.run("resume").exits(0).says("nothing to resume: rollout 1 has already ended");
    sandbox.define([web("v2")]);
    sandbox.run("up --paused").exits(5);
    let resumed = sandbox.run("resume");
    assert!(!resumed.exits(0).says("resume rollout 2").stdout.contains("on its way"), "{resumed}");
}

#[test]
fn an_up_of_the_same_file_does_not_take_a_stop_for_its_success() {
    let sandbox = Sandbox::running([web("v1").hook("pre_stop")]);
    sandbox.hold("pre_stop");
    sandbox.run("stop --no-wait").exits(0);
    let up = sandbox.run("up --no-wait");
    sandbox.release("pre_stop");
    up.exits(2).says("rollout 2, of kind stop, is running");
    sandbox.run("wait").exits(0).concludes("stopped");
}
