//! `daemon run|start|status|stop|upgrade`, and where the daemon keeps its things.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use model::api::DaemonStatus;
use rustix::process::Signal;

use crate::harness::{Connection, FOR_EVER, Load, Running, Sandbox, Service, Setup, process, wait_until};

#[test]
fn start_status_and_stop_can_each_be_repeated() {
    let sandbox = Sandbox::new();
    sandbox.run("daemon status").exits(1).says("no daemon");
    sandbox.run("daemon stop").exits(0);
    let started: DaemonStatus = sandbox.run("daemon start --format json").exits(0).json();
    sandbox.run("daemon start").exits(0).says("already running").says(&started.pid.to_string());
    sandbox.run("daemon status").exits(0).says(&started.pid.to_string());

    let daemon = sandbox.daemon();
    assert_eq!((daemon.pid, daemon.data_dir.as_path(), daemon.stacks), (started.pid, sandbox.data.root(), 0));
    let (mut listed, mut alive) = ([vec![daemon.pid], daemon.helper_pids].concat(), sandbox.processes());
    listed.sort();
    alive.sort();
    assert_eq!(listed, alive);

    sandbox.run("daemon stop").exits(0).says("stopped");
    assert_eq!(sandbox.processes(), [0; 0]);
    sandbox.run("daemon stop --format json").exits(0).json::<serde_json::Value>();
    sandbox.run("daemon status").exits(1);
}

#[test]
fn a_daemon_in_the_foreground_keeps_out_a_second_and_ends_on_sigterm() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.start("daemon run");
    sandbox.daemon_that("it answers", |status| status.pid == daemon.pid());
    sandbox.run("daemon run").exits(1).says("already running");
    sandbox.up([Service::web("v1")]).exits(0);
    assert!(process::signal(daemon.pid(), Signal::TERM));
    daemon.finish().exits(0);
    assert_eq!(sandbox.get("/"), "v1");
    sandbox.run("daemon status").exits(1);
}

#[test]
fn stopping_the_daemon_leaves_workloads_and_their_traffic_alone() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let (before, load, daemon) = (sandbox.alive(), Load::start(&sandbox), sandbox.daemon());
    sandbox.run("daemon stop").exits(0).says("keep serving");
    assert!(!process::is_alive(daemon.pid));
    load.flows();
    sandbox.run("status").exits(1).says("daemon start");
    sandbox.run("up").exits(0).concludes("nothing to do");
    assert_eq!((sandbox.alive(), sandbox.daemon().helper_pids), (before, daemon.helper_pids));
    load.finish();
}

#[test]
fn an_upgrade_under_load_refuses_no_connection_and_restarts_no_workload() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    let copy = sandbox.copy(&sandbox.binary, "rollwright-next");
    let by_flag = || sandbox.command(&["daemon", "upgrade", "--binary", copy.to_str().unwrap()]);
    let by_running_it = |binary| sandbox.command_of(binary, &["daemon", "upgrade"]);
    let upgrades = [
        (by_flag(), &copy),
        (by_running_it(&sandbox.binary), &sandbox.binary),
        (by_running_it(&copy), &copy),
    ];
    for (mut command, binary) in upgrades {
        let mut socket = Connection::websocket(sandbox.port());
        Running::start(&mut command).finish().exits(0);
        assert_eq!(socket.echo("from before the upgrade").unwrap(), "from before the upgrade");
        drop(socket);
        let daemon = sandbox.daemon_that("the old proxy has retired", |now| now.helper_pids.len() == 2);
        assert_eq!(daemon.binary, *binary);
        for pid in [vec![daemon.pid], daemon.helper_pids].concat() {
            assert_eq!(process::binary(pid).as_ref(), Some(binary), "{}", process::command_line(pid));
        }
        load.flows();
    }
    assert_eq!((sandbox.alive(), sandbox.starts().len()), (before, 2));
    sandbox.up([Service::web("v2").replicas(2)]).exits(0);
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
    load.finish();
}

