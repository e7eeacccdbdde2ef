//! Ctrl-C and its kin.

use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

/// Once one is made, its signals no longer end the process.
pub struct Interrupt(Vec<Signal>);

impl Interrupt {
    pub fn listen() -> Result<Self, Error> {
        Self(Vec::new()).and(SignalKind::interrupt())?.and(SignalKind::terminate())
    }

    pub fn and(mut self, kind: SignalKind) -> Result<Self, Error> {
        self.0.push(signal(kind).map_err(|cause| Error::unknown(format!("cannot handle signals: {cause}")))?);
        Ok(self)
    }

    /// The work's result, or `None` if a signal came first, also one from before this call.
    pub async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let signalled = std::future::poll_fn(|context| {
            let any = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            () = signalled => None,
            result = work => Some(result),
        }
    }
}
