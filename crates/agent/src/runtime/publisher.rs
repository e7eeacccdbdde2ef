//! Keeps the proxies on the latest routing table, and knows which one they have confirmed.

use std::sync::Arc;
use std::time::Duration;

use ipc::DataDir;
use model::routes::{Mesh, Route};
use model::trial::Trial;
use model::{InstanceId, Timestamp};
use proxy::Proxies;
use tokio::sync::{Semaphore, mpsc, watch};

use super::evidence::{Followed, gather};
use super::node::Event;
use crate::RETRY;
use crate::task::Task;

/// Fewer failures in a row than this are not worth a person's attention.
const FAILURES_TO_REPORT: u32 = 3;
/// Each takes a descriptor here and in the proxy.
const DRAINS_AT_ONCE: usize = 256;
/// For so long, a frozen proxy holds up what the others have seen.
const EVIDENCE_PATIENCE: Duration = Duration::from_secs(1);

/// Counts this daemon's tables from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition(u64);

#[derive(Clone, Default, PartialEq)]
pub struct Table {
    pub routes: Vec<Route>,
    pub mesh: Option<Mesh>,
    /// Also those that have no route.
    pub trials: Vec<Arc<Trial>>,
}

pub struct Publisher {
    proxies: Proxies,
    latest: watch::Sender<(Edition, Table)>,
    confirmed: watch::Receiver<Edition>,
    drains: Arc<Semaphore>,
    followed: watch::Receiver<Vec<Followed>>,
    /// How often fresh evidence was asked for.
    asks: watch::Sender<u64>,
    _tasks: [Task; 2],
}

impl Publisher {
    pub fn new(data_dir: DataDir, events: mpsc::Sender<Event>) -> Self {
        let proxies = Proxies::new(data_dir);
        let (latest, tables) = watch::channel(Default::default());
        let (confirm, confirmed) = watch::channel(Edition(0));
        let ((follow, followed), (asks, asked)) = (watch::channel(Vec::new()), watch::channel(0));
        let inquirer = proxies.clone().with_patience(EVIDENCE_PATIENCE);
        let _tasks = [
            Task::spawn(gather(inquirer, followed.clone(), asked, events.clone())),
            Task::spawn(publish(proxies.clone(), tables, confirm, follow, events)),
        ];
        Self {
            proxies,
            latest,
            confirmed,
            drains: Arc::new(Semaphore::new(DRAINS_AT_ONCE)),
            followed,
            asks,
            _tasks,
        }
    }

    pub fn set(&self, table: Table) {
        self.latest.send_if_modified(|(edition, latest)| {
            let differs = *edition == Edition(0) || *latest != table;
            if differs {
                (*edition, *latest) = (Edition(edition.0 + 1), table);
            }
            differs
        });
    }

    /// Publishes the latest table again, if there is one.
    pub fn repeat(&self) {
        if self.latest() > Edition(0) {
            self.latest.send_modify(|(edition, _)| edition.0 += 1);
        }
    }

    pub fn latest(&self) -> Edition {
        self.latest.borrow().0
    }

    pub fn confirmed(&self) -> Edition {
        *self.confirmed.borrow()
    }

    /// Returns what the round that answers will have as `answers`, unless there is no trial.
    pub fn ask_for_evidence(&self) -> Option<u64> {
        (!self.followed.borrow().is_empty()).then(|| {
            self.asks.send_modify(|asks| *asks += 1);
            *self.asks.borrow()
        })
    }

    /// Call it once the latest table is without the instance.
    pub fn drain(&self, instance: InstanceId, until: Timestamp) -> impl Future<Output = ()> + use<> {
        let (edition, mut confirmed) = (self.latest(), self.confirmed.clone());
        let (proxies, drains) = (self.proxies.clone(), self.drains.clone());
        async move {
            if confirmed.wait_for(|confirmed| *confirmed >= edition).await.is_err() {
                return std::future::pending().await;
            }
            let drained = async {
                let _turn = drains.acquire().await;
                proxies.drained(&instance).await;
            };
            let _ = tokio::time::timeout(until.since(Timestamp::now()).into(), drained).await;
        }
    }
}

async fn publish(
    proxies: Proxies,
    mut tables: watch::Receiver<(Edition, Table)>,
    confirm: watch::Sender<Edition>,
    follow: watch::Sender<Vec<Followed>>,
    events: mpsc::Sender<Event>,
) {
    while tables.changed().await.is_ok() {
        let mut backoff = RETRY;
        loop {
            let (edition, Table { routes, mesh, trials }) = tables.borrow_and_update().clone();
            let ids = trials.iter().map(|trial| trial.id.clone()).collect();
            let trials: Vec<_> = trials.into_iter().map(|trial| Followed::new(trial, &routes)).collect();
            let Err(error) = proxies.publish_in(mesh, routes, ids).await else {
                confirm.send_replace(edition);
                // A new edition is reported at once, and a change of backends in its time.
                follow.send_if_modified(|followed| {
                    let before = std::mem::replace(followed, trials);
                    before.iter().map(|each| &each.trial).ne(followed.iter().map(|each| &each.trial))
                });
                let _ = events.send(Event::Published(Ok(()))).await;
                break;
            };
            let pause = backoff.after_failure();
            if backoff.failures() >= FAILURES_TO_REPORT {
                let _ =
                    events.send(Event::Published(Err(format!("cannot publish the routes: {error}")))).await;
            }
            // The other proxies should not wait for a newer table on account of one that fails.
            if let Ok(Err(_)) = tokio::time::timeout(pause, tables.changed()).await {
                return;
            }
        }
    }
}
