//! A manager: the real binary, with a project and a data folder of its own.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Result, output};
use crate::servers::{Site, free_port};

pub const LEASE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(600);

/// Its processes are killed on drop.
pub struct Machine {
    pub name: String,
    port: u16,
    folder: TempDir,
}

impl Machine {
    fn new(name: &str) -> Result<Self> {
        Ok(Self { name: name.to_owned(), port: free_port(), folder: tempfile::tempdir()? })
    }

    /// The first manager of a cluster on the site's etcd and S3.
    pub fn found(name: &str, site: &Site) -> Result<Self> {
        let (machine, etcd, s3) =
            (Self::new(name)?, site.settings.etcd.endpoints.join(","), &site.settings.s3);
        machine.run(&format!("cluster init {}", machine.place()))?;
        let mut command = machine.command(&format!(
            "cluster move --etcd {etcd} --s3 {} --lease {}s",
            s3.url,
            LEASE.as_secs()
        ));
        output(
            command.env("AWS_ACCESS_KEY_ID", &s3.access_key).env("AWS_SECRET_ACCESS_KEY", &s3.secret_key.0),
        )?;
        Ok(machine)
    }

    pub fn add_manager(&self, name: &str) -> Result<Self> {
        let (machine, token) = (Self::new(name)?, self.token("manager")?);
        machine.run(&format!("node join {} --token {token} {}", self.address(), machine.place()))?;
        Ok(machine)
    }

    fn place(&self) -> String {
        format!("--name {} --listen 127.0.0.1 --port {} --traffic-port {}", self.name, self.port, free_port())
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn token(&self, role: &str) -> Result<String> {
        let made = self.json(&format!("cluster token create --role {role}"))?;
        Ok(made["token"].as_str().ok_or("no token was printed")?.to_owned())
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rollwright"));
        command.current_dir(self.folder.path()).args(["-p", "bench", "--data-dir", "state"]);
        command.args(line.split(' '));
        command
    }

    pub fn run(&self, line: &str) -> Result<Vec<u8>> {
        output(&mut self.command(line))
    }

    pub fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.run(&format!("{line} --format json"))?)?)
    }

    pub fn define(&self, file: &Value) -> Result<()> {
        Ok(fs::write(self.folder.path().join("compose.yaml"), file.to_string())?)
    }

    pub fn wait_for_nodes(&self, count: usize) -> Result<()> {
        wait_for("all nodes to be ready", || {
            let nodes = self.json("node ls").ok()?;
            (nodes.as_array()?.iter().filter(|node| node["state"] == "ready").count() == count).then_some(())
        })
    }

    /// Of the daemon, and then of its helpers.
    pub fn pids(&self) -> Result<Vec<Pid>> {
        let status = self.json("daemon status")?;
        let helpers = status["helper_pids"].as_array().ok_or("the daemon names no helpers")?;
        Ok([&status["pid"]].into_iter().chain(helpers).filter_map(pid).collect())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        match self.pids() {
            Ok(pids) => kill(&pids),
            Err(error) => eprintln!("cannot clean up: {error}"),
        }
    }
}

pub fn pid(value: &Value) -> Option<Pid> {
    Pid::from_raw(value.as_i64()?.try_into().ok()?)
}

/// All are stopped first, so that none can replace another.
pub fn kill(pids: &[Pid]) {
    for signal in [Signal::STOP, Signal::KILL] {
        pids.iter().for_each(|&pid| _ = kill_process(pid, signal));
    }
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        match look() {
            Some(found) => return Ok(found),
            None => std::thread::sleep(Duration::from_millis(100)),
        }
    }
    Err(format!("gave up waiting for {what}").into())
}
