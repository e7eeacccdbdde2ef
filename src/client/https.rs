//! The way to a cluster's managers from another machine. Any of them takes any request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cluster::{DialError, Pinned, Secured, Token};
use hyper::header::HeaderValue;
use model::api::ApiError;
use tokio::time::{sleep, timeout};

use super::ClientError;

const CONNECT_WITHIN: Duration = Duration::from_secs(4);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// One missed check may be our own doing, as when our output was blocked.
const MISSED_CHECKS: u32 = 2;

pub struct Managers {
    all: Vec<Arc<Pinned>>,
    pub addresses: Vec<String>,
    /// The one to try first.
    preferred: Arc<AtomicUsize>,
}

/// The manager that a connection leads to.
#[derive(Clone)]
pub struct Reached {
    manager: Arc<Pinned>,
    next: usize,
    preferred: Arc<AtomicUsize>,
}

impl Managers {
    pub fn new(addresses: Vec<String>, token: &Token) -> Self {
        let all =
            addresses.iter().map(|address| Arc::new(Pinned::new(address.clone(), token.clone()))).collect();
        Self { all, addresses, preferred: Arc::default() }
    }

    pub async fn connect(&self) -> Result<(Secured, Reached), ClientError> {
        let (first, mut failures, mut untrusted) = (self.preferred.load(Relaxed), Vec::new(), 0);
        for index in (0..self.all.len()).map(|step| (first + step) % self.all.len()) {
            let (manager, address) = (self.all[index].clone(), &self.addresses[index]);
            match timeout(CONNECT_WITHIN, manager.connect()).await {
                Ok(Ok(stream)) => {
                    self.preferred.store(index, Relaxed);
                    return Ok((
                        stream,
                        Reached { manager, next: index + 1, preferred: self.preferred.clone() },
                    ));
                }
                Ok(Err(error)) => {
                    untrusted += usize::from(matches!(error, DialError::Untrusted { .. }));
                    failures.push(error.to_string());
                }
                Err(_) => failures.push(format!("{address} does not answer")),
            }
        }
        Err(match failures.join("; ") {
            why if untrusted == self.all.len() => ClientError::Api(
                ApiError::refused(why).hint("check --server, and that the token is this cluster's"),
            ),
            why => ClientError::Unreachable(why),
        })
    }
}

impl Reached {
    pub fn authorization(&self) -> HeaderValue {
        self.manager.authorization()
    }

    /// The next request tries another manager first.
    pub fn pass_over(&self) {
        self.preferred.store(self.next, Relaxed);
    }

    /// Returns once the manager is frozen or cut off, which an idle connection would never show.
    pub async fn falls_silent(&self) {
        let mut missed = 0;
        while missed < MISSED_CHECKS {
            sleep(CHECK_EVERY).await;
            let answers = matches!(timeout(CONNECT_WITHIN / 2, self.manager.connect()).await, Ok(Ok(_)));
            missed = if answers { 0 } else { missed + 1 };
        }
        self.pass_over();
    }
}
