//! From SQLite to etcd and S3. The store has moved once the membership file says so.

use std::error::Error;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use ipc::DataDir;
use model::api::ApiError;
use store::{Blobs, Import, SharedSettings, SqliteStore, Store, Vault, write_durably};

use super::{move_file, owner, store_files, sync_parent};
use crate::daemon::Membership;
use crate::daemon::requests::Changed;
use crate::daemon::state::Daemon;

/// Holds the settings of a move that is under way.
pub(super) fn pending(folder: &DataDir) -> PathBuf {
    folder.manager_store().with_file_name("move.json")
}

/// Tells why the latest move was given up.
pub fn failure(folder: &DataDir) -> PathBuf {
    folder.run().join("move-failure")
}

/// Checks the servers and uploads the blobs, so that the daemon is away only while the keys are copied.
pub async fn begin(daemon: &Daemon, settings: SharedSettings) -> Result<Changed, ApiError> {
    match &daemon.membership {
        None => {
            return Err(ApiError::refused("this machine is not in a cluster")
                .hint("run `rollwright cluster init` first"));
        }
        Some(membership) if membership.shared.as_ref() == Some(&settings) => return Ok(Changed::default()),
        Some(membership) if membership.shared.is_some() => {
            return Err(ApiError::refused("the store is in etcd already")
                .hint("to move it again, use `rollwright cluster backup` and `cluster restore`"));
        }
        Some(membership) if !membership.holds_the_store() => {
            return Err(ApiError::refused("this node is an agent").hint("run this on the manager"));
        }
        Some(_) => {}
    }
    let (folder, owner) = (daemon.data_dir.clone(), owner(&daemon.vault));
    let prepare = move || {
        let blobs = Blobs::open(&folder.blobs()).map_err(ApiError::internal)?;
        Import::begin(&settings, &owner, &blobs)
            .and_then(|import| import.upload())
            .map_err(ApiError::refused)?;
        let _ = fs::remove_file(failure(&folder));
        let json = serde_json::to_vec(&settings).map_err(ApiError::internal)?;
        write_durably(&pending(&folder), &json).map_err(ApiError::internal)
    };
    tokio::task::spawn_blocking(prepare).await.map_err(ApiError::internal)??;
    daemon.restart().await?;
    Ok(Changed { restarts: true, ..Changed::default() })
}

/// If the copy fails, the daemon goes on with SQLite.
pub(super) fn finish(folder: &DataDir) -> io::Result<()> {
    let json = match fs::read(pending(folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        read => read?,
    };
    let mut membership = Membership::load(folder)?;
    if let Some(membership) = membership.as_mut().filter(|membership| membership.holds_the_store()) {
        match copy(folder, &json) {
            Ok(settings) => {
                membership.shared = Some(settings);
                membership.save(folder)?;
                tracing::info!("the store has moved to etcd");
            }
            Err(error) => {
                tracing::warn!("the store stays in SQLite: {error}");
                let _ = fs::write(failure(folder), error.to_string());
            }
        }
    }
    if membership.is_some_and(|membership| membership.shared.is_some()) {
        store_files(folder)
            .iter()
            .try_for_each(|path| move_file(path, &path.with_added_extension("moved")))?;
    }
    fs::remove_file(pending(folder))?;
    sync_parent(&pending(folder))
}

fn copy(folder: &DataDir, json: &[u8]) -> Result<SharedSettings, Box<dyn Error>> {
    // The parser's own words could quote a password.
    let settings = serde_json::from_slice(json).map_err(|_| "the settings of the move are damaged")?;
    let (vault, blobs) = (Vault::open(&folder.secrets_key())?, Blobs::open(&folder.blobs())?);
    let entries = SqliteStore::open(&folder.manager_store())?.range("")?;
    Import::begin(&settings, &owner(&vault), &blobs)?.finish(entries)?;
    Ok(settings)
}
