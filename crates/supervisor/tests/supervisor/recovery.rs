use std::fs;
use std::process::Command;

use model::Millis;
use model::instance::Exit;
use rustix::process::Signal;

use crate::node::*;
use crate::processes::{ESCAPE, FOR_EVER};

/// Whether the kernel tells how a process ended that someone else reaped.
fn kernel_keeps_exits() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    version >= vec![6, 15]
}

#[tokio::test]
async fn a_new_supervisor_adopts_the_workloads_the_proxy_and_the_ports() {
    let mut node = Node::new().await;
    let port = node.listen().await;
    let pid = node.start(1, &format!("{ESCAPE}; await go; exit 5")).await;
    let escaped = node.folder.wait_for_numbers("escaped", 1).await[0];
    let before = node.helpers().await;

    kill(before[0]).await;
    let known = node.connected().await;
    assert_eq!((known.len(), known[0].started.pid, known[0].exit), (1, pid, None));
    let after = node.helpers().await;
    assert!(after[0] != before[0] && after[1..] == before[1..]);

    // The port survives its last other holder only if the socket was taken back.
    kill(after[1]).await;
    assert_ne!(visit(port.port).await.1, after[1]);

    node.folder.touch("go");
    let exit = node.exit(1).await;
    assert!(exit == Exit::Code(5) || (exit == Exit::Unknown && !kernel_keeps_exits()), "{exit:?}");
    assert!(!is_alive(escaped));
}

#[tokio::test]
async fn output_written_while_no_supervisor_runs_is_kept() {
    let node = Node::new().await;
    node.start(1, "await write; seq 1000; echo $$ > written; await go").await;
    let folder = node.abandon().await;
    folder.touch("write");
    folder.wait_for_numbers("written", 1).await;
    let (mut node, _) = folder.attach().await;
    node.folder.touch("go");
    node.exit(1).await;
    assert_eq!(node.folder.texts(1).await, (1..=1000).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_workload_that_ended_unseen_is_reported_and_its_tree_is_killed() {
    let node = Node::new().await;
    let pid = node.start(1, &format!("{ESCAPE}; sleep 999")).await;
    let escaped = node.folder.wait_for_numbers("escaped", 1).await[0];
    let folder = node.abandon().await;
    kill(pid).await;
    let (mut node, known) = folder.attach().await;
    let exit = if let Some(exit) = exit_in(&known, 1) { exit } else { node.exit(1).await };
    // The signal is known only if init has been slow to reap it.
    assert!(matches!(exit, Exit::Unknown | Exit::Signal(libc::SIGKILL)), "{exit:?}");
    assert!(!is_alive(escaped));
}

#[tokio::test]
async fn a_pending_stop_is_carried_on() {
    let mut node = Node::new().await;
    let pid = node.start(1, "trap '' TERM; echo $$ > ready; sleep 999").await;
    node.folder.wait_for_numbers("ready", 1).await;
    let supervisor = node.helpers().await[0];
    node.supervisor.stop(&id(1), libc::SIGTERM, Millis::seconds(1)).await.unwrap();
    kill(supervisor).await;
    node.exit(1).await;
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn kills_in_the_middle_of_starts_neither_repeat_nor_leak_one() {
    const EACH_ROUND: u32 = 6;
    const ROUNDS: u32 = 12;
    let mut node = Node::new().await;
    let mut pids = Vec::new();
    for round in 0..ROUNDS {
        let supervisor = node.helpers().await[0];
        // The delay sweeps the moment of the kill; nothing depends on where it lands.
        let killer = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_micros(u64::from(round) * 700));
            signal(supervisor, Signal::KILL);
        });
        for number in round * EACH_ROUND..(round + 1) * EACH_ROUND {
            pids.push(node.start(number, "echo $$ >> starts; exec sleep 999").await);
        }
        killer.join().unwrap();
        until(|| !is_alive(supervisor)).await;
    }
    let mut starts = node.folder.wait_for_numbers("starts", pids.len()).await;
    starts.sort_unstable();
    pids.sort_unstable();
    assert_eq!(starts, pids);
    for number in 0..ROUNDS * EACH_ROUND {
        assert_eq!(node.supervisor.stop(&id(number), libc::SIGTERM, FOR_EVER).await, Ok(true));
        node.exit(number).await;
    }
    node.supervisor.detach().await.unwrap();
    assert_eq!(node.folder.processes(), [0; 0]);
}

#[tokio::test]
async fn a_reused_pid_is_neither_adopted_nor_signalled() {
    let node = Node::new().await;
    let pid = node.start(1, "exec sleep 999").await;
    let folder = node.abandon().await;
    kill(pid).await;
    let mut stranger = Command::new("sleep").arg("999").current_dir(folder.path("")).spawn().unwrap();
    let record = folder.data_dir.run().join(format!("instances/{}.record", id(1)));
    let reused = format!("\n{{\"pid\":{},\"start_ticks\":1,\"from_the_future\":1}}\n{{\"torn", stranger.id());
    fs::write(&record, fs::read_to_string(&record).unwrap() + &reused).unwrap();

    let (mut node, known) = folder.attach().await;
    assert_eq!(node.supervisor.stop(&id(1), libc::SIGKILL, Millis::ZERO).await, Ok(true));
    assert_eq!(if let Some(exit) = exit_in(&known, 1) { exit } else { node.exit(1).await }, Exit::Unknown);
    assert_eq!(stranger.try_wait().unwrap(), None);
    stranger.kill().unwrap();
    stranger.wait().unwrap();
}

#[tokio::test]
async fn state_from_another_boot_is_cleared() {
    let mut node = Node::new().await;
    node.listen().await;
    node.start(1, "true").await;
    node.exit(1).await;
    let proxy = node.helpers().await[1];
    let folder = node.abandon().await;
    kill(proxy).await;
    let record = folder.data_dir.run().join(format!("instances/{}.record", id(1)));
    for path in [&record, &folder.data_dir.run().join("listeners.json")] {
        fs::write(path, fs::read_to_string(path).unwrap().replace(&ipc::boot_id().unwrap(), "earlier"))
            .unwrap();
    }
    let (node, known) = folder.attach().await;
    assert!(known.is_empty() && !record.exists());
    node.supervisor.detach().await.unwrap();
    assert_eq!(node.folder.processes(), [0; 0], "no listener keeps it");
}

#[tokio::test]
async fn ports_are_bound_again_when_the_proxy_died_too() {
    let node = Node::new().await;
    let port =
        node.supervisor.listen(&stack("shop"), vec![crate::listeners::private_address(1)]).await.unwrap()[0];
    let proxy = node.helpers().await[1];
    let folder = node.abandon().await;
    kill(proxy).await;
    let (node, _) = folder.attach().await;
    node.helpers().await;
    tokio::net::TcpStream::connect((port.ip.unwrap(), port.port)).await.unwrap();
}

#[tokio::test]
async fn sigterm_to_the_supervisor_leaves_workloads_and_the_proxy_running() {
    let mut node = Node::new().await;
    let pid = node.start(1, "sleep 999").await;
    let helpers = node.helpers().await;
    signal(helpers[0], Signal::TERM);
    assert_eq!(node.connected().await[0].exit, None);
    assert!(is_alive(pid));
    assert_eq!(node.helpers().await[1..], helpers[1..]);
}
