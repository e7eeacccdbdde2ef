//! The task that follows the leader's key, takes it when it is free, and keeps its lease.

#[cfg(test)]
mod format_1;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client::Client;
use super::proto::{Compare, Grant, KeepAlive, KeyValue, Op, Revoke, Txn};
use super::writer::{Fence, Writer};
use super::{history, keys};
use crate::election::Held;
use crate::net::unique;
use crate::{Blobs, Candidate, FORMAT, SharedSettings, StoreError, Tenure, Term, s3};

const AFTER_FAILURE: Duration = Duration::from_millis(200);
const REVOKE_WITHIN: Duration = Duration::from_secs(2);

pub struct Campaign {
    client: Arc<Client>,
    bucket: Arc<s3::Client>,
    cache: Blobs,
    me: Candidate,
    lease: Duration,
    history: Duration,
    /// Tells this process from another with the same id.
    process: String,
    has_led: bool,
    pub leader: watch::Sender<Option<Candidate>>,
    pub problem: watch::Sender<Option<String>>,
}

/// The value of the leader's key. The lease makes it differ in every term.
#[derive(Serialize, Deserialize)]
struct Claim {
    #[serde(flatten)]
    candidate: Candidate,
    process: String,
    lease: i64,
}

struct View {
    revision: i64,
    leader: Option<KeyValue>,
    state_id: String,
}

impl View {
    fn claim(&self) -> Option<Claim> {
        serde_json::from_slice(&self.leader.as_ref()?.value).ok()
    }
}

impl Campaign {
    pub fn new(settings: &SharedSettings, cache: Blobs, me: Candidate) -> Result<Self, StoreError> {
        Ok(Self {
            client: Arc::new(Client::new(&settings.etcd)?),
            bucket: Arc::new(s3::Client::new(&settings.s3).map_err(StoreError::refused)?),
            cache,
            me,
            lease: settings.lease.into(),
            history: settings.etcd.history.into(),
            process: unique(),
            has_led: false,
            leader: watch::Sender::new(None),
            problem: watch::Sender::new(None),
        })
    }

    /// It runs until `wishes` closes, and no term is held.
    pub fn start(self, wishes: mpsc::Receiver<oneshot::Sender<Term>>) {
        self.client.runtime.spawn(self.run(wishes));
    }

