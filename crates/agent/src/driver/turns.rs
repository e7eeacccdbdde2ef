//! A lock for each instance or other key, which exists only while it is held or awaited.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use model::InstanceId;
use tokio::sync::OwnedMutexGuard;

pub type Turn = OwnedMutexGuard<()>;

pub struct Turns<K = InstanceId>(Mutex<BTreeMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone> Turns<K> {
    pub async fn take(&self, id: &K) -> Turn {
        let queue = {
            let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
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
