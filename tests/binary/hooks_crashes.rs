//! Hooks while our own processes, the hook, or the whole machine go away.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Run, Running, Sandbox, Service, process, wait_until};

const HOOKS: [&str; 9] = [
    "install",
    "upgrade",
    "pre_start",
    "post_start",
    "config_changed",
    "update_status",
    "pre_stop",
    "remove",
    "backup",
];

fn web(version: &str) -> Service {
    Service::web(version).hooks(&HOOKS).order("stop-first")
}

/// A stack in which one hook has begun, and is held.
struct Inside {
    /// The command that led to it.
    command: Running,
    run: Run,
    /// Of the runs of that hook.
    number: usize,
    sandbox: Sandbox,
}

fn inside(name: &str) -> Inside {
    let sandbox = Sandbox::new();
    sandbox.configure("one");
    sandbox.up([web("v1")]).exits(0);
    sandbox.slot_that("web.1", "has told its status", |slot| !slot["status"].is_null());
    let number = sandbox.runs(name).len() + 1;
    sandbox.hold(name);
    let line = match name {
        "install" => "scale web=2",
        "remove" => "scale web=0",
        "backup" => "action web backup",
        "config_changed" => {
            sandbox.configure("two");
            "up"
        }
        _ => {
            sandbox.define([web("v2")]);
            "up"
        }
    };
    let command = sandbox.start(line);
    Inside { command, run: sandbox.nth_run(name, number), number, sandbox }
}

/// The hook has run so many times in all, with no fault and never beside another.
#[track_caller]
fn assert_ends_well(sandbox: &Sandbox, run: &Run, runs: usize) {
    if run.name != "remove" {
        sandbox.at_rest(&format!("web.{}", run.slot));
    }
    sandbox.wait_for_true_status();
    assert_eq!(sandbox.runs(&run.name).len(), runs);
    assert_eq!(sandbox.rollout().failures, []);
    sandbox.assert_one_hook_at_a_time();
}

fn is_waited_for_after_the_daemon_is_killed(name: &str) {
    let Inside { command, run, number, sandbox } = inside(name);
    sandbox.kill_daemon();
    sandbox.slot_that(&format!("web.{}", run.slot), "is at work again", |slot| slot["activity"] == "working");
    assert!(process::is_alive(run.pid));
    sandbox.release(name);
    command.finish().exits(0);
    assert_ends_well(&sandbox, &run, number);
}

fn keeps_the_result_that_no_daemon_saw(name: &str) {
    let Inside { command, run, number, sandbox } = inside(name);
    let daemon = sandbox.freeze_daemon();
    sandbox.release(name);
    wait_until("the hook has ended", || !process::is_alive(run.pid));
    process::kill(daemon);
    command.finish().exits(0);
    assert_ends_well(&sandbox, &run, number);
}

fn runs_again_after_sigterm(name: &str) {
    let Inside { command, run, number, sandbox } = inside(name);
    assert!(process::signal(run.pid, Signal::TERM));
    assert_ne!(sandbox.nth_run(name, number + 1).id(), run.id());
    sandbox.release(name);
    command.finish().exits(0);
    assert_ends_well(&sandbox, &run, number + 1);
}

fn runs_again_after_a_reboot(name: &str) {
    let Inside { run, number, sandbox, command: _command } = inside(name);
    sandbox.reboot();
    let again = sandbox.nth_run(name, number + 1);
    assert!(again.id() != run.id() && again.version == run.version, "{again:#?}");
    sandbox.release(name);
    sandbox.run("wait").exits(0);
    assert_ends_well(&sandbox, &run, number + 1);
}

/// A reboot takes the instance that such a hook acts on, and the next one starts as usual.
fn goes_with_its_instance_in_a_reboot(name: &str) {
    let Inside { run, number, sandbox, command: _command } = inside(name);
    sandbox.power_off();
    sandbox.release(name);
    sandbox.run("daemon start").exits(0);
    sandbox.run("wait").exits(0).never_says("failed");
    let is_for_each_start = matches!(name, "post_start" | "update_status");
    sandbox.slot_that("web.1", "has told its status", |slot| !slot["status"].is_null());
    assert_ends_well(&sandbox, &run, number + usize::from(is_for_each_start));
    let wanted = if name == "config_changed" { ["v1", "two"] } else { ["v2", "one"] };
    assert_eq!([sandbox.get("/"), sandbox.get("/config")], wanted);
}

macro_rules! for_each_hook {
    ($module:ident, $check:ident: $($hook:ident)*) => {
        mod $module {
            $(#[test]
            fn $hook() {
                super::$check(stringify!($hook));
            })*
        }
    };
}

for_each_hook!(daemon_killed_in, is_waited_for_after_the_daemon_is_killed:
    install upgrade pre_start post_start config_changed update_status pre_stop remove backup);
