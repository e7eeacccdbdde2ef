//! Where the drivers find bundles, configs and secrets.
//!
//! A lone machine reads its manager's blobs. A node of a cluster keeps copies of what its pins name, in a
//! folder that no manager collects, and seals the configs and secrets among them with a key of its own.

mod download;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use docker::images::Chunks;
use futures_util::TryStreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use ipc::DataDir;
use model::container::FileMount;
use model::limits::FILE_BYTES;
use model::{Digest, SlotKey};
use store::{BlobError, Blobs, BodyReader, Vault};
use tokio::task::spawn_blocking;

pub use self::download::Source;
pub(crate) use self::download::{Failure, download};
use crate::driver::{Turns, cannot_provide, create_private};

/// A copy that has just come may be for a launch that is not in any record yet.
const SPARED_FOR: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Supplies {
    /// The archives of bundles. On a lone machine, also the sealed configs and secrets.
    pub(crate) blobs: Blobs,
    vault: Vault,
    fetched: Option<Arc<Fetched>>,
}

struct Fetched {
    source: Arc<dyn Source>,
    /// Configs and secrets, under the digests that launches name.
    files: PathBuf,
    /// The blobs and the key of this machine's manager, which spare it the asking.
    manager: (Blobs, PathBuf),
    turns: Turns<Digest>,
}

impl Supplies {
    /// For a lone machine.
    pub fn at_hand(blobs: Blobs, vault: Vault) -> Self {
        Self { blobs, vault, fetched: None }
    }

    /// For a node of a cluster.
    pub fn fetched(data_dir: &DataDir, source: Arc<dyn Source>) -> io::Result<Self> {
        let blobs = |folder: PathBuf| Blobs::open(&folder).map_err(io::Error::other);
        let files = data_dir.supplies().join("files");
        create_private(&files)?;
        let manager = (blobs(data_dir.blobs())?, data_dir.secrets_key());
        Ok(Self {
            blobs: blobs(data_dir.supplies().join("bundles"))?,
            vault: Vault::open(&data_dir.supplies_key()).map_err(io::Error::other)?,
            fetched: Some(Arc::new(Fetched { source, files, manager, turns: Turns::default() })),
        })
    }

    pub(crate) fn source(&self) -> Option<&dyn Source> {
        self.fetched.as_ref().map(|fetched| &*fetched.source)
    }

    /// The bytes of a config or a secret. It blocks.
    pub(crate) fn read(&self, content: &Digest) -> io::Result<Vec<u8>> {
        let sealed = match &self.fetched {
            Some(fetched) => fs::read(fetched.path(content))?,
            None => self.blobs.get(content).map_err(io::Error::other)?,
        };
        self.vault.unseal(&sealed).map_err(io::Error::other)
    }

    /// Whether `fetch_files` has nothing to do, unless a copy is damaged.
    pub(crate) fn has_files(&self, files: &[FileMount]) -> bool {
        self.fetched
            .as_ref()
            .is_none_or(|fetched| files.iter().all(|file| fetched.path(&file.content).exists()))
    }

    /// It waits for as long as there is no leader. A damaged copy is replaced.
    pub(crate) async fn fetch_files(&self, slot: &SlotKey, files: &[FileMount]) -> Result<(), String> {
        let Some(fetched) = &self.fetched else { return Ok(()) };
        for file in files {
            let fetching = self.fetch_file(fetched, slot, &file.content);
            fetching.await.map_err(|cause| cannot_provide(file, cause))?;
        }
        Ok(())
    }

    async fn fetch_file(
        &self,
        fetched: &Arc<Fetched>,
        slot: &SlotKey,
        content: &Digest,
    ) -> Result<(), String> {
        let _turn = fetched.turns.take(content).await;
        let (supplies, shared, digest) = (self.clone(), fetched.clone(), content.clone());
        let find = move || match supplies.read(&digest) {
            Ok(_) => File::open(shared.path(&digest))?.set_modified(SystemTime::now()).map(|()| true),
            Err(_) => match shared.managers_file(&digest) {
                Some(plain) => shared.keep(&supplies.vault, &digest, &plain).map(|()| true),
                None => Ok(false),
            },
        };
        if blocking(find).await? {
            return Ok(());
        }
        let plain = download(&*fetched.source, slot, &format!("blobs/{content}"), gather).await?;
        let (vault, fetched, digest) = (self.vault.clone(), fetched.clone(), content.clone());
        blocking(move || fetched.keep(&vault, &digest, &plain)).await
    }

