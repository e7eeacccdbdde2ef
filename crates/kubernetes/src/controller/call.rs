//! One call to the API server, which ends in bounded time, and the wait before the next try.

use std::time::Duration;

use model::Backoff;

use crate::client;

const TIMEOUT: Duration = Duration::from_secs(30);
pub const RETRY: Backoff = Backoff::millis(50, 10_000).spread();

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// What was decided on has changed since.
    #[error("it was changed meanwhile")]
    Conflict,
    #[error("{0}")]
    NotFound(String),
    /// Trying again will not help until a person has acted.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Other(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match client::status_code(&error) {
            Some(409) => Self::Conflict,
            Some(404) => Self::NotFound(client::describe(&error)),
            Some(400 | 403 | 413 | 422) => Self::Refused(client::describe(&error)),
            _ => Self::Other(client::describe(&error)),
        }
    }
}

pub async fn call<T>(request: impl Future<Output = Result<T, kube::Error>>) -> Result<T, Failure> {
    call_within(TIMEOUT, request).await
}

pub async fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, kube::Error>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Other(format!("the API server did not answer within {limit:.1?}"));
    Ok(tokio::time::timeout(limit, request).await.map_err(late)??)
}

/// Logs a failure that repeats only once.
#[derive(Debug, Default)]
pub struct Complaint(Option<String>);

impl Complaint {
    /// Whether it is new.
    pub fn make(&mut self, text: String) -> bool {
        let is_new = self.0.as_ref() != Some(&text);
        if is_new {
            tracing::warn!("{text}");
            self.0 = Some(text);
        }
        is_new
    }

    pub fn withdraw(&mut self) {
        self.0 = None;
    }
}
