//! How our own processes start, restart, upgrade and end.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ipc::Channel;
use model::instance::Exit;
use rollwright_supervisor::Error;
use serde_json::{Value, json};

use crate::node::*;

pub fn copy_of_binary(folder: &Folder) -> PathBuf {
    // By a child: a descriptor of ours could leak into another test's fork and keep the file busy.
    let copy = folder.path("copy");
    assert!(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success());
    copy
}

fn binary_of(pid: u32) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/exe")).unwrap()
}

/// Runs a daemon until it has attached, and kills it once `meanwhile` has run.
async fn kill_a_daemon(folder: &Folder, binary: &Path, meanwhile: impl FnOnce()) {
    let mut command = Command::new(binary);
    command.args(["daemon", "run", "--data-dir"]).arg(folder.data_dir.root());
    let mut daemon = command.stderr(fs::File::create(folder.path("first")).unwrap()).spawn().unwrap();
    until(|| fs::read_to_string(folder.path("first")).unwrap().ends_with('\n')).await;
    meanwhile();
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

#[tokio::test]
async fn a_dead_daemon_is_restarted_under_our_name_even_if_the_binary_is_gone() {
    let folder = Folder::new();
    let copy = copy_of_binary(&folder);
    kill_a_daemon(&folder, &copy, || fs::remove_file(&copy).unwrap()).await;
    for count in 2..=3 {
        let daemon = folder.wait_for_numbers("data/daemon-starts", count).await[count - 1];
        let log = folder.data_dir.own_log("daemon");
        until(|| fs::read_to_string(&log).unwrap().contains(&format!("{daemon} attached"))).await;
        assert_eq!(folder.processes().len(), 3);
        for pid in folder.processes() {
            assert_eq!(proc_file(pid, "comm"), "rollwright\n");
            assert!(proc_file(pid, "cmdline").starts_with("rollwright\0"));
            assert!(proc_file(pid, "status").contains(&format!("NSsid:\t{pid}\n")));
            assert_eq!(fs::read_link(format!("/proc/{pid}/cwd")).unwrap(), Path::new("/"));
        }
        kill(daemon).await;
    }
}

#[tokio::test]
async fn a_refusal_that_was_never_forgotten_ends_with_its_daemon() {
    let node = Node::new().await;
    node.listen().await;
    node.supervisor.start(node.folder.spawn(1, &["./missing"])).await.unwrap_err();
    node.supervisor.detach().await.unwrap();
    let fail = || node.folder.touch("data/daemon-fails");
    kill_a_daemon(&node.folder, &std::env::current_exe().unwrap(), fail).await;
    let (mut node, _) = node.folder.attach().await;
    node.start(1, "exit 3").await;
    assert_eq!(node.exit(1).await, Exit::Code(3));
}

#[tokio::test]
async fn a_daemon_that_cannot_start_is_given_up() {
    let folder = Folder::new();
    kill_a_daemon(&folder, &std::env::current_exe().unwrap(), || folder.touch("data/daemon-fails")).await;
    until(|| folder.processes().is_empty()).await;
    assert_eq!(folder.numbers("data/daemon-starts").len(), 1 + 8);
}

#[tokio::test]
async fn a_deleted_data_folder_is_not_made_again() {
    let folder = Folder::new();
    let delete = || fs::remove_dir_all(folder.data_dir.root()).unwrap();
    kill_a_daemon(&folder, &std::env::current_exe().unwrap(), delete).await;
    until(|| folder.processes().is_empty()).await;
    assert!(!folder.data_dir.root().exists());
}

#[tokio::test]
async fn a_second_supervisor_leaves_the_first_alone() {
    let node = Node::new().await;
    let helpers = node.helpers().await;
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["helper", "supervisor", "--data-dir"]).arg(node.folder.data_dir.root());
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("already runs"));
    assert_eq!(node.helpers().await, helpers);
}

#[tokio::test]
async fn after_a_detach_the_helpers_stay_for_as_long_as_they_hold_something() {
    let node = Node::new().await;
    let port = node.listen().await.port;
    let helpers = node.helpers().await;
    node.supervisor.detach().await.unwrap();
    node.supervisor.detach().await.unwrap();
    assert_eq!(visit(port).await.1, helpers[1]);

    let (node, _) = node.folder.attach().await;
    assert_eq!(node.helpers().await, helpers);
    node.supervisor.listen(&stack("shop"), vec![]).await.unwrap();
    node.start(1, "await go; exit 4").await;
    node.supervisor.detach().await.unwrap();
    assert!(is_alive(helpers[0]));
    node.folder.touch("go");
    until(|| node.folder.processes().is_empty()).await;
    assert_eq!(node.folder.numbers("data/daemon-starts"), [0; 0]);
    assert_eq!(exit_in(&node.folder.attach().await.1, 1), Some(Exit::Code(4)));
}

