//! `--server ssh://`, through a real sshd.

use std::fs;

use model::api::{DaemonStatus, StackStatus};
use rustix::process::Signal;

use crate::harness::sshd::{Sshd, script};
use crate::harness::{Port, Running, Sandbox, Service, Setup, process, wait_until};

#[test]
#[ignore = "needs sshd"]
fn a_deploy_over_ssh_exits_as_a_local_one_would() {
    let mut sandbox = Sandbox::with(Setup { data: "the server's $data".into(), ..Setup::default() });
    let sshd = Sshd::start(&mut sandbox);
    sandbox.variables.insert("CI", "true".into());
    let run = |line: &str| sshd.run(&sandbox, line);

    let taken = Port::reserve();
    let _holder = taken.occupy();
    sandbox.define([Service::web("v1").set("ports", [format!("127.0.0.1:{}:8080", taken.number)])]);
    run("up").exits(2).says("on prod: ").says("already in use");
    run("status").exits(1).says("no daemon is running").says(&format!("--server {}", sshd.url));
    sandbox.define([Service::web("v1")]);
    run("plan --exit-code").exits(10).says("first deploy");
    assert!(!sandbox.data.root().exists());

    // More than the tunnel's window.
    sandbox.write("web/large", &"0123456789".repeat(500_000));
    let before = sshd.logins();
    run("up").exits(0).concludes("succeeded").never_says("Welcome").never_says("CI runner");
    assert_eq!((sandbox.get("/").as_str(), sshd.logins() - before), ("v1", 1));
    fs::remove_file(sandbox.project.join("web/large")).unwrap();
    sandbox.define([Service::web("v2").app("EXIT", 7)]);
    run("up").exits(3).concludes("rolled back");
    let status: StackStatus = run("status --format json").exits(0).json();
    assert_eq!(status.services[0].ready, 1);
    let daemon: DaemonStatus = run("daemon status --format json").exits(0).json();
    assert_eq!(daemon.data_dir, sandbox.data.root());

    run("secret create token web/settings").exits(0);
    sandbox.run("secret ls").exits(0).says("token");
    run("run web true").exits(2).says("--detach");
    run("doctor").says(&sandbox.data.root().display().to_string());

    let shell = "wc -c < large; cat; echo \"$ROLLWRIGHT_SERVICE $PASSED $1\"; exit 7";
    let mut exec = sandbox.command(&[
        "--server",
        &sshd.url,
        "exec",
        "-e",
        "PASSED",
        "web",
        "sh",
        "-c",
        shell,
        "sh",
        "it's $(id)",
    ]);
    let outcome = Running::with_input(exec.env("PASSED", "a b"), "typed\n").finish();
    assert_eq!(outcome.exits(7).stdout, "5000000\ntyped\nweb a b it's $(id)\n");

    sandbox.define([Service::web("v3").app("GATE", "listen")]);
    let up = sshd.begin(&sandbox, "up");
    sandbox.started("web.1=v3");
    let before = sshd.logins();
    sshd.clients(&sandbox).into_iter().for_each(process::kill);
    wait_until("it has logged in again", || sshd.logins() > before);
    sandbox.open_gate("listen");
    up.finish().exits(0).concludes("succeeded");
    assert_eq!(sandbox.get("/"), "v3");

    let events = sshd.begin(&sandbox, "events --follow");
    events.wait_for_output("succeeded");
    process::signal(events.pid(), Signal::KILL);
    let _ = events.finish();
    wait_until("a killed command's ssh has ended", || sshd.clients(&sandbox).is_empty());

    run("down").exits(0);
    run("daemon stop").exits(0).says("stopped the daemon");
    sandbox.wait_until_empty();
    assert_eq!(fs::read_dir(sandbox.temporary()).unwrap().count(), 0);
}

#[test]
#[ignore = "needs sshd"]
fn what_keeps_a_command_from_its_server_is_named() {
    let mut sandbox = Sandbox::new();
    let sshd = Sshd::start(&mut sandbox);
    let run = |line: &str| sshd.run(&sandbox, line);
    sandbox.define([Service::web("v1")]);

    sandbox.run("--server ssh://me:hunter2@prod up").exits(2).says("password").never_says("hunter2");
    let mut without_ssh = sandbox.command(&["--server", &sshd.url, "up"]);
    Running::start(without_ssh.env("PATH", sandbox.home())).finish().exits(1).says("`ssh` is not in PATH");
    for verb in ["up", "daemon status"] {
        run(&format!("{verb} --server-binary no;such"))
            .exits(1)
            .says("cannot run no;such")
            .says("--server-binary");
    }

    let aged =
        "rollwright \"$@\" | { read blank; read greeting; echo; echo \"${greeting% *} 0.0.1\"; exec cat; }";
    let older = script(&sandbox, "older", aged);
    run(&format!("up --server-binary {}", older.display())).exits(2).says("0.0.1, which is older");
    run(&format!("ls --server-binary {}", older.display())).exits(0).says("has rollwright 0.0.1");

    fs::write(sshd.folder.join("user.pub"), "").unwrap();
    run("up").exits(1).says("cannot log in to ssh://prod").says("Permission denied").says("ssh-add");
    fs::write(sshd.folder.join("known_hosts"), "").unwrap();
    run("up").exits(1).says("Host key verification failed").says("known_hosts");
    assert!(!sandbox.data.root().exists());
    assert_eq!(fs::read_dir(sandbox.temporary()).unwrap().count(), 0);
}

#[test]
fn up_warns_when_it_starts_a_daemon_on_a_ci_runner() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("CI", "true".into());
    sandbox.up([Service::web("v1")]).exits(0).says("CI runner (CI is set)").says("--server ssh://");
    sandbox.run("up").exits(0).never_says("CI runner");

    // A job may begin with its secrets, and `up` then finds a daemon.
    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("CI", "true".into());
    sandbox.write("token", "x");
    sandbox.run("secret create token token").exits(0).says("CI runner (CI is set)");
}

#[test]
#[ignore = "needs sshd"]
fn the_dashboard_shows_a_server_and_outlives_the_connection() {
    let mut sandbox = Sandbox::new();
    let sshd = Sshd::start(&mut sandbox);
    sandbox.up([Service::web("v1")]).exits(0);
    let served = crate::dashboard::served::Served::of(sshd.begin(&sandbox, "dashboard"));
    let key = served.sign_in();
    let mut page = served.frames(&key, "/stacks/shop");
    page.shows("Rollout 1");
    sshd.clients(&sandbox).into_iter().for_each(process::kill);
    sandbox.up([Service::web("v2")]).exits(0);
    page.shows("Rollout 2");
    assert_eq!(served.order(&key, 2, serde_json::json!({"rollback": {}})).status, 200);
    sandbox.settles_on(&["web.1=v1"]);
    served.running.interrupt();
    served.running.finish().exits(0);
    assert!(sshd.clients(&sandbox).is_empty());
}
