//! Following one set, through breaks of the API server.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{CALL_TIMEOUT, Error, Seen, Sets, call};

pub const PATIENCE: Duration = Duration::from_secs(60);
/// The server is asked to end each watch after this, which shows up a connection that died silently.
const WATCH_SECONDS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(250);

pub enum News {
    Changed(Seen),
    /// Also when another set has taken its name.
    Deleted,
    /// The API server went away. `Changed` follows when it is back.
    Lost,
}

pub struct Watch {
    news: mpsc::Receiver<Result<News, Error>>,
    task: JoinHandle<()>,
}

impl Watch {
    /// The first news is the set as it is now, never a cached one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<News, Error> {
        self.news.recv().await.unwrap_or_else(|| Err(Error::Unavailable("the watch has ended".to_owned())))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sets {
    pub fn watch(&self, name: &str) -> Watch {
        let (sender, news) = mpsc::channel(16);
        let reader = Reader { sets: self.clone(), name: name.to_owned(), sender, uid: None, lost_at: None };
        Watch { news, task: tokio::spawn(reader.run()) }
    }
}

struct Reader {
    sets: Sets,
    name: String,
    sender: mpsc::Sender<Result<News, Error>>,
    uid: Option<String>,
    lost_at: Option<Instant>,
}

impl Reader {
    async fn run(mut self) {
        let error = loop {
            match self.read().await {
                Ok(()) => {}
                // An API server that has just started refuses everyone until it has read the roles.
                Err(error @ Error::Refused(_)) if self.lost_at.is_none() => break error,
                Err(error @ Error::NoSuchSet { .. }) => break error,
                Err(error) => match self.lost_at {
                    Some(since) if since.elapsed() >= PATIENCE => break error,
                    Some(_) => {}
                    None => {
                        self.lost_at = Some(Instant::now());
                        self.tell(News::Lost).await;
                    }
                },
            }
            sleep(PAUSE).await;
        };
        let _ = self.sender.send(Err(error)).await;
    }

    /// Lists the set, and watches it from there for as long as that works.
    async fn read(&mut self) -> Result<(), Error> {
        let (api, selector) = (self.sets.api(), format!("metadata.name={}", self.name));
        let mut list = call(api.list(&ListParams::default().fields(&selector))).await?;
        let set = list.items.pop();
        if set.is_none() && self.uid.is_none() {
            return Err(self.sets.no_such_set(&self.name));
        }
        self.see(set).await;
        let mut version = list.metadata.resource_version.unwrap_or_default();
        let parameters = WatchParams::default().fields(&selector).timeout(WATCH_SECONDS);
        let silence = Duration::from_secs(WATCH_SECONDS.into()) + CALL_TIMEOUT;
        let silent = |_| Error::Unavailable("the API server has gone silent".to_owned());
        loop {
            let mut events = pin!(call(api.watch(&parameters, &version)).await?);
            self.lost_at = None;
            while let Some(event) = timeout(silence, events.try_next()).await.map_err(silent)?? {
                match event {
                    WatchEvent::Added(set) | WatchEvent::Modified(set) => {
                        version = set.metadata.resource_version.clone().unwrap_or_default();
                        self.see(Some(set)).await;
                    }
                    WatchEvent::Deleted(_) => self.see(None).await,
                    WatchEvent::Bookmark(mark) => version = mark.metadata.resource_version,
                    WatchEvent::Error(status) if status.code == 410 => return Ok(()),
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn see(&mut self, set: Option<StatefulSet>) {
        let set = set.filter(|set| {
            let uid = set.metadata.uid.clone().unwrap_or_default();
            set.metadata.deletion_timestamp.is_none() && *self.uid.get_or_insert_with(|| uid.clone()) == uid
        });
        self.tell(set.map_or(News::Deleted, |set| News::Changed(Seen(Box::new(set))))).await;
    }

    async fn tell(&self, news: News) {
        // Whoever drops the receiver ends this task too.
        let _ = self.sender.send(Ok(news)).await;
    }
}
