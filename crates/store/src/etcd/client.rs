//! Asks whichever member of etcd answers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::member::{Connection, Fault};
use super::proto::{self, Authenticate, Call, CreateWatch, KeyValue, Range, Watch, Watched};
use crate::net::{self, Address};
use crate::{EtcdSettings, StoreError};

/// What a frozen member costs. Each round of the members waits this much longer, for an etcd that is only slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// No try starts after this. etcd takes about 2 s to replace its own leader.
const TRIES_WITHIN: Duration = Duration::from_secs(6);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const PAGE_KEYS: i64 = 2048;

pub struct Client {
    pub runtime: &'static Handle,
    root: String,
    members: Vec<(Address, Mutex<Option<Connection>>)>,
    /// The member to ask first.
    current: AtomicUsize,
    tls: Option<TlsConnector>,
    login: Option<Authenticate>,
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unreachable(cause) | Fault::Failed(cause) => Self::Unavailable { cause },
            Fault::Refused(why) => Self::refused(format!("etcd refuses: {why}")),
            Fault::Compacted => Self::Unavailable { cause: "it was compacted during a read".into() },
            Fault::TooLarge => Self::refused("an answer of etcd is too large"),
        }
    }
}

impl Client {
    pub fn new(settings: &EtcdSettings) -> Result<Self, StoreError> {
        let addresses = settings.addresses().map_err(StoreError::refused)?;
        let identity = settings.identity.as_ref().map(|pem| &*pem.0);
        let is_secure = addresses.iter().any(|address| address.is_secure);
        let tls = is_secure.then(|| net::connector(settings.ca.as_deref(), identity, "h2")).transpose();
        let password = settings.password.0.clone();
        Ok(Self {
            runtime: net::runtime().map_err(StoreError::refused)?,
            root: settings.root().map_err(StoreError::refused)?,
            members: addresses.into_iter().map(|address| (address, Mutex::default())).collect(),
            current: AtomicUsize::new(0),
            tls: tls.map_err(|why| StoreError::refused(format!("cannot set up TLS for etcd: {why}")))?,
            login: settings.user.clone().map(|name| Authenticate { name, password }),
        })
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn key(&self, name: &str) -> Vec<u8> {
        [&self.root, name].concat().into_bytes()
    }

    /// The request may be carried out several times, and even after this has returned.
    pub async fn call<C: Call>(&self, request: &C) -> Result<C::Answer, Fault> {
        let (started, count) = (Instant::now(), self.members.len());
        let mut causes = vec![None; count];
        let (mut patience, mut rounds_unreachable) = (FIRST_PATIENCE, 0);
        while started.elapsed() < TRIES_WITHIN && rounds_unreachable < 3 {
            let (first, mut unreachable, mut was_slow) = (self.current.load(Ordering::Relaxed), 0, false);
            for place in (first..first + count).map(|place| place % count) {
                let asked = async { self.connection(place).await?.call(request).await };
                causes[place] = Some(match timeout(patience, asked).await {
                    Ok(Err(Fault::Unreachable(cause))) => {
                        unreachable += 1;
                        cause
                    }
                    Ok(Err(Fault::Failed(cause))) => cause,
                    Ok(Err(refusal @ Fault::Refused(_))) => {
                        // The next connection logs in afresh, which a change of the users may call for.
                        *self.pooled(place) = None;
                        return Err(refusal);
                    }
                    Ok(answer) => return answer,
                    Err(_) => {
                        was_slow = true;
                        "no answer in time".into()
                    }
                });
                self.leave(place);
            }
            rounds_unreachable = if unreachable == count { rounds_unreachable + 1 } else { 0 };
            patience += if was_slow { FIRST_PATIENCE } else { Duration::ZERO };
            sleep(BETWEEN_ROUNDS).await;
        }
        let causes = self.members.iter().zip(causes);
        let causes = causes.filter_map(|((address, _), cause)| Some(format!("{address}: {}", cause?)));
        Err(Fault::Failed(causes.collect::<Vec<_>>().join("; ")))
    }

    /// All keys with the prefix, as they were at one revision.
    pub async fn range(&self, prefix: Vec<u8>) -> Result<Vec<KeyValue>, Fault> {
        let range_end = proto::end_of(&prefix);
        let first = Range { key: prefix, range_end, limit: PAGE_KEYS, ..Range::default() };
        let (mut page, mut found, mut restarts) = (first.clone(), Vec::new(), 0);
        loop {
            match self.call(&page).await {
                Ok(answer) => {
                    if page.revision == 0 {
                        page.revision = answer.header.revision;
                    }
                    found.extend(answer.kvs);
                    match found.last().filter(|_| answer.more) {
                        Some(last) => page.key = [&last.key[..], &[0]].concat(),
                        None => return Ok(found),
                    }
                }
                Err(Fault::TooLarge) if page.limit > 1 => page.limit = (page.limit / 16).max(1),
                Err(Fault::Compacted) if restarts < 3 => {
                    (page, found, restarts) = (first.clone(), Vec::new(), restarts + 1);
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    /// Returns when the key has changed after `revision`, or else once `longest` has passed. The caller
    /// then reads the key, so a watch that was compacted, cut or frozen loses only that time.
    pub async fn await_change(&self, key: Vec<u8>, revision: i64, longest: Duration) {
        let watch = async {
            let request = Watch { create: CreateWatch { key, start_revision: revision + 1 } };
            let mut connection = self.connection(self.current.load(Ordering::Relaxed)).await?;
            let mut answers = connection.send(&request).await?;
            loop {
                let Watched { canceled, events } = answers.next().await?;
                if canceled || !events.is_empty() {
                    return Ok::<_, Fault>(canceled);
                }
            }
        };
        if !matches!(timeout(longest, watch).await, Ok(Ok(false)) | Err(_)) {
            sleep(BETWEEN_ROUNDS).await;
        }
    }

    async fn connection(&self, place: usize) -> Result<Connection, Fault> {
        let pooled = self.pooled(place).clone();
        if let Some(connection) = pooled.filter(|connection| !connection.is_closed()) {
            return Ok(connection);
        }
        let address = &self.members[place].0;
        let connection = Connection::open(address, self.tls.as_ref(), self.login.as_ref()).await?;
        *self.pooled(place) = Some(connection.clone());
        Ok(connection)
    }

    fn leave(&self, place: usize) {
        *self.pooled(place) = None;
        let next = (place + 1) % self.members.len();
        let _ = self.current.compare_exchange(place, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    fn pooled(&self, place: usize) -> MutexGuard<'_, Option<Connection>> {
        self.members[place].1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
