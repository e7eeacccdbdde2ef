//! One leader's use of the blobs in a bucket.
//!
//! S3 has no fence, and a leader may be paused just before a delete. So an object is named by its digest
//! and a suffix that is never used again, and two rules hold:
//! - A leader deletes only objects that it has listed before it last saw itself leading.
//! - Before it names a blob that the store does not name yet, it uploads an object of its own.
//!
//! A late delete can then hit only a copy that nobody relies on.

mod client;
mod sign;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use model::Digest;

pub(crate) use client::Client;
use client::{Download, Object};

use crate::net::unique;
use crate::{BlobError, StoreError};

pub struct Remote {
    client: Arc<Client>,
    folder: String,
    check_fence: Box<dyn Fn() -> Result<(), StoreError> + Send + Sync>,
    ledger: Mutex<Ledger>,
    pub collecting: Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    /// Each has an object that no leader is about to delete.
    safe: BTreeSet<Digest>,
    /// Each has no intact object, whatever the store names.
    damaged: BTreeSet<Digest>,
    used_at: BTreeMap<Digest, Instant>,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.folder)
    }
}

impl Remote {
    pub fn new(
        client: Arc<Client>,
        state_id: &str,
        check_fence: impl Fn() -> Result<(), StoreError> + Send + Sync + 'static,
    ) -> Self {
        let (folder, check_fence) = (format!("{state_id}/"), Box::new(check_fence));
        Self { client, folder, check_fence, ledger: Mutex::default(), collecting: Mutex::default() }
    }

    /// Whether a record may name the blob with no upload. It then counts as just used.
    pub fn holds(&self, digest: &Digest) -> Result<bool, BlobError> {
        let mut ledger = self.ledger();
        ledger.used_at.insert(digest.clone(), Instant::now());
        let is_safe = ledger.safe.contains(digest) && !ledger.damaged.contains(digest);
        drop(ledger);
        Ok(is_safe && !self.copies(digest)?.is_empty())
    }

    pub fn upload(&self, digest: &Digest, file: File) -> Result<(), BlobError> {
        self.client.put(&format!("{}{}.{}", self.folder, digest.as_str(), unique()), file, digest)?;
        let mut ledger = self.ledger();
        ledger.used_at.insert(digest.clone(), Instant::now());
        ledger.safe.insert(digest.clone());
        ledger.damaged.remove(digest);
        Ok(())
    }

    /// Offers each copy to `keep` until it takes one. Returns whether it did.
    pub fn download(
        &self,
        digest: &Digest,
        mut keep: impl FnMut(Download) -> Result<(), BlobError>,
    ) -> Result<bool, BlobError> {
        let copies = self.copies(digest)?;
        for copy in &copies {
            match self.client.get(&copy.name)?.map(&mut keep) {
                Some(Ok(())) => return Ok(true),
                None | Some(Err(BlobError::Mismatch { .. })) => {}
                Some(Err(BlobError::Input(cause))) => return Err(self.client.error(cause)),
                Some(Err(error)) => return Err(error),
            }
        }
        if !copies.is_empty() {
            self.ledger().damaged.insert(digest.clone());
        }
        Ok(false)
    }

    /// For the blobs that the store names.
    pub fn trust(&self, named: &BTreeSet<Digest>) {
        self.ledger().safe.extend(named.iter().cloned());
    }

    /// `keep` is what the store named at `as_of`. Whatever it has named since was used since.
    pub fn collect(&self, keep: &BTreeSet<Digest>, as_of: Instant, grace: Duration) -> Result<(), BlobError> {
        let mut unwanted = Vec::new();
        let mut young = BTreeSet::new();
        for object in self.client.list(&self.folder)? {
            let name = object.name.strip_prefix(&self.folder).and_then(|name| name.split_once('.'));
            let Some(digest) = name.and_then(|(digest, _)| digest.parse::<Digest>().ok()) else { continue };
            if object.age < grace {
                young.insert(digest);
            } else if !keep.contains(&digest) {
                unwanted.push((digest, object.name));
            }
        }
        (self.check_fence)().map_err(|error| self.client.error(error))?;
        let mut ledger = self.ledger();
        ledger.used_at.retain(|_, used_at| *used_at + grace >= as_of);
        unwanted.retain(|(digest, _)| !ledger.used_at.contains_key(digest) && !young.contains(digest));
        for (digest, _) in &unwanted {
            ledger.safe.remove(digest);
            ledger.damaged.remove(digest);
        }
        drop(ledger);
        unwanted.iter().try_for_each(|(_, name)| self.client.delete(name))
    }

    fn copies(&self, digest: &Digest) -> Result<Vec<Object>, BlobError> {
        self.client.list(&format!("{}{}.", self.folder, digest.as_str()))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
