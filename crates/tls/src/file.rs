//! The file that holds a node's identity.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Identity, TlsError};

/// Follows the file as it is replaced.
pub struct IdentityFile {
    path: PathBuf,
    last: Mutex<Option<Arc<Identity>>>,
}

impl IdentityFile {
    /// Reads nothing yet.
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: Mutex::default() }
    }

    /// What the file holds now. Call it for each handshake: it parses only content that has changed.
    pub fn current(&self) -> Result<Arc<Identity>, TlsError> {
        let file = || self.path.clone();
        let pem = fs::read_to_string(&self.path).map_err(|source| TlsError::Read { file: file(), source })?;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = last.as_ref().filter(|last| last.pem() == pem) {
            return Ok(same.clone());
        }
        let unusable = |error| TlsError::Content { file: file(), source: Box::new(error) };
        Ok(last.insert(Arc::new(Identity::from_pem(&pem).map_err(unusable)?)).clone())
    }

    /// A reader, or a power cut, finds the old identity or the new, whole. Only the owner may read it.
    pub fn replace(&self, identity: &Identity) -> Result<(), TlsError> {
        // Two writers must not share the draft.
        let _writing = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let draft = self.path.with_added_extension("new");
        write_through(&draft, &self.path, identity.pem()).map_err(|source| {
            let _ = fs::remove_file(&draft);
            TlsError::Write { file: self.path.clone(), source }
        })
    }
}

fn write_through(draft: &Path, path: &Path, content: &str) -> io::Result<()> {
    // One that a crash left would keep its mode.
    let _ = fs::remove_file(draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}
