//! A private folder for each instance and each run of a hook, where its configs and secrets lie in the clear.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use model::InstanceId;
use model::container::FileMount;

use crate::Supplies;

#[derive(Clone)]
pub struct Files {
    root: PathBuf,
    pub supplies: Supplies,
}

impl Files {
    pub fn new(root: PathBuf, supplies: Supplies) -> Self {
        Self { root, supplies }
    }

    /// With the same contents to draw on.
    pub fn under(&self, root: PathBuf) -> Self {
        Self { root, ..self.clone() }
    }

    /// Blocks. The error names the file, and never shows its bytes.
    pub fn with_bytes<T>(
        &self,
        file: &FileMount,
        provide: impl FnOnce(&[u8]) -> io::Result<T>,
    ) -> Result<T, String> {
        let bytes = self.supplies.read(&file.content).map_err(|error| cannot_provide(file, error))?;
        provide(&bytes).map_err(|error| cannot_provide(file, error))
    }

    pub fn folder(&self, id: &InstanceId) -> PathBuf {
        self.root.join(id.to_string())
    }

    pub fn remove(&self, id: &InstanceId) {
        match fs::remove_dir_all(self.folder(id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!("cannot remove the files of {id}: {error}");
            }
            _ => {}
        }
    }

    pub fn instances(&self) -> Vec<InstanceId> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }
}

pub fn cannot_provide(file: &FileMount, cause: impl std::fmt::Display) -> String {
    format!("cannot provide the {} {}: {cause}", if file.is_secret { "secret" } else { "config" }, file.name)
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes the file or changes it in place, since a mount and an open descriptor hold on to the inode.
/// Repeating it mends whatever a crash has left, and does not touch a file that is right.
pub fn write_in_place(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let has_mode = path.metadata().is_ok_and(|found| found.permissions().mode() & 0o7777 == mode);
    if has_mode && fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    let file = match open() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            fs::set_permissions(path, Permissions::from_mode(mode | 0o200))?;
            open()
        }
        opened => opened,
    }?;
    // It is cut afterwards, so that a reader never finds it empty.
    let written = file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64));
    written.and(file.set_permissions(Permissions::from_mode(mode)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_read_only_file_keeps_its_inode_and_is_mended_after_half_a_write() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("site.conf");
        let seen = || {
            let found = path.metadata().unwrap();
            (fs::read_to_string(&path).unwrap(), found.ino(), found.mode() & 0o7777)
        };
        write_in_place(&path, b"the long first text", 0o444).unwrap();
        let inode = seen().1;
        write_in_place(&path, b"short", 0o444).unwrap();
        assert_eq!(seen(), ("short".into(), inode, 0o444));

        for left_by_a_crash in ["nexrt", "next"] {
            fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
            fs::write(&path, left_by_a_crash).unwrap();
            write_in_place(&path, b"next", 0o444).unwrap();
            assert_eq!(seen(), ("next".into(), inode, 0o444));
        }
    }
}
