//! Keeps the proxies on the latest routing table, and knows which one they have confirmed.

use std::sync::Arc;

use ipc::DataDir;
use model::routes::Route;
use model::{InstanceId, Timestamp};
use proxy::Proxies;
use tokio::sync::{Semaphore, mpsc, watch};

use super::node::Event;
use crate::backoff::Backoff;
use crate::task::Task;

/// Fewer failures in a row than this are not worth a person's attention.
const FAILURES_TO_REPORT: u32 = 3;
/// Each takes a descriptor here and in the proxy.
const DRAINS_AT_ONCE: usize = 256;

/// Counts this daemon's tables from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition(u64);

pub struct Publisher {
    proxies: Proxies,
    latest: watch::Sender<(Edition, Vec<Route>)>,
    confirmed: watch::Receiver<Edition>,
    drains: Arc<Semaphore>,
    _task: Task,
}

impl Publisher {
    pub fn new(data_dir: DataDir, events: mpsc::Sender<Event>) -> Self {
        let proxies = Proxies::new(data_dir);
        let (latest, tables) = watch::channel(Default::default());
        let (confirm, confirmed) = watch::channel(Edition(0));
        let task = Task::spawn(publish(proxies.clone(), tables, confirm, events));
        Self { proxies, latest, confirmed, drains: Arc::new(Semaphore::new(DRAINS_AT_ONCE)), _task: task }
    }

    pub fn set(&self, table: Vec<Route>) {
        self.latest.send_if_modified(|(edition, routes)| {
            let differs = *edition == Edition(0) || *routes != table;
            if differs {
                (*edition, *routes) = (Edition(edition.0 + 1), table);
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
    mut tables: watch::Receiver<(Edition, Vec<Route>)>,
    confirm: watch::Sender<Edition>,
    events: mpsc::Sender<Event>,
) {
    while tables.changed().await.is_ok() {
        let mut backoff = Backoff::default();
        loop {
            let (edition, routes) = tables.borrow_and_update().clone();
            let Err(error) = proxies.publish(routes).await else {
                confirm.send_replace(edition);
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
