//! Nomad with one server, whose state is on disk, and one client, which runs the app with `raw_exec`.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};

use crate::bench::Bench;
use crate::children::{Server, holds_within};
use crate::common::Result;
use crate::deployer::{Deployer, Ending, Fault, Record, Service};
use crate::http::{self, items, loopback};
use crate::{census, cgroups};

pub const CHECK_INTERVAL_NOTE: &str = "Most of the lead over Nomad comes from its timers: it checks health \
    at most once a second, while Rollwright probes at once.";

const API_PORT: u16 = 4646;
/// The API of a server that runs apart.
const SERVER_PORT: u16 = 4656;

const CONFIG: &str = r#"
bind_addr = "127.0.0.1"
log_level = "WARN"
disable_update_check = true
disable_anonymous_signature = true
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
server {
  bootstrap_expect = 1
}
client {
  network_interface = "lo"
  cpu_total_compute = 10000
  # Otherwise it collects ended allocations in the middle of a roll.
  gc_max_allocs = 1000
  gc_disk_usage_threshold = 100
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"#;

pub struct Nomad {
    client: Option<Server>,
    agent: Server,
    role: Role,
    app: PathBuf,
    folder: PathBuf,
    /// Nomad numbers a job's versions from 0.
    submitted: u64,
}

/// The only way to a `nomad` command. Left to itself, Nomad calls cloud metadata addresses and its makers.
fn nomad(folder: &Path) -> Result<Command> {
    let devices = fs::read_to_string("/proc/thread-self/net/dev")?;
    let names = Vec::from_iter(devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())));
    if names != ["lo"] {
        return Err(format!("Nomad runs only where the network is loopback alone, not {names:?}").into());
    }
    let mut path = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/nomad/bin")];
    path.extend(env::var_os("PATH").iter().flat_map(env::split_paths));
    let mut command = Command::new("nomad");
    command.env_clear().env("PATH", env::join_paths(path)?).env("HOME", folder).env("TMPDIR", "/run");
    command.env("CHECKPOINT_DISABLE", "1").current_dir(folder);
    Ok(command)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Both,
    Server,
    Client,
}

fn start_agent(folder: &Path, role: Role) -> Result<Server> {
    let (name, options) = match role {
        Role::Both => ("agent", "-server -client"),
        Role::Server => ("server", "-server -config=server.hcl"),
        Role::Client => ("client", "-client -servers=127.0.0.1:4647"),
    };
    let mut command = nomad(folder)?;
    command.args(["agent", "-config=agent.hcl", "-data-dir"]).arg(folder.join(name)).args(options.split(' '));
    let mut agent = Server::start(&mut command, &folder.join(format!("{name}.log")))?;
    agent.wait_until("Nomad has a leader", || {
        Ok(match role {
            Role::Server => call_at(SERVER_PORT, "GET /v1/operator/keyring/keys", "")
                .is_ok_and(|keys| items(&keys).count() > 0),
            _ => call("GET /v1/status/leader?stale", "").is_ok_and(|leader| leader != ""),
        })
    })?;
    Ok(agent)
}

fn call(request: &str, body: &str) -> Result<Value> {
    call_at(API_PORT, request, body)
}

fn call_at(port: u16, request: &str, body: &str) -> Result<Value> {
    let stream = TcpStream::connect(loopback(port))?;
    stream.set_read_timeout(Some(http::TIMEOUT))?;
    http::call(stream, request, body)
}

impl Nomad {
    /// Server and client in one process, which is the smallest and the quickest to start.
    pub fn start(bench: &Bench) -> Result<Self> {
        Self::start_as(bench, Role::Both)
    }

    /// For killing the server. A client that restarts with it is refused, and then stops its healthy tasks.
    pub fn start_apart(bench: &Bench) -> Result<Self> {
        Self::start_as(bench, Role::Server)
    }

    fn start_as(bench: &Bench, role: Role) -> Result<Self> {
        let folder = bench.folder("nomad")?;
        cgroups::expect(bench, &["nomad", "nomad.slice"])?;
        fs::write(folder.join("agent.hcl"), CONFIG)?;
        fs::write(folder.join("server.hcl"), format!("ports {{ http = {SERVER_PORT} }}"))?;
        let agent = start_agent(&folder, role)?;
        let client = (role == Role::Server).then(|| start_agent(&folder, Role::Client)).transpose()?;
        Ok(Self { client, agent, role, app: bench.app.clone(), folder, submitted: 0 })
    }

    pub fn submit(&mut self, service: &Service) -> Result<()> {
        call("POST /v1/jobs", &self.next_job(service)).map(drop)
    }

    /// If its client registers before its server has made a key, it tries again only after 15 to 30 s.
    pub fn has_stumbled(&self) -> bool {
        let log = fs::read_to_string(self.folder.join("agent.log"));
        log.is_ok_and(|log| log.contains("keyring has not been initialized"))
    }

