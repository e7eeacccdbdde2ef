//! The manual's pages, read as far as Markdown is used in them.
//!
//! It uses nothing else of the tests, so the command line's own tests can take it with `#[path]`.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    /// From the top of the checkout.
    pub path: PathBuf,
    pub parts: Vec<Part>,
}

pub enum Part {
    /// One line.
    Prose(Place, String),
    /// An HTML comment, without its brackets.
    Comment(Place, String),
    Block(Block),
}

#[derive(Clone)]
pub struct Block {
    /// Of its opening fence.
    pub place: Place,
    pub language: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub page: PathBuf,
    pub line: usize,
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Every file under a folder of the checkout, as a path from its top.
pub fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(checkout().join(&folder)).unwrap().map(Result::unwrap) {
        let path = folder.as_ref().join(entry.file_name());
        if !entry.file_type().unwrap().is_dir() {
            files.push(path);
        } else if entry.file_name() != "target" {
            files.extend(files_under(path));
        }
    }
    files.sort();
    files
}

#[track_caller]
pub fn assert_no_faults(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "the manual has faults:\n\n{}\n", faults.join("\n"));
}

impl Page {
    pub fn all() -> Vec<Self> {
        let paths = ["README.md".into()].into_iter().chain(files_under("docs"));
        paths.filter(|path: &PathBuf| path.extension() == Some("md".as_ref())).map(Self::read).collect()
    }

    pub fn read(path: impl AsRef<Path>) -> Self {
        Self::parse(path.as_ref(), &fs::read_to_string(checkout().join(&path)).unwrap())
    }

    pub fn parse(path: &Path, text: &str) -> Self {
        let mut lines = text.lines().zip(1..);
        let mut parts = Vec::new();
        while let Some((line, number)) = lines.next() {
            let (place, bare) = (Place { page: path.to_owned(), line: number }, line.trim());
            let mut next = || lines.next().unwrap_or_else(|| panic!("{place}: this is never closed")).0;
            if bare.starts_with("```") || bare.starts_with("~~~") {
                let language = bare.trim_start_matches(['`', '~']);
                let fence = &bare[..bare.len() - language.len()];
                let indent = &line[..line.len() - line.trim_start().len()];
                let inner = std::iter::repeat_with(next).take_while(|line| line.trim() != fence);
                let text = inner.flat_map(|line| [line.strip_prefix(indent).unwrap_or(line), "\n"]).collect();
                parts.push(Part::Block(Block { place, language: language.trim().into(), text }));
            } else if let Some(opened) = bare.strip_prefix("<!--") {
                let mut comment = opened.to_owned();
                while !comment.ends_with("-->") {
                    comment.extend(["\n", next().trim_end()]);
                }
                parts.push(Part::Comment(place, comment.trim_end_matches("-->").trim().into()));
            } else {
                parts.push(Part::Prose(place, line.into()));
            }
        }
        Self { path: path.to_owned(), parts }
    }

    pub fn prose(&self) -> impl Iterator<Item = (&Place, &str)> {
        self.parts.iter().filter_map(|part| match part {
            Part::Prose(place, line) => Some((place, &**line)),
            _ => None,
        })
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.parts.iter().filter_map(|part| match part {
            Part::Block(block) => Some(block),
            _ => None,
        })
    }

    /// What stands between backticks in the prose.
    pub fn spans(&self) -> impl Iterator<Item = (&Place, &str)> {
        self.prose()
            .flat_map(|(place, line)| line.split('`').skip(1).step_by(2).map(move |span| (place, span)))
    }
}

impl Block {
    pub fn lines(&self) -> impl Iterator<Item = (Place, &str)> {
        let numbered = self.text.lines().zip(self.place.line + 1..);
        numbered.map(|(text, line)| (Place { page: self.place.page.clone(), line }, text))
    }
}

/// Splits a console's `a$ ls` into its host, which may be empty, and its command.
pub fn prompted(line: &str) -> Option<(&str, &str)> {
    let is_name = |host: &str| host.chars().all(|each| each.is_ascii_alphanumeric() || "-.".contains(each));
    line.split_once("$ ").filter(|(host, _)| is_name(host))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.page.display(), self.line)
    }
}
