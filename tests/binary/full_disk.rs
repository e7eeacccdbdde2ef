//! The data folder is a small tmpfs that fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use crate::harness::{Load, Sandbox, Service, process, wait_until};

const INSIDE: &str = "ROLLWRIGHT_TEST_HAS_OWN_MOUNTS";
const DISK_BYTES: u64 = 16 << 20;

/// Runs the calling test again in a mount namespace of its own, so that no mount can outlive it.
fn on_a_small_disk(test: fn(&Sandbox)) {
    if env::var_os(INSIDE).is_some() {
        let sandbox = Sandbox::new();
        mount_tmpfs(sandbox.data.root());
        return test(&sandbox);
    }
    // The sandbox cannot remove its folder while something is mounted in it.
    let scratch = tempfile::tempdir().unwrap();
    let mut unshare = Command::new("unshare");
    unshare.env("TMPDIR", scratch.path());
    unshare.arg(if rustix::process::geteuid().is_root() { "-m" } else { "-rm" }).env(INSIDE, "1");
    unshare.arg(env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    let output = unshare.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed;"), "{text}");
}

fn mount_tmpfs(at: &Path) {
    fs::create_dir(at).unwrap();
    let words = ["-t", "tmpfs", "-o", &format!("size={DISK_BYTES},mode=700"), "tmpfs"];
    assert!(Command::new("mount").args(words).arg(at).status().unwrap().success());
}

/// Returns the file that took the room.
fn fill(sandbox: &Sandbox) -> PathBuf {
    let ballast = sandbox.data.root().join("ballast");
    let filled = io::copy(&mut io::repeat(1).take(2 * DISK_BYTES), &mut File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    ballast
}

fn web(version: &str) -> Service {
    Service::web(version).replicas(2)
}

#[test]
#[ignore = "needs the right to mount, in a namespace made by unshare"]
fn commands_fail_clearly_and_nothing_is_lost_or_stopped() {
    on_a_small_disk(|sandbox| {
        sandbox.up([web("v1")]).exits(0);
        sandbox.up([web("v2")]).exits(0);
        let (before, history) = (sandbox.settles_on(&["web.1=v2", "web.2=v2"]), sandbox.history());
        sandbox.wait_for_true_status();
        let (load, ballast) = (Load::start(sandbox), fill(sandbox));
        sandbox.define([web("v3")]);
        for command in ["up", "rollback", "scale web=3"] {
            sandbox.run(command).exits(1).says("disk is full");
        }
        assert_eq!(sandbox.history(), history);

        let daemon = sandbox.daemon().pid;
        process::kill(daemon);
        sandbox.daemon_that("the daemon is back on the full disk", |now| now.pid != daemon);
        load.flows();
        assert_eq!((sandbox.alive(), sandbox.history()), (before, history));

        fs::remove_file(ballast).unwrap();
        sandbox.run("up").exits(0);
        sandbox.settles_on(&["web.1=v3", "web.2=v3"]);
        load.finish();
    });
}

#[test]
#[ignore = "needs the right to mount, in a namespace made by unshare"]
fn a_rollout_says_why_it_is_stuck_and_goes_on_once_there_is_room() {
    on_a_small_disk(|sandbox| {
        sandbox.up([web("v1")]).exits(0);
        let load = Load::start(sandbox);
        sandbox.define([web("v2").app("GATE", "listen")]);
        let up = sandbox.start("up");
        sandbox.instance("v2 has started", |instance| instance.revision.0 == 2 && instance.pid.is_some());
        let ballast = fill(sandbox);
        sandbox.open_gate("listen");
        up.wait_for_output("disk is full");
        sandbox.run("status").exits(0).says("disk is full");
        load.flows();
        sandbox.settles_on(&["web.1=v1", "web.1=v2", "web.2=v1"]);

        fs::remove_file(ballast).unwrap();
        up.finish().exits(0);
        sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
        assert_eq!(sandbox.starts_after(2), ["web.1=v2", "web.2=v2"]);
        load.finish();
    });
}

#[test]
#[ignore = "needs the right to mount, in a namespace made by unshare"]
fn an_instance_whose_log_cannot_be_written_is_neither_blocked_nor_killed() {
    on_a_small_disk(|sandbox| {
        let talks_later = r#""$$1" "$$2" & until [ -e "$$2/talk" ]; do sleep 0.05; done
            seq 200000 && echo "said all" >> "$$2/record"; wait"#;
        sandbox
            .up([web("v1").set("command", ["sh", "-c", talks_later, "sh", "${APP}", "${CONTROL}"])])
            .exits(0);
        let (before, load, ballast) = (sandbox.alive(), Load::start(sandbox), fill(sandbox));
        sandbox.open_gate("talk");
        wait_until("both have printed everything", || sandbox.recorded("said").len() == 2);
        load.finish();
        assert_eq!(sandbox.alive(), before);
        fs::remove_file(ballast).unwrap();
    });
}
