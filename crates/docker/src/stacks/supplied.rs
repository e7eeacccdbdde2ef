//! The engine of a node in a cluster, which no client chooses, and which is sent the images that it lacks.

use std::path::PathBuf;

use model::SlotKey;
use model::api::ApiError;

use super::scope::Scope;
use super::{Stacks, WakeOnDrop};

impl Stacks {
    /// From now on no check fails for want of an image. `socket` is the engine to take if none is in use.
    pub fn be_supplied(&self, socket: PathBuf) {
        let _ = self.shared.supplied_at.set(socket);
    }

    pub fn is_supplied(&self) -> bool {
        self.shared.supplied_at.get().is_some()
    }

    /// Tags an image that has just arrived, so that it stays while it is provided, and goes afterwards.
    pub async fn keep_image(&self, slot: &SlotKey, id: &str) -> Result<(), ApiError> {
        let _keeper = WakeOnDrop(self.keeper(&slot.stack));
        Scope::new(&self.shared, &slot.stack).keep_images(&[(id, &slot.slot.service)].into()).await
    }
}
