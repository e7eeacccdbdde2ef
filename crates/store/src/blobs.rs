//! A folder of immutable files, each named by its SHA-256.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use model::Digest;
use sha2::{Digest as _, Sha256};

const DRAFT: &str = "draft-";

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
}

/// Every call blocks.
#[derive(Clone, Debug)]
pub struct Blobs {
    folder: PathBuf,
    /// Keeps `collect` from deleting a blob that was used after it looked at its age.
    ages: Arc<Mutex<()>>,
}

impl Blobs {
    pub fn open(folder: &Path) -> Result<Self, BlobError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        Ok(Self { folder: folder.into(), ages: Arc::default() })
    }

    /// The name that these bytes have as a blob.
    pub fn digest(bytes: &[u8]) -> Digest {
        finish(Sha256::new_with_prefix(bytes))
    }

    /// Durable on return. Content that is already there intact needs no room.
    pub fn put(&self, bytes: &[u8]) -> Result<Digest, BlobError> {
        let digest = Self::digest(bytes);
        if self.touch(&digest)? && self.verified_file(&digest).is_ok() {
            // Whoever wrote it may have died before this step.
            self.sync_folder()?;
        } else {
            self.put_from(&digest, bytes)?;
        }
        Ok(digest)
    }

    /// Durable on return. It replaces a damaged copy.
    pub fn put_from(&self, expected: &Digest, mut reader: impl Read) -> Result<(), BlobError> {
        let path = self.path(expected);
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
        if found != *expected {
            return Err(BlobError::Mismatch { expected: expected.clone(), found });
        }
        draft.as_file().sync_all().map_err(at(&path))?;
        let ages = self.lock_ages();
        draft.persist(&path).map_err(|failure| at(&path)(failure.error))?;
        drop(ages);
        self.sync_folder()
    }

    pub fn get(&self, digest: &Digest) -> Result<Vec<u8>, BlobError> {
        let path = self.path(digest);
        let bytes = fs::read(&path).map_err(reading(&path))?;
        if Self::digest(&bytes) == *digest { Ok(bytes) } else { Err(BlobError::Damaged { path }) }
    }

    /// Reads the blob once to check it, and returns it positioned at its start.
    pub fn verified_file(&self, digest: &Digest) -> Result<File, BlobError> {
        let path = self.path(digest);
        let mut file = File::open(&path).map_err(reading(&path))?;
        let mut hash = Sha256::new();
        io::copy(&mut file, &mut hash).and_then(|_| file.rewind()).map_err(at(&path))?;
        if finish(hash) == *digest { Ok(file) } else { Err(BlobError::Damaged { path }) }
    }

    /// Whether the blob is there. It then counts as just used.
    pub fn touch(&self, digest: &Digest) -> Result<bool, BlobError> {
        let path = self.path(digest);
        let _ages = self.lock_ages();
        match File::open(&path).and_then(|file| file.set_modified(SystemTime::now())) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(at(&path)(error)),
        }
    }

    /// Deletes the blobs outside `keep` that were not put or touched for `unused_for`, and abandoned drafts.
    pub fn collect(&self, keep: &BTreeSet<Digest>, unused_for: Duration) -> Result<(), BlobError> {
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
