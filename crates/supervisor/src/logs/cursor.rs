//! A place in one instance's log. It holds no file open, so thousands can be merged.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ipc::DataDir;
use model::InstanceId;
use model::api::LogLine;

use super::format::{self, HEADER_BYTES, LINE_BYTES, Paths};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    serial: u64,
    offset: u64,
}

struct Part {
    file: File,
    end: Position,
}

pub struct Cursor {
    instance: InstanceId,
    paths: Paths,
    /// Where the next read starts.
    next: Position,
    /// Reading stops here, or a chatty instance would never let it end.
    end: Position,
    /// Whole lines, of which `taken` bytes have been returned.
    buffer: Vec<u8>,
    taken: usize,
}

impl Cursor {
    pub fn new(data_dir: &DataDir, instance: InstanceId) -> Self {
        let (paths, start) = (Paths::new(data_dir, &instance), Position::default());
        Self { instance, paths, next: start, end: start, buffer: Vec::new(), taken: 0 }
    }

    /// Takes in what has been written by now, or only the last `tail` lines of that.
    pub fn catch_up(&mut self, tail: Option<usize>) {
        let parts = self.parts();
        self.end = parts.last().map_or(self.end, |part| part.end);
        if let Some(start) = tail.and_then(|lines| start_of_last(&parts, lines)) {
            self.next = start;
        }
    }

    pub fn next_line(&mut self, read_bytes: usize) -> Option<LogLine> {
        loop {
            let rest = &self.buffer[self.taken..];
            let Some(length) = rest.iter().position(|&byte| byte == b'\n') else {
                (self.buffer, self.taken) = (Vec::new(), 0);
                self.buffer = self.read_lines(read_bytes)?;
                continue;
            };
            self.taken += length + 1;
            if let Some(line) = format::decode(&self.instance, &rest[..length]) {
                return Some(line);
            }
        }
    }

    fn read_lines(&mut self, read_bytes: usize) -> Option<Vec<u8>> {
        if self.next >= self.end {
            return None;
        }
        for part in self.parts() {
            let end = part.end.min(self.end);
            self.next =
                self.next.max(Position { serial: part.end.serial.min(end.serial), offset: HEADER_BYTES });
            if self.next.serial != part.end.serial || self.next >= end {
                continue;
            }
            let left = usize::try_from(end.offset - self.next.offset).unwrap_or(usize::MAX);
            for size in [read_bytes, LINE_BYTES] {
                let mut bytes = vec![0; size.min(left)];
                let count = part.file.read_at(&mut bytes, self.next.offset).ok()?;
                let whole = bytes[..count].iter().rposition(|&byte| byte == b'\n').map(|last| last + 1);
                // A stretch too long to be a line is damage, and is passed over.
                if let Some(length) = whole.or((count >= LINE_BYTES).then_some(count)) {
                    bytes.truncate(length);
                    self.next.offset += length as u64;
                    return Some(bytes);
                }
            }
        }
        None
    }

    /// Oldest first. The current file is opened first, so a rotation meanwhile hides nothing.
    fn parts(&self) -> Vec<Part> {
        let open = |path| {
            let file = File::open(path).ok()?;
            let end = Position { serial: format::serial_of(&file)?, offset: file.metadata().ok()?.len() };
            Some(Part { file, end })
        };
        let mut parts: Vec<Part> =
            [&self.paths.current, &self.paths.previous].into_iter().filter_map(open).collect();
        parts.sort_by_key(|part| (part.end.serial, std::cmp::Reverse(part.end.offset)));
        parts.dedup_by_key(|part| part.end.serial);
        parts
    }
}

/// Where the last `lines` lines start, or `None` if there are no more than that.
fn start_of_last(parts: &[Part], mut lines: usize) -> Option<Position> {
    let mut block = [0; 8 << 10];
    for part in parts.iter().rev() {
        let mut end = part.end.offset;
        while end > HEADER_BYTES {
            let start = end.saturating_sub(block.len() as u64).max(HEADER_BYTES);
            let block = &mut block[..(end - start) as usize];
            part.file.read_exact_at(block, start).ok()?;
            for (index, _) in block.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n') {
                if lines == 0 {
                    return Some(Position { serial: part.end.serial, offset: start + index as u64 + 1 });
                }
                lines -= 1;
            }
            end = start;
        }
    }
    None
}
