//! Each instance's private folder: its configs and secrets in the clear, and when it is to be killed.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use model::container::FileMount;
use model::{InstanceId, Timestamp};
use store::{Blobs, Vault};

use super::template::stable_id;

const KILL_AT: &str = "kill-at";

#[derive(Clone)]
pub struct Files {
    root: PathBuf,
    blobs: Blobs,
    vault: Vault,
}

/// It has no `Debug`, since the archive holds secrets.
#[derive(Default)]
pub struct Laid {
    /// A file on the host, and its place in the container.
    pub mounts: Vec<(PathBuf, String)>,
    /// The files that we could not give their owner, for the engine to unpack at `/`.
    pub archive: Option<Vec<u8>>,
}

impl Files {
    pub fn new(root: PathBuf, blobs: Blobs, vault: Vault) -> Self {
        Self { root, blobs, vault }
    }

    /// Blocks. Repeating it changes nothing.
    pub fn lay(&self, id: &InstanceId, files: &[FileMount]) -> Result<Laid, String> {
        let (mut laid, mut archive) = (Laid::default(), None);
        for file in files {
            let kind = if file.is_secret { "secret" } else { "config" };
            let failed = |cause: &dyn ToString| {
                format!("cannot provide the {kind} {}: {}", file.name, cause.to_string())
            };
            let attributes = format!("{:?} {:?} {}", file.uid, file.gid, file.mode);
            let path =
                self.folder(id).join(stable_id(&[&file.target, file.content.as_str(), &attributes], 32));
            if !path.is_file() {
                let sealed = self.blobs.get(&file.content).map_err(|error| failed(&error))?;
                let bytes = self.vault.unseal(&sealed).map_err(|error| failed(&error))?;
                self.create_folder(id).map_err(|error| failed(&error))?;
                if !write(&path, file, &bytes).map_err(|error| failed(&error))? {
                    let archive = archive.get_or_insert_with(|| tar::Builder::new(Vec::new()));
                    pack(archive, file, &bytes).map_err(|error| failed(&error))?;
                    continue;
                }
            }
            laid.mounts.push((path, file.target.clone()));
        }
        laid.archive =
            archive.map(tar::Builder::into_inner).transpose().map_err(|error| error.to_string())?;
        Ok(laid)
    }

    /// Set once the stop signal has been sent, so that a later daemon neither repeats it nor extends the grace.
    pub fn kill_at(&self, id: &InstanceId) -> Option<Timestamp> {
        fs::read_to_string(self.folder(id).join(KILL_AT)).ok()?.parse().ok().map(Timestamp)
    }

    pub fn set_kill_at(&self, id: &InstanceId, at: Timestamp) -> io::Result<()> {
        self.create_folder(id)?;
        ipc::replace_file(&self.folder(id).join(KILL_AT), at.0.to_string().as_bytes())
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

    fn folder(&self, id: &InstanceId) -> PathBuf {
        self.root.join(id.to_string())
    }

    fn create_folder(&self, id: &InstanceId) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder(id))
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
        let (files, id) = (Files::new(root.path().join("c"), blobs, vault), "s.web.1.1".parse().unwrap());

        let mounts = files.lay(&id, std::slice::from_ref(&file)).unwrap().mounts;
        assert_eq!(files.lay(&id, &[file]).unwrap().mounts, mounts);
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&mounts[0].0), mode(&files.root)), (0o444, 0o700));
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
        let mut archive = tar::Builder::new(Vec::new());
        pack(&mut archive, &file, b"hush").unwrap();
        let bytes = archive.into_inner().unwrap();
        let mut archive = tar::Archive::new(&bytes[..]);
        let (mut entry, mut text) = (archive.entries().unwrap().next().unwrap().unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        let header = entry.header();
        assert_eq!((header.uid().unwrap(), header.gid().unwrap(), header.mode().unwrap()), (70, 0, 0o400));
        assert_eq!((&*entry.path().unwrap(), &*text), (Path::new("run/secrets/key"), "hush"));
    }
}
