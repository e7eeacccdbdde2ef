//! A log on disk: `INSTANCE.log`, and the one before it as `INSTANCE.log.1`.
//!
//! A file starts with its serial number, which grows with each rotation and lets a reader keep its
//! place without keeping the file open. Each further line is `MILLISECONDS o|e TEXT`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use ipc::DataDir;
use model::api::{LogLine, Stream};
use model::{InstanceId, Timestamp};

pub const FILE_BYTES: u64 = 5 << 20;
pub const TEXT_BYTES: usize = 16 << 10;
/// The most that a line takes in a file.
pub const LINE_BYTES: usize = TEXT_BYTES + 32;
pub const HEADER_BYTES: u64 = 22;

pub struct Paths {
    pub current: PathBuf,
    pub previous: PathBuf,
    pub draft: PathBuf,
}

impl Paths {
    pub fn new(data_dir: &DataDir, instance: &InstanceId) -> Self {
        let current = data_dir.logs().join(format!("{instance}.log"));
        Self {
            previous: current.with_added_extension("1"),
            draft: current.with_added_extension("new"),
            current,
        }
    }
}

pub fn instance_of(file_name: &OsStr) -> Option<InstanceId> {
    let name = file_name.to_str()?;
    name.strip_suffix(".log").or_else(|| name.strip_suffix(".log.1"))?.parse().ok()
}

/// From the clock, so that it also grows when a log is removed and begun again.
pub fn new_serial() -> u64 {
    u64::try_from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()).unwrap_or(0)
}

pub fn header(serial: u64) -> String {
    format!("#{serial:020}\n")
}

pub fn serial_of(file: &File) -> Option<u64> {
    let mut header = [0; HEADER_BYTES as usize];
    file.read_exact_at(&mut header, 0).ok()?;
    str::from_utf8(&header).ok()?.strip_prefix('#')?.trim_end().parse().ok()
}

pub fn encode(into: &mut Vec<u8>, at: Timestamp, stream: Stream, text: &[u8]) {
    let _ = write!(into, "{} {} ", at.0, if stream == Stream::Stdout { 'o' } else { 'e' });
    into.extend_from_slice(text);
    into.push(b'\n');
}

/// `line` has no newline.
pub fn decode(instance: &InstanceId, line: &[u8]) -> Option<LogLine> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let at = Timestamp(str::from_utf8(fields.next()?).ok()?.parse().ok()?);
    let stream = match fields.next()? {
        b"o" => Stream::Stdout,
        b"e" => Stream::Stderr,
        _ => return None,
    };
    let text = String::from_utf8_lossy(fields.next()?).into_owned();
    Some(LogLine { at, instance: instance.clone(), stream, text })
}
