use std::fs;
use std::os::unix::fs::PermissionsExt;

use model::Millis;
use model::instance::Exit;
use rollwright_supervisor::{Error, Spawn};

use crate::node::*;

pub const FOR_EVER: Millis = Millis(u64::MAX);
/// Leaves the session, the environment and its parent behind, and notes its PID.
pub const ESCAPE: &str = "(env -i setsid sh -c 'trap \"\" TERM; echo $$ >> escaped; exec sleep 999' &)";

fn write_file(folder: &Folder, name: &str, text: &str, mode: u32) {
    fs::write(folder.path(name), text).unwrap();
    fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn a_process_inherits_nothing_but_what_it_is_given() {
    let node = Node::new().await;
    node.listen().await;
    let mut spawn = node.folder.spawn(1, &["sleep", "999"]);
    spawn.environment = [("GREETING".to_owned(), "a b".to_owned())].into();
    let pid = node.supervisor.start(spawn).await.unwrap().pid;

    until(|| proc_file(pid, "cmdline").ends_with("999\0")).await;
    assert_eq!(proc_file(pid, "environ"), "GREETING=a b\0");
    // The loader has a library open for a moment.
    until(|| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() == 3).await;
    assert_eq!(fs::read_link(format!("/proc/{pid}/fd/0")).unwrap().to_str(), Some("/dev/null"));
    let status = proc_file(pid, "status");
    for row in ["SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000", &format!("NSsid:\t{pid}\n")] {
        assert!(status.contains(row), "{row} in {status}");
    }
    let file_limit =
        |pid| proc_file(pid, "limits").lines().find(|row| row.contains("open files")).map(String::from);
    assert_eq!(file_limit(pid), file_limit(std::process::id()));
}

#[tokio::test]
async fn programs_are_found_from_the_working_folder_and_the_given_path() {
    let mut node = Node::new().await;
    // Written by a child: a descriptor of ours could leak into another test's fork and keep the file busy.
    node.start(9, "mkdir bin; printf '#!/bin/sh\nexit 7' > bin/app; chmod +x bin/app").await;
    node.exit(9).await;
    node.supervisor.start(node.folder.spawn(1, &["./bin/app"])).await.unwrap();
    assert_eq!(node.exit(1).await, Exit::Code(7));
    let environment = [("PATH".to_owned(), "/nowhere:bin".to_owned())].into();
    node.supervisor.start(Spawn { environment, ..node.folder.spawn(2, &["app"]) }).await.unwrap();
    assert_eq!(node.exit(2).await, Exit::Code(7));
}

#[tokio::test]
async fn what_cannot_start_is_named_with_its_cause() {
    let mut node = Node::new().await;
    node.start(9, "printf '#!/nowhere/sh\n' > orphan; chmod +x orphan").await;
    node.exit(9).await;
    let folder = &node.folder;
    write_file(folder, "plain", "", 0o644);
    let cases = [
        (folder.spawn(1, &["no-such-program"]), "\"no-such-program\": no such file in PATH"),
        (folder.spawn(2, &["./missing"]), "\"./missing\": no such file"),
        (folder.spawn(3, &["./plain"]), "\"./plain\": permission denied"),
        (folder.spawn(4, &["./orphan"]), "\"./orphan\": no such file or directory for its interpreter"),
        (folder.spawn(5, &["./data"]), "\"./data\": it is a folder"),
        (folder.spawn(6, &[]), "the command is empty"),
        (folder.spawn(7, &["true", "a\0b"]), "NUL"),
        (
            Spawn { working_dir: "/nowhere".into(), ..folder.spawn(8, &["true"]) },
            "folder \"/nowhere\": no such",
        ),
    ];
    for (spawn, expected) in cases {
        let error = node.supervisor.start(spawn.clone()).await.unwrap_err();
        assert!(matches!(&error, Error::CouldNotStart(text) if text.contains(expected)), "{error:?}");
        let mended = Spawn { instance: spawn.instance.clone(), ..folder.spawn(0, &["true"]) };
        assert_eq!(node.supervisor.start(mended).await, Err(error));
        assert_eq!(node.supervisor.stop(&spawn.instance, libc::SIGTERM, FOR_EVER).await, Ok(false));
    }
}

#[tokio::test]
async fn an_instance_starts_once_and_its_exit_is_kept_until_it_is_forgotten() {
    let mut node = Node::new().await;
    let script = "echo $$ >> starts; await go; exit 3";
    let (first, second) = tokio::join!(node.start(1, script), node.start(1, script));
    assert_eq!(first, second);
    assert!(matches!(node.supervisor.forget(&id(1)).await, Err(Error::Refused(_))));
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Code(3));

    let (node, known) = node.abandon().await.attach().await;
    assert_eq!(exit_in(&known, 1), Some(Exit::Code(3)));
    assert_eq!(node.start(1, script).await, first);
    assert_eq!(node.folder.numbers("starts"), [first]);
    node.supervisor.forget(&id(1)).await.unwrap();
    assert_eq!(node.abandon().await.attach().await.1, []);
}

