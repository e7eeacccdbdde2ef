//! Has a node of a cluster get the images that its engine lacks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use docker::images::{self, Chunks};
use docker::{Engine, EngineError};
use futures_util::{StreamExt, TryStreamExt};
use model::SlotKey;
use model::container::Image;

use super::start::Failure;
use super::{ContainerDriver, lock};
use crate::RETRY;
use crate::supplies::{self, download};

impl ContainerDriver {
    /// Whether the image was there when it was last looked for. A lone machine's was checked by `up`.
    pub fn has_image(&self, image: &Image) -> bool {
        let is_seen = |id: &String| lock(&self.images_seen).contains(id);
        self.files.supplies.source().is_none() || image.id.as_ref().is_none_or(is_seen)
    }

    pub fn forget_images_but(&self, used: &BTreeSet<&str>) {
        lock(&self.images_seen).retain(|id| used.contains(id.as_str()));
    }

    /// It waits for as long as the engine or the leader is away.
    pub async fn fetch_image(&self, slot: &SlotKey, image: &Image) -> Result<(), String> {
        let mut backoff = RETRY;
        while !self.has_image(image) {
            match self.supply_image(&self.connected().await.engine, slot, image).await {
                Err(Failure::Unknown(_)) => self.doubt(),
                supplied => return supplied.map_err(Failure::cause),
            }
            tokio::time::sleep(backoff.after_failure()).await;
        }
        Ok(())
    }

    /// It always asks the engine, since a prune may have taken what was there.
    pub(super) async fn supply_image(
        &self,
        engine: &Engine,
        slot: &SlotKey,
        image: &Image,
    ) -> Result<(), Failure> {
        let (Some(source), Some(id)) = (self.files.supplies.source(), &image.id) else { return Ok(()) };
        let refused =
            |cause: String| Failure::Refused(format!("cannot fetch the image {}: {cause}", image.name));
        let _turn = self.image_turns.take(id).await;
        if !images::has(engine, id).await? {
            let (hex, architecture) = (id.trim_start_matches("sha256:"), images::architecture(engine).await?);
            let item = format!("images/{hex}?architecture={}", docker::engine::escape(&architecture));
            download(source, slot, &item, |archive| load(engine, archive)).await.map_err(refused)??;
            if !images::has(engine, id).await? {
                let cause =
                    "the engine gave it another id; every engine must use the same kind of image store";
                return Err(refused(cause.to_owned()));
            }
            self.stacks.keep_image(slot, id).await.map_err(|error| Failure::Busy(error.message))?;
        }
        lock(&self.images_seen).insert(id.clone());
        Ok(())
    }
}

/// The inner error is that of an engine which has gone away.
async fn load(engine: &Engine, archive: Chunks) -> Result<Result<(), EngineError>, supplies::Failure> {
    let has_broken = Arc::new(AtomicBool::new(false));
    let broken = has_broken.clone();
    let archive = archive.inspect_err(move |_| broken.store(true, Ordering::Relaxed));
    match images::load(engine, archive.boxed()).await {
        Err(_) if has_broken.load(Ordering::Relaxed) => {
            Err(supplies::Failure::passing("the download broke off"))
        }
        // An engine that refuses midway, as on a full disk, may just hang up.
        Err(error) if error.is_unknown() && images::architecture(engine).await.is_ok() => {
            Err(supplies::Failure::passing(error))
        }
        Err(error) if !error.is_unknown() => Err(supplies::Failure::lasting(error)),
        loaded => Ok(loaded),
    }
}
