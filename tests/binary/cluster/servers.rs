//! What several managers share: an etcd of three members, and an S3 server.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::network::{Host, Lan};
use crate::harness::{Connection, wait_for, wait_until};

pub const S3_VARIABLES: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "test-secret")];
const ETCD_PORT: u16 = 2379;
const S3_PORT: u16 = 8333;
const MASTER_PORT: u16 = 9333;

pub struct Server {
    host: Host,
    command: RefCell<Command>,
    child: RefCell<Option<Child>>,
    folder: TempDir,
}

impl Server {
    fn new(host: Host, mut command: Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        command.current_dir(folder.path()).env("HOME", ".");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        host.confine(&mut command);
        let server = Self { host, command: command.into(), child: None.into(), folder };
        server.start();
        server
    }

    pub fn address(&self) -> Ipv4Addr {
        self.host.address
    }

    pub fn start(&self) {
        self.child.borrow_mut().get_or_insert_with(|| self.command.borrow_mut().spawn().unwrap());
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// The body of a success.
    #[track_caller]
    fn ask(&self, port: u16, method: &str, path: &str, body: &str) -> Option<String> {
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
        assert!(
            self.child.borrow_mut().as_mut()?.try_wait().unwrap().is_none(),
            "a server has exited:\n{}",
            log()
        );
        let mut connection = Connection::open_at(SocketAddr::from((self.host.address, port))).ok()?;
        connection
            .request(method, path, body)
            .ok()
            .filter(|answer| answer.status < 300)
            .map(|answer| answer.body)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Servers {
    pub etcd: Vec<Server>,
    pub s3: Server,
    has_volumes: Cell<bool>,
}

impl Servers {
    /// Returns before they answer.
    pub fn start(lan: &Lan) -> Self {
        let hosts = [(); 3].map(|()| lan.add_host());
        let members = hosts.each_ref().map(|host| format!("{0}=http://{0}:2380", host.address)).join(",");
        let etcd = hosts.into_iter().map(|host| Server::new(host.clone(), etcd(&host, &members))).collect();
        let host = lan.add_host();
        Self { etcd, s3: Server::new(host.clone(), seaweed(&host)), has_volumes: Cell::new(false) }
    }

    /// The member that leads etcd, whose loss hurts most.
    #[track_caller]
    pub fn etcd_leader(&self) -> usize {
        wait_for("etcd has a leader", || {
            self.etcd.iter().position(|member| {
                let status = member.ask(ETCD_PORT, "POST", "/v3/maintenance/status", "{}");
                let status: Value = serde_json::from_str(&status.unwrap_or_default()).unwrap_or_default();
                status["leader"].is_string() && status["leader"] == status["header"]["member_id"]
            })
        })
    }

    #[track_caller]
    pub fn wait_until_up(&self) {
        self.etcd_leader();
        wait_until("S3 answers", || self.s3.ask(S3_PORT, "GET", "/healthz", "").is_some());
        // After its first volume it makes no other for 12 s, and a write to a bucket hangs meanwhile.
        if !self.has_volumes.replace(true) {
            wait_until("S3 makes volumes", || {
                self.s3.ask(MASTER_PORT, "GET", "/vol/grow?count=2", "").is_some()
            });
        }
    }

    /// For `cluster move` and `cluster restore`, once the servers answer. Each name has a store of its own.
    #[track_caller]
    pub fn flags(&self, name: &str) -> String {
        self.wait_until_up();
        let endpoints: Vec<_> =
            self.etcd.iter().map(|member| format!("http://{}:{ETCD_PORT}", member.host.address)).collect();
        let s3 = format!("http://{}:{S3_PORT}/blobs/{name}", self.s3.host.address);
        format!("--etcd {} --etcd-prefix /{name}/ --s3 {s3} --lease 3s", endpoints.join(","))
    }
}

fn etcd(host: &Host, members: &str) -> Command {
    let [clients, peers] = [ETCD_PORT, 2380].map(|port| format!("http://{}:{port}", host.address));
    let mut command = Command::new("etcd");
    command.args(["--name", &host.address.to_string(), "--data-dir", "data", "--initial-cluster", members]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command
}

fn seaweed(host: &Host) -> Command {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/s3/bin/weed");
    let installed = if installed.exists() { installed } else { "weed".into() };
    // It names sockets in /tmp after its ports, which are the same in every test.
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"exec 3<"$(command -v "$0")" && mount --bind . /tmp && exec /proc/self/fd/3 "$@""#,
    ]);
    command.arg(std::env::var_os("ROLLWRIGHT_WEED").unwrap_or(installed.into()));
    command.args(["server", "-dir=.", &format!("-ip={}", host.address), "-s3", "-s3.iam=false"]);
    command.args(["-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=256"]);
    command.args(["-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms"]);
    command.args(["-volume.max=20", "-volume.minFreeSpace=0"]).envs(S3_VARIABLES);
    command
}
