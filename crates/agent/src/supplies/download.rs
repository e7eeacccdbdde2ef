//! Asks the leader for something that a slot needs, until the answer is certain.

use std::io;
use std::time::Duration;

use docker::images::Chunks;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use model::SlotKey;
use model::api::{ApiError, ErrorKind};
use tokio::time::{sleep, timeout};

use crate::RETRY;

/// It doubles each time that it runs out: the leader may first have to get gigabytes from elsewhere.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
const MOST_PATIENCE: Duration = Duration::from_secs(900);
const STALLED_AFTER: Duration = Duration::from_secs(15);
/// What breaks off this often, though a leader answers, is not going to arrive.
const BREAKS: u32 = 20;

/// The way to the leader.
pub trait Source: Send + Sync {
    /// The body of a successful GET. With no leader the error is `Unavailable`.
    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>>;
}

pub enum Failure {
    Passing(String),
    Lasting(String),
}

impl Failure {
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string())
    }

    pub fn lasting(cause: impl ToString) -> Self {
        Self::Lasting(cause.to_string())
    }
}

/// `take` gets the whole of it anew on each try.
pub async fn download<T, F>(
    source: &dyn Source,
    slot: &SlotKey,
    item: &str,
    take: impl Fn(Chunks) -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<T, Failure>>,
{
    let path = format!("/v1/supply/{}/{}/{}/{item}", slot.stack, slot.slot.service, slot.slot.number);
    let (mut backoff, mut patience, mut breaks) = (RETRY, FIRST_PATIENCE, 0);
    loop {
        let cause = match timeout(patience, source.get(&path)).await {
            Ok(Ok(chunks)) => match take(unless_stalled(chunks)).await {
                Ok(taken) => return Ok(taken),
                Err(Failure::Passing(cause)) if breaks < BREAKS => {
                    breaks += 1;
                    cause
                }
                Err(Failure::Passing(cause) | Failure::Lasting(cause)) => return Err(cause),
            },
            Ok(Err(error)) if error.kind == ErrorKind::Unavailable => error.message,
            Ok(Err(ApiError { message, hint: Some(hint), .. })) => return Err(format!("{message}; {hint}")),
            Ok(Err(error)) => return Err(error.message),
            Err(_) => {
                patience = MOST_PATIENCE.min(patience * 2);
                "the leader does not answer".to_owned()
            }
        };
        let pause = backoff.after_failure();
        if backoff.failures().is_power_of_two() {
            tracing::warn!("cannot fetch {item} for {slot} yet: {cause}");
        }
        sleep(pause).await;
    }
}

fn unless_stalled(chunks: Chunks) -> Chunks {
    let next = async |mut chunks: Chunks| {
        let stalled = |_| io::Error::new(io::ErrorKind::TimedOut, "the leader has stopped sending");
        let chunk = timeout(STALLED_AFTER, chunks.try_next()).await.map_err(stalled)??;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    };
    stream::try_unfold(chunks, next).boxed()
}
