//! What a container's private folder holds: the files to mount, and notes for a later daemon.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use model::container::FileMount;
use model::{InstanceId, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::template::stable_id;
use crate::driver::files::{Files, create_private, write_in_place};

const KILL_AT: &str = "kill-at";

/// It has no `Debug`, since the archive holds secrets.
#[derive(Default)]
pub struct Laid {
    /// A file on the host, and its place in the container.
    pub mounts: Vec<(PathBuf, String)>,
    /// The files that we could not give their owner, for the engine to unpack at `/`.
    pub archive: Option<Vec<u8>>,
}

impl Files {
    /// Blocks. Repeating it changes nothing. A file's name comes from the bytes that it starts with.
    pub(super) fn lay(&self, id: &InstanceId, files: &[FileMount]) -> Result<Laid, String> {
        let (mut laid, mut archive) = (Laid::default(), None);
        for file in files {
            let attributes = format!("{:?} {:?} {}", file.uid, file.gid, file.mode);
            let path =
                self.folder(id).join(stable_id(&[&file.target, file.content.as_str(), &attributes], 32));
            let provide = |bytes: &[u8]| {
                create_private(&self.folder(id))?;
                let is_written = write(&path, file, bytes)?;
                if !is_written {
                    pack(archive.get_or_insert_with(|| tar::Builder::new(Vec::new())), file, bytes)?;
                }
                Ok(is_written)
            };
            if path.is_file() || self.with_bytes(file, provide)? {
                laid.mounts.push((path, file.target.clone()));
            }
        }
        laid.archive =
            archive.map(tar::Builder::into_inner).transpose().map_err(|error| error.to_string())?;
        Ok(laid)
    }

    /// Blocks. `source` is what the container has mounted at the file's target. With nothing there the
    /// file was copied in, and its bytes are returned.
    pub(super) fn rewrite(
        &self,
        id: &InstanceId,
        file: &FileMount,
        source: Option<PathBuf>,
    ) -> Result<Option<Vec<u8>>, String> {
        self.with_bytes(file, |bytes| {
            let Some(source) = source else { return Ok(Some(bytes.to_vec())) };
            let path = self.folder(id).join(source.file_name().unwrap_or_default());
            if !path.is_file() {
                return Err(io::Error::other(
                    "the file that its container has mounted is gone from the host",
                ));
            }
            write_in_place(&path, bytes, file.mode).map(|()| None)
        })
    }

    /// Set once the stop signal has been sent, so that a later daemon neither repeats it nor extends the grace.
    pub(super) fn kill_at(&self, id: &InstanceId) -> Option<Timestamp> {
        self.note(id, KILL_AT).map(Timestamp)
    }

    pub(super) fn set_kill_at(&self, id: &InstanceId, at: Timestamp) -> io::Result<()> {
        self.set_note(id, KILL_AT, &at.0)
    }

    pub(super) fn note<T: DeserializeOwned>(&self, id: &InstanceId, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder(id).join(name)).ok()?).ok()
    }

    pub(super) fn set_note(&self, id: &InstanceId, name: &str, note: &impl Serialize) -> io::Result<()> {
        create_private(&self.folder(id))?;
        ipc::replace_file(&self.folder(id).join(name), &serde_json::to_vec(note)?)
    }
}

/// Returns `false`, and leaves no file, if its owner matters and we may not set it.
fn write(path: &Path, file: &FileMount, bytes: &[u8]) -> io::Result<bool> {
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    let mut written = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let owner_matters = file.uid.is_some() || file.gid.is_some() || file.mode & 0o004 == 0;
    if fchown(&written, file.uid.or(Some(0)), file.gid.or(Some(0))).is_err() && owner_matters {
        return fs::remove_file(&draft).map(|()| false);
    }
    written.write_all(bytes)?;
    written.set_permissions(Permissions::from_mode(file.mode))?;
    // A container that was made before a power cut may be started after it.
    written.sync_all()?;
    fs::rename(&draft, path).map(|()| true)
}

pub fn archive_of(file: &FileMount, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    pack(&mut archive, file, bytes)?;
    archive.into_inner()
}

fn pack(archive: &mut tar::Builder<Vec<u8>>, file: &FileMount, bytes: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    header.set_mode(file.mode);
    header.set_uid(file.uid.unwrap_or(0).into());
    header.set_gid(file.gid.unwrap_or(0).into());
    header.set_mtime(Timestamp::now().0 / 1000);
    archive.append_data(&mut header, file.target.trim_start_matches('/'), bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use store::{Blobs, Vault};

    use super::*;

    fn secret(content: model::Digest) -> FileMount {
        let (name, target) = ("key".into(), "/run/secrets/key".into());
        FileMount { name, is_secret: true, target, content, uid: None, gid: None, mode: 0o444 }
    }

    #[test]
    fn a_secret_lies_in_a_private_folder_until_its_instance_goes() {
        let root = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(&root.path().join("blobs")).unwrap();
        let vault = Vault::open(&root.path().join("key")).unwrap();
        let file = secret(blobs.put(&vault.seal(b"hush").unwrap()).unwrap());
        let unsealed = secret(blobs.put(b"hush, but not sealed and long enough to be").unwrap());
        let supplies = crate::Supplies::at_hand(blobs, vault);
        let (files, id) = (Files::new(root.path().join("c"), supplies), "s.web.1.1".parse().unwrap());

        let mounts = files.lay(&id, std::slice::from_ref(&file)).unwrap().mounts;
        assert_eq!(files.lay(&id, &[file]).unwrap().mounts, mounts);
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&mounts[0].0), mode(&root.path().join("c"))), (0o444, 0o700));
        assert_eq!(fs::read(&mounts[0].0).unwrap(), b"hush");
        let error = files.lay(&id, &[unsealed]).err().unwrap();
        assert!(error.starts_with("cannot provide the secret key: ") && !error.contains("hush"), "{error}");

        assert_eq!(files.instances(), std::slice::from_ref(&id));
        files.remove(&id);
        assert_eq!(files.instances(), []);
    }

    #[test]
    fn a_packed_file_has_its_owner_and_mode() {
        let file = FileMount { uid: Some(70), mode: 0o400, ..secret([0; 32].into()) };
        let bytes = archive_of(&file, b"hush").unwrap();
        let mut archive = tar::Archive::new(&bytes[..]);
        let (mut entry, mut text) = (archive.entries().unwrap().next().unwrap().unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        let header = entry.header();
        assert_eq!((header.uid().unwrap(), header.gid().unwrap(), header.mode().unwrap()), (70, 0, 0o400));
        assert_eq!((&*entry.path().unwrap(), &*text), (Path::new("run/secrets/key"), "hush"));
    }
}
