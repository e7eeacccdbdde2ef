//! Changes of the store. Each is prepared while the daemon runs and written down in the data folder.
//! The next daemon carries it out before it opens anything, and may be killed at any point of that.

pub mod moving;
pub mod restoring;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ipc::DataDir;
use model::Digest;
use store::{Blobs, Vault};

pub fn finish_pending(folder: &DataDir) -> io::Result<()> {
    restoring::finish(folder)?;
    moving::finish(folder)
}

/// Tells this installation's unfinished import from another's.
fn owner(vault: &Vault) -> Digest {
    Blobs::digest(&[b"import", vault.export()].concat())
}

/// The manager's SQLite file, and those that belong to it.
fn store_files(folder: &DataDir) -> [PathBuf; 3] {
    ["manager.db", "manager.db-wal", "manager.db-mark"]
        .map(|name| folder.manager_store().with_file_name(name))
}

/// Durably. A file that is not there counts as moved.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => Ok(()),
        moved => moved.and_then(|()| sync_parent(to)).and_then(|()| sync_parent(from)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
