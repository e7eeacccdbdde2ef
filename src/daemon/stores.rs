//! Opens the daemon's stores. Debug builds can be told to die at a given commit.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ipc::DataDir;
use rustix::process::{Signal, getpid, kill_process};
use store::{Entry, SqliteStore, Store, StoreError, Txn, Version};

pub fn open(data_dir: &DataDir, path: &Path) -> Result<Box<dyn Store>, StoreError> {
    let store = SqliteStore::open(path)?;
    if cfg!(debug_assertions) {
        return Ok(Box::new(Fused { store, countdown: data_dir.run().join("kill-at-commit") }));
    }
    Ok(Box::new(store))
}

/// Lets a test sweep `kill -9` over every stored step: the file holds the number of commits left to live.
struct Fused {
    store: SqliteStore,
    countdown: PathBuf,
}

impl Store for Fused {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.store.range(prefix)
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        // All stores count down the same file.
        static COUNTING: Mutex<()> = Mutex::new(());
        let version = self.store.commit(txn)?;
        let _counting = COUNTING.lock().unwrap_or_else(PoisonError::into_inner);
        match fs::read_to_string(&self.countdown).ok().and_then(|text| text.trim().parse::<u32>().ok()) {
            None => {}
            Some(0 | 1) => {
                let _ = fs::remove_file(&self.countdown);
                let _ = kill_process(getpid(), Signal::KILL);
            }
            Some(left) => drop(fs::write(&self.countdown, (left - 1).to_string())),
        }
        Ok(version)
    }
}