    /// The agent, and each task's executor and log collector.
    pub fn pids(&self) -> Result<Vec<u32>> {
        census::pids_of("nomad")
    }

    /// Nomad has no order to choose: without canaries it stops first.
    fn next_job(&mut self, service: &Service) -> String {
        self.submitted += 1;
        let nanoseconds = |time: Duration| time.as_secs() * 1_000_000_000;
        let second = nanoseconds(Duration::from_secs(1));
        let mut environment = service.environment();
        environment.insert("PORT", "${NOMAD_PORT_http}".into());
        let network = match service.port.filter(|_| service.replicas == 1) {
            Some(port) => json!({"ReservedPorts": [{"Label": "http", "Value": port}]}),
            None => json!({"DynamicPorts": [{"Label": "http"}]}),
        };
        let nowhere = json!({"LTarget": "${meta.zone}", "Operand": "=", "RTarget": "nowhere"});
        let group = json!({
            "Name": "web",
            "Count": service.replicas,
            "Constraints": Vec::from_iter((service.fault == Some(Fault::CannotBePlaced)).then_some(nowhere)),
            "Networks": [network],
            "EphemeralDisk": {"SizeMB": 10},
            // With restarts or a progress deadline, it takes minutes to give a bad version up.
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "Update": {
                "MaxParallel": service.parallelism,
                "HealthCheck": "checks",
                "MinHealthyTime": nanoseconds(service.monitor),
                "HealthyDeadline": nanoseconds(service.ready_deadline),
                "ProgressDeadline": 0,
                "AutoRevert": true,
            },
            "Services": [{
                "Name": "web",
                "Provider": "nomad",
                "PortLabel": "http",
                "Checks": [{"Type": "http", "Path": "/health", "Interval": second, "Timeout": second}],
            }],
            "Tasks": [{
                "Name": "web",
                "Driver": "raw_exec",
                "Config": {"command": self.app, "args": [self.folder]},
                "Env": environment,
                "Resources": {"CPU": 10, "MemoryMB": 32},
                "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
            }],
        });
        json!({"Job": {"ID": "web", "Type": "service", "TaskGroups": [group]}}).to_string()
    }
}

impl Deployer for Nomad {
    fn apply(&mut self, service: &Service) -> Result<Ending> {
        self.submit(service)?;
        self.wait_for_ending()
    }

    fn user_command(&mut self, service: &Service) -> Result<Command> {
        let job = self.next_job(service);
        fs::write(self.folder.join("job.json"), job)?;
        let mut command = nomad(&self.folder)?;
        command.args(["job", "run", "-json", "job.json"]);
        Ok(command)
    }

    /// A revert is a deployment of its own, after the one that failed.
    fn record(&self) -> Result<Record> {
        let all = call("GET /v1/job/web/deployments", "")?;
        let version = |deployment: &&Value| deployment["JobVersion"].as_u64().unwrap_or(0);
        let mut recent = Vec::from_iter(items(&all).filter(|one| version(one) + 1 >= self.submitted));
        recent.sort_by_key(version);
        let texts = |key: &str| Vec::from_iter(recent.iter().filter_map(|one| one[key].as_str()));
        let words = texts("StatusDescription").join("; ");
        let ending = match texts("Status")[..] {
            ["successful"] => Some(Ending::Done),
            ["failed", "successful"] => Some(Ending::RolledBack),
            ["failed"] if words.contains("- rolling back") => None,
            [.., "failed"] => Some(Ending::Failed),
            _ => None,
        };
        Ok(Record { ending, words })
    }

    /// Nomad lists an instance whatever its checks say, so this asks for those too.
    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let mut addresses = Vec::new();
        for entry in items(&call("GET /v1/service/web", "")?) {
            let id = entry["AllocID"].as_str().unwrap_or_default();
            let checks = call(&format!("GET /v1/client/allocation/{id}/checks"), "")?;
            if checks.as_object().is_some_and(|all| all.values().any(|check| check["Status"] == "success")) {
                addresses.push(loopback(serde_json::from_value(entry["Port"].clone())?));
            }
        }
        Ok(addresses)
    }

    fn kill_daemon(&mut self) -> Result<()> {
        self.agent.kill()?;
        self.agent = start_agent(&self.folder, self.role)?;
        Ok(())
    }
}

impl Drop for Nomad {
    /// Tasks outlive the agent, and would run on through the next side's turn.
    fn drop(&mut self) {
        let _ = call("DELETE /v1/job/web?purge=true", "");
        let agents = 1 + usize::from(self.client.is_some());
        let _ =
            holds_within(
                http::TIMEOUT,
                || Ok(census::versions()?.is_empty() && self.pids()?.len() <= agents),
            );
    }
}
