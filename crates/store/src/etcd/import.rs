//! Fills an empty etcd and a bucket. Nobody can lead on the result before it is whole.

use std::sync::Arc;

use model::Digest;
use tokio::sync::watch;

use super::client::Client;
use super::keys;
use super::proto::{Compare, Op, Range, Txn, end_of};
use super::writer::{Fence, Writer};
use crate::net::{block, unique};
use crate::{Blobs, Entry, FORMAT, SharedSettings, Store, StoreError, s3};

/// Its calls block.
pub struct Import {
    client: Arc<Client>,
    writer: Writer,
    /// The local folder, with the bucket behind it.
    blobs: Blobs,
}

impl Import {
    /// Checks that both servers let us write, and makes the bucket if there is none.
    ///
    /// The prefix must be empty, or hold an import by the same `owner` on which nobody has led yet.
    /// That one is started afresh, so an import that was cut off can be run again.
    pub fn begin(settings: &SharedSettings, owner: &Digest, cache: &Blobs) -> Result<Self, StoreError> {
        settings.check()?;
        let client = Arc::new(Client::new(&settings.etcd)?);
        let bucket = Arc::new(s3::Client::new(&settings.s3).map_err(StoreError::refused)?);
        let (seen, state_id) = block(client.runtime, look(&client, owner))?;
        bucket.prepare().map_err(StoreError::refused)?;

        let (key, value) = (client.key(keys::IMPORT), format!("{owner} {}", unique()).into_bytes());
        let format = client.key(keys::FORMAT);
        let txn = Txn {
            compare: vec![Compare::revision(client.key(keys::COMMIT), seen)],
            success: vec![
                Op::put(key.clone(), value.clone()),
                Op::put(client.key(keys::ID), state_id.clone()),
                Op::put(client.key(keys::COMMIT), unique()),
                Op::delete(format),
                Op::delete_prefix(client.key(keys::DATA)),
            ],
            failure: vec![Op::get(key)],
        };
        let answer = block(client.runtime, client.call(&txn))?;
        let head = match answer.got(0) {
            _ if answer.succeeded => answer.header.revision,
            Some(earlier_try) if earlier_try.value == value => earlier_try.mod_revision,
            _ => return Err(occupied(&client)),
        };
        let is_over = watch::Sender::new(false);
        let fence = Fence { client: client.clone(), key: keys::IMPORT, value, is_over };
        let blobs = cache.backed_by(s3::Remote::new(bucket, &state_id, || Err(StoreError::Fenced)));
        Ok(Self { client, writer: Writer::new(fence, head), blobs })
    }

    /// Uploads the blobs of the folder that the bucket lacks. A damaged one is left behind.
    pub fn upload(&self) -> Result<(), StoreError> {
        let digests = self.blobs.list().map_err(StoreError::refused)?;
        // Nobody has led here, so nobody is about to delete what an earlier try has uploaded.
        self.blobs.trust(&digests);
        digests.iter().try_for_each(|digest| self.blobs.touch(digest).map(drop)).map_err(StoreError::refused)
    }

    /// Copies the blobs and the entries, and then lets managers lead.
    pub fn finish(mut self, entries: Vec<Entry>) -> Result<(), StoreError> {
        self.upload()?;
        self.writer.put_all(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())?;
        self.writer.apply(vec![Op::put(self.client.key(keys::FORMAT), FORMAT.to_string())])
    }
}

/// Returns the revision of `keys::COMMIT`, and the id for the state.
async fn look(client: &Client, owner: &Digest) -> Result<(i64, String), StoreError> {
    let success = [keys::IMPORT, keys::COMMIT, keys::ID].map(|key| Op::get(client.key(key))).into();
    let found = client.call(&Txn { success, ..Txn::default() }).await?;
    if let (Some(import), Some(commit), Some(id)) = (found.got(0), found.got(1), found.got(2))
        && import.value.starts_with(owner.as_str().as_bytes())
    {
        return Ok((commit.mod_revision, String::from_utf8_lossy(&id.value).into_owned()));
    }
    let root = client.key("");
    let any = Range { range_end: end_of(&root), key: root, limit: 1, keys_only: true, revision: 0 };
    if client.call(&any).await?.kvs.is_empty() { Ok((0, unique())) } else { Err(occupied(client)) }
}

fn occupied(client: &Client) -> StoreError {
    StoreError::refused(format!(
        "etcd is not empty under {}; choose another --etcd-prefix, or delete those keys if nothing uses them",
        client.root()
    ))
}