for_each_hook!(daemon_killed_at_the_end_of, keeps_the_result_that_no_daemon_saw:
    install upgrade pre_start post_start config_changed update_status pre_stop remove backup);
for_each_hook!(sigterm_to, runs_again_after_sigterm:
    install upgrade pre_start post_start config_changed update_status pre_stop remove);
for_each_hook!(reboot_in, runs_again_after_a_reboot: install upgrade pre_start remove);
for_each_hook!(instance_lost_in, goes_with_its_instance_in_a_reboot:
    post_start config_changed update_status pre_stop);

#[test]
fn an_interrupted_upgrade_comes_first_and_what_had_passed_is_not_repeated() {
    for (name, rest) in [
        ("upgrade", "upgrade=v2 pre_start=v2 start=v2 post_start=v2 update_status=v2"),
        ("pre_start", "pre_start=v2 start=v2 post_start=v2 update_status=v2"),
    ] {
        let Inside { sandbox, command: _command, .. } = inside(name);
        sandbox.power_off();
        let mut story = sandbox.story();
        sandbox.release(name);
        sandbox.run("daemon start").exits(0);
        sandbox.run("wait").exits(0);
        sandbox.nth_run("update_status", 2);
        story.goes(&[rest]);
        assert_eq!(sandbox.runs("upgrade").last().unwrap().span(), ["1", "2"]);
    }
}

#[test]
fn an_interrupted_action_is_failed_and_never_run_again() {
    let Inside { command, run, sandbox, .. } = inside("backup");
    assert!(process::signal(run.pid, Signal::TERM));
    command.finish().exits(1).says("interrupted");

    let _command = sandbox.start("action web backup");
    sandbox.nth_run("backup", 2);
    sandbox.reboot();
    sandbox.instance("web is back", |instance| instance.ready && instance.id.number == 2);
    sandbox.at_rest("web.1");
    assert_eq!(sandbox.runs("backup").len(), 2);
    wait_until("both are events", || sandbox.run("events").stdout.matches("interrupted").count() == 2);
}

#[test]
fn a_hook_that_outlives_the_supervisor_gets_no_second_copy() {
    let Inside { command, run, sandbox, .. } = inside("upgrade");
    let supervisor = sandbox.daemon().helper_pids[0];
    process::kill(supervisor);
    sandbox.daemon_that("the supervisor is back", |now| {
        now.helper_pids.first().is_some_and(|&pid| pid != supervisor)
    });
    sandbox.kill_daemon();
    sandbox.slot_that("web.1", "is at work again", |slot| slot["hook"] == "upgrade");
    assert!(process::is_alive(run.pid));
    assert_eq!(sandbox.runs("upgrade").len(), 1);
    // Whether its exit code is known, or it has to run again, depends on the kernel.
    sandbox.release("upgrade");
    command.finish().exits(0);
    sandbox.assert_one_hook_at_a_time();
}

#[test]
fn a_hook_that_keeps_being_terminated_fails_in_the_end() {
    let Inside { command, sandbox, .. } = inside("pre_start");
    for number in 2..=5 {
        assert!(process::signal(sandbox.nth_run("pre_start", number).pid, Signal::TERM));
    }
    command.finish().exits(3).concludes("signal 15");
    assert_eq!(sandbox.runs("pre_start").len(), 5);
}

#[test]
fn a_failure_that_no_daemon_saw_fails_the_rollout() {
    let Inside { command, run, sandbox, .. } = inside("pre_start");
    sandbox.run("daemon stop").exits(0);
    sandbox.fail("pre_start");
    sandbox.release("pre_start");
    wait_until("the hook has ended", || !process::is_alive(run.pid));
    sandbox.run("daemon start").exits(0);
    command.finish().exits(3).concludes("exited with code 7");
    assert_eq!(sandbox.runs("pre_start").len(), 2);
}

#[test]
fn a_bundle_that_has_vanished_is_unpacked_again_for_a_hook() {
    let sandbox = Sandbox::running([Service::web("v1").hooks(&["backup", "pre_stop", "remove"])]);
    sandbox.run("action web backup").exits(0);
    let bundle = &sandbox.nth_run("backup", 1).seen["folder"];
    let vanish = || {
        assert!(bundle.starts_with(sandbox.data.root().to_str().unwrap()));
        assert!(Command::new("chmod").args(["-R", "u+w", bundle]).status().unwrap().success());
        fs::remove_dir_all(bundle).unwrap();
    };
    let mut story = sandbox.story();
    for line in ["action web backup", "stop", "down"] {
        vanish();
        sandbox.run(line).exits(0);
    }
    story.goes(&["backup=v1 pre_stop=v1 remove=v1"]);
}
