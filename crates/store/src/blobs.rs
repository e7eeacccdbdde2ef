//! A folder of immutable files, each named by its SHA-256. With a bucket behind it, it is only a cache.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use model::Digest;
use sha2::{Digest as _, Sha256};

use crate::s3::Remote;

const DRAFT: &str = "draft-";
pub(crate) const FETCHES_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("the blob {path} is missing")]
    Missing { path: PathBuf },
    #[error("the blob {path} is damaged")]
    Damaged { path: PathBuf },
    #[error("the content has the digest {found}, not {expected}")]
    Mismatch { expected: Digest, found: Digest },
    #[error("cannot write {path}: the disk is full; free some space and try again")]
    Full { path: PathBuf },
    #[error("cannot read the content to store: {0}")]
    Input(io::Error),
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot use the bucket {url}: {cause}")]
    Bucket { url: String, cause: String },
}

/// Every call blocks.
#[derive(Clone, Debug)]
pub struct Blobs {
    folder: PathBuf,
    /// Keeps `collect` from deleting a blob that was used after it looked at its age.
    ages: Arc<Mutex<()>>,
    remote: Option<Arc<Remote>>,
}

impl Blobs {
    pub fn open(folder: &Path) -> Result<Self, BlobError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        Ok(Self { folder: folder.into(), ages: Arc::default(), remote: None })
    }

    pub(crate) fn backed_by(&self, remote: Remote) -> Self {
        Self { remote: Some(Arc::new(remote)), ..self.clone() }
    }

    /// The name that these bytes have as a blob.
    pub fn digest(bytes: &[u8]) -> Digest {
        finish(Sha256::new_with_prefix(bytes))
    }

    /// Durable on return. Content that is already there intact needs no room.
    pub fn put(&self, bytes: &[u8]) -> Result<Digest, BlobError> {
        let digest = Self::digest(bytes);
        if self.touch_file(&digest)? && self.verify(&digest).is_ok() {
            // Whoever wrote it may have died before this step.
            self.sync_folder()?;
        } else {
            self.write(Some(&digest), bytes)?;
        }
        self.share(&digest)?;
        Ok(digest)
    }

    /// Durable on return. It replaces a damaged copy.
    pub fn put_from(&self, expected: &Digest, reader: impl Read) -> Result<(), BlobError> {
        self.write(Some(expected), reader)?;
        self.share(expected)
    }

    /// The same, for content whose digest nobody knows yet.
    pub fn put_unnamed(&self, reader: impl Read) -> Result<Digest, BlobError> {
        let digest = self.write(None, reader)?;
        self.share(&digest).map(|()| digest)
    }

    fn share(&self, digest: &Digest) -> Result<(), BlobError> {
        match &self.remote {
            Some(remote) if !remote.holds(digest)? => remote.upload(digest, self.verified_file(digest)?),
            _ => Ok(()),
        }
    }

    fn write(&self, expected: Option<&Digest>, mut reader: impl Read) -> Result<Digest, BlobError> {
        let path = expected.map_or_else(|| self.folder.clone(), |expected| self.path(expected));
        let mut draft =
            tempfile::Builder::new().prefix(DRAFT).tempfile_in(&self.folder).map_err(at(&path))?;
        // The lock dies with us, which is how `collect` tells an abandoned draft.
        draft.as_file().lock().map_err(at(&path))?;
        let mut hash = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        loop {
            let chunk = match reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => &buffer[..length],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(BlobError::Input(error)),
            };
            hash.update(chunk);
            draft.write_all(chunk).map_err(at(&path))?;
        }
        let found = finish(hash);
        if let Some(expected) = expected.filter(|&expected| *expected != found) {
            return Err(BlobError::Mismatch { expected: expected.clone(), found });
        }
        draft.as_file().sync_all().map_err(at(&path))?;
        let ages = self.lock_ages();
        draft.persist(self.path(&found)).map_err(|failure| at(&path)(failure.error))?;
        drop(ages);
        self.sync_folder().map(|()| found)
    }

    pub fn get(&self, digest: &Digest) -> Result<Vec<u8>, BlobError> {
        self.or_fetched(digest, || {
            let path = self.path(digest);
            let bytes = fs::read(&path).map_err(reading(&path))?;
            if Self::digest(&bytes) == *digest { Ok(bytes) } else { Err(BlobError::Damaged { path }) }
        })
    }

    /// Reads the blob once to check it, and returns it positioned at its start.
    pub fn verified_file(&self, digest: &Digest) -> Result<File, BlobError> {
        self.or_fetched(digest, || self.verify(digest))
    }

    /// Fills the folder from the bucket, many at a time. A failure shows when that blob is read.
    pub fn prefetch(&self, digests: impl Iterator<Item = Digest>) {
        if self.remote.is_none() {
            return;
        }
        let wanted: BTreeSet<_> = digests.filter(|digest| !self.path(digest).exists()).collect();
        let (threads, wanted) = (wanted.len().min(FETCHES_AT_ONCE), Mutex::new(wanted));
        let fetch = || {
            while let Some(digest) = wanted.lock().ok().and_then(|mut wanted| wanted.pop_first()) {
                if let Err(BlobError::Bucket { .. }) = self.verified_file(&digest) {
                    return;
                }
            }
        };
        std::thread::scope(|scope| {
            (0..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, fetch)));
        });
    }

    fn or_fetched<T>(
        &self,
        digest: &Digest,
        read: impl Fn() -> Result<T, BlobError>,
    ) -> Result<T, BlobError> {
        match (read(), &self.remote) {
            (Err(BlobError::Missing { .. } | BlobError::Damaged { .. }), Some(remote))
                if remote.download(digest, |copy| self.write(Some(digest), copy).map(drop))? =>
            {
                read()
            }
            (read, _) => read,
        }
    }

    fn verify(&self, digest: &Digest) -> Result<File, BlobError> {
        let path = self.path(digest);
        let mut file = File::open(&path).map_err(reading(&path))?;
        let mut hash = Sha256::new();
        io::copy(&mut file, &mut hash).and_then(|_| file.rewind()).map_err(at(&path))?;
        if finish(hash) == *digest { Ok(file) } else { Err(BlobError::Damaged { path }) }
    }

    /// Whether the blob is there. It then counts as just used, and a record may name it.
    pub fn touch(&self, digest: &Digest) -> Result<bool, BlobError> {
        let is_in_folder = self.touch_file(digest)?;
        match self.share(digest) {
            Ok(()) => Ok(is_in_folder || self.remote.is_some()),
            Err(BlobError::Missing { .. } | BlobError::Damaged { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn touch_file(&self, digest: &Digest) -> Result<bool, BlobError> {
        let path = self.path(digest);
        let _ages = self.lock_ages();
        match File::open(&path).and_then(|file| file.set_modified(SystemTime::now())) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(at(&path)(error)),
        }
    }

    /// Deletes the blobs outside `keep` that were not put or touched for `unused_for`, and abandoned drafts.
    /// `keep` must be exactly what the store names. A bucket's turn comes later, on a thread of its own.
    pub fn collect(&self, keep: &BTreeSet<Digest>, unused_for: Duration) -> Result<(), BlobError> {
        if let Some(remote) = self.remote.clone() {
            remote.trust(keep);
            let (keep, as_of) = (keep.clone(), Instant::now());
            let collect = move || {
                if let Ok(_only_one) = remote.collecting.try_lock()
                    && let Err(error) = remote.collect(&keep, as_of, unused_for)
                {
                    tracing::warn!("cannot delete unused blobs: {error}");
                }
            };
            std::thread::Builder::new().name("collect".into()).spawn(collect).map_err(at(&self.folder))?;
        }
        for entry in fs::read_dir(&self.folder).map_err(at(&self.folder))? {
            let entry = entry.map_err(at(&self.folder))?;
            let (name, path) = (entry.file_name(), entry.path());
            let name = name.to_string_lossy();
            let _ages = self.lock_ages();
            let Ok(modified) = fs::metadata(&path).and_then(|file| file.modified()) else { continue };
            let age = modified.elapsed().unwrap_or_default();
            let unwanted = match name.parse::<Digest>() {
                Ok(digest) => !keep.contains(&digest) && age >= unused_for,
                // The minute covers the moment between making a draft and locking it.
                Err(_) => {
                    name.starts_with(DRAFT)
                        && age >= Duration::from_secs(60)
                        && File::open(&path).is_ok_and(|draft| draft.try_lock().is_ok())
                }
            };
            if unwanted
                && let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(at(&path)(error));
            }
        }
        Ok(())
    }

    pub(crate) fn trust(&self, digests: &BTreeSet<Digest>) {
        self.remote.iter().for_each(|remote| remote.trust(digests));
    }

    /// The blobs in the folder.
    pub(crate) fn list(&self) -> Result<BTreeSet<Digest>, BlobError> {
        let entries = fs::read_dir(&self.folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(at(&self.folder))?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.as_str())
    }

    fn sync_folder(&self) -> Result<(), BlobError> {
        File::open(&self.folder).and_then(|folder| folder.sync_all()).map_err(at(&self.folder))
    }

    fn lock_ages(&self) -> MutexGuard<'_, ()> {
        self.ages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn finish(hash: Sha256) -> Digest {
    <[u8; 32]>::from(hash.finalize()).into()
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

fn at(path: &Path) -> impl Fn(io::Error) -> BlobError {
    move |cause| {
        if is_full(&cause) {
            BlobError::Full { path: path.into() }
        } else {
            BlobError::Io { path: path.into(), cause }
        }
    }
}

fn reading(path: &Path) -> impl Fn(io::Error) -> BlobError {
    move |cause| match cause.kind() {
        ErrorKind::NotFound => BlobError::Missing { path: path.into() },
        _ => at(path)(cause),
    }
}
