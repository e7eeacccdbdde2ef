//! Linux processes: starting them, telling them apart, and finding their descendants.

pub mod child;
pub mod pidfd;
pub mod procfs;
pub mod tree;

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub fn is_same_file(a: impl AsRef<Path>, b: impl AsRef<Path>) -> bool {
    let key = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    key(a.as_ref()).is_some_and(|a| Some(a) == key(b.as_ref()))
}

/// An error as part of a sentence: "permission denied".
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_lowercase(),
        None => text,
    }
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
