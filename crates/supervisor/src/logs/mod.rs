//! The output of instances. The supervisor writes the files, and the daemon reads them directly.

mod cursor;
mod format;
mod reader;
mod writer;

use std::io;

use ipc::DataDir;
use model::api::{LogLine, LogQuery};
use model::{InstanceId, StackName};
use tokio::sync::mpsc;

pub(crate) use self::writer::Writer;

const QUEUED_LINES: usize = 64;

/// The stack's lines, merged by time. It ends after what was there at the start, unless the query follows.
pub fn read(data_dir: DataDir, stack: StackName, query: LogQuery) -> mpsc::Receiver<LogLine> {
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    // A thread of its own, since a follower would hold up a runtime that shuts down.
    let reading = std::thread::Builder::new().name("logs".to_owned());
    if let Err(error) = reading.spawn(move || reader::send_all(&data_dir, &stack, &query, &lines)) {
        tracing::warn!("cannot read logs: {error}");
    }
    receiver
}

/// Succeeds if there is nothing to remove.
pub fn remove(data_dir: &DataDir, instance: &InstanceId) -> io::Result<()> {
    let paths = format::Paths::new(data_dir, instance);
    crate::os::remove_if_present(&paths.previous)?;
    crate::os::remove_if_present(&paths.current)
}
