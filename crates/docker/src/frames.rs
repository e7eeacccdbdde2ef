//! The engine's framing of a container's output.

use model::Timestamp;
use model::api::Stream;

const HEADER_BYTES: usize = 8;
/// The engine cuts a longer line, and stamps each part.
const TEXT_BYTES: usize = 16 << 10;
/// `2006-01-02T15:04:05.000000000Z` and a space.
const STAMP_BYTES: usize = 31;
/// Bounds what a frame that claims to be huge can make us hold.
const FRAME_BYTES: usize = 1 << 20;

/// Output without a terminal: each frame has a header with its stream and its length.
#[derive(Default)]
pub struct Frames {
    unread: Vec<u8>,
    taken: usize,
    /// The stream of a frame that has been returned in part, and how much is left of it.
    open: Option<(u8, usize)>,
}

impl Frames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.drain(..std::mem::take(&mut self.taken));
        self.unread.extend_from_slice(bytes);
    }

    pub fn take(&mut self) -> Option<(Stream, &[u8])> {
        loop {
            if self.open.is_none() {
                let &[kind, _, _, _, a, b, c, d] = self.unread[self.taken..].first_chunk()?;
                self.open = Some((kind, u32::from_be_bytes([a, b, c, d]) as usize));
                self.taken += HEADER_BYTES;
            }
            let (kind, left) = self.open?;
            let (start, length) = (self.taken, left.min(FRAME_BYTES));
            if self.unread.len() - start < length {
                return None;
            }
            (self.taken, self.open) = (start + length, (left > length).then_some((kind, left - length)));
            match kind {
                1 => return Some((Stream::Stdout, &self.unread[start..self.taken])),
                2 => return Some((Stream::Stderr, &self.unread[start..self.taken])),
                // The engine's own complaints are not the container's output.
                _ => {}
            }
        }
    }

    /// Output with a terminal has no frames, and one stream.
    fn take_raw(&mut self, is_last: bool) -> Option<(Stream, &[u8])> {
        let (rest, longest) = (&self.unread[self.taken..], STAMP_BYTES + TEXT_BYTES);
        let length = match rest.iter().take(longest).position(|&byte| byte == b'\n') {
            Some(end) => end + 1,
            None if rest.len() >= longest || (is_last && !rest.is_empty()) => rest.len().min(longest),
            None => return None,
        };
        self.taken += length;
        Some((Stream::Stdout, &rest[..length]))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// As exact as the engine has it, so that reading can go on from there.
    pub nanoseconds: i128,
    pub stream: Stream,
    pub text: String,
}

impl Line {
    pub fn at(&self) -> Timestamp {
        Timestamp(u64::try_from(self.nanoseconds / 1_000_000).unwrap_or(0))
    }
}

/// A log that was asked for with timestamps.
pub struct Lines {
    frames: Frames,
    has_terminal: bool,
    nanoseconds: i128,
}

impl Lines {
    pub fn new(has_terminal: bool) -> Self {
        Self { frames: Frames::default(), has_terminal, nanoseconds: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.frames.push(bytes);
    }

    /// `is_last` says that no more will be pushed.
    pub fn next(&mut self, is_last: bool) -> Option<Line> {
        let (stream, bytes) =
            if self.has_terminal { self.frames.take_raw(is_last) } else { self.frames.take() }?;
        let whole = String::from_utf8_lossy(bytes);
        let stamped = whole
            .split_once(' ')
            .and_then(|(stamp, text)| Some((stamp.parse::<jiff::Timestamp>().ok()?.as_nanosecond(), text)));
        let (nanoseconds, text) = stamped.unwrap_or((self.nanoseconds, &whole));
        self.nanoseconds = nanoseconds;
        let text = text.strip_suffix('\n').map_or(text, |text| text.strip_suffix('\r').unwrap_or(text));
        Some(Line { nanoseconds, stream, text: text.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: &str = "1970-01-01T00:00:01.000000002Z ";

    fn frame(kind: u8, text: &str) -> Vec<u8> {
        let payload = format!("{STAMP}{text}");
        [&[kind, 0, 0, 0], &(payload.len() as u32).to_be_bytes(), payload.as_bytes()].concat()
    }

    fn read(has_terminal: bool, bytes: &[u8], chunk_bytes: usize) -> Vec<(Stream, String)> {
        let (mut lines, mut read) = (Lines::new(has_terminal), Vec::new());
        for chunk in bytes.chunks(chunk_bytes) {
            lines.push(chunk);
            read.extend(std::iter::from_fn(|| lines.next(false)));
        }
        read.extend(std::iter::from_fn(|| lines.next(true)));
        assert!(read.iter().all(|line| line.nanoseconds == 1_000_000_002 && line.at() == Timestamp(1000)));
        read.into_iter().map(|line| (line.stream, line.text)).collect()
    }

    #[test]
    fn frames_give_the_same_lines_however_they_arrive() {
        let bytes = [frame(1, "é one\n"), frame(3, "engine\n"), frame(2, "\n"), frame(1, "last")].concat();
        let expected = [(Stream::Stdout, "é one"), (Stream::Stderr, ""), (Stream::Stdout, "last")];
        for chunk_bytes in [1, 7, 4096] {
            assert_eq!(
                read(false, &bytes, chunk_bytes),
                expected.map(|(stream, text)| (stream, text.into()))
            );
        }
    }

    #[test]
    fn a_terminal_has_plain_lines_and_long_ones_are_cut_where_the_engine_cut_them() {
        let long = "x".repeat(TEXT_BYTES);
        let bytes = format!("{STAMP}one\r\n{STAMP}{long}{STAMP}rest\r\n{STAMP}$ ");
        for chunk_bytes in [100, 1 << 20] {
            let texts: Vec<_> =
                read(true, bytes.as_bytes(), chunk_bytes).into_iter().map(|line| line.1).collect();
            assert_eq!(texts, ["one", &long, "rest", "$ "]);
        }
    }

    #[test]
    fn a_frame_that_claims_to_be_huge_is_not_held_whole() {
        let mut frames = Frames::default();
        frames.push(&[1, 0, 0, 0, 255, 255, 255, 255]);
        frames.push(&vec![b'x'; FRAME_BYTES + 5]);
        assert_eq!(frames.take().map(|(_, bytes)| bytes.len()), Some(FRAME_BYTES));
        assert_eq!(frames.take(), None);
    }
}