#[tokio::test]
async fn an_instance_that_was_stopped_first_never_starts() {
    let node = Node::new().await;
    assert_eq!(node.supervisor.stop(&id(1), libc::SIGTERM, FOR_EVER).await, Ok(false));
    let (node, known) = node.abandon().await.attach().await;
    assert_eq!(known, []);
    let late = node.supervisor.start(node.folder.spawn(1, &["true"])).await;
    assert!(matches!(late, Err(Error::CouldNotStart(_))), "{late:?}");
    node.supervisor.forget(&id(1)).await.unwrap();
    node.start(1, "true").await;
}

#[tokio::test]
async fn a_stop_reaches_through_a_shell_and_leaves_the_rest_its_grace() {
    let mut node = Node::new().await;
    let app = "trap \"echo $$ > warned; until [ -e go ]; do sleep 0.01; done; echo saved; exit\" TERM; \
               echo $$ > ready; while :; do sleep 0.01; done 2>/dev/null";
    let wrapper = node.start(1, &format!("sh -c '{app}'; exit 9")).await;
    node.folder.wait_for_numbers("ready", 1).await;
    assert!(matches!(node.supervisor.stop(&id(1), 0, FOR_EVER).await, Err(Error::Refused(_))));
    assert_eq!(node.supervisor.stop(&id(1), libc::SIGTERM, FOR_EVER).await, Ok(true));
    node.folder.wait_for_numbers("warned", 1).await;
    until(|| !is_alive(wrapper)).await;
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Signal(libc::SIGTERM));
    assert_eq!(node.folder.texts(1).await, ["saved"]);
}

#[tokio::test]
async fn a_tree_that_ignores_the_signal_is_killed_when_the_first_grace_ends() {
    let mut node = Node::new().await;
    node.start(1, &format!("trap '' TERM; {ESCAPE}; sleep 999")).await;
    let escaped = node.folder.wait_for_numbers("escaped", 1).await[0];
    node.supervisor.stop(&id(1), libc::SIGTERM, Millis(200)).await.unwrap();
    node.supervisor.stop(&id(1), libc::SIGTERM, FOR_EVER).await.unwrap();
    assert_eq!(node.exit(1).await, Exit::Signal(libc::SIGKILL));
    assert!(!is_alive(escaped));
}

#[tokio::test]
async fn a_daemonized_child_is_asked_to_stop_too() {
    let mut node = Node::new().await;
    node.start(1, "(setsid sh -c 'echo $$ > escaped; exec sleep 999' &); sleep 999").await;
    let escaped = node.folder.wait_for_numbers("escaped", 1).await[0];
    node.supervisor.stop(&id(1), libc::SIGTERM, FOR_EVER).await.unwrap();
    assert_eq!(node.exit(1).await, Exit::Signal(libc::SIGTERM));
    assert!(!is_alive(escaped));
}

#[tokio::test]
async fn an_exit_takes_its_own_escaped_grandchildren_and_no_others() {
    let mut node = Node::new().await;
    node.start(2, &format!("{ESCAPE}; sleep 999")).await;
    node.folder.wait_for_numbers("escaped", 1).await;
    node.start(1, &format!("{ESCAPE}; await go")).await;
    let escaped = node.folder.wait_for_numbers("escaped", 2).await;
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Code(0));
    assert_eq!(proc_file(escaped[1], "stat"), "", "it is reaped too");
    assert!(is_alive(escaped[0]));
}

#[tokio::test]
async fn a_child_that_keeps_moving_to_a_new_pid_is_caught() {
    let mut node = Node::new().await;
    write_file(&node.folder, "hop", "echo $1 >> hops; [ $1 -lt 5000 ] && setsid sh hop $(($1 + 1)) &", 0o644);
    node.start(1, "sh hop 1; await go").await;
    node.folder.wait_for_numbers("hops", 10).await;
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Code(0));
    assert_eq!(node.folder.processes().len(), node.helpers().await.len());
}

#[tokio::test]
async fn calls_are_answered_while_notices_lie_unread() {
    let mut node = Node::new().await;
    for number in 1..=300 {
        node.supervisor.start(node.folder.spawn(number, &["true"])).await.unwrap();
    }
    let mut ended = std::collections::BTreeSet::new();
    while ended.len() < 300 {
        if let rollwright_supervisor::Notice::Exited { instance, .. } =
            soon(node.notices.recv()).await.unwrap()
        {
            assert!(ended.insert(instance));
        }
    }
}

#[tokio::test]
async fn a_start_that_cannot_be_recorded_does_not_run_and_can_be_tried_again() {
    let mut node = Node::new().await;
    let record = node.folder.data_dir.run().join(format!("instances/{}.record", id(1)));
    std::os::unix::fs::symlink("/dev/full", record).unwrap();
    let error = node.supervisor.start(node.folder.script(1, "echo $$ >> starts")).await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("no space left"), "{error}");
    let pid = node.start(1, "echo $$ >> starts").await;
    node.exit(1).await;
    assert_eq!(node.folder.numbers("starts"), [pid]);
}
