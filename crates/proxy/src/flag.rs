//! A condition that can be awaited.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Flag {
    is_raised: AtomicBool,
    raised: Notify,
}

impl Flag {
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(SeqCst)
    }

    /// Returns whether this is news.
    pub fn raise(&self) -> bool {
        let is_news = !self.is_raised.swap(true, SeqCst);
        self.raised.notify_waiters();
        is_news
    }

    /// Returns whether this is news.
    pub fn lower(&self) -> bool {
        self.is_raised.swap(false, SeqCst)
    }

    pub async fn raised(&self) {
        loop {
            let raised = self.raised.notified();
            if self.is_raised() {
                return;
            }
            raised.await;
        }
    }
}
