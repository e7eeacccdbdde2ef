//! Reads checked values as the model's types, refusing those that are out of range.

use std::ops::RangeInclusive;

use model::Millis;

use crate::diagnostics::suggest;
use crate::schema::LARGEST_COUNT;
use crate::tree::Node;
use crate::{Diagnostics, units};

const LONGEST_DAYS: u64 = 365;

/// A node, usually a service, and where to report what is wrong under it. Every method gives `None` for a
/// value that is absent or refused.
pub struct Reader<'a> {
    pub node: &'a Node,
    pub diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    pub fn refuse<T>(&mut self, node: &Node, message: impl AsRef<str>, hint: impl AsRef<str>) -> Option<T> {
        self.diagnostics.error(node.place(), message, hint);
        None
    }

    pub fn count(&mut self, path: &str, least: u32) -> Option<u32> {
        self.within(path, least..=LARGEST_COUNT)
    }

    pub fn within(&mut self, path: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let node = self.node.at(path)?;
        let number = u32::try_from(node.int().filter(|number| *number >= 0)?).ok();
        number.filter(|number| range.contains(number)).or_else(|| {
            let hint = format!("use a number from {} to {}", range.start(), range.end());
            self.refuse(node, format!("`{}` cannot be {}", last_key(path), node.quoted()), hint)
        })
    }

    /// Rounded up, so that only zero is zero.
    pub fn duration(&mut self, path: &str) -> Option<Millis> {
        let node = self.node.at(path)?;
        let nanoseconds = u64::try_from(units::parse_duration(node.text()?)?).ok();
        let duration = nanoseconds.map(|nanoseconds| Millis(nanoseconds.div_ceil(1_000_000)));
        duration.filter(|duration| *duration <= Millis::seconds(LONGEST_DAYS * 86_400)).or_else(|| {
            let hint = format!("use a duration from `0s` to {LONGEST_DAYS} days");
            self.refuse(node, format!("`{}` cannot be {}", last_key(path), node.quoted()), hint)
        })
    }

    /// A deadline or a timeout.
    pub fn time_limit(&mut self, path: &str) -> Option<Millis> {
        match self.duration(path)? {
            Millis::ZERO => {
                let kind = if path.ends_with("timeout") { "timeout" } else { "deadline" };
                let message = format!("a {kind} of zero can never be met");
                self.refuse(self.node.at(path)?, message, "raise it, or remove it")
            }
            duration => Some(duration),
        }
    }

    pub fn choice<T: Copy>(&mut self, path: &str, choices: &[(&str, T)]) -> Option<T> {
        let node = self.node.at(path)?;
        let text = node.text().filter(|text| !text.is_empty())?;
        choices.iter().find(|(word, _)| *word == text).map(|(_, meaning)| *meaning).or_else(|| {
            let hint = suggest(text, choices.iter().map(|(word, _)| *word), "");
            self.refuse(node, format!("`{}` cannot be {}", last_key(path), node.quoted()), hint)
        })
    }

    /// The words of a command line. The kernel ends a word at a NUL, so one would cut it short.
    pub fn words(&mut self, nodes: &[Node]) -> Vec<String> {
        for node in nodes {
            self.fits_exec(node, node.text().unwrap_or_default(), "this command");
        }
        nodes.iter().filter_map(Node::text).map(str::to_owned).collect()
    }

    /// Checks one argument or one `NAME=value`.
    pub fn fits_exec(&mut self, node: &Node, text: &str, subject: &str) {
        // Linux's MAX_ARG_STRLEN, which counts the final NUL.
        const LONGEST_BYTES: usize = 128 << 10;
        if text.contains('\0') {
            let hint = "remove it, or encode the value, for example as base64";
            self.diagnostics.error(
                node.place(),
                format!("{subject} holds a NUL byte, which no program can be given"),
                hint,
            );
        } else if text.len() >= LONGEST_BYTES {
            let message = format!(
                "{subject} is longer than the {} KiB that Linux passes to a program",
                LONGEST_BYTES >> 10
            );
            self.diagnostics.error(node.place(), message, "put the data in a file");
        }
    }
}

fn last_key(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
