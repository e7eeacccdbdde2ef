//! The supervisor's connection to one proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ipc::{Channel, DataDir};
use model::Backoff;
use model::port::Listen;
use model::routes::{ProxyReply, ProxyRequest};
use tokio::time::{sleep, timeout};

use super::ports::Ports;
use crate::os::child::OWN_BINARY;
use crate::os::is_same_file;
use crate::os::pidfd::Pidfd;
use crate::os::tree::{self, Mark};
use crate::wire::peer_pid;

/// A proxy that takes longer to start or to answer is killed.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a signalled proxy is waited for.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Proxy {
    pub process: Rc<Pidfd>,
    pub runs_our_binary: bool,
    /// What it said when we connected.
    pub was_retiring: bool,
    pub listeners: Vec<Listen>,
    channel: Channel,
}

/// The proxies of earlier supervisors. One that has no socket yet is found by its mark.
pub async fn find_running(data_dir: &DataDir, mark: Option<Mark>) -> Vec<Rc<Pidfd>> {
    let marked = mark.and_then(|mark| tree::anywhere(mark).ok()).into_iter().flatten();
    let mut found: Vec<_> = marked.filter_map(|stat| Pidfd::find(stat.identity).ok().flatten()).collect();
    for entry in fs::read_dir(data_dir.proxy_sockets()).into_iter().flatten().map_while(Result::ok) {
        if entry.path().extension().is_some_and(|extension| extension == "sock") {
            match ipc::connect(&entry.path()).await {
                Ok(stream) => found.extend(peer_pid(&stream).and_then(Pidfd::open)),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    drop(fs::remove_file(entry.path()))
                }
                Err(_) => {}
            }
        }
    }
    let by_pid: BTreeMap<_, _> = found.into_iter().map(|process| (process.pid(), Rc::new(process))).collect();
    by_pid.into_values().collect()
}

pub fn socket_of(data_dir: &DataDir, process: &Pidfd) -> PathBuf {
    data_dir.proxy_sockets().join(format!("{}.sock", process.pid()))
}

/// Signals a proxy and waits a while for it to end.
pub async fn end(process: &Pidfd, signal: i32) {
    process.signal(signal);
    let _ = timeout(EXIT_PATIENCE, process.ended()).await;
}

impl Proxy {
    /// Waits for it to listen, and asks what it holds.
    pub async fn connect(data_dir: &DataDir, process: Rc<Pidfd>) -> io::Result<Self> {
        let socket = socket_of(data_dir, &process);
        let connect = async {
            for tries in 2.. {
                if let Ok(channel) = Channel::connect(&socket).await {
                    return Ok(channel);
                } else if process.has_ended() {
                    break;
                }
                sleep(Backoff::millis(1, 20).after_repeat(tries)).await;
            }
            Err(io::Error::other("it exited as it started"))
        };
        let channel = timeout(PATIENCE, connect).await??;
        let runs_our_binary = is_same_file(format!("/proc/{}/exe", process.pid()), OWN_BINARY);
        let mut proxy =
            Self { process, runs_our_binary, was_retiring: false, listeners: Vec::new(), channel };
        match proxy.call(ProxyRequest::Status, None).await? {
            ProxyReply::Status { retiring, listeners, .. } => {
                Ok(Self { was_retiring: retiring, listeners, ..proxy })
            }
            reply => Err(io::Error::other(format!("it answered {reply:?} when asked for its status"))),
        }
    }

    /// Makes it serve exactly the held sockets, apart from those that are `closing`.
    pub async fn sync(&mut self, ports: &Ports, closing: &[Listen]) -> io::Result<()> {
        let wanted: BTreeMap<_, _> =
            ports.sockets().filter(|(listen, _)| !closing.contains(listen)).collect();
        let had = std::mem::take(&mut self.listeners).into_iter().collect::<BTreeSet<_>>();
        for (&listen, &socket) in wanted.iter().filter(|(listen, _)| !had.contains(listen)) {
            self.call(ProxyRequest::AddListener(listen), Some(socket)).await?;
        }
        for listen in had.into_iter().filter(|listen| !wanted.contains_key(listen)) {
            self.call(ProxyRequest::RemoveListener(listen), None).await?;
        }
        self.listeners = wanted.into_keys().collect();
        Ok(())
    }

    pub async fn borrow_socket(&mut self, listen: Listen) -> io::Result<OwnedFd> {
        self.call(ProxyRequest::LendListener(listen), None).await?;
        self.channel.take_descriptor().ok_or_else(|| io::Error::other("it sent no socket"))
    }

    pub async fn retire(&mut self) -> io::Result<()> {
        self.call(ProxyRequest::Retire, None).await.map(drop)
    }

    /// After an error the connection is of no more use.
    async fn call(
        &mut self,
        request: ProxyRequest,
        socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<ProxyReply> {
        let exchange = async {
            self.channel.send_with(&request, socket).await?;
            self.channel.receive().await
        };
        match timeout(PATIENCE, exchange).await?? {
            Some(ProxyReply::Refused(why)) => Err(io::Error::other(why)),
            Some(reply) => Ok(reply),
            None => Err(io::Error::other("it closed the connection")),
        }
    }
}
