//! The runs of hooks that the supervisor holds. It alone knows whether one has started, so it is asked.

use std::sync::Arc;

use model::instance::Exit;
use model::{InstanceId, Millis, Timestamp};
use supervisor::{Error, Process, Spawn, Supervisor};
use tokio::sync::broadcast;

use crate::RETRY;

/// One who misses some asks the supervisor again.
const UNREAD_NEWS: usize = 256;

#[derive(Clone)]
enum News {
    Exited(InstanceId, Exit, Timestamp),
    Listed(Arc<[Process]>),
}

pub struct Supervised {
    supervisor: Supervisor,
    news: broadcast::Sender<News>,
}

impl Supervised {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, news: broadcast::Sender::new(UNREAD_NEWS) }
    }

    pub fn exited(&self, id: InstanceId, exit: Exit, at: Timestamp) {
        let _ = self.news.send(News::Exited(id, exit, at));
    }

    pub fn listed(&self, processes: Vec<Process>) {
        let _ = self.news.send(News::Listed(processes.into()));
    }

    pub async fn find(&self, id: &InstanceId) -> Option<Process> {
        answer(id, || self.supervisor.find(id)).await.ok().flatten()
    }

    pub async fn start(&self, spawn: Spawn) -> Result<(), String> {
        let started = answer(&spawn.instance, || self.supervisor.start(spawn.clone())).await;
        started.map(drop).map_err(|error| match error {
            Error::Refused(why) => format!("{why}; `rollwright daemon upgrade` brings it up to date"),
            error => error.to_string(),
        })
    }

    /// Afterwards it cannot start either.
    pub async fn stop(&self, id: &InstanceId, signal: i32, grace: Millis) {
        let _ = answer(id, || self.supervisor.stop(id, signal, grace)).await;
    }

    /// Waits until nothing is left of it. `None` is that the supervisor knows of no such run.
    pub async fn end(&self, id: &InstanceId) -> Option<(Exit, Timestamp)> {
        let mut news = self.news.subscribe();
        let mut known = self.find(id).await?;
        while known.exit.is_none() {
            let listed = match news.recv().await {
                Ok(News::Exited(ended, exit, at)) if ended == *id => return Some((exit, at)),
                Ok(News::Exited(..)) => continue,
                Ok(News::Listed(all)) => all.iter().find(|process| process.instance == *id).cloned(),
                Err(_) => None,
            };
            // A list that lacks it may be older than its start.
            known = match listed {
                Some(process) => process,
                None => self.find(id).await?,
            };
        }
        known.exit
    }
}

/// Tries until the answer is final.
async fn answer<T, F: Future<Output = Result<T, Error>>>(
    id: &InstanceId,
    call: impl Fn() -> F,
) -> Result<T, Error> {
    let mut backoff = RETRY;
    loop {
        match call().await {
            Err(error) if error.is_transient() => tracing::warn!("cannot see to {id} yet: {error}"),
            result => return result,
        }
        tokio::time::sleep(backoff.after_failure()).await;
    }
}