    /// Has its archive in `blobs`. It waits for as long as there is no leader.
    pub(crate) async fn fetch_bundle(&self, slot: &SlotKey, bundle: &Digest) -> Result<(), String> {
        let Some(fetched) = &self.fetched else { return Ok(()) };
        let _turn = fetched.turns.take(bundle).await;
        let (blobs, managers, digest) = (self.blobs.clone(), fetched.manager.0.clone(), bundle.clone());
        let find = move || {
            let copy = || blobs.put_from(&digest, managers.verified_file(&digest)?);
            let is_here = matches!(blobs.touch(&digest), Ok(true)) && blobs.verified_file(&digest).is_ok();
            Ok(is_here || copy().is_ok())
        };
        if blocking(find).await? {
            return Ok(());
        }
        let keep = |chunks: Chunks| {
            let (blobs, digest) = (self.blobs.clone(), bundle.clone());
            let reader = BodyReader::new(StreamBody::new(chunks.map_ok(Frame::data)));
            async move {
                match spawn_blocking(move || blobs.put_from(&digest, reader))
                    .await
                    .map_err(Failure::passing)?
                {
                    Err(BlobError::Input(cause)) => Err(Failure::passing(cause)),
                    kept => kept.map_err(Failure::lasting),
                }
            }
        };
        let kept = download(&*fetched.source, slot, &format!("blobs/{bundle}"), keep).await;
        kept.map_err(|cause| format!("cannot fetch the bundle: {cause}"))
    }

    /// Deletes the copies outside `used`. It says whether it has spared any, for having just come.
    pub(crate) fn collect(&self, used: &BTreeSet<Digest>) -> bool {
        self.collect_older(used, SPARED_FOR)
    }

    fn collect_older(&self, used: &BTreeSet<Digest>, spared_for: Duration) -> bool {
        let Some(fetched) = &self.fetched else { return false };
        let mut has_spared = false;
        for folder in [fetched.files.clone(), fetched.files.with_file_name("bundles")] {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_name().to_string_lossy().parse().is_ok_and(|digest| used.contains(&digest)) {
                    continue;
                }
                // A draft that is being written is always young, since a download that stalls is given up.
                let age = entry.metadata().and_then(|found| found.modified()).map(|at| at.elapsed());
                if matches!(age, Ok(Ok(age)) if age < spared_for) {
                    has_spared = true;
                } else if let Err(error) = fs::remove_file(entry.path())
                    && error.kind() != ErrorKind::NotFound
                {
                    tracing::warn!("cannot remove {}: {error}", entry.path().display());
                }
            }
        }
        has_spared
    }
}

impl Fetched {
    fn path(&self, content: &Digest) -> PathBuf {
        self.files.join(content.as_str())
    }

    fn managers_file(&self, content: &Digest) -> Option<Vec<u8>> {
        let (blobs, key) = &self.manager;
        let sealed = blobs.get(content).ok().filter(|_| key.exists())?;
        Vault::open(key).ok()?.unseal(&sealed).ok()
    }

    /// Durable on return.
    fn keep(&self, vault: &Vault, content: &Digest, plain: &[u8]) -> io::Result<()> {
        store::write_durably(&self.path(content), &vault.seal(plain).map_err(io::Error::other)?)
    }
}

async fn gather(mut chunks: Chunks) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await.map_err(Failure::passing)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > FILE_BYTES {
            return Err(Failure::lasting("the leader sent more than a config or secret may have"));
        }
    }
    Ok(bytes)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    match spawn_blocking(work).await {
        Ok(done) => done.map_err(|error| error.to_string()),
        Err(error) if error.is_panic() => Err(error.to_string()),
        // The daemon is stopping, and that is no failure of the instance.
        Err(_) => std::future::pending().await,
    }
}
