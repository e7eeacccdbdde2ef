//! What a node tells of its machine, for constraints and reservations.

use std::collections::BTreeMap;
use std::time::Duration;

use docker::{Engine, Stacks};
use manager::Manager;
use model::NodeName;
use model::api::ApiError;
use model::cluster::{NodeFacts, NodeId};
use model::placement::Resources;
use serde::Deserialize;

const ENGINE_WITHIN: Duration = Duration::from_secs(5);
/// An engine may start late, or restart with other labels, and says so to nobody.
const LOOK_EVERY: Duration = Duration::from_secs(60);

pub fn default_name() -> Result<NodeName, ApiError> {
    model::host::name().parse().or_else(|_| "local".parse()).map_err(ApiError::internal)
}

/// All but the engine's labels.
pub fn of_machine() -> NodeFacts {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let memory = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| total_memory(&text));
    NodeFacts {
        hostname: model::host::name(),
        architecture: std::env::consts::ARCH.to_owned(),
        resources: Resources { cpu_millis: cores * 1000, memory_bytes: memory.unwrap_or(0) },
        engine_labels: BTreeMap::new(),
        release: env!("CARGO_PKG_VERSION").to_owned(),
    }
}

/// The engine's labels stay as they are stored, until the engine has been asked.
pub async fn with_labels_of(manager: &Manager, id: NodeId) -> NodeFacts {
    let stored = manager.node(id).await.map(|record| record.facts.engine_labels);
    NodeFacts { engine_labels: stored.unwrap_or_default(), ..of_machine() }
}

fn total_memory(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    line.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()?.checked_mul(1024)
}

/// Of the engine in use. A member also tries the default one, since its labels may bring it a first container.
pub async fn engine_labels(stacks: &Stacks, is_member: bool) -> Option<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "Labels")]
        labels: Option<Vec<String>>,
    }
    let in_use = stacks.connection().borrow().as_ref().map(|known| known.engine.clone());
    let engine: Engine = match in_use {
        None if is_member => crate::engine::connect().await.ok()?,
        in_use => in_use?,
    };
    let info: Info = tokio::time::timeout(ENGINE_WITHIN, engine.get("/info")).await.ok()?.ok()?;
    let pairs = info.labels.iter().flatten().filter_map(|label| label.split_once('='));
    Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// Returns when the engine's labels are worth another look.
pub async fn next_look<T>(connection: &mut tokio::sync::watch::Receiver<T>, is_member: bool) {
    tokio::select! {
        Ok(()) = connection.changed() => {}
        () = tokio::time::sleep(LOOK_EVERY), if is_member => {}
        else => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_bytes() {
        assert_eq!(total_memory("MemTotal:        2048 kB\nMemFree: 1 kB\n"), Some(2 << 20));
        assert_eq!(total_memory("MemFree: 1 kB\n"), None);
    }
}
