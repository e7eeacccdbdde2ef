//! A cluster's images. Each is an archive in the blob store, found by a key under `images/`.
//!
//! No launch names an archive, so opening a machine to others changes none.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Body;
use model::api::{ApiError, ErrorKind};
use model::container::Image;
use model::limits::IMAGE_BYTES;
use model::spec::Launch;
use model::{Backoff, Digest, Millis, NodeId, ServiceName, StackName, Timestamp};
use serde::{Deserialize, Serialize};
use store::{BodyReader, MAX_OPS, Op, Store, Txn};
use tokio::sync::watch;

use super::{blob_error, blocking, image_archive};
use crate::records::{RecordError, decode};
use crate::{Manager, Reached, store_error};

const PREFIX: &str = "images/";
/// From when a client has last asked for an image. It may send several more before a revision names them.
const UNNAMED_FOR: Millis = Millis::seconds(3600);
/// Any node that runs an image has it, so more would not help.
const NODES_ASKED: usize = 16;
const RETRY: Backoff = Backoff::millis(500, 600_000);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub blob: Digest,
    /// As engines name it.
    architecture: String,
    wanted_at: Timestamp,
}

type Outcome = watch::Receiver<Option<Result<Stored, ApiError>>>;

/// The images that are being taken from nodes.
#[derive(Default)]
pub(super) struct Gathering(Mutex<BTreeMap<Digest, Outcome>>);

impl Stored {
    pub(super) fn check_runs_on(&self, machine: &str) -> Result<(), ApiError> {
        let image = self.architecture.as_str();
        if image == machine || matches!((image, machine), ("", _) | ("386", "amd64") | ("arm", "arm64")) {
            return Ok(());
        }
        Err(ApiError::refused(format!("it is for {image}, and this node is {machine}")).hint(
            "keep the service off such nodes with a constraint on node.platform.arch, or set its `platform`",
        ))
    }
}

pub(super) fn id_of(image: &Image) -> Option<Digest> {
    parse_id(image.id.as_deref()?)
}

fn parse_id(id: &str) -> Option<Digest> {
    id.strip_prefix("sha256:")?.parse().ok()
}

fn all(store: &mut dyn Store) -> Result<Vec<(String, Stored)>, RecordError> {
    store.range(PREFIX)?.iter().map(|entry| Ok((entry.key.clone(), decode(entry, &entry.value)?))).collect()
}

/// What the blob collector must spare, and a backup must hold.
pub(crate) fn blobs(store: &mut dyn Store) -> Result<impl Iterator<Item = Digest> + use<>, RecordError> {
    Ok(all(store)?.into_iter().map(|(_, stored)| stored.blob))
}

/// Drops the keys of images that nothing needs.
pub(crate) fn prune<'a>(
    store: &mut dyn Store,
    named: impl Iterator<Item = &'a Image>,
    now: Timestamp,
) -> Result<(), RecordError> {
    let named: BTreeSet<_> = named.filter_map(id_of).map(|id| format!("{PREFIX}{id}")).collect();
    let is_unneeded =
        |(key, stored): &(String, Stored)| !named.contains(key) && now.since(stored.wanted_at) >= UNNAMED_FOR;
    let unneeded = all(store)?.into_iter().filter(is_unneeded).take(MAX_OPS);
    let ops: Vec<_> = unneeded.map(|(key, _)| Op::Delete { key }).collect();
    if !ops.is_empty() {
        store.commit(&Txn { ops, ..Txn::default() })?;
    }
    Ok(())
}

impl Manager {
    /// Whether this machine has been opened to others.
    pub(crate) async fn is_cluster(&self) -> Result<bool, ApiError> {
        self.look(|control| Ok(control.nodes.only().is_none_or(|only| only.record.contact.is_some()))).await
    }

