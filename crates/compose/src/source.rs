//! Files as text, and places in them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::Context;
use crate::budget::{FILE_BYTES, FILES, Reported};

pub const STANDARD_INPUT: &str = "-";

pub struct Source {
    /// The path as people see it.
    pub name: String,
    pub folder: PathBuf,
    /// UTF-8, with no byte-order mark and with `\n` line ends.
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Compose,
    /// Likely to hold secrets, so diagnostics never show its lines.
    Env,
}

#[derive(Clone)]
pub struct Span {
    pub source: Arc<Source>,
    start: u32,
    end: u32,
    /// The value made from this text holds a variable's value, so diagnostics must not quote it.
    pub substituted: bool,
}

impl Span {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let start = source.text.floor_char_boundary(range.start);
        let end = source.text.floor_char_boundary(range.end).max(start);
        // Files are far smaller than 4 GiB.
        let [start, end] = [start, end].map(|offset| u32::try_from(offset).unwrap_or(0));
        Self { source: source.clone(), start, end, substituted: source.kind == Kind::Env }
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The text as it stands in the file.
    pub fn written(&self) -> &str {
        &self.source.text[self.range()]
    }

    /// `text`, which was made from this span, in a form that is safe in a diagnostic.
    pub fn quote(&self, text: &str) -> String {
        const LONGEST: usize = 200;
        let text = match (self.source.kind, self.substituted) {
            (Kind::Env, _) => return "this entry".to_owned(),
            (_, true) => self.written().trim().trim_matches(['"', '\'']),
            (_, false) => text,
        };
        let shown = &text[..text.floor_char_boundary(LONGEST)];
        format!("`{shown}{}`", if shown.len() < text.len() { "..." } else { "" })
    }
}

impl Context {
    /// Reads a file. Failures are reported at `named_at`, where another file names this one.
    pub fn read(
        &mut self,
        path: &Path,
        kind: Kind,
        named_at: Option<&Span>,
    ) -> Result<Arc<Source>, Reported> {
        if self.budget.is_spent() {
            return Err(Reported);
        }
        self.budget.files += 1;
        let from_input = path == Path::new(STANDARD_INPUT);
        let name = if from_input { "<stdin>".to_owned() } else { self.shown(path) };
        let text = match self.budget.files > FILES {
            true => {
                Err((format!("the project reads more than {FILES} files"), "split it into several stacks"))
            }
            false => read_bytes(path, from_input).and_then(|bytes| decode(&bytes)),
        };
        let text = text.map_err(|(cause, hint)| {
            match named_at {
                Some(at) => {
                    self.diagnostics.error(at, format!("cannot read {}: {cause}", at.quote(&name)), hint)
                }
                None => self.diagnostics.file_error(&name, format!("cannot read `{name}`: {cause}"), hint),
            }
            Reported
        })?;
        let folder = path.parent().filter(|_| !from_input).unwrap_or(&self.working_dir).to_owned();
        let source = Arc::new(Source { name, folder, text, kind });
        self.charge(0, source.text.len(), named_at.unwrap_or(&Span::new(&source, 0..0)))?;
        Ok(source)
    }

    pub fn shown(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.working_dir).ok().filter(|rest| *rest != Path::new(""));
        relative.unwrap_or(path).display().to_string()
    }
}

/// A cause and a hint.
pub type Unreadable = (String, &'static str);

fn read_bytes(path: &Path, from_input: bool) -> Result<Vec<u8>, Unreadable> {
    // Standard input can be read only once, and one command may load twice.
    static INPUT: OnceLock<Result<Vec<u8>, Unreadable>> = OnceLock::new();
    match from_input {
        true => INPUT.get_or_init(|| read_bounded(io::stdin())).clone(),
        false => read_bounded(File::open(path).map_err(describe)?),
    }
}

fn read_bounded(reader: impl Read) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    reader.take(FILE_BYTES + 1).read_to_end(&mut bytes).map_err(describe)?;
    if bytes.len() as u64 > FILE_BYTES {
        return Err((format!("it is larger than {} MiB", FILE_BYTES >> 20), "split it into several files"));
    }
    Ok(bytes)
}

fn describe(error: io::Error) -> Unreadable {
    match error.kind() {
        io::ErrorKind::NotFound => ("no such file".to_owned(), "check the path, or create the file"),
        io::ErrorKind::IsADirectory => ("it is a folder".to_owned(), "name a file"),
        _ => (error.to_string(), "check the path and its permissions"),
    }
}

pub fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    const HINT: &str = "save the file as UTF-8";
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| ("it is not valid UTF-16".to_owned(), HINT))
    };
    let line_at = |before: &[u8]| 1 + before.iter().filter(|byte| **byte == b'\n').count();
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return Err(("it is UTF-32".to_owned(), HINT)),
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, 0, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = line_at(&bytes[..error.utf8_error().valid_up_to()]);
            (format!("line {line} is not valid UTF-8"), HINT)
        })?,
    };
    // The YAML scanner would take a NUL for the end of the file, and lose the rest.
    if let Some(offset) = text.find('\0') {
        return Err((format!("line {} holds a NUL byte", line_at(&text.as_bytes()[..offset])), HINT));
    }
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n"))
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn in_memory(text: &str, kind: Kind) -> Arc<Source> {
    Arc::new(Source { name: "test".to_owned(), folder: PathBuf::from("/"), text: text.to_owned(), kind })
}
