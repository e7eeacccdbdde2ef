//! A file for each one-off, written before anything is made for it and removed after all of that has gone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ipc::DataDir;
use model::{Digest, InstanceId, Millis, StackName, Timestamp};
use serde::{Deserialize, Serialize};
use supervisor::Mark;

use super::files::create_private;
use super::turns::Turns;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// In the form of a hook's run in slot 1, since it is launched like one.
    pub id: InstanceId,
    pub name: String,
    pub created_at: Timestamp,
    /// `None` for a container.
    pub mark: Option<Mark>,
    pub bundle: Option<Digest>,
    pub detach: bool,
    pub remove: bool,
    pub stop_signal: i32,
    pub stop_grace: Millis,
}

pub struct Records {
    root: PathBuf,
    known: Mutex<BTreeMap<InstanceId, Record>>,
    /// Held while a one-off is made or let go of.
    pub turns: Turns,
}

impl Records {
    pub fn open(data_dir: &DataDir) -> Self {
        let root = data_dir.root().join("one-offs");
        let inside =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = inside(root.clone())
            .flat_map(inside)
            .filter(|path| path.extension().is_some_and(|end| end == "json"));
        let read = |path: PathBuf| {
            let record = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Record>(&bytes)?));
            record.inspect_err(|error| tracing::warn!("cannot read {}: {error}", path.display())).ok()
        };
        let known = files.filter_map(read).map(|record| (record.id.clone(), record)).collect();
        Self { root, known: Mutex::new(known), turns: Turns::default() }
    }

    /// Also holds the containers' configs and secrets, and the logs of detached processes.
    pub fn folder(&self, stack: &StackName) -> PathBuf {
        self.root.join(stack.as_str())
    }

    pub fn log(&self, record: &Record) -> Option<PathBuf> {
        let has_one = record.detach && record.mark.is_some();
        has_one.then(|| self.folder(&record.id.key.stack).join(format!("{}.log", record.name)))
    }

    pub fn all(&self) -> Vec<Record> {
        self.known().values().cloned().collect()
    }

    /// Oldest first.
    pub fn of(&self, stack: &StackName) -> Vec<Record> {
        let mut records: Vec<_> =
            self.known().values().filter(|record| record.id.key.stack == *stack).cloned().collect();
        records.sort_by_key(|record| record.created_at);
        records
    }

    /// Blocks. It is on the disk afterwards, since a container outlasts a power cut.
    pub fn put(&self, record: &Record) -> io::Result<()> {
        let (folder, path) = (self.folder(&record.id.key.stack), self.path(&record.id));
        let (draft, mut known) = (path.with_added_extension("new"), self.known());
        create_private(&folder)?;
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()?;
        known.insert(record.id.clone(), record.clone());
        Ok(())
    }

    pub fn remove(&self, id: &InstanceId) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path(id)))?;
        self.known().remove(id);
        Ok(())
    }

    /// Removes the logs, unless the stack has a one-off again.
    pub fn remove_folder(&self, stack: &StackName) -> io::Result<()> {
        let known = self.known();
        if known.keys().any(|id| id.key.stack == *stack) {
            return Ok(());
        }
        unless_missing(fs::remove_dir_all(self.folder(stack)))
    }

    fn path(&self, id: &InstanceId) -> PathBuf {
        self.folder(&id.key.stack).join(format!("{id}.json"))
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<InstanceId, Record>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn unless_missing(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
