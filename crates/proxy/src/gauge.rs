//! A count of things under way, whose end can be awaited.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Gauge {
    count: AtomicUsize,
    emptied: Notify,
}

/// Counts as one until it is dropped.
pub struct Ticket(Arc<Gauge>);

impl Gauge {
    pub fn enter(self: &Arc<Self>) -> Ticket {
        self.count.fetch_add(1, SeqCst);
        Ticket(self.clone())
    }

    pub fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    pub async fn empty(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.count() == 0 {
                return;
            }
            emptied.await;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, SeqCst) == 1 {
            self.0.emptied.notify_waiters();
        }
    }
}
