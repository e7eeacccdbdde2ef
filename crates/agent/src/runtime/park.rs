//! How the agent's thread sleeps. A timer of the runtime would wake a second thread for every pass.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks until `news` is there, or `limit` has passed.
pub fn until<T>(news: impl Future<Output = T>, limit: Duration) -> Option<T> {
    let (mut news, began) = (pin!(news), Instant::now());
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(news) = news.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(news);
        }
        thread::park_timeout(limit.checked_sub(began.elapsed())?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_ends_any_wait_and_silence_only_the_whole_limit() {
        let (tell, news) = tokio::sync::oneshot::channel();
        thread::spawn(|| tell.send(7));
        assert_eq!(until(news, Duration::MAX), Some(Ok(7)));

        let (began, limit) = (Instant::now(), Duration::from_millis(5));
        thread::current().unpark();
        assert_eq!(until(std::future::pending::<()>(), limit), None);
        assert!(began.elapsed() >= limit);
    }
}
