//! Runs the Rollwright under test.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::children::wait_until;
use crate::common::{Result, output};
use crate::deployer::{Deployer, Driver, Ending, Fault, Record, Service};
use crate::engine;
use crate::http::loopback;

pub const OURS: &str = "Rollwright";
pub const BY_DEFAULT: &str = "Rollwright by default";

/// A project and a data folder of its own, taken down on drop.
pub struct Rollwright {
    binary: PathBuf,
    app: PathBuf,
    /// As last written.
    service: Option<Service>,
    /// The project's folder, which also serves as the app's.
    pub folder: PathBuf,
}

impl Rollwright {
    /// Starts nothing: the first `up` starts the daemon.
    pub fn new(bench: &Bench) -> Result<Self> {
        let (binary, app) = (bench.binary.clone(), bench.app.clone());
        Ok(Self { binary, app, service: None, folder: bench.folder("ours")? })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", &self.folder);
        command.env("DOCKER_HOST", engine::HOST);
        command.current_dir(&self.folder).args(["-p", "bench", "--data-dir", "state"]).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<()> {
        output(&mut self.command(arguments)).map(drop)
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&output(self.command(arguments).args(["--format", "json"]))?)?)
    }

    /// Writes a Compose file whose one service, `web`, is this.
    pub fn write(&self, web: &Value) -> Result<()> {
        Ok(fs::write(self.folder.join("compose.yaml"), json!({"services": {"web": web}}).to_string())?)
    }

    pub fn up(&self, web: &Value) -> Result<()> {
        self.write(web)?;
        self.run(&["up"])
    }

    /// The daemon's, and then its helpers'.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let mut status = self.json(&["daemon", "status"])?;
        let helpers: Vec<u32> = serde_json::from_value(status["helper_pids"].take())?;
        Ok([vec![serde_json::from_value(status["pid"].take())?], helpers].concat())
    }

    /// Waits for it, if it has just been killed.
    pub fn daemon(&self) -> Result<Pid> {
        let mut pid = None;
        wait_until("the daemon answers", || {
            pid = self.pids().ok().and_then(|pids| Pid::from_raw(pids[0].cast_signed()));
            Ok(pid.is_some())
        })?;
        Ok(pid.ok_or("the daemon has no pid")?)
    }

    fn describe(&self, service: &Service) -> Value {
        let mut web = match service.driver {
            Driver::Process => json!({
                "command": [self.app, self.folder],
                "ports": ["127.0.0.1::8080"],
                "x-rollwright": {"driver": "process", "ready": {"http": "/health"}},
            }),
            Driver::Docker => json!({
                "image": engine::IMAGE,
                "command": engine::COMMAND,
                "expose": ["8080"],
                "healthcheck": {
                    "test": engine::HEALTHCHECK,
                    "interval": "1s",
                    "retries": service.ready_deadline.as_secs(),
                },
            }),
        };
        web["environment"] = json!(service.environment());
        web["x-rollwright"]["ready_deadline"] = format!("{}s", service.ready_deadline.as_secs()).into();
        let policy = json!({
            "parallelism": service.parallelism,
            "order": service.order.to_string(),
            "monitor": format!("{}s", service.monitor.as_secs()),
        });
        web["deploy"] =
            json!({"replicas": service.replicas, "update_config": policy, "rollback_config": policy});
        if !service.canary {
            web["x-rollwright"]["canary"] = false.into();
        }
        if let Some(port) = service.port {
            web["ports"] = json!([format!("127.0.0.1:{port}:8080")]);
        }
        if service.fault == Some(Fault::CannotBePlaced) {
            web["deploy"]["placement"] = json!({"constraints": ["node.labels.zone==nowhere"]});
        }
        web
    }
}

impl Deployer for Rollwright {
    fn apply(&mut self, service: &Service) -> Result<Ending> {
        let up = self.user_command(service)?.output()?;
        match up.status.code() {
            Some(0) => Ok(Ending::Done),
            Some(3) => Ok(Ending::RolledBack),
            _ => {
                let said = String::from_utf8_lossy(&[up.stdout, up.stderr].concat()).into_owned();
                Err(format!("up: {}\n{said}", up.status).into())
            }
        }
    }

    fn user_command(&mut self, service: &Service) -> Result<Command> {
        self.write(&self.describe(service))?;
        self.service = Some(*service);
        Ok(self.command(&["up"]))
    }

    fn record(&self) -> Result<Record> {
        let rollout = self.json(&["status"])?["rollout"].take();
        // Each version that is taken makes one revision.
        if rollout["to"] != json!(self.service.map(|service| service.version)) {
            return Ok(Record { ending: Some(Ending::Failed), words: "(no rollout was begun)".into() });
        }
        let ending = match rollout["state"].as_str() {
            Some("running" | "rolling_back") => None,
            Some("succeeded") => Some(Ending::Done),
            Some("rolled_back") => Some(Ending::RolledBack),
            _ => Some(Ending::Failed),
        };
        let words = Vec::from_iter(["state", "reason"].iter().filter_map(|key| rollout[key].as_str()));
        Ok(Record { ending, words: words.join(": ") })
    }

    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        Ok(vec![loopback(self.service.and_then(|service| service.port).ok_or("no port is published")?)])
    }

    /// The supervisor starts it again.
    fn kill_daemon(&mut self) -> Result<()> {
        Ok(kill_process(self.daemon()?, Signal::KILL)?)
    }
}

impl Drop for Rollwright {
    fn drop(&mut self) {
        // What these fail to stop ends with the sandbox.
        for arguments in [&["down"][..], &["daemon", "stop"]] {
            let _ = self.run(arguments);
        }
    }
}
