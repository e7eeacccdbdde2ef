//! Cuts an instance's output into lines and appends them to its log.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use ipc::DataDir;
use model::api::Stream;
use model::{InstanceId, Timestamp};

use super::format::{self, FILE_BYTES, HEADER_BYTES, Paths, TEXT_BYTES};

/// Never fails: lines that the disk refuses are dropped, so that the workload is not held up.
pub struct Writer {
    paths: Paths,
    /// Opened with the first line, and kept with its length.
    file: Option<(File, u64)>,
    serial: u64,
    is_dropping: bool,
}

impl Writer {
    pub fn new(data_dir: &DataDir, instance: &InstanceId) -> Self {
        Self { paths: Paths::new(data_dir, instance), file: None, serial: 0, is_dropping: false }
    }

    /// Writes the lines that `bytes` completes, and leaves the start of the next in `unfinished`.
    pub fn write(&mut self, stream: Stream, unfinished: &mut Vec<u8>, bytes: &[u8]) {
        let (now, mut lines) = (Timestamp::now(), Vec::new());
        let joined = [unfinished, bytes].concat();
        let mut rest = joined.as_slice();
        while let Some((text, after)) = next_line(rest) {
            format::encode(&mut lines, now, stream, text);
            rest = after;
        }
        *unfinished = rest.to_vec();
        if lines.is_empty() {
            return;
        }
        let result = self.append(&lines);
        if let (Err(error), false) = (&result, self.is_dropping) {
            tracing::warn!("dropping lines of {}: {error}", self.paths.current.display());
        }
        self.is_dropping = result.is_err();
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let added = lines.len() as u64;
        let (mut file, mut length) = self.file.take().map_or_else(|| self.open(), Ok)?;
        if length > HEADER_BYTES && length + added > FILE_BYTES {
            fs::rename(&self.paths.current, &self.paths.previous)?;
            (file, length) = self.open()?;
        }
        // Half a line would spoil the next one too.
        file.write_all(lines).inspect_err(|_| drop(file.set_len(length)))?;
        self.file = Some((file, length + added));
        Ok(())
    }

    fn open(&mut self) -> io::Result<(File, u64)> {
        let mut options = OpenOptions::new();
        let mut file = options.read(true).append(true).create(true).mode(0o600).open(&self.paths.current)?;
        if let Some(serial) = format::serial_of(&file) {
            self.serial = serial;
        } else {
            self.serial = format::new_serial().max(self.serial.saturating_add(1));
            // Even for an empty file, this has ext4 write it out when it is closed.
            if file.metadata()?.len() > 0 {
                file.set_len(0)?;
            }
            file.write_all(format::header(self.serial).as_bytes())?;
        }
        let length = file.metadata()?.len();
        Ok((file, length))
    }
}

/// The first line and what follows it. An overlong line is cut between two characters.
fn next_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(end) = bytes.iter().take(TEXT_BYTES + 1).position(|&byte| byte == b'\n') {
        let text = &bytes[..end];
        return Some((text.strip_suffix(b"\r").unwrap_or(text), &bytes[end + 1..]));
    }
    if bytes.len() <= TEXT_BYTES {
        return None;
    }
    let starts_character = |&index: &usize| bytes[index] & 0b1100_0000 != 0b1000_0000;
    Some(bytes.split_at((TEXT_BYTES - 3..=TEXT_BYTES).rfind(starts_character).unwrap_or(TEXT_BYTES)))
}
