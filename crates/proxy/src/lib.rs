//! Routes, holds and drains traffic.
//!
//! `control` takes listeners and routes. `connection` serves each client: `sniff` names its
//! protocol, then `forward` carries requests and `relay` carries bytes. Both get a backend from
//! `port`, as a `Lease` that counts as in flight until it is dropped. During a trial, `splitter`
//! first picks the side, and `comparison` counts what came of it. A backend on another node is
//! reached through `mesh`. `meter` counts all traffic, for the metrics. `direct` reads and writes
//! common HTTP/1.1 messages, and hyper all others.

mod body;
mod caller;
mod client;
mod comparison;
mod comparisons;
mod connection;
mod control;
mod delivery;
mod direct;
mod endpoint;
mod error;
mod flag;
#[cfg(test)]
mod format_1;
mod forward;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
mod gauge;
mod headers;
mod lease;
mod listener;
mod mesh;
mod meter;
mod outlet;
mod pipe;
mod pool;
mod port;
mod preamble;
mod proxies;
mod relay;
mod rota;
mod settings;
mod sniff;
mod socket;
mod splitter;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ipc::DataDir;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use control::Proxy;
pub use error::ProxyError;
pub use preamble::Ends;
pub use proxies::{Inquiry, Proxies};
pub use settings::Settings;

/// Kept free of clients, for listeners and control connections.
const SPARE_DESCRIPTORS: u64 = 4_096;

/// Serves until SIGTERM, or until it is retired and its last connection has ended.
pub fn run(data_dir: DataDir) -> Result<(), ProxyError> {
    let descriptors = raise_file_limit();
    // A client needs a second descriptor for its backend.
    let clients = (descriptors - SPARE_DESCRIPTORS.min(descriptors / 8)) / 2;
    let connections = usize::try_from(clients).unwrap_or(usize::MAX);
    let socket = data_dir.proxy_sockets().join(format!("{}.sock", std::process::id()));
    // One thread costs the least per request: no wake-up crosses cores and no lock is contended.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(ProxyError::Start)?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(ProxyError::Start)?;
        let proxy = Proxy::bind(&data_dir, socket, Settings { connections, ..Settings::default() })?;
        tokio::select! {
            () = proxy.serve() => tracing::info!("retired"),
            _ = terminate.recv() => tracing::info!("terminated"),
        }
        Ok(())
    })
}

/// Returns the limit that then applies.
fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Ignores poison, so that a panic in one connection's task does not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
