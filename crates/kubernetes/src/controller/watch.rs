//! Lists and watches sets and pods. Unlike kube's watcher, it says when it is cut off and when it is back.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::Context;
use super::call::{Complaint, Failure, RETRY, call, call_within};
use super::pods::{self, WirePod};
use crate::decide::{self, Pod};

/// Small, as a page is in memory whole.
const PAGE: u32 = 50;
/// The server ends a watch after this. One that outlasts it has died in silence.
const WATCH_SECONDS: u32 = 55;
const WATCH_LIMIT: Duration = Duration::from_secs(60);
/// A watch that is back this soon goes on where it was. After a longer gap, replayed events would pass for
/// the present, so all is listed again.
const GAP: Duration = Duration::from_secs(1);

pub enum News<T> {
    /// All that there is. The watch is whole from here on.
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    CutOff,
    Resumed,
}

pub trait Watched: Clone + DeserializeOwned + Send + 'static {
    type Kept: Send + 'static;
    const PLURAL: &str;
    const LABEL: Option<&str>;

    fn path(namespace: Option<&str>) -> String;
    fn version(&self) -> &str;
    fn keep(self) -> Self::Kept;
}

pub struct SeenSet {
    pub uid: String,
    /// `None` for one that is not ours to drive.
    pub set: Option<Box<StatefulSet>>,
}

impl Watched for StatefulSet {
    type Kept = SeenSet;
    const PLURAL: &str = "StatefulSets";
    const LABEL: Option<&str> = None;

    fn path(namespace: Option<&str>) -> String {
        Self::url_path(&(), namespace)
    }

    fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    fn keep(self) -> SeenSet {
        let uid = self.metadata.uid.clone().unwrap_or_default();
        let is_ours = self.metadata.deletion_timestamp.is_none() && decide::is_managed(&self);
        SeenSet { uid, set: is_ours.then(|| Box::new(slim(self))) }
    }
}

/// Drops the two copies that a set carries of itself.
pub fn slim(mut set: StatefulSet) -> StatefulSet {
    set.metadata.managed_fields = None;
    if let Some(annotations) = &mut set.metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    set
}

pub struct SeenPod {
    pub owner: Option<String>,
    pub pod: Pod,
}

impl Watched for WirePod {
    type Kept = SeenPod;
    const PLURAL: &str = "pods";
    const LABEL: Option<&str> = Some(pods::LABEL);

    fn path(namespace: Option<&str>) -> String {
        core::Pod::url_path(&(), namespace)
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn keep(self) -> SeenPod {
        SeenPod { owner: self.owner().map(str::to_owned), pod: self.digest() }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// Runs until it is dropped.
pub async fn follow<T: Watched>(context: &Context, news: mpsc::Sender<News<T::Kept>>) {
    let request = Request::new(T::path(context.namespace.as_deref()));
    let watch = Watch::<T> { client: &context.client, request, news };
    let (mut backoff, mut complaint) = (RETRY, Complaint::default());
    loop {
        let began = Instant::now();
        let Err(failure) = watch.run().await;
        watch.tell(News::CutOff).await;
        context.metrics.watch_failures.add();
        if began.elapsed() > WATCH_LIMIT {
            backoff.reset();
            complaint.withdraw();
        }
        complaint.make(format!("cannot watch {}: {failure}", T::PLURAL));
        sleep(backoff.after_failure()).await;
    }
}

struct Watch<'a, T: Watched> {
    client: &'a kube::Client,
    request: Request,
    news: mpsc::Sender<News<T::Kept>>,
}

impl<T: Watched> Watch<'_, T> {
    async fn tell(&self, news: News<T::Kept>) {
        // The receiver goes only when this does.
        self.news.send(news).await.ok();
    }

    async fn run(&self) -> Result<std::convert::Infallible, Failure> {
        let (all, mut version) = self.list().await?;
        let (mut opening, mut patience) = (News::Listed(all), WATCH_LIMIT);
        let label_selector = T::LABEL.map(str::to_owned);
        let params = WatchParams { label_selector, ..WatchParams::default() }.timeout(WATCH_SECONDS);
        loop {
            let request = self.request.watch(&params, &version).map_err(kube::Error::BuildRequest)?;
            let mut events = pin!(call_within(patience, self.client.request_events::<T>(request)).await?);
            self.tell(opening).await;
            let began = Instant::now();
            let silent = |_| Failure::Other("the connection has gone silent".to_owned());
            while let Some(event) =
                timeout(WATCH_LIMIT, events.as_mut().into_stream().try_next()).await.map_err(silent)??
            {
                let (object, news): (T, fn(_) -> _) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, News::Changed),
                    WatchEvent::Deleted(object) => (object, News::Deleted),
                    WatchEvent::Bookmark(mark) => {
                        version = mark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                };
                object.version().clone_into(&mut version);
                self.tell(news(object.keep())).await;
            }
            if began.elapsed() < GAP {
                return Err(Failure::Other("the API server ended the watch at once".to_owned()));
            }
            self.tell(News::CutOff).await;
            (opening, patience) = (News::Resumed, GAP);
        }
    }

    async fn list(&self) -> Result<(Vec<T::Kept>, String), Failure> {
        let label_selector = T::LABEL.map(str::to_owned);
        let mut params = ListParams { label_selector, ..ListParams::default() }.limit(PAGE);
        let mut all = Vec::new();
        loop {
            let request = self.request.list(&params).map_err(kube::Error::BuildRequest)?;
            let page: Page<T> = call(self.client.request(request)).await?;
            all.extend(page.items.into_iter().flatten().map(T::keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((all, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }
}
