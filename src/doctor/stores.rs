//! Reads the stores while no daemon has them. It opens copies, since opening a store changes its files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ipc::DataDir;
use manager::{Holdings, Manager};
use model::api::{Diagnosis, Topic};
use store::{Blobs, SqliteStore, Vault};

const RESTORE: &str = "put store/ and blobs/ back from a backup";

#[derive(Default)]
pub struct Contents {
    pub stacks: Vec<Holdings>,
    pub engine: Option<PathBuf>,
}

pub fn read(folder: &DataDir) -> (Diagnosis, Contents) {
    if [folder.manager_store(), folder.membership()].iter().all(|file| matches!(file.try_exists(), Ok(false)))
    {
        return (Topic::Store.ok("nothing has been deployed with this data folder"), Contents::default());
    }
    let copies = tempfile::tempdir().and_then(|copies| copy(folder, copies.path()).map(|()| copies));
    let read = copies
        .map_err(|cause| {
            Topic::Store.warning(
                format!("cannot copy the stores to check them: {cause}"),
                "see to the rights, and to room in TMPDIR",
            )
        })
        .and_then(|copies| {
            let real = folder.manager_store().with_file_name("");
            let named = |error: String| {
                error.replace(&format!("{}/", copies.path().display()), &real.to_string_lossy())
            };
            open(folder, copies.path())
                .map_err(|error| Topic::Store.problem(named(error.to_string()), RESTORE))
        });
    match read {
        Ok(contents) => (Topic::Store.ok("the stores are whole"), contents),
        Err(diagnosis) => (diagnosis, Contents::default()),
    }
}

fn copy(folder: &DataDir, to: &Path) -> io::Result<()> {
    let secrets = [folder.secrets_key(), folder.supplies_key(), folder.node_identity(), folder.membership()];
    for entry in fs::read_dir(folder.manager_store().with_file_name(""))? {
        let path = entry?.path();
        if let Some(name) = path.file_name().filter(|_| path.is_file() && !secrets.contains(&path)) {
            fs::copy(&path, to.join(name))?;
        }
    }
    Ok(())
}

fn open(folder: &DataDir, copies: &Path) -> Result<Contents, Box<dyn std::error::Error>> {
    let store = |path: PathBuf| SqliteStore::open(&copies.join(path.file_name().unwrap_or_default()));
    // Each of these makes what it does not find.
    if folder.secrets_key().exists() {
        Vault::open(&folder.secrets_key())?;
    }
    let blobs = Blobs::open(&if folder.blobs().is_dir() { folder.blobs() } else { copies.join("blobs") })?;
    store(folder.agent_store())?;
    let stacks = Manager::load(Box::new(store(folder.manager_store())?), blobs)?.holdings();
    Ok(Contents {
        // A cluster's images need not be on any one node.
        stacks: if folder.membership().exists() { Vec::new() } else { stacks },
        engine: docker::engine_in_use(&mut store(folder.docker_store())?)?,
    })
}
