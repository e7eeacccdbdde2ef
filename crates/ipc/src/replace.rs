//! Replaces a file in one step, without touching the disk.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};

/// A reader, or a crash of ours, sees the old content or the new, whole.
/// It does not wait for the disk: use it only for what a reboot makes worthless.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    // What a crash has left here may be the old file, which a reader still has open.
    let _ = fs::remove_file(&draft);
    let replaced = fs::write(&draft, content).and_then(|()| put_in_place(&draft, path));
    let _ = fs::remove_file(&draft);
    replaced
}

/// A rename over a file has ext4 and Btrfs write the new one out at once. An exchange does not.
fn put_in_place(draft: &Path, path: &Path) -> io::Result<()> {
    if path.is_file() && renameat_with(CWD, draft, CWD, path, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_reader_keeps_what_it_has_opened_and_no_draft_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("routes.json");
        replace_file(&path, b"first").unwrap();
        let reader = File::open(&path).unwrap();
        // As after a crash between the exchange and the removal.
        fs::hard_link(&path, folder.path().join("routes.json.new")).unwrap();
        replace_file(&path, b"second").unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "first");
        assert_eq!(fs::read(&path).unwrap(), b"second");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_in_its_place_is_an_error_and_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("routes.json");
        fs::create_dir(&path).unwrap();
        assert_eq!(replace_file(&path, b"new").unwrap_err().kind(), io::ErrorKind::IsADirectory);
        assert!(path.is_dir());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
