//! The configs and secrets of a process: a folder for each kind, which a variable names.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ipc::DataDir;
use model::InstanceId;
use model::container::FileMount;

use super::trash::remove_tree;
use crate::driver::files::{Files, create_private, write_in_place};
use crate::driver::turns::Turns;

#[derive(Clone)]
pub struct ProcessFiles {
    files: Files,
    /// Writing goes on when its caller is dropped, and must not overtake what follows.
    turns: Arc<Turns>,
}

impl ProcessFiles {
    /// Removes those of earlier boots, whose processes are gone whatever the records say.
    pub fn open(data_dir: &DataDir, contents: &Files) -> Self {
        let all = data_dir.run().join("files");
        let of_boot = |boot: &str| Self { files: contents.under(all.join(boot)), turns: Arc::default() };
        let Ok(boot) = ipc::boot_id() else { return of_boot("unknown") };
        let boots = std::fs::read_dir(&all).into_iter().flatten().flatten();
        for earlier in boots.filter(|entry| entry.file_name() != *boot).map(|entry| entry.path()) {
            if let Err(error) = remove_tree(&earlier) {
                tracing::warn!("cannot remove {}: {error}", earlier.display());
            }
        }
        of_boot(&boot)
    }

    pub fn variables(&self, id: &InstanceId, files: &[FileMount]) -> BTreeMap<String, String> {
        let variable = |file: &FileMount| {
            let name = if file.is_secret { "ROLLWRIGHT_SECRETS_DIR" } else { "ROLLWRIGHT_CONFIGS_DIR" };
            (name.to_owned(), self.folder(id, file).to_string_lossy().into_owned())
        };
        files.iter().map(variable).collect()
    }

    /// Makes the files, or changes them in place.
    pub async fn lay(&self, id: &InstanceId, files: &[FileMount]) -> Result<(), String> {
        if files.is_empty() {
            return Ok(());
        }
        let turn = self.turns.take(id).await;
        let (this, id, files) = (self.clone(), id.clone(), files.to_vec());
        let lay = move || {
            let _turn = turn;
            files
                .iter()
                .try_for_each(|file| this.files.with_bytes(file, |bytes| this.write(&id, file, bytes)))
        };
        tokio::task::spawn_blocking(lay).await.unwrap_or_else(|error| Err(error.to_string()))
    }

    pub async fn remove(&self, id: &InstanceId) {
        let _turn = self.turns.take(id).await;
        self.files.remove(id);
    }

    fn write(&self, id: &InstanceId, file: &FileMount, bytes: &[u8]) -> io::Result<()> {
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(&file.target).components().all(stays_inside) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "its target leads out of its folder"));
        }
        let path = self.folder(id, file).join(&file.target);
        path.parent().map(create_private).transpose()?;
        write_in_place(&path, bytes, file.mode)
    }

    fn folder(&self, id: &InstanceId, file: &FileMount) -> PathBuf {
        self.files.folder(id).join(if file.is_secret { "secrets" } else { "configs" })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use store::{Blobs, Vault};

    use super::*;

    #[tokio::test]
    async fn files_are_private_change_in_place_and_go_with_their_instance_or_their_boot() {
        let root = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(root.path()).unwrap();
        let blobs = Blobs::open(&data_dir.blobs()).unwrap();
        let vault = Vault::open(&root.path().join("key")).unwrap();
        let secret = |target: &str, text: &str| FileMount {
            name: "key".into(),
            is_secret: true,
            target: target.into(),
            content: blobs.put(&vault.seal(text.as_bytes()).unwrap()).unwrap(),
            uid: None,
            gid: None,
            mode: 0o400,
        };
        let earlier = data_dir.run().join("files/another-boot");
        fs::create_dir_all(earlier.join("s.web.1.1")).unwrap();
        let supplies = crate::Supplies::at_hand(blobs.clone(), vault.clone());
        let files = ProcessFiles::open(&data_dir, &Files::new(PathBuf::new(), supplies));
        assert!(!earlier.exists());

        let (id, first) = ("s.web.1.2".parse().unwrap(), [secret("tls/key", "the first")]);
        files.lay(&id, &first).await.unwrap();
        let variables = files.variables(&id, &first);
        assert_eq!(Vec::from_iter(variables.keys()), ["ROLLWRIGHT_SECRETS_DIR"]);
        let folder = Path::new(&variables["ROLLWRIGHT_SECRETS_DIR"]);
        let path = folder.join("tls/key");
        let before = path.metadata().unwrap();
        assert_eq!((folder.metadata().unwrap().mode() & 0o777, before.mode() & 0o777), (0o700, 0o400));

        files.lay(&id, &[secret("tls/key", "next")]).await.unwrap();
        assert_eq!(
            (&*fs::read(&path).unwrap(), path.metadata().unwrap().ino()),
            (&b"next"[..], before.ino())
        );
        for target in ["../../out", root.path().join("out").to_str().unwrap()] {
            let error = files.lay(&id, &[secret(target, "x")]).await.unwrap_err();
            assert_eq!(error, "cannot provide the secret key: its target leads out of its folder");
        }
        files.remove(&id).await;
        assert!(!folder.parent().unwrap().exists());
    }
}
