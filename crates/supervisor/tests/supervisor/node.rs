//! A data folder with its supervisor, and ways to look at processes.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipc::DataDir;
use model::api::{LogLine, LogQuery};
use model::instance::Exit;
use model::port::Listen;
use model::{InstanceId, StackName};
use rollwright_supervisor::{Notice, Process, Spawn, Supervisor, logs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;

pub const LOOPBACK: Option<IpAddr> = Some(IpAddr::V4(Ipv4Addr::LOCALHOST));
pub const ANY_PORT: Listen = Listen { ip: LOOPBACK, port: 0 };

/// Ends every process that runs in it, or for it, when it is dropped.
pub struct Folder {
    root: TempDir,
    pub data_dir: DataDir,
}

pub struct Node {
    pub supervisor: Supervisor,
    pub notices: Receiver<Notice>,
    pub folder: Folder,
}

impl Folder {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(&root.path().join("data")).unwrap();
        data_dir.create().unwrap();
        Self { root, data_dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }

    pub async fn wait_for_numbers(&self, name: &str, count: usize) -> Vec<u32> {
        until(|| self.numbers(name).len() >= count).await;
        self.numbers(name)
    }

    /// Those that were started for this folder: they name it, or work in it.
    pub fn processes(&self) -> Vec<u32> {
        let root = self.root.path();
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid: &u32| {
            proc_file(*pid, "cmdline").split('\0').any(|word| Path::new(word).starts_with(root))
                || fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(root))
        })
        .collect()
    }

    pub fn spawn(&self, number: u32, command: &[&str]) -> Spawn {
        Spawn {
            instance: id(number),
            command: command.iter().map(|&word| word.to_owned()).collect(),
            environment: [("PATH".to_owned(), std::env::var("PATH").unwrap())].into(),
            working_dir: self.root.path().to_owned(),
        }
    }

    /// The script can call `await FILE`.
    pub fn script(&self, number: u32, script: &str) -> Spawn {
        let script = format!("await() {{ until [ -e $1 ]; do sleep 0.01; done; }}; {script}");
        self.spawn(number, &["sh", "-c", &script])
    }

    pub async fn lines(&self, query: LogQuery) -> Vec<LogLine> {
        let (mut reader, mut lines) = (logs::read(self.data_dir.clone(), stack("shop"), query), Vec::new());
        while let Some(line) = soon(reader.recv()).await {
            lines.push(line);
        }
        lines
    }

    pub async fn texts(&self, number: u32) -> Vec<String> {
        let lines = self.lines(LogQuery { instance: Some(id(number)), ..LogQuery::default() }).await;
        lines.into_iter().map(|line| line.text).collect()
    }

    /// Also returns what the supervisor knew.
    pub async fn attach(self) -> (Node, Vec<Process>) {
        let (supervisor, notices) = Supervisor::attach(self.data_dir.clone());
        let mut node = Node { supervisor, notices, folder: self };
        let processes = node.connected().await;
        (node, processes)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        while let pids @ [_, ..] = &self.processes()[..] {
            pids.iter().for_each(|&pid| signal(pid, Signal::KILL));
        }
    }
}

impl Node {
    pub async fn new() -> Self {
        Folder::new().attach().await.0
    }

    pub async fn start(&self, number: u32, script: &str) -> u32 {
        self.supervisor.start(self.folder.script(number, script)).await.unwrap().pid
    }

    pub async fn listen(&self) -> Listen {
        self.supervisor.listen(&stack("shop"), vec![ANY_PORT]).await.unwrap()[0]
    }

    pub async fn helpers(&self) -> Vec<u32> {
        self.supervisor.helper_pids().await.unwrap()
    }

    pub async fn connected(&mut self) -> Vec<Process> {
        loop {
            if let Notice::Connected { processes } = soon(self.notices.recv()).await.unwrap() {
                return processes;
            }
        }
    }

    /// Skips every other notice.
    pub async fn exit(&mut self, number: u32) -> Exit {
        loop {
            match soon(self.notices.recv()).await.unwrap() {
                Notice::Exited { instance, exit, .. } if instance == id(number) => return exit,
                Notice::Connected { processes } => {
                    if let Some(exit) = exit_in(&processes, number) {
                        return exit;
                    }
                }
                _ => {}
            }
        }
    }

    /// Kills the supervisor, and lets nobody start another.
    pub async fn abandon(self) -> Folder {
        let supervisor = self.helpers().await[0];
        drop((self.supervisor, self.notices));
        kill(supervisor).await;
        self.folder
    }
}

pub fn exit_in(processes: &[Process], number: u32) -> Option<Exit> {
    Some(processes.iter().find(|process| process.instance == id(number))?.exit?.0)
}

pub fn id(number: u32) -> InstanceId {
    format!("shop.web.{number}.1").parse().unwrap()
}

pub fn stack(name: &str) -> StackName {
    name.parse().unwrap()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub fn proc_file(pid: u32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

pub fn is_alive(pid: u32) -> bool {
    proc_file(pid, "stat").rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

pub async fn kill(pid: u32) {
    signal(pid, Signal::KILL);
    until(|| !is_alive(pid)).await;
}

/// A connection, and the PID of the proxy that took it.
pub async fn visit(port: u16) -> (TcpStream, u32) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let proxy = soon(stream.read_u32()).await.unwrap();
    (stream, proxy)
}
