//! Which log lines have been shown. They have no numbers, so a new connection reads from the start and skips.

use std::collections::BTreeMap;

use super::{LogLine, Stream};
use crate::{InstanceId, Timestamp};

/// A container's two streams are stamped apart, so only within one do times never fall.
type Positions = BTreeMap<(InstanceId, Stream), Position>;

/// A place in a log: after so many lines with this time.
#[derive(Clone, Copy, Default)]
struct Position {
    at: Timestamp,
    lines: usize,
}

#[derive(Default)]
pub struct Seen {
    shown: Positions,
    /// What is left to skip, and where a log starts of which nothing was shown.
    skip: Option<(Positions, Timestamp)>,
}

impl Seen {
    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// The logs come again. Of one that has not been shown at all, lines before `since` stay out.
    pub fn start_again(&mut self, since: Timestamp) {
        self.skip = Some((self.shown.clone(), since));
    }

    pub fn is_new(&mut self, line: &LogLine) -> bool {
        let log = || (line.instance.clone(), line.stream);
        if let Some((skip, since)) = &mut self.skip {
            let skip = skip.entry(log()).or_insert(Position { at: *since, lines: 0 });
            if line.at < skip.at {
                return false;
            }
            if line.at == skip.at && skip.lines > 0 {
                skip.lines -= 1;
                return false;
            }
        }
        let shown = self.shown.entry(log()).or_default();
        *shown = Position { at: line.at, lines: if shown.at == line.at { shown.lines + 1 } else { 1 } };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_one_stream_is_not_lost_behind_a_later_one_of_the_other() {
        let line = |at, stream| {
            let instance = "shop.web.1.h2".parse().unwrap();
            LogLine { at: Timestamp(at), instance, stream, text: String::new() }
        };
        let mut seen = Seen::default();
        assert!(seen.is_new(&line(9, Stream::Stdout)));
        seen.start_again(Timestamp(0));
        assert!(seen.is_new(&line(8, Stream::Stderr)));
        assert!(!seen.is_new(&line(9, Stream::Stdout)));
    }
}
