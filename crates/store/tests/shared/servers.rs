//! Servers on the loopback address, which end with the tests that use them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

use base64::prelude::*;
use model::Millis;
use model::cluster::NodeId;
use rollwright_store::*;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(90);

pub fn put(key: &str, value: &str) -> Op {
    Op::Put { key: key.into(), value: value.into() }
}

pub fn txn(ops: impl IntoIterator<Item = Op>) -> Txn {
    Txn { compares: vec![], ops: ops.into_iter().collect() }
}

pub fn keys(store: &mut dyn Store, prefix: &str) -> Vec<String> {
    store.range(prefix).unwrap().into_iter().map(|entry| entry.key).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("it took too long") })
}

/// Below the range from which the kernel picks, so that no connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..19_000).into());
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.take(500).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Server {
    child: Child,
    pub port: u16,
    leftovers: Vec<String>,
    _folder: TempDir,
    /// The server dies with the thread that started it, which waits for this.
    _parent: mpsc::Sender<()>,
}

impl Server {
    fn start(mut command: Command, port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let ((spawned, child), (_parent, released)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            spawned.send(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"))).unwrap();
            let _ = released.recv();
        });
        Self { child: child.recv().unwrap(), port, leftovers: Vec::new(), _folder: folder, _parent }
    }

    /// With `scheme` towards clients.
    pub fn etcd(members: usize, scheme: &str, flags: &[String]) -> Vec<Self> {
        let peers: Vec<_> = (0..members).map(|_| format!("http://127.0.0.1:{}", free_port())).collect();
        let cluster: Vec<_> = peers.iter().enumerate().map(|(name, url)| format!("m{name}={url}")).collect();
        let start = |(name, peer)| {
            let (mut command, port) = (Command::new("etcd"), free_port());
            let line = format!(
                "--name m{name} --data-dir data --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
                 --listen-client-urls {scheme}://127.0.0.1:{port} --advertise-client-urls {scheme}://127.0.0.1:{port} \
                 --initial-cluster {} --heartbeat-interval 50 --election-timeout 500 --bcrypt-cost 4",
                cluster.join(",")
            );
            command.args(line.split(' ')).args(flags);
            Self::start(command, port)
        };
        let servers: Vec<_> = peers.iter().enumerate().map(start).collect();
        for server in &servers {
            eventually("etcd starts", || {
                fs::read_to_string(server._folder.path().join("log")).unwrap().contains("serving")
            });
        }
        servers
    }

    /// One for all the tests that run at a time.
    fn s3() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        running.upgrade().unwrap_or_else(|| {
            let server = Arc::new(Self::weed());
            *running = Arc::downgrade(&server);
            server
        })
    }

    fn weed() -> Self {
        let above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
        let installed =
            above.map(|folder| folder.join("target/tools/s3/bin/weed")).find(|path| path.exists());
        let given = std::env::var_os("ROLLWRIGHT_WEED").map(PathBuf::from);
        let mut command = Command::new(given.or(installed).unwrap_or("weed".into()));
        let line = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.iam=false \
                    -s3.port.iceberg=0 -master.raftHashicorp -master.electionTimeout=200ms \
                    -master.heartbeatInterval=50ms -master.volumeSizeLimitMB=256 -volume.max=20 \
                    -volume.minFreeSpace=0 -filer.localSocket=f.sock -s3.localSocket=s.sock";
        command
            .args(line.split(' '))
            // It writes its logs there.
            .env("TMPDIR", ".")
            .env("AWS_ACCESS_KEY_ID", "key")
            .env("AWS_SECRET_ACCESS_KEY", "correct horse");
        let (mut ports, mut leftovers) = (Vec::new(), Vec::new());
        for part in ["master", "volume", "filer", "s3"] {
            let (port, grpc) = (free_port(), free_port());
            ports.push(port);
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={grpc}")]);
            leftovers.push(format!("/tmp/seaweedfs-{part}-grpc-{grpc}.sock"));
        }
        let (master, port) = (ports[0], ports[3]);
        let mut server = Self::start(command, port);
        server.leftovers = leftovers;
        eventually("S3 starts", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        // After its first volume it makes no other for 12 s, and a write to a bucket hangs meanwhile.
        eventually("S3 makes volumes", || makes_two_volumes(master).unwrap_or(false));
        server
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Through etcd's JSON gateway, so that it does not rest on the client that is tested.
    pub fn ask(&self, path: &str, request: Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), request.to_string());
        write!(stream, "POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub fn set(&self, key: &str, value: &str) -> Value {
        self.ask("kv/put", json!({"key": base64(key), "value": base64(value)}))
    }
}

fn makes_two_volumes(master: u16) -> std::io::Result<bool> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", master))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    stream.write_all(b"GET /vol/grow?count=2 HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    Ok(answer.starts_with("HTTP/1.0 200"))
}

pub fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        self.leftovers.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// An etcd, a bucket, and the folders of some managers.
pub struct Site {
    pub etcd: Vec<Server>,
    pub settings: SharedSettings,
    pub folder: TempDir,
    _s3: Arc<Server>,
}

impl Site {
    pub fn new() -> Self {
        Self::on(Server::etcd(1, "http", &[]))
    }

    pub fn on(etcd: Vec<Server>) -> Self {
        let s3 = Server::s3();
        let endpoints = etcd.iter().map(|member| format!("http://127.0.0.1:{}", member.port)).collect();
        let settings = SharedSettings {
            etcd: EtcdSettings { endpoints, ..EtcdSettings::default() },
            s3: S3Settings {
                url: format!("http://127.0.0.1:{}/bucket/some/prefix", s3.port),
                region: "us-east-1".into(),
                access_key: "key".into(),
                secret_key: Hidden("correct horse".into()),
            },
            // So that no test sees it run out unless it means to.
            lease: Millis::seconds(600),
        };
        Self { etcd, settings, folder: tempfile::tempdir().unwrap(), _s3: s3 }
    }

    pub fn cache(&self, manager: u32) -> Blobs {
        Blobs::open(&self.folder.path().join(manager.to_string())).unwrap()
    }

    pub fn begin(&self, owner: &str) -> Result<Import, StoreError> {
        // Two requests that make one bucket at once may fail.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap();
        Import::begin(&self.settings, &Blobs::digest(owner.as_bytes()), &self.cache(0))
    }

    pub fn imported(&self) -> &Self {
        self.begin("us").unwrap().finish(Vec::new()).unwrap();
        self
    }

    pub fn stand(&self, manager: u32) -> Election {
        let me = Candidate { id: NodeId(manager), address: format!("m{manager}:7420") };
        Election::shared(&self.settings, self.cache(manager), me).unwrap()
    }

    pub fn lead(&self, manager: u32) -> Term {
        wait(self.stand(manager).won())
    }
}