#[test]
fn a_rollout_and_its_drain_carry_on_through_an_upgrade() {
    let web = |version| Service::web(version).ours("drain", FOR_EVER);
    let sandbox = Sandbox::running([web("v1")]);
    let (mut socket, load) = (Connection::websocket(sandbox.port()), Load::start(&sandbox));
    sandbox.define([web("v2").app("GATE", "listen")]);
    let up = sandbox.start("up");
    sandbox.started("web.1=v2");
    let copy = sandbox.copy(&sandbox.binary, "rollwright-next");
    Running::start(&mut sandbox.command_of(copy, &["daemon", "upgrade"])).finish().exits(0);
    sandbox.open_gate("listen");
    sandbox.instance("v1 has left the routes", |instance| instance.revision.0 == 1 && !instance.ready);
    load.flows();
    assert_eq!(socket.echo("through the old proxy").unwrap(), "through the old proxy");
    drop(socket);
    up.finish().exits(0);
    sandbox.settles_on(&["web.1=v2"]);
    load.finish();
}

#[test]
fn an_upgrade_to_something_else_is_refused_and_harms_nothing() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let (before, load) = (sandbox.daemon(), Load::start(&sandbox));
    for path in ["no-such-file", "compose.yaml", "/bin/true", "/bin/false"] {
        sandbox.run(&format!("daemon upgrade --binary {path}")).exits(2);
        assert_eq!(sandbox.daemon(), before, "after {path}");
    }
    load.finish();
}

#[test]
fn only_its_owner_can_open_the_api_socket_whatever_the_umask() {
    let sandbox = Sandbox::new();
    let words = ["-c", r#"umask 0 && exec "$0" daemon start"#, sandbox.binary.to_str().unwrap()];
    Running::start(&mut sandbox.command_of("sh", &words)).finish().exits(0);
    let socket = fs::metadata(sandbox.data.api_socket()).unwrap();
    assert!(socket.file_type().is_socket());
    assert_eq!(socket.permissions().mode() & 0o777, 0o600);
    for path in [sandbox.data.run(), sandbox.data.manager_store(), sandbox.data.logs(), sandbox.data.blobs()]
    {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn two_data_folders_do_not_disturb_each_other() {
    let (left, right) = (Sandbox::running([Service::web("left")]), Sandbox::running([Service::web("right")]));
    let (before, daemon, load) = (right.alive(), right.daemon(), Load::start(&right));
    left.up([Service::web("left2")]).exits(0);
    assert_eq!((left.get("/"), right.history().revisions.len()), ("left2".into(), 1));
    left.run("down --volumes").exits(0);
    left.run("daemon stop").exits(0);
    wait_until("the left one is gone", || left.processes().is_empty());
    assert_eq!((right.alive(), right.daemon()), (before, daemon));
    assert_eq!(Vec::from_iter(load.finish().bodies), ["right"]);
}

fn works_in(sandbox: &Sandbox) {
    let web = |version| [Service::web(version).ours("data", true)];
    sandbox.up(web("v1")).exits(0);
    sandbox.up(web("v2")).exits(0);
    sandbox.run("daemon upgrade").exits(0);
    sandbox.run("rollback").exits(0);
    assert_eq!(sandbox.get("/"), "v1");
    sandbox.run("logs").exits(0).says("v2 is starting");
    sandbox.run("down --volumes").exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
}

const LONGEST_DATA_FOLDER: usize = 483;

fn with_data_folder_of(bytes: usize) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let mut path = sandbox.root.join("d".repeat(150)).join("d".repeat(150)).join("d").into_os_string();
    path.push("d".repeat(bytes - path.len()));
    sandbox.data = ipc::DataDir::new(path.as_ref()).unwrap();
    sandbox
}

#[test]
fn a_data_folder_may_lie_far_deeper_than_a_socket_address_reaches() {
    works_in(&with_data_folder_of(LONGEST_DATA_FOLDER));
}

#[test]
fn a_data_folder_that_lies_too_deep_is_named_as_the_cause() {
    let sandbox = with_data_folder_of(LONGEST_DATA_FOLDER + 1);
    sandbox.up([Service::web("v1")]).exits(1).says("its path has 501 bytes and the limit is 500");
    sandbox.wait_until_empty();
}

#[test]
fn paths_may_hold_spaces_quotes_and_other_letters() {
    let (project, data) = ("my 'own' projects/shop".into(), "Ünï's \"data\" $HOME?a=b#c 100%".into());
    works_in(&Sandbox::with(Setup { project, data, ..Setup::default() }));
}
