//! The last version that was acknowledged, kept beside the store while it is open.
//!
//! SQLite takes a damaged or missing write-ahead log for a commit that never finished, and silently
//! goes back to the last good one. The mark shows that up. It is written after the commit and never
//! synced, so it may lag, which only weakens the check, but it cannot run ahead.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Version;

pub struct Mark {
    path: PathBuf,
    file: Option<File>,
}

impl Mark {
    pub fn beside(store: &Path) -> Self {
        Self { path: sibling(store, "-mark"), file: None }
    }

    pub fn read(&self) -> Option<Version> {
        let bytes = fs::read(&self.path).ok()?;
        let (version, inverse) = bytes.split_first_chunk::<8>()?;
        let version = u64::from_le_bytes(*version);
        (inverse == (!version).to_le_bytes()).then_some(Version(version))
    }

    pub fn write(&mut self, version: Version) {
        if self.file.is_none() {
            self.file =
                File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path).ok();
        }
        if let Some(file) = &self.file {
            let _ = file.write_all_at(&[version.0.to_le_bytes(), (!version.0).to_le_bytes()].concat(), 0);
        }
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn sibling(store: &Path, suffix: &str) -> PathBuf {
    let mut path = store.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
