//! The agent's side of the control protocol.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ipc::DataDir;
use model::InstanceId;
use model::routes::{Findings, Mesh, ProxyReply, ProxyRequest, Route, Routes};
use model::traffic::Traffic;
use model::trial::TrialId;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::caller::Caller;
use crate::{ProxyError, lock};

const PATIENCE: Duration = Duration::from_secs(5);
const DRAIN_RETRY: Duration = Duration::from_millis(100);

/// A handle on every proxy of a data folder, retiring ones included.
#[derive(Clone)]
pub struct Proxies {
    data_dir: DataDir,
    patience: Duration,
    caller: Arc<Caller>,
    /// Locked for a whole `publish`, so that tables reach the file and the proxies in order.
    last: Arc<Mutex<Option<Stamp>>>,
    trials: Arc<std::sync::Mutex<Trials>>,
}

#[derive(Default)]
struct Trials {
    published: BTreeSet<TrialId>,
    withdrawn: BTreeSet<TrialId>,
}

/// What the proxies have seen of their trials.
#[derive(Debug)]
pub struct Inquiry {
    pub findings: Vec<Findings>,
    /// Every live proxy has answered.
    pub is_complete: bool,
    /// A canary has been withdrawn since the last inquiry. The next table tells all proxies, also later ones.
    pub has_withdrawal: bool,
}

#[derive(Clone)]
struct Stamp {
    generation: u64,
    boot: String,
}

impl Proxies {
    pub fn new(data_dir: DataDir) -> Self {
        Self {
            data_dir,
            patience: PATIENCE,
            caller: Arc::default(),
            last: Arc::default(),
            trials: Arc::default(),
        }
    }

    /// Sets how long `publish` waits for a proxy before it calls it frozen.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// `Ok` means that every live proxy has applied the table.
    ///
    /// When the table cannot be stored, a proxy that starts later has no routes until the next call.
    pub async fn publish(&self, routes: Vec<Route>) -> Result<(), ProxyError> {
        self.publish_with(routes, BTreeSet::new()).await
    }

    /// The same, with trials that go on whether or not a route has them.
    pub async fn publish_with(
        &self,
        routes: Vec<Route>,
        trials: BTreeSet<TrialId>,
    ) -> Result<(), ProxyError> {
        self.publish_in(None, routes, trials).await
    }

    /// The same, on a node that may be in a cluster.
    pub async fn publish_in(
        &self,
        mesh: Option<Mesh>,
        routes: Vec<Route>,
        mut trials: BTreeSet<TrialId>,
    ) -> Result<(), ProxyError> {
        let mut last = self.last.lock().await;
        let Stamp { generation, boot } = last.clone().map_or_else(|| self.stored_stamp(), Ok)?;
        // Time since boot is never set back and no proxy outlives a boot, so the generation rises
        // across daemons even when the file is lost.
        let generation = generation.saturating_add(1).max(microseconds_since_boot());
        *last = Some(Stamp { generation, boot: boot.clone() });
        trials.extend(routes.iter().filter_map(|route| Some(route.trial.as_ref()?.id.clone())));
        let withdrawn = lock(&self.trials).keep(&trials);
        let routes = Routes { generation, boot, routes, trials, withdrawn, mesh };

        // A starting proxy binds and then reads. We write and then list, so it cannot miss both.
        let stored = self.store(&routes);
        let request = ProxyRequest::SetRoutes(routes);
        let sockets = self.sockets()?;
        let told = sockets.iter().map(|socket| async {
            let frozen = |_| ProxyError::Frozen { socket: socket.clone() };
            timeout(self.patience, self.caller.tell(socket, &request)).await.map_err(frozen)?
        });
        join_all(told).await.into_iter().chain([stored]).collect()
    }

