//! What `daemon set` keeps in the data folder, so that it holds whoever starts the daemon.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use ipc::DataDir;
use model::api::{ApiError, DaemonSettings, SettingsChange};
use tokio::sync::{Mutex, watch};

use super::metrics::Listener;
use super::state::Daemon;

const TASK: &str = "settings";

#[derive(Default)]
pub struct Settings {
    present: watch::Sender<DaemonSettings>,
    /// Locked through a change.
    listener: Mutex<Option<Listener>>,
}

pub fn path(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("settings.json")
}

pub fn load(data_dir: &DataDir) -> io::Result<DaemonSettings> {
    match fs::read(path(data_dir)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(DaemonSettings::default()),
        json => Ok(serde_json::from_slice(&json?)?),
    }
}

fn save(data_dir: &DataDir, settings: &DaemonSettings) -> io::Result<()> {
    store::write_durably(&path(data_dir), &serde_json::to_vec_pretty(settings)?)
}

impl Settings {
    pub fn get(&self) -> DaemonSettings {
        *self.present.borrow()
    }
}

/// Never fails: workloads need their daemon more than anyone needs its metrics.
pub async fn take_up(daemon: &Arc<Daemon>) {
    let settings = load(&daemon.data_dir).unwrap_or_else(|cause| {
        let file = path(&daemon.data_dir);
        let trouble =
            format!("cannot read {}: {cause}; `rollwright daemon set` writes it anew", file.display());
        daemon.troubles.set(TASK, Some(trouble));
        DaemonSettings::default()
    });
    daemon.settings.present.send_replace(settings);
    *daemon.settings.listener.lock().await =
        settings.metrics.map(|address| Listener::insist(daemon, address));
}

/// Makes all of the change, or none of it.
pub async fn change(daemon: &Arc<Daemon>, change: SettingsChange) -> Result<DaemonSettings, ApiError> {
    let mut listener = daemon.settings.listener.lock().await;
    let before = daemon.settings.get();
    let mut settings =
        DaemonSettings { log_format: change.log_format.unwrap_or(before.log_format), ..before };
    let keep = |settings: &DaemonSettings| {
        save(&daemon.data_dir, settings).map_err(|cause| {
            ApiError::internal(format!("cannot write {}: {cause}", path(&daemon.data_dir).display()))
        })
    };
    if let Some(address) = change.metrics {
        // First, since the new address may overlap the old.
        if let Some(old) = listener.take() {
            old.close(daemon).await;
        }
        let opened = address.map(|address| Listener::open(daemon, address)).transpose().and_then(|opened| {
            settings.metrics = opened.as_ref().map(|opened| opened.address);
            keep(&settings).map(|()| opened)
        });
        match opened {
            Ok(opened) => *listener = opened,
            Err(error) => {
                *listener = before.metrics.map(|address| Listener::insist(daemon, address));
                return Err(error);
            }
        }
    } else {
        keep(&settings)?;
    }
    daemon.settings.present.send_replace(settings);
    daemon.troubles.set(TASK, None);
    tracing::info!(metrics = settings.metrics.map(tracing::field::display), "the settings have been changed");
    Ok(settings)
}
