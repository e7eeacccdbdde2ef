//! Who may write to etcd: the manager that holds the lease.

use std::time::Duration;

use model::cluster::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::etcd::Campaign;
use crate::{Blobs, SharedSettings, Store, StoreError};

/// After this, the lease is left to run out.
const RESIGN_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub id: NodeId,
    /// `HOST:PORT`, where the others reach it.
    pub address: String,
}

#[derive(Clone)]
pub struct Election {
    wishes: mpsc::Sender<oneshot::Sender<Term>>,
    leader: watch::Receiver<Option<Candidate>>,
    problem: watch::Receiver<Option<String>>,
}

/// What a leader works with. Once the tenure is lost, the store refuses every write, and no blob
/// that a later leader uses can be deleted.
pub struct Term {
    pub store: Box<dyn Store>,
    pub blobs: Blobs,
    pub tenure: Tenure,
}

/// Dropping it resigns.
pub struct Tenure(Held);

pub(crate) struct Held {
    /// Set by whoever learns of the end first.
    pub is_over: watch::Sender<bool>,
    /// Closes once the lease has been given back.
    pub released: watch::Receiver<()>,
}

impl Election {
    /// Does not wait for etcd. `cache` is the local folder of blobs. Only one process may run as `me`,
    /// since it takes over a lease that an earlier one has left.
    pub fn shared(settings: &SharedSettings, cache: Blobs, me: Candidate) -> Result<Self, StoreError> {
        let (wishes, wished) = mpsc::channel(1);
        let campaign = Campaign::new(settings, cache, me)?;
        let (leader, problem) = (campaign.leader.subscribe(), campaign.problem.subscribe());
        campaign.start(wished);
        Ok(Self { wishes, leader, problem })
    }

    /// `None` while nobody leads, or etcd cannot say.
    pub fn leader(&self) -> watch::Receiver<Option<Candidate>> {
        self.leader.clone()
    }

    /// What keeps this manager from taking part.
    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().clone()
    }

    /// Stands for election for as long as it is awaited.
    pub async fn won(&self) -> Term {
        let (wish, term) = oneshot::channel();
        let _ = self.wishes.send(wish).await;
        match term.await {
            Ok(term) => term,
            Err(_) => std::future::pending().await,
        }
    }
}

impl Tenure {
    pub(crate) fn new(held: Held) -> Self {
        Self(held)
    }

    /// Returns once another may lead: the key has gone, or the lease could not be renewed in time.
    pub async fn lost(&self) {
        let _ = self.0.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Lets another lead at once.
    pub async fn resign(&self) {
        self.0.is_over.send_replace(true);
        let _ = tokio::time::timeout(RESIGN_WITHIN, self.0.released.clone().changed()).await;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.is_over.send_replace(true);
    }
}
