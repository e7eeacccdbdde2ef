//! A lock for each instance, which exists only while it is held or awaited.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use model::InstanceId;
use tokio::sync::OwnedMutexGuard;

use super::lock;

pub type Turn = OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Turns(Mutex<BTreeMap<InstanceId, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, id: &InstanceId) -> Turn {
        let queue = {
            let mut queues = lock(&self.0);
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
                let queue = Arc::default();
                queues.insert(id.clone(), Arc::downgrade(&queue));
                queue
            })
        };
        queue.lock_owned().await
    }
}