    /// Refuses an image that no node could be sent. Only `up` runs `pre_start` steps, and `needs_steps`.
    pub(crate) async fn require_images<'a>(
        &self,
        stack: &StackName,
        launches: impl Iterator<Item = &'a (ServiceName, Arc<Launch>)>,
        needs_steps: bool,
    ) -> Result<(), ApiError> {
        let mut needed = BTreeMap::new();
        for (service, launch) in launches {
            let images = launch.images().take(if needs_steps { usize::MAX } else { 1 });
            needed.extend(images.filter_map(|image| Some((id_of(image)?, (service, &image.name)))));
        }
        for (id, (service, name)) in needed {
            self.secure_image(&id, Some(stack)).await.map_err(|error| {
                let kind = if error.kind == ErrorKind::NotFound { ErrorKind::Refused } else { error.kind };
                let message = format!("cannot send the image {name} to nodes: {}", error.message);
                ApiError { kind, message, ..error }.about(service, None)
            })?;
        }
        Ok(())
    }

    /// Stores the images that stacks from before the cluster need, so that they outlast their machine.
    pub async fn store_images(self) {
        let work = async {
            let mut backoff = RETRY;
            loop {
                tokio::time::sleep(backoff.after_failure()).await;
                let mut is_done = true;
                for stack in self.holdings().await.ok()? {
                    for (id, image) in
                        stack.images.iter().filter_map(|(id, image)| Some((parse_id(id)?, image)))
                    {
                        if let Err(error) = self.secure_image(&id, Some(&stack.stack)).await {
                            tracing::warn!("cannot store the image {}: {error}", image.name);
                            is_done &= error.kind == ErrorKind::NotFound;
                        }
                    }
                }
                if is_done {
                    return Some(());
                }
            }
        };
        tokio::select! {
            _ = work => {}
            () = self.closed() => {}
        }
    }

    /// Finds it in the store, or takes it from this node or one of the stack's. `NotFound` if none has it.
    pub(crate) async fn secure_image(
        &self,
        id: &Digest,
        stack: Option<&StackName>,
    ) -> Result<Stored, ApiError> {
        if let Some(stored) = self.stored_image(id).await? {
            return Ok(stored);
        }
        // Callers share one attempt, which goes on when they give up.
        let begin = || {
            let (done, outcome) = watch::channel(None);
            let (manager, id, stack) = (self.clone(), id.clone(), stack.cloned());
            tokio::spawn(async move {
                let gathered = manager.gather_image(&id, stack).await;
                manager.supply.gathering.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
                done.send_replace(Some(gathered));
            });
            outcome
        };
        let mut outcome = {
            let mut gathering = self.supply.gathering.0.lock().unwrap_or_else(PoisonError::into_inner);
            gathering.entry(id.clone()).or_insert_with(begin).clone()
        };
        let gathered = outcome.wait_for(Option::is_some).await.ok().and_then(|gathered| gathered.clone());
        gathered.unwrap_or_else(|| Err(ApiError::new(ErrorKind::Unavailable, "the daemon is stopping")))
    }

    async fn stored_image(&self, id: &Digest) -> Result<Option<Stored>, ApiError> {
        let key = format!("{PREFIX}{id}");
        let entries = self.with_store(move |store| store.range(&key).map_err(store_error)).await?;
        let Some(entry) = entries.first() else { return Ok(None) };
        let stored: Stored = decode(entry, &entry.value).map_err(ApiError::internal)?;
        let (blobs, blob) = (self.blobs.clone(), stored.blob.clone());
        if !blocking(move || blobs.touch(&blob)).await?.map_err(blob_error)? {
            return Ok(None);
        }
        if self.now().since(stored.wanted_at).0 > UNNAMED_FOR.0 / 4 {
            self.record_image(id, Some(Stored { wanted_at: self.now(), ..stored.clone() })).await?;
        }
        Ok(Some(stored))
    }

    async fn gather_image(&self, id: &Digest, stack: Option<StackName>) -> Result<Stored, ApiError> {
        let holders = self.look(move |control| {
            let tracked = stack.and_then(|stack| control.stacks.get(&stack));
            // The first node had the stacks from before the cluster, wherever they run now.
            let others =
                tracked.into_iter().flat_map(|tracked| [NodeId::FIRST].into_iter().chain(tracked.hosts()));
            let others: BTreeSet<_> =
                others.filter(|node| *node != control.nodes.own).take(NODES_ASKED).collect();
            let others =
                others.into_iter().filter(|node| control.nodes.get(*node).is_some_and(|n| !n.is_down()));
            Ok(control.nodes.reach([control.nodes.own].into_iter().chain(others)))
        });
        let holders = holders.await?;
        let silent =
            |name| ApiError::new(ErrorKind::Unavailable, format!("node {name} may have it, and is silent"));
        let mut failure = holders.silent.first().map(silent);
        for holder in &holders.heard {
            match self.take_image(holder, id).await {
                Ok(stored) => return Ok(stored),
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(error) => failure = Some(holders.blame(holder, error)),
            }
        }
        Err(failure.unwrap_or_else(|| {
            ApiError::new(ErrorKind::NotFound, "the cluster does not have it")
                .hint("`rollwright up` sends it from an engine that does")
        }))
    }

    async fn take_image(&self, holder: &Reached, id: &Digest) -> Result<Stored, ApiError> {
        let answer = holder.call(&format!("images/{id}"), Body::empty()).await?;
        self.keep_image(id, answer.into_body()).await
    }

    /// The blob is durable before the key that names it.
    pub(crate) async fn keep_image(&self, id: &Digest, archive: Body) -> Result<Stored, ApiError> {
        let (blobs, expected, mut reader) =
            (self.blobs.clone(), id.clone(), BodyReader::new(archive).take(IMAGE_BYTES));
        let keep = move || {
            let blob = blobs.put_unnamed(&mut reader);
            // A client that is cut off while it sends never sees why.
            let _ = std::io::copy(&mut reader, &mut std::io::sink());
            if reader.limit() == 0 {
                return Err(ApiError::refused(format!(
                    "an image may have {} GiB at most",
                    IMAGE_BYTES >> 30
                )));
            }
            let blob = blob.map_err(blob_error)?;
            let file = std::io::BufReader::new(blobs.verified_file(&blob).map_err(blob_error)?);
            let invalid = |cause| ApiError::refused(format!("the archive is not that of the image: {cause}"));
            Ok((image_archive::inspect(file, &expected).map_err(invalid)?, blob))
        };
        let (architecture, blob) = blocking(keep).await??;
        let stored = Stored { blob, architecture, wanted_at: self.now() };
        self.record_image(id, Some(stored.clone())).await?;
        Ok(stored)
    }

    pub(super) async fn record_image(&self, id: &Digest, stored: Option<Stored>) -> Result<(), ApiError> {
        let key = format!("{PREFIX}{id}");
        let op = match stored {
            Some(stored) => Op::Put { key, value: serde_json::to_vec(&stored).map_err(ApiError::internal)? },
            None => Op::Delete { key },
        };
        let txn = Txn { ops: vec![op], ..Txn::default() };
        self.with_store(move |store| store.commit(&txn).map(drop).map_err(store_error)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(byte: u8, wanted_at: u64) -> Stored {
        Stored { blob: [byte; 32].into(), architecture: "arm64".into(), wanted_at: Timestamp(wanted_at) }
    }

    #[test]
    fn an_image_stays_while_a_revision_names_it_or_a_client_has_just_wanted_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = store::SqliteStore::open(&folder.path().join("store.db")).unwrap();
        let id = |byte| Digest::from([byte; 32]);
        let put = |(byte, wanted_at)| Op::Put {
            key: format!("{PREFIX}{}", id(byte)),
            value: serde_json::to_vec(&stored(byte, wanted_at)).unwrap(),
        };
        store.commit(&Txn { ops: [(1, 0), (2, 0), (3, 1)].map(put).into(), ..Txn::default() }).unwrap();
        let named = Image { name: "web".into(), id: Some(format!("sha256:{}", id(1))), exposed: Vec::new() };
        prune(&mut store, [&named].into_iter(), Timestamp(UNNAMED_FOR.0)).unwrap();
        assert_eq!(Vec::from_iter(blobs(&mut store).unwrap()), [id(1), id(3)]);
    }

    #[test]
    fn another_architecture_is_refused_for_good() {
        assert_eq!(stored(1, 0).check_runs_on("arm64"), Ok(()));
        let error = stored(1, 0).check_runs_on("amd64").unwrap_err();
        assert_eq!(
            (error.kind, &*error.message),
            (ErrorKind::Refused, "it is for arm64, and this node is amd64")
        );
    }
}
