//! Hooks in containers that outlive the daemon, or their time.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::harness::{Container, HOOK, Journal, SOCKET, Site, web};
use crate::harness::{Setup, process, wait_for, wait_until};

fn kill_daemon(site: &Site) {
    let killed = site.daemon().pid;
    process::kill(killed);
    site.daemon_that("another daemon runs", |daemon| daemon.pid != killed);
}

/// The arguments of the `sleep 900N` that run in it.
fn sleepers(container: &Container) -> String {
    container.shell("ps -o args | grep -E '^(/bin/)?sleep ' | grep -o '900[0-9]$' | sort | xargs")
}

/// Waits until the log has more of a held hook's lines.
fn wait_for_more_output(site: &Site, name: &str) {
    let count = || site.run("logs").stdout.matches(&format!("{name} is held")).count();
    let before = count();
    wait_until("the hook's output flows", || count() > before + 2);
}

#[test]
#[ignore = "needs Docker"]
fn a_hook_outlives_the_daemon_and_runs_once() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let web = journal.mounted_in(web(&site.app_image("v1"))).ours("hooks.install", HOOK);
    let steps = json!([{"command": HOOK}]);
    site.define([web.set("pre_start", steps.clone()).set("post_start", steps).ours("actions.backup", HOOK)]);
    ["install", "pre_start", "post_start", "backup"].into_iter().for_each(|name| journal.hold(name));
    let end_unwatched = |name| {
        site.run("daemon stop").exits(0);
        journal.release(name);
        site.run("daemon start").exits(0);
    };

    site.run("up --no-wait").exits(0);
    journal.wait_for_run("install", 1);
    kill_daemon(&site);
    wait_for_more_output(&site, "install");
    journal.release("install");

    journal.wait_for_run("pre_start", 1);
    end_unwatched("pre_start");

    journal.wait_for_run("post_start", 1);
    kill_daemon(&site);
    wait_for_more_output(&site, "post_start");
    end_unwatched("post_start");
    site.run("wait").exits(0);
    site.run("logs").exits(0).says("install ends").says("pre_start ends").says("post_start ends");

    let action = site.start("action web backup");
    journal.wait_for_run("backup", 1);
    kill_daemon(&site);
    wait_for_more_output(&site, "backup");
    journal.release("backup");
    action.finish().exits(0).says("backup ends");
    let once_each =
        ["install 1 v1 alone", "pre_start 1 v1 alone", "post_start 1 v1 inside", "backup 1 v1 inside"];
    assert_eq!(journal.runs(), once_each);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn an_exec_that_is_cut_off_runs_again_only_after_it_has_ended() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let alone = format!("mkdir /tmp/lock || exit 9; {HOOK}; rmdir /tmp/lock");
    let web = journal.mounted_in(web(&site.app_image("v1")));
    site.define([web.set("post_start", json!([{"command": ["sh", "-c", alone]}]))]);
    journal.hold("post_start");
    let up = site.start("up");
    journal.wait_for_run("post_start", 1);

    let is_attached = |pid: &u32| process::command_line(*pid).contains(" helper attach ");
    process::kill(wait_for("a process is attached", || site.processes().into_iter().find(is_attached)));
    kill_daemon(&site);
    journal.wait_for_turns(40);
    site.watch("the hook is still waited for", |status| status.services[0].slots.first()?.hook.clone());
    journal.release("post_start");
    up.finish().exits(0);
    assert!(journal.count("post_start") <= 2, "{:?}", journal.runs());
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_hook_that_times_out_is_ended() {
    let site = Site::new();
    let journal = Journal::new(&site);
    let slow = json!({"command": ["sleep", "9000"], "timeout": "1s"});
    let web = journal.mounted_in(web(&site.app_image("v1"))).ours("actions.slow", slow);
    site.up([web.clone()]).exits(0);
    let container = site.container("web.1");
    site.run("action web slow").exits(1).says("timed out after 1");
    assert_eq!(sleepers(&container), "");

    journal.hold("pre_start");
    let step = json!([{"command": HOOK, "x-rollwright": {"timeout": "3s"}}]);
    site.up([web.order("start-first").set("pre_start", step)]).exits(3).says("timed out after 3");
    assert_eq!(site.running(), [container]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_halted_exec_takes_its_children_along_and_nothing_else() {
    // Root signals them from the host, and another user through a shell in the container.
    for (unprivileged, last) in [(false, "(trap '' TERM; sleep 9003) & wait"), (true, "sleep 9003")] {
        let group = Some(fs::metadata(SOCKET).unwrap().gid());
        let site = Site::with(Setup { unprivileged, group, ..Setup::default() });
        let script = format!("env -i /bin/sleep 9001 & (setsid sleep 9002 &); {last}");
        let spawn = json!({"command": ["sh", "-c", script], "user": "70"});
        site.up([web(&site.app_image("v1")).ours("actions.spawn", spawn)]).exits(0);
        let container = site.container("web.1");
        container.shell("setsid sleep 9000 > /dev/null 2>&1 &");

        let action = site.start("action web spawn");
        wait_until("its children run", || sleepers(&container) == "9000 9001 9002 9003");
        action.interrupt();
        wait_until("it has ended", || site.run("events").contains("its action spawn was cancelled"));
        assert_eq!((sleepers(&container), site.container("web.1")), ("9000".into(), container));
        site.finish();
    }
}
