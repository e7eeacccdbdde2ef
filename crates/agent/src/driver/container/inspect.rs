//! Asks the engine about a container, and puts what that means in the ledger.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use docker::engine::escape;
use docker::{Engine, EngineError, labels};
use model::instance::Exit;
use model::{InstanceId, Millis, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::body::JOINS;
use super::ledger::{Container, Ending, Life, Run};
use super::pid::{Process, Sight, boot_time};
use super::{ContainerDriver, lock};
use crate::task::Task;

/// For the engine to tell of an exit that has happened.
const EXIT_WITHIN: Duration = Duration::from_secs(2);
pub const KILLED: i32 = 137;
/// What an engine records for a container that it finds dead when it starts.
const FOUND_DEAD: i32 = 255;

/// A reply that lacks one of these fields is nonsense, and says nothing about the container.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    name: String,
    state: State,
    config: Config,
    host_config: HostConfig,
    network_settings: NetworkSettings,
    mounts: Option<Vec<Mounted>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Mounted {
    source: PathBuf,
    destination: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    status: Status,
    pid: u32,
    exit_code: i32,
    #[serde(rename = "OOMKilled")]
    out_of_memory: bool,
    started_at: Timestamp,
    finished_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Created,
    Running,
    Paused,
    Restarting,
    Removing,
    Exited,
    Dead,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    labels: Option<BTreeMap<String, String>>,
    #[serde(default)]
    tty: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct HostConfig {
    network_mode: String,
    pid_mode: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<BTreeMap<String, Endpoint>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    #[serde(rename = "NetworkID")]
    network: String,
    #[serde(rename = "IPAddress")]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address")]
    ipv6: String,
    #[serde(rename = "IPAMConfig")]
    wishes: Value,
}

impl Inspected {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.config.labels.as_ref()?.get(name).map(String::as_str)
    }

    /// `None` for a container that is not an instance of this owner's.
    pub fn instance(&self, owner: &str) -> Option<InstanceId> {
        self.label(labels::INSTANCE).filter(|_| self.label(labels::OWNER) == Some(owner))?.parse().ok()
    }

    pub fn has_started(&self) -> bool {
        self.is_running() || self.state.started_at > Timestamp(0)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state.status, Status::Running | Status::Paused)
    }

    pub fn is_on(&self, network: &str) -> bool {
        self.network_settings.networks.as_ref().is_some_and(|networks| networks.contains_key(network))
    }

    /// What is mounted at exactly this place.
    pub fn source_of(&self, target: &str) -> Option<&Path> {
        let mount = self.mounts.iter().flatten().find(|mount| mount.destination == Path::new(target))?;
        Some(&mount.source)
    }

    /// Its addresses with their networks, the best first. An anchor is on those with no fixed address.
    fn addresses(&self) -> Vec<(&str, IpAddr)> {
        let mut endpoints: Vec<_> = self.network_settings.networks.iter().flatten().collect();
        endpoints.sort_by_key(|(name, endpoint)| {
            let is_fixed =
                ["IPv4Address", "IPv6Address"].iter().any(|field| endpoint.wishes[field].is_string());
            (is_fixed, **name != self.host_config.network_mode)
        });
        let address = |endpoint: &Endpoint| endpoint.ipv4.parse().or_else(|_| endpoint.ipv6.parse()).ok();
        endpoints.into_iter().filter_map(|(_, at)| Some((at.network.as_str(), address(at)?))).collect()
    }
}

impl State {
    /// `engine_since` is when the engine that answers was started.
    fn ending(&self, engine_since: Timestamp) -> Ending {
        let went_with_engine = self.started_at < engine_since
            && (self.finished_at <= engine_since || self.exit_code == FOUND_DEAD);
        if went_with_engine || matches!(self.status, Status::Removing | Status::Dead) {
            return Ending::Lost;
        }
        // The flag is also set when only a child was killed, and the main process went on.
        let out_of_memory = self.out_of_memory && self.exit_code != 0;
        let exit = if out_of_memory && self.exit_code == KILLED {
            Exit::OutOfMemory
        } else {
            Exit::Code(self.exit_code)
        };
        Ending::Exited { exit, at: self.finished_at.max(self.started_at), out_of_memory }
    }
}

pub async fn inspect(engine: &Engine, container: &str) -> Result<Option<Inspected>, EngineError> {
    engine.find(&format!("/containers/{}/json", escape(container))).await
}

