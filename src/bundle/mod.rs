//! Bundles on the user's side: packed once, named by their digest, and kept until they are sent.

mod archive;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::Digest;

use crate::client::FilePart;
use archive::{Limits, PackError};

pub struct Bundles {
    /// Never part of a bundle.
    data_dir: Option<PathBuf>,
    /// Holds the archives end to end, so that the bytes sent are the bytes hashed, whatever
    /// happens to the folders meanwhile. `None` when only digests are wanted.
    spool: Option<Arc<File>>,
    spool_error: Option<String>,
    folders: BTreeMap<PathBuf, Digest>,
    archives: BTreeMap<Digest, FilePart>,
}

impl Bundles {
    pub fn digests_only(data_dir: Option<&Path>) -> Self {
        Self {
            data_dir: data_dir.and_then(|folder| folder.canonicalize().ok()),
            spool: None,
            spool_error: None,
            folders: BTreeMap::new(),
            archives: BTreeMap::new(),
        }
    }

    pub fn for_upload(data_dir: Option<&Path>) -> Self {
        let mut bundles = Self::digests_only(data_dir);
        match tempfile::tempfile() {
            Ok(spool) => bundles.spool = Some(Arc::new(spool)),
            Err(cause) => bundles.spool_error = Some(describe_spool_error(&cause)),
        }
        bundles
    }

    /// Why the archives could not be kept, which is no fault of the user's files. It is
    /// no error for a stack without bundles.
    pub fn spool_error(&self) -> Option<&str> {
        self.spool_error.as_deref().filter(|_| !self.folders.is_empty())
    }

    pub fn archives(&self) -> &BTreeMap<Digest, FilePart> {
        &self.archives
    }

    pub fn pack(&mut self, folder: &Path) -> Result<Digest, String> {
        let folder =
            folder.canonicalize().map_err(|cause| format!("cannot read {}: {cause}", folder.display()))?;
        if let Some(digest) = self.folders.get(&folder) {
            return Ok(digest.clone());
        }
        let packed = match self.spool.clone() {
            Some(spool) => self.pack_into(&folder, spool),
            None => archive::write(&folder, self.data_dir.as_deref(), Limits::default(), io::sink()),
        };
        match packed {
            Ok(digest) => {
                self.folders.insert(folder, digest.clone());
                Ok(digest)
            }
            Err(PackError::Write(cause)) => {
                self.spool = None;
                self.spool_error = Some(describe_spool_error(&cause));
                self.pack(&folder)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn pack_into(&mut self, folder: &Path, spool: Arc<File>) -> Result<Digest, PackError> {
        let position = || spool.as_ref().stream_position().map_err(PackError::Write);
        let start = position()?;
        let mut writer = BufWriter::with_capacity(archive::CHUNK_BYTES, spool.as_ref());
        let digest = archive::write(folder, self.data_dir.as_deref(), Limits::default(), &mut writer)?;
        writer.flush().map_err(PackError::Write)?;
        self.archives.insert(digest.clone(), FilePart { file: spool.clone(), range: start..position()? });
        Ok(digest)
    }
}

fn describe_spool_error(cause: &io::Error) -> String {
    format!("cannot keep the packed bundles in {}: {cause}", std::env::temp_dir().display())
}