    /// Returns once no proxy has anything in flight to the instance. The caller sets the limit.
    pub async fn drained(&self, instance: &InstanceId) {
        let request = ProxyRequest::Drain(instance.clone());
        let mut warned = false;
        while let Err(error) = self.tell_each(&request).await {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!("cannot tell yet whether {instance} is drained: {error}");
            }
            sleep(DRAIN_RETRY).await;
        }
    }

    /// Asks every proxy, and leaves out those that do not answer in time.
    pub async fn inquire(&self) -> Inquiry {
        let sockets = self.sockets().ok();
        let asked = sockets.iter().flatten().map(|socket| async {
            match timeout(self.patience, self.caller.call(socket, &ProxyRequest::Evidence))
                .await
                .ok()?
                .ok()?
            {
                Some(ProxyReply::Evidence(findings)) => Some(findings),
                // It is gone, or of a release that knows no trials.
                _ => Some(Vec::new()),
            }
        });
        let answers = join_all(asked).await;
        let is_complete = sockets.is_some() && answers.iter().all(Option::is_some);
        let findings: Vec<_> = answers.into_iter().flatten().flatten().collect();
        let (mut trials, mut has_withdrawal) = (lock(&self.trials), false);
        for Findings { trial, .. } in findings.iter().filter(|findings| findings.is_withdrawn) {
            has_withdrawal |= trials.published.contains(trial) && trials.withdrawn.insert(trial.clone());
        }
        Inquiry { findings, is_complete, has_withdrawal }
    }

    /// What each proxy has counted, and whether all of them have answered in time.
    pub async fn traffic(&self) -> (Vec<Traffic>, bool) {
        let Ok(sockets) = self.sockets() else { return (Vec::new(), false) };
        let asked = sockets.iter().map(|socket| async {
            match timeout(self.patience, self.caller.call(socket, &ProxyRequest::Traffic)).await.ok()?.ok()? {
                Some(ProxyReply::Traffic(traffic)) => Some(Some(traffic)),
                // It is gone, or of a release that counts nothing.
                _ => Some(None),
            }
        });
        let answers = join_all(asked).await;
        let is_complete = answers.iter().all(Option::is_some);
        (answers.into_iter().flatten().flatten().collect(), is_complete)
    }

    /// Returns once one of the present proxies has a withdrawal that no inquiry has found.
    pub async fn withdrawal(&self) {
        let request = ProxyRequest::AwaitWithdrawal(lock(&self.trials).standing());
        let sockets = self.sockets().unwrap_or_default();
        let mut answers: FuturesUnordered<_> =
            sockets.iter().map(|socket| self.caller.call(socket, &request)).collect();
        while let Some(answer) = answers.next().await {
            if let Ok(Some(ProxyReply::Done)) = answer {
                return;
            }
        }
        std::future::pending().await
    }

    async fn tell_each(&self, request: &ProxyRequest) -> Result<(), ProxyError> {
        for socket in self.sockets()? {
            self.caller.tell(&socket, request).await?;
        }
        Ok(())
    }

    fn stored_stamp(&self) -> Result<Stamp, ProxyError> {
        let boot = ipc::boot_id().map_err(ProxyError::BootId)?;
        let Routes { generation, withdrawn, .. } = stored_routes(&self.data_dir, &boot).unwrap_or_default();
        lock(&self.trials).withdrawn.extend(withdrawn);
        Ok(Stamp { generation, boot })
    }

    fn store(&self, routes: &Routes) -> Result<(), ProxyError> {
        let file = self.data_dir.routes();
        let json = serde_json::to_vec(routes).map_err(io::Error::from);
        let Err(error) = json.and_then(|json| ipc::replace_file(&file, &json)) else { return Ok(()) };
        tracing::warn!("cannot store the routes in {}: {error}", file.display());
        // With no table a new proxy holds requests. With an old one it would send them astray.
        match fs::remove_file(&file) {
            Err(source) if source.kind() != ErrorKind::NotFound => {
                Err(ProxyError::StaleRoutes { file, source })
            }
            _ => Ok(()),
        }
    }

    fn sockets(&self) -> Result<Vec<PathBuf>, ProxyError> {
        let folder = self.data_dir.proxy_sockets();
        let paths = fs::read_dir(&folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
        match paths {
            Ok(mut paths) => {
                paths.retain(|path| path.extension().is_some_and(|extension| extension == "sock"));
                self.caller.keep_only(&paths);
                Ok(paths)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(source) => Err(ProxyError::List { folder, source }),
        }
    }
}

impl Trials {
    /// Forgets all others, and returns those of them that are withdrawn.
    fn keep(&mut self, published: &BTreeSet<TrialId>) -> BTreeSet<TrialId> {
        self.published.clone_from(published);
        self.withdrawn.retain(|trial| published.contains(trial));
        self.withdrawn.clone()
    }

    fn standing(&self) -> BTreeSet<TrialId> {
        &self.published - &self.withdrawn
    }
}

/// The stored table, if it is readable and from this boot.
pub(crate) fn stored_routes(data_dir: &DataDir, boot: &str) -> Option<Routes> {
    let file = data_dir.routes();
    let read = fs::read(&file).and_then(|json| Ok(serde_json::from_slice::<Routes>(&json)?));
    match read {
        Ok(routes) => Some(routes).filter(|routes| routes.boot == boot),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            tracing::warn!("ignoring the routes in {}: {error}", file.display());
            None
        }
    }
}

fn microseconds_since_boot() -> u64 {
    let elapsed = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX)
}
