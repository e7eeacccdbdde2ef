//! What is on disk about an instance, for the supervisor that follows a killed one.
//!
//! The file is only appended to: each line is a JSON object whose fields replace the earlier ones. The
//! lines fit in the block that the first one took, so on most file systems a full disk cannot refuse them.
//! Nothing is synced, since a reboot voids it all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use ipc::DataDir;
use model::api::Stream;
use model::instance::Exit;
use model::{InstanceId, Millis, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::os::procfs::Identity;
use crate::os::remove_if_present;
use crate::os::tree::Mark;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub boot: String,
    /// Why it never ran and never will.
    pub refusal: Option<String>,
    /// The daemon that got the refusal.
    pub refused_to: Option<Identity>,
    pub mark: Option<Mark>,
    /// The supervisor that started it.
    pub parent: Option<Identity>,
    pub started_at: Timestamp,
    /// Written by the child itself before its `exec`, so a record without it has not run.
    pub pid: Option<u32>,
    pub start_ticks: Option<u64>,
    pub stop: Option<Stop>,
    /// The end of the main process.
    pub end: Option<(Exit, Timestamp)>,
    /// Nothing is left of its tree.
    pub is_gone: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stop {
    pub signal: i32,
    pub is_signalled: bool,
    /// By the monotonic clock, which all processes of a boot share.
    pub kill_at: Millis,
}

/// An instance's files under `run/`.
pub struct Files(PathBuf);

fn folder(data_dir: &DataDir) -> PathBuf {
    data_dir.run().join("instances")
}

/// The instances that have a record. It makes their folder if need be.
pub fn list(data_dir: &DataDir) -> io::Result<Vec<InstanceId>> {
    let folder = folder(data_dir);
    if !folder.is_dir() {
        DirBuilder::new().mode(0o700).create(&folder)?;
    }
    let mut instances = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        instances
            .extend(name.to_str().and_then(|name| name.strip_suffix(".record")?.parse::<InstanceId>().ok()));
    }
    Ok(instances)
}

/// For the child, between `fork` and `exec`: it neither allocates nor locks.
pub fn append_own_pid(mut record: &File) -> io::Result<()> {
    let mut line = [b' '; 32];
    write!(line.as_mut_slice(), "\n{{\"pid\":{}}}", std::process::id())?;
    record.write_all(&line)
}

impl Files {
    pub fn new(data_dir: &DataDir, instance: &InstanceId) -> Self {
        Self(folder(data_dir).join(instance.to_string()))
    }

    pub fn fifo(&self, stream: Stream) -> PathBuf {
        self.0.with_added_extension(if stream == Stream::Stdout { "stdout" } else { "stderr" })
    }

    fn record(&self) -> PathBuf {
        self.0.with_added_extension("record")
    }

    pub fn append(&self, record: &Record) -> io::Result<File> {
        // The newline comes first, so that a torn line does not spoil this one.
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, record)?;
        let mut file = File::options().create(true).append(true).mode(0o600).open(self.record())?;
        file.write_all(&line)?;
        Ok(file)
    }

    /// `None` if it is damaged.
    pub fn load(&self) -> io::Result<Option<Record>> {
        let bytes = fs::read(self.record())?;
        let lines = bytes.split(|&byte| byte == b'\n');
        let fields =
            lines.filter_map(|line| serde_json::from_slice::<Map<String, Value>>(line).ok()).flatten();
        Ok(serde_json::from_value(Value::Object(fields.collect())).ok())
    }

    pub fn remove_fifos(&self) -> io::Result<()> {
        remove_if_present(&self.fifo(Stream::Stdout))?;
        remove_if_present(&self.fifo(Stream::Stderr))
    }

    pub fn remove(&self) -> io::Result<()> {
        self.remove_fifos()?;
        remove_if_present(&self.record())
    }
}