    async fn run(mut self, mut wishes: mpsc::Receiver<oneshot::Sender<Term>>) {
        let mut wish = None;
        while !wishes.is_closed() {
            wish.take_if(|wish: &mut oneshot::Sender<Term>| wish.is_closed());
            match self.step(&mut wish).await {
                Ok(None) => {}
                Ok(Some(revision)) => tokio::select! {
                    () = self.await_change(revision) => {}
                    Some(next) = wishes.recv() => wish = Some(next),
                },
                Err(error) => {
                    self.announce(None);
                    self.complain(Some(error.to_string()));
                    sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Leads for a term if it can. If not, it returns the revision from which to watch.
    async fn step(&mut self, wish: &mut Option<oneshot::Sender<Term>>) -> Result<Option<i64>, StoreError> {
        let view = self.look().await?;
        let claim = view.claim();
        let is_mine = claim.as_ref().is_some_and(|claim| claim.candidate.id == self.me.id);
        // Two processes that were wrongly given one id must not take turns for ever.
        let is_left_over =
            is_mine && claim.as_ref().is_some_and(|claim| !self.has_led || claim.process == self.process);
        self.announce(claim.filter(|_| !is_mine).map(|claim| claim.candidate));
        if wish.is_none() || (view.leader.is_some() && !is_left_over) {
            self.complain(None);
            return Ok(Some(view.revision));
        }
        if let Some((fence, lease, head)) = self.claim(&view).await?
            && let Some(wish) = wish.take()
        {
            self.has_led = true;
            self.complain(None);
            self.announce(Some(self.me.clone()));
            let (_releasing, released) = watch::channel(());
            let checked = fence.clone();
            let remote = s3::Remote::new(self.bucket.clone(), &view.state_id, move || checked.check());
            let _ = wish.send(Term {
                store: Box::new(Writer::new(fence.clone(), head)),
                blobs: self.cache.backed_by(remote),
                tenure: Tenure::new(Held { is_over: fence.is_over.clone(), released }),
            });
            self.hold(&fence, lease).await;
            self.announce(None);
            fence.is_over.send_replace(true);
            let _ = timeout(REVOKE_WITHIN, self.client.call(&Revoke { id: lease })).await;
        }
        Ok(None)
    }

    async fn look(&self) -> Result<View, StoreError> {
        let success = [keys::LEADER, keys::FORMAT, keys::ID].map(|key| Op::get(self.client.key(key))).into();
        let found = self.client.call(&Txn { success, ..Txn::default() }).await?;
        let text = |place| found.got(place).map(|found| String::from_utf8_lossy(&found.value).into_owned());
        let root = self.client.root();
        match (text(1), text(2)) {
            (Some(format), _) if format != FORMAT.to_string() => Err(StoreError::refused(format!(
                "the state under {root} in etcd has the format version {format}, and this release reads \
                 version {FORMAT}; run the release that wrote it, or a later one"
            ))),
            (Some(_), Some(state_id)) => {
                Ok(View { revision: found.header.revision, leader: found.got(0).cloned(), state_id })
            }
            _ => Err(StoreError::refused(format!(
                "etcd holds no state under {root}; if it has lost its data, run `rollwright cluster restore`"
            ))),
        }
    }

    /// Returns the fence, the lease and the revision of the win.
    async fn claim(&self, view: &View) -> Result<Option<(Fence, i64, i64)>, StoreError> {
        let client = &self.client;
        let lease = client.call(&Grant { seconds: self.lease.as_secs().cast_signed() }).await?.id;
        let claim = Claim { candidate: self.me.clone(), process: self.process.clone(), lease };
        let value = serde_json::to_vec(&claim).map_err(StoreError::refused)?;
        let (key, seen) = (client.key(keys::LEADER), view.leader.as_ref());
        let txn = Txn {
            compare: vec![
                Compare::revision(key.clone(), seen.map_or(0, |seen| seen.mod_revision)),
                Compare::holds(client.key(keys::FORMAT), FORMAT.to_string()),
                Compare::holds(client.key(keys::ID), view.state_id.clone()),
            ],
            success: vec![
                Op::put_leased(key.clone(), value.clone(), lease),
                Op::put(client.key(keys::COMMIT), unique()),
                Op::delete(client.key(keys::IMPORT)),
            ],
            failure: vec![Op::get(key)],
        };
        let answer = client.call(&txn).await?;
        let earlier_try = answer.got(0).filter(|found| found.value == value).map(|found| found.mod_revision);
        let head = if answer.succeeded { Some(answer.header.revision) } else { earlier_try };
        let is_over = watch::Sender::new(false);
        Ok(head
            .map(|head| (Fence { client: client.clone(), key: keys::LEADER, value, is_over }, lease, head)))
    }

    /// Returns when the term is over.
    async fn hold(&self, fence: &Fence, lease: i64) {
        let mut is_over = fence.is_over.subscribe();
        tokio::select! {
            _ = is_over.wait_for(|is_over| *is_over) => {}
            why = self.renew(lease) => tracing::warn!("this manager no longer leads: {why}"),
            () = self.await_successor(fence) => tracing::warn!("this manager's lease has ended"),
            never = history::compact(&self.client, self.history) => match never {},
        }
    }

    /// Safety rests on the fence alone. This only frees the nodes of a leader that is cut off from etcd.
    async fn renew(&self, lease: i64) -> String {
        let (mut renewed, mut pause, mut why) = (Instant::now(), self.lease / 4, None);
        loop {
            sleep(pause).await;
            // The extra quarter lets a leader ride out an election within etcd, which renews every lease.
            match timeout_at(renewed + self.lease * 5 / 4, self.client.call(&KeepAlive { id: lease })).await {
                Ok(Ok(left)) if left.seconds <= 0 => return "its lease has run out".into(),
                Ok(Ok(_)) => (renewed, pause, why) = (Instant::now(), self.lease / 4, None),
                Ok(Err(fault)) => (pause, why) = (AFTER_FAILURE, Some(StoreError::from(fault).to_string())),
                Err(_) => {
                    let why = why.unwrap_or_else(|| "etcd has not renewed the lease in time".into());
                    self.problem.send_replace(Some(why.clone()));
                    return why;
                }
            }
        }
    }

    async fn await_successor(&self, fence: &Fence) {
        loop {
            match self.look().await {
                Ok(view) if view.leader.as_ref().is_none_or(|leader| leader.value != fence.value) => return,
                Ok(view) => self.await_change(view.revision).await,
                Err(_) => sleep(AFTER_FAILURE).await,
            }
        }
    }

    async fn await_change(&self, revision: i64) {
        self.client.await_change(self.client.key(keys::LEADER), revision, self.lease / 4).await;
    }

    fn announce(&self, leader: Option<Candidate>) {
        self.leader.send_if_modified(|known| std::mem::replace(known, leader.clone()) != leader);
    }

    fn complain(&self, problem: Option<String>) {
        if let (None, Some(problem)) = (self.problem.send_replace(problem.clone()), problem) {
            tracing::warn!("{problem}");
        }
    }
}