/// Whether the engine says within a moment that the container is not running.
pub async fn ends_soon(engine: &Engine, container: &str) -> bool {
    let waited = timeout(EXIT_WITHIN, engine.act(&format!("/containers/{}/wait", escape(container)))).await;
    waited.is_ok_and(|answer| answer.err().is_none_or(|error| error.is_not_found()))
}

/// No call gives this time. But an engine makes its default bridge anew as it starts, and its socket.
async fn engine_since(engine: &Engine) -> Result<Timestamp, EngineError> {
    #[derive(Deserialize)]
    struct Network {
        #[serde(rename = "Created")]
        created: Timestamp,
    }
    let bridge = engine.find::<Network>("/networks/bridge").await?.map(|network| network.created);
    let socket = engine.socket().metadata().and_then(|socket| socket.modified()).ok();
    let socket = socket.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    let signs = [bridge, socket.map(|at| Timestamp(Millis::from(at).0)), Some(boot_time())];
    Ok(signs.into_iter().flatten().filter(|at| *at <= Timestamp::now()).max().unwrap_or_default())
}

impl ContainerDriver {
    /// Brings the ledger up to date on a container. An error casts doubt on all of it.
    pub(super) async fn refresh(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
        container: &str,
    ) -> Result<Option<Inspected>, EngineError> {
        self.look(engine, id, container).await.inspect_err(|_| self.doubt())
    }

    pub(super) fn doubt(&self) {
        self.ledger.send_modify(|ledger| ledger.doubts += 1);
    }

    pub(super) async fn look(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
        container: &str,
    ) -> Result<Option<Inspected>, EngineError> {
        let _turn = self.looks.take(id).await;
        let _room = self.inspections.acquire().await;
        let mut found = inspect(engine, container).await?;
        let is_seen = self.ledger().started(id).is_some_and(|entry| entry.container.id == container);
        let mut process = None;
        if let Some(running) = found.as_ref().filter(|found| found.is_running() && !is_seen) {
            process = Process::open(running.state.pid, container);
            if self.has_ended_unsaid(engine, container, process.is_some()).await {
                found = inspect(engine, container).await?;
            }
        }
        let described = match &found {
            Some(found) => Some(self.describe(engine, id, found).await?),
            None => None,
        };
        self.ledger.send_modify(|ledger| {
            ledger.note(id, container, described);
            if let Some(process) = process {
                ledger
                    .update(id, container, |entry| entry.watcher = Some(self.watch(id, container, process)));
            }
        });
        Ok(found)
    }

    /// For a container that the engine calls running. One that exits at once may have done so already.
    async fn has_ended_unsaid(&self, engine: &Engine, container: &str, has_process: bool) -> bool {
        if has_process {
            *lock(&self.sight) = Sight::Clear;
        }
        if has_process || *lock(&self.sight) == Sight::Blind {
            return false;
        }
        let has_ended = ends_soon(engine, container).await;
        let mut sight = lock(&self.sight);
        if !has_ended && *sight == Sight::Untried {
            *sight = Sight::Blind;
        }
        has_ended
    }

    fn watch(self: &Arc<Self>, id: &InstanceId, container: &str, process: Process) -> Task {
        let (driver, id, container) = (Arc::downgrade(self), id.clone(), container.to_owned());
        Task::spawn(async move {
            process.ended().await;
            let Some(driver) = driver.upgrade() else { return };
            driver.ledger.send_modify(|ledger| {
                ledger.update(&id, &container, |entry| entry.died = Some(Instant::now()));
            });
        })
    }

    async fn describe(
        &self,
        engine: &Engine,
        id: &InstanceId,
        found: &Inspected,
    ) -> Result<Container, EngineError> {
        let joins: Vec<_> =
            found.label(JOINS).unwrap_or_default().split_whitespace().map(Into::into).collect();
        let life = if found.is_running() {
            let (address, is_paused) =
                (self.address(engine, found).await?, found.state.status == Status::Paused);
            Some(Life::Running { pid: found.state.pid, address, is_paused })
        } else if found.has_started() {
            Some(Life::Ended(ending(engine, found, &joins).await?))
        } else {
            None
        };
        Ok(Container {
            id: found.id.clone(),
            has_fixed_name: found.name.trim_start_matches('/') != id.to_string(),
            has_terminal: found.config.tty,
            joins,
            run: life.map(|life| Run { started_at: found.state.started_at, life }),
        })
    }

