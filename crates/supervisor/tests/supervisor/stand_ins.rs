//! The supervisor runs its own binary in each role, so this test binary plays them all.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use ipc::{Channel, DataDir};
use model::port::Listen;
use model::routes::{ProxyReply, ProxyRequest};
use rollwright_supervisor::Supervisor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, RwLock};
use tokio::task::JoinHandle;

// SAFETY: the loader calls it before `main`, and it uses only the standard library, which is ready then.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_TEST_RUNNER: extern "C" fn() = play_role;

extern "C" fn play_role() {
    let line = std::fs::read_to_string("/proc/self/cmdline").unwrap();
    let [_, _, role, "--data-dir", root, ""] = line.split('\0').collect::<Vec<_>>()[..] else { return };
    let data_dir = DataDir::new(Path::new(root)).unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match role {
        "supervisor" => std::process::exit(rollwright_supervisor::run(data_dir).is_err().into()),
        "proxy" => runtime().block_on(proxy(data_dir)),
        _ => runtime().block_on(daemon(data_dir)),
    }
    std::process::exit(1);
}

/// Notes its PID in `ROLE-starts`, and says whether the test wants it to go on.
fn begin(data_dir: &DataDir, role: &str) -> bool {
    let starts =
        File::options().create(true).append(true).open(data_dir.root().join(format!("{role}-starts")));
    starts.unwrap().write_all(format!("{}\n", std::process::id()).as_bytes()).unwrap();
    !data_dir.root().join(format!("{role}-fails")).exists()
}

async fn daemon(data_dir: DataDir) {
    if begin(&data_dir, "daemon") {
        let (supervisor, _notices) = Supervisor::attach(data_dir);
        let pids = supervisor.helper_pids().await.unwrap();
        eprintln!("{} attached to {} and {}", std::process::id(), pids[0], pids[1]);
        std::future::pending().await
    }
}

#[derive(Default)]
struct Proxy {
    listeners: BTreeMap<Listen, (Arc<TcpListener>, JoinHandle<()>)>,
    retiring: bool,
    /// Each connection holds it for reading.
    busy: Arc<RwLock<()>>,
}

/// Greets each connection with its PID, and keeps it until the client closes.
async fn proxy(data_dir: DataDir) {
    if !begin(&data_dir, "proxy") {
        return;
    }
    let control =
        ipc::listen(&data_dir.proxy_sockets().join(format!("{}.sock", std::process::id()))).unwrap();
    let proxy = Arc::new(Mutex::new(Proxy::default()));
    while let Ok((stream, _)) = control.accept().await {
        let (mut channel, proxy) = (Channel::new(stream), proxy.clone());
        tokio::spawn(async move {
            while let Ok(Some(request)) = channel.receive().await {
                proxy.lock().await.answer(request, &mut channel).await;
            }
        });
    }
}

impl Proxy {
    async fn answer(&mut self, request: ProxyRequest, channel: &mut Channel) {
        let (mut reply, mut lent) = (ProxyReply::Done, None);
        match request {
            ProxyRequest::AddListener(listen) => {
                let socket =
                    Arc::new(TcpListener::from_std(channel.take_descriptor().unwrap().into()).unwrap());
                self.listeners
                    .insert(listen, (socket.clone(), tokio::spawn(greet(socket, self.busy.clone()))));
            }
            ProxyRequest::RemoveListener(listen) => self.close(listen).await,
            ProxyRequest::LendListener(listen) => lent = Some(self.listeners[&listen].0.clone()),
            ProxyRequest::Status => {
                let listeners = self.listeners.keys().copied().collect();
                reply = ProxyReply::Status { pid: std::process::id(), retiring: self.retiring, listeners };
            }
            ProxyRequest::Retire => {
                self.retiring = true;
                while let Some(&listen) = self.listeners.keys().next() {
                    self.close(listen).await;
                }
            }
            other => reply = ProxyReply::Refused(format!("{other:?} is not the supervisor's to send")),
        }
        let _ = channel.send_with(&reply, lent.as_ref().map(|socket| socket.as_fd())).await;
        if self.retiring {
            let busy = self.busy.clone();
            tokio::spawn(async move {
                let _idle = busy.write().await;
                std::process::exit(0)
            });
        }
    }

    async fn close(&mut self, listen: Listen) {
        let (_, accepting) = self.listeners.remove(&listen).unwrap();
        accepting.abort();
        let _ = accepting.await;
    }
}

async fn greet(socket: Arc<TcpListener>, busy: Arc<RwLock<()>>) {
    while let Ok((mut stream, _)) = socket.accept().await {
        let held = busy.clone().try_read_owned();
        tokio::spawn(async move {
            let _ = stream.write_u32(std::process::id()).await;
            let _ = stream.read_u8().await;
            drop(held);
        });
    }
}
