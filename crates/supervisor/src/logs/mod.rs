//! The output of instances. The supervisor writes the files of processes, and the daemon reads them
//! directly. It also keeps here the last lines of containers that it removes.

mod cursor;
mod format;
mod reader;
mod writer;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use ipc::DataDir;
use model::api::{LogLine, LogQuery, Stream};
use model::{InstanceId, Millis, StackName};
use tokio::sync::mpsc;

pub(crate) use self::writer::Writer;

const QUEUED_LINES: usize = 64;

/// The stack's lines, merged by time. It ends after what was there at the start, unless the query follows.
pub fn read(data_dir: DataDir, stack: StackName, query: LogQuery) -> mpsc::Receiver<LogLine> {
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    spawn(move || {
        reader::send_all(&data_dir, &|id| selects(&stack, &query, id), &query, lines.clone(), lines)
    });
    receiver
}

/// As [`read`], for a caller that has other sources too: what was there at the start comes apart from
/// what follows, and an instance is left out unless `claim` allows it.
pub fn read_apart(
    data_dir: DataDir,
    stack: StackName,
    query: LogQuery,
    claim: impl Fn(&InstanceId) -> bool + Send + 'static,
) -> (mpsc::Receiver<LogLine>, mpsc::Receiver<LogLine>) {
    let ((past, past_lines), (later, later_lines)) =
        (mpsc::channel(QUEUED_LINES), mpsc::channel(QUEUED_LINES));
    spawn(move || {
        reader::send_all(&data_dir, &|id| selects(&stack, &query, id) && claim(id), &query, past, later)
    });
    (past_lines, later_lines)
}

/// A thread of its own, since a follower would hold up a runtime that shuts down.
fn spawn(read: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name("logs".to_owned()).spawn(read) {
        tracing::warn!("cannot read logs: {error}");
    }
}

pub fn selects(stack: &StackName, query: &LogQuery, instance: &InstanceId) -> bool {
    instance.key.stack == *stack
        && (query.services.is_empty() || query.services.contains(&instance.key.slot.service))
        && query.instance.as_ref().is_none_or(|wanted| wanted == instance)
}

pub fn exists(data_dir: &DataDir, instance: &InstanceId) -> bool {
    format::Paths::new(data_dir, instance).current.exists()
}

/// The last line that is not blank. It blocks.
///
/// The streams are read apart, so the order of lines that came close together is not known. `preferred` decides then.
pub fn last_line(data_dir: &DataDir, instance: &InstanceId, preferred: Stream) -> Option<String> {
    const CLOSE: Millis = Millis(100);
    [Some(16), None].into_iter().find_map(|tail| {
        let mut cursor = cursor::Cursor::new(data_dir, instance.clone());
        cursor.catch_up(tail);
        let lines = std::iter::from_fn(|| cursor.next_line(64 << 10));
        let lead = |line: &LogLine| if line.stream == preferred { CLOSE } else { Millis::ZERO };
        let said = lines.filter(|line| !line.text.trim().is_empty());
        said.max_by_key(|line| line.at + lead(line)).map(|line| line.text)
    })
}

/// Writes the whole log of an instance that the supervisor did not run. A reader sees all of it or none.
pub fn keep(data_dir: &DataDir, instance: &InstanceId, lines: &[LogLine]) -> io::Result<()> {
    let mut bytes = format::header(format::new_serial()).into_bytes();
    for line in lines {
        for text in line.text.split('\n') {
            let text = &text[..text.floor_char_boundary(format::TEXT_BYTES)];
            format::encode(&mut bytes, line.at, line.stream, text.as_bytes());
        }
    }
    let format::Paths { current, draft, .. } = format::Paths::new(data_dir, instance);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    let kept = file.and_then(|mut file| file.write_all(&bytes)).and_then(|()| fs::rename(&draft, current));
    kept.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Succeeds if there is nothing to remove.
pub fn remove(data_dir: &DataDir, instance: &InstanceId) -> io::Result<()> {
    let paths = format::Paths::new(data_dir, instance);
    crate::os::remove_if_present(&paths.draft)?;
    crate::os::remove_if_present(&paths.previous)?;
    crate::os::remove_if_present(&paths.current)
}