    /// Where the host reaches a running container, if it does.
    async fn address(&self, engine: &Engine, found: &Inspected) -> Result<Option<IpAddr>, EngineError> {
        let owner = match found.host_config.network_mode.strip_prefix("container:") {
            Some(owner) => inspect(engine, owner).await?,
            None => None,
        };
        let found = owner.as_ref().unwrap_or(found);
        if found.host_config.network_mode == "host" {
            return Ok(Some(Ipv4Addr::LOCALHOST.into()));
        }
        for (network, address) in found.addresses() {
            if self.is_bridge(engine, network).await? {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    async fn is_bridge(&self, engine: &Engine, network: &str) -> Result<bool, EngineError> {
        const REMEMBERED: usize = 1024;
        #[derive(Deserialize)]
        struct Network {
            #[serde(rename = "Driver")]
            driver: String,
        }
        if let Some(&known) = lock(&self.bridges).get(network) {
            return Ok(known);
        }
        let found: Option<Network> = engine.find(&format!("/networks/{}", escape(network))).await?;
        let is_bridge = found.is_some_and(|network| network.driver == "bridge");
        let mut bridges = lock(&self.bridges);
        if bridges.len() >= REMEMBERED {
            bridges.clear();
        }
        bridges.insert(network.to_owned(), is_bridge);
        Ok(is_bridge)
    }
}

async fn ending(engine: &Engine, found: &Inspected, joins: &[String]) -> Result<Ending, EngineError> {
    let ending = found.state.ending(engine_since(engine).await?);
    // The kernel kills all in a PID namespace with its owner, and the engine may tell of them first.
    if let Ending::Exited { exit: Exit::Code(KILLED), .. } = ending
        && let Some(owner) = found.host_config.pid_mode.strip_prefix("container:")
        && joins.iter().any(|joined| joined == owner)
        && ends_soon(engine, owner).await
    {
        return Ok(Ending::Lost);
    }
    Ok(ending)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn exited(exit_code: i32, started_at: u64, finished_at: u64) -> State {
        let (started_at, finished_at) = (Timestamp(started_at), Timestamp(finished_at));
        State { status: Status::Exited, pid: 0, exit_code, out_of_memory: false, started_at, finished_at }
    }

    fn reply(networks: Value) -> Value {
        let never = "0001-01-01T00:00:00Z";
        json!({
            "Id": "c", "Name": "/n", "Config": {"Labels": null}, "HostConfig": {"NetworkMode": "main"},
            "State": {"Status": "created", "Pid": 0, "ExitCode": 0, "OOMKilled": false,
                "StartedAt": never, "FinishedAt": never},
            "NetworkSettings": {"Networks": networks},
        })
    }

    #[test]
    fn what_went_with_the_engine_is_lost_and_other_exits_are_their_own() {
        let own =
            |code, at| Ending::Exited { exit: Exit::Code(code), at: Timestamp(at), out_of_memory: false };
        let since = Timestamp(100);
        assert_eq!(exited(0, 10, 90).ending(since), Ending::Lost);
        assert_eq!(exited(255, 10, 101).ending(since), Ending::Lost);
        assert_eq!(exited(3, 10, 500).ending(since), own(3, 500), "it outlived a live restore");
        assert_eq!(exited(255, 200, 500).ending(since), own(255, 500));
        assert_eq!(State { status: Status::Removing, ..exited(137, 200, 500) }.ending(since), Ending::Lost);
    }

    #[test]
    fn a_kill_for_lack_of_memory_is_told_as_such() {
        let ending = State { out_of_memory: true, ..exited(137, 5, 9) }.ending(Timestamp(0));
        assert_eq!(ending, Ending::Exited { exit: Exit::OutOfMemory, at: Timestamp(9), out_of_memory: true });
    }

    #[test]
    fn the_first_network_without_a_fixed_address_comes_first() {
        let found: Inspected = serde_json::from_value(reply(json!({
            "a": {"NetworkID": "A", "IPAddress": "10.0.0.2", "IPAMConfig": {"IPv4Address": "10.0.0.2"}},
            "b": {"NetworkID": "B", "IPAddress": "", "GlobalIPv6Address": "fd00::2"},
            "main": {"NetworkID": "M", "IPAddress": "10.0.2.2", "IPAMConfig": null},
            "none": {"NetworkID": "N", "IPAddress": ""},
        })))
        .unwrap();
        assert_eq!(found.addresses().iter().map(|(network, _)| *network).collect::<String>(), "MBA");
        assert!(!found.has_started() && found.instance("us").is_none());
    }

    #[test]
    fn a_reply_without_a_known_state_does_not_decode() {
        let mut odd = reply(Value::Null);
        odd["State"]["Status"] = "asleep".into();
        for nonsense in [odd, json!({}), Value::Null] {
            assert!(serde_json::from_value::<Inspected>(nonsense).is_err());
        }
    }
}