#[tokio::test]
async fn an_upgrade_keeps_children_ports_exits_and_half_written_lines() {
    let mut node = Node::new().await;
    let port = node.listen().await.port;
    node.start(2, "exit 2").await;
    node.exit(2).await;
    node.start(1, "printf 'half a '; echo $$ > ready; await go; echo line; exit 6").await;
    node.folder.wait_for_numbers("ready", 1).await;
    let (_slow_client, old_proxy) = visit(port).await;
    let supervisor = node.helpers().await[0];
    let copy = copy_of_binary(&node.folder);

    let load = async {
        while visit(port).await.1 == old_proxy {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::join!(node.supervisor.upgrade(&copy), soon(load)).0.unwrap();
    let helpers = node.helpers().await;
    assert_eq!(helpers, [supervisor, visit(port).await.1, old_proxy]);
    assert_eq!([binary_of(helpers[0]), binary_of(helpers[1])], [copy.clone(), copy.clone()]);
    assert_eq!(proc_file(supervisor, "comm"), "rollwright\n");
    node.supervisor.upgrade(&copy).await.unwrap();
    assert_eq!(node.helpers().await, helpers);

    assert_eq!(exit_in(&node.connected().await, 2), Some(Exit::Code(2)));
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Code(6));
    assert_eq!(node.folder.texts(1).await, ["half a line"]);
    node.supervisor.listen(&stack("shop"), vec![]).await.unwrap();
    node.supervisor.detach().await.unwrap();
    assert_eq!(node.folder.processes(), [0; 0], "the retiring proxy is ended too");
}

#[tokio::test]
async fn a_retired_proxy_is_known_to_the_next_supervisor_and_is_not_restarted() {
    let node = Node::new().await;
    let port = node.listen().await.port;
    let (slow_client, old_proxy) = visit(port).await;
    let copy = copy_of_binary(&node.folder);
    node.supervisor.upgrade(&copy).await.unwrap();
    kill(node.helpers().await[0]).await;
    node.supervisor.upgrade(&copy).await.unwrap();
    assert!(node.helpers().await[2..].contains(&old_proxy));
    let starts = node.folder.numbers("data/proxy-starts");
    drop(slow_client);
    until(|| node.folder.processes().len() == 2 && !is_alive(old_proxy)).await;
    assert_eq!(visit(port).await.1, node.helpers().await[1]);
    assert_eq!(node.folder.numbers("data/proxy-starts"), starts);
}

#[tokio::test]
async fn an_upgrade_to_something_else_is_refused_and_changes_nothing() {
    let node = Node::new().await;
    let helpers = node.helpers().await;
    for (binary, cause) in [("/nowhere", "no such file"), ("/bin/true", "does not run as Rollwright")] {
        let error = node.supervisor.upgrade(Path::new(binary)).await.unwrap_err();
        assert!(
            matches!(&error, Error::Refused(text) if text.contains(binary) && text.contains(cause)),
            "{error}"
        );
    }
    assert_eq!(node.helpers().await, helpers);
}

#[tokio::test]
async fn a_failed_exec_leaves_the_supervisor_as_it_was() {
    let mut node = Node::new().await;
    node.listen().await;
    let helpers = node.helpers().await;
    let binary = std::env::current_exe().unwrap();
    let vanishing = format!("#!/bin/sh\nrm \"$0\"; exec \"{}\" \"$@\"", binary.display());
    node.start(1, &format!("echo '{vanishing}' > vanishing; chmod +x vanishing")).await;
    node.exit(1).await;
    let error = node.supervisor.upgrade(&node.folder.path("vanishing")).await.unwrap_err();
    assert!(error.to_string().contains("no such file"), "{error}");
    assert_eq!(node.helpers().await, helpers);
    node.start(2, "exit 2").await;
    assert_eq!(node.exit(2).await, Exit::Code(2));
}

#[tokio::test]
async fn a_later_release_gets_errors_for_new_requests_and_answers_despite_new_fields() {
    let node = Node::new().await;
    node.listen().await;
    let helpers = node.helpers().await;
    node.supervisor.detach().await.unwrap();
    let mut channel = Channel::connect(&node.folder.data_dir.supervisor_socket()).await.unwrap();
    let mut call = async |id: u64, request: Value| -> Value {
        soon(channel.call(&json!({"id": id, "request": request, "new": 1}))).await.unwrap()
    };
    assert!(call(0, json!({"attach": {"new": 1}})).await["notice"]["connected"].is_object());
    let refused = call(1, json!({"levitate": {}})).await;
    assert!(refused["failure"]["error"]["refused"].as_str().unwrap().contains("levitate"), "{refused}");
    assert_eq!(
        call(2, json!({"helper_pids": {"new": 1}})).await,
        json!({"answer": {"id": 2, "value": helpers}})
    );
}
