//! Deletes folders in two steps: a quick rename that frees the name, and the slow rest.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const EXTENSION: &str = "trash";

#[derive(Debug, Default)]
#[must_use]
pub struct Trash(Vec<PathBuf>);

impl Trash {
    /// Starts with what an earlier attempt left in `folder` under a name with this prefix.
    pub fn left_in(folder: &Path, prefix: &str) -> Self {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        Self(
            named
                .map(|entry| entry.path())
                .filter(|path| path.extension() == Some(EXTENSION.as_ref()))
                .collect(),
        )
    }

    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        let aside = path.with_added_extension(format!("{:016x}.{EXTENSION}", fastrand::u64(..)));
        fs::rename(path, &aside).map(|()| self.0.push(aside)).or_else(unless_gone)
    }

    /// Blocks.
    pub fn empty(self) -> Result<(), String> {
        let mut result = Ok(());
        for path in &self.0 {
            let removed =
                remove_tree(path).map_err(|error| format!("cannot delete {}: {error}", path.display()));
            result = result.and(removed);
        }
        result
    }
}

/// Also removes read-only folders. It follows no symbolic link.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match fs::remove_dir_all(root) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        result => return result.or_else(unless_gone),
    }
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        if folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            folders
                .extend(entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
        }
    }
    fs::remove_dir_all(root).or_else(unless_gone)
}

fn unless_gone(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
