//! Opens the daemon's stores. Debug builds can be told to die at given commits.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ipc::DataDir;
use rustix::process::{Signal, getpid, kill_process};
use store::{Entry, SqliteStore, Store, StoreError, Txn, Version};

pub fn open(data_dir: &DataDir, path: &Path) -> Result<Box<dyn Store>, StoreError> {
    let store = SqliteStore::open(path)?;
    if cfg!(debug_assertions) {
        return Ok(Box::new(Fused { store, plan: data_dir.run().join("kill-at-commit") }));
    }
    Ok(Box::new(store))
}

/// Lets a test sweep `kill -9` over every stored step.
struct Fused {
    store: SqliteStore,
    /// Its first line has the numbers of the commits to die at. Each commit appends a dot.
    plan: PathBuf,
}

impl Fused {
    /// Returns whether this commit is one to die at. A file that the test has removed is not made again.
    fn count_commit(&self) -> io::Result<bool> {
        let (mut file, mut text) = (File::options().read(true).append(true).open(&self.plan)?, String::new());
        file.read_to_string(&mut text)?;
        file.write_all(b".")?;
        let (fatal, earlier) = text.split_once('\n').unwrap_or_default();
        Ok(fatal.split(' ').any(|number| number.parse() == Ok(earlier.len() + 1)))
    }
}

impl Store for Fused {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.store.range(prefix)
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        // All stores count in the same file.
        static COUNTING: Mutex<()> = Mutex::new(());
        let version = self.store.commit(txn)?;
        let _counting = COUNTING.lock().unwrap_or_else(PoisonError::into_inner);
        if self.count_commit().unwrap_or(false) {
            let _ = kill_process(getpid(), Signal::KILL);
        }
        Ok(version)
    }
}
