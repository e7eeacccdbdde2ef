//! Keeps one proxy, of our own binary, serving every held port.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use model::port::Listen;
use model::{Backoff, StackName};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::{Instant, sleep, timeout};

use super::context::Context;
use super::ports::Ports;
use super::proxy::{self, Proxy};
use super::upgrade;
use crate::os::child::Role;
use crate::os::describe;
use crate::os::pidfd::Pidfd;
use crate::os::tree::Mark;
use crate::wire::{self, Error, Notice};

/// A proxy that lasted this long was no part of a crash loop.
const STEADY: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::millis(10, 2_000);
const SERVING_PATIENCE: Duration = Duration::from_secs(40);

pub struct Traffic {
    /// Held for the whole of each change, so that changes happen one by one and in order.
    state: Mutex<State>,
    proxy_started: Notify,
}

pub struct State {
    context: Rc<Context>,
    ports: Ports,
    /// Every proxy of this data folder and boot carries it.
    mark: Mark,
    serving: Option<Proxy>,
    /// All that may still run: the serving one, and retiring ones.
    processes: Vec<Rc<Pidfd>>,
    last_failure: Option<String>,
    /// What the supervisor before us left, until it is taken over.
    inherited: Option<Stored>,
}

/// Kept in a file for the successor of a killed supervisor, and handed over with `sockets` in an upgrade.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    boot: String,
    mark: Option<Mark>,
    listeners: Vec<(StackName, Listen)>,
    /// One for each listener, or none.
    pub sockets: Vec<RawFd>,
    /// Apart from `listeners`, so that no release binds them.
    handed: Vec<(StackName, Listen)>,
    pub handed_sockets: Vec<RawFd>,
}

fn stored_path(context: &Context) -> PathBuf {
    context.data_dir.run().join("listeners.json")
}

impl Traffic {
    pub fn new(context: &Rc<Context>, handed: Option<Stored>) -> Self {
        let mut ports = Ports::default();
        for ((stack, listen), &fd) in
            handed.iter().flat_map(|handed| handed.listeners.iter().zip(&handed.sockets))
        {
            if let Ok(socket) = upgrade::claim(fd) {
                ports.insert(stack, *listen, socket);
            }
        }
        for ((stack, listen), &fd) in
            handed.iter().flat_map(|stored| stored.handed.iter().zip(&stored.handed_sockets))
        {
            if let Ok(socket) = upgrade::claim(fd) {
                ports.handed.insert(*listen, (stack.clone(), socket));
            }
        }
        let load = || serde_json::from_slice::<Stored>(&fs::read(stored_path(context)).ok()?).ok();
        let stored = handed.or_else(load).filter(|stored| stored.boot == context.boot).unwrap_or_default();
        let state = State {
            context: context.clone(),
            ports,
            mark: stored.mark.unwrap_or_else(Mark::random),
            serving: None,
            processes: Vec::new(),
            last_failure: None,
            inherited: Some(stored),
        };
        Self { state: Mutex::new(state), proxy_started: Notify::new() }
    }

    pub async fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().await
    }

    pub async fn keep_proxy_running(&self) {
        self.lock().await.take_over().await;
        let mut failures = 0u32;
        loop {
            let since = Instant::now();
            let serving = self.lock().await.ensure_proxy().await;
            let is_steady = match serving {
                Some(process) => {
                    self.proxy_started.notify_waiters();
                    process.ended().await;
                    since.elapsed() >= STEADY
                }
                None => false,
            };
            failures = if is_steady { 0 } else { failures.saturating_add(1) };
            sleep(RETRY.after_repeat(failures)).await;
        }
    }

    /// Waits until a proxy serves.
    pub async fn helper_pids(&self) -> Result<Vec<u32>, Error> {
        self.wait_for_proxy(|_| true).await
    }

    pub async fn wait_for_upgraded_proxy(&self) -> Result<(), Error> {
        self.wait_for_proxy(|proxy| proxy.runs_our_binary).await.map(drop)
    }

    async fn wait_for_proxy(&self, will_do: fn(&Proxy) -> bool) -> Result<Vec<u32>, Error> {
        let wait = async {
            loop {
                let started = self.proxy_started.notified();
                let pids = self.lock().await.helper_pids(will_do);
                match pids {
                    Some(pids) => return pids,
                    None => started.await,
                }
            }
        };
        let Ok(pids) = timeout(SERVING_PATIENCE, wait).await else {
            let state = self.lock().await;
            let why = state.last_failure.as_deref().unwrap_or("it keeps exiting");
            let log = state.context.data_dir.own_log("proxy");
            return Err(Error::Unavailable(format!(
                "the proxy does not start: {why}; see {}",
                log.display()
            )));
        };
        Ok(pids)
    }
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.ports.sockets().next().is_none()
    }

    pub fn hand_over(&self) -> Stored {
        let sockets = self.ports.bound().map(|(.., socket)| socket.as_raw_fd()).collect();
        let handed_sockets = self.ports.handed.values().map(|(_, socket)| socket.as_raw_fd()).collect();
        Stored { sockets, handed_sockets, ..self.stored() }
    }

    pub async fn listen(&mut self, stack: &StackName, request: &[Listen]) -> Result<Vec<Listen>, Error> {
        let change = self.ports.prepare(stack, request).map_err(Error::Bind)?;
        if change.added.is_empty() && change.removed.is_empty() {
            return Ok(change.wanted);
        }
        let mut stored = self.stored();
        stored.listeners.retain(|(_, listen)| !change.removed.contains(listen));
        stored.listeners.extend(change.added.keys().map(|&listen| (stack.clone(), listen)));
        // A full disk must not keep a port from being given up.
        if let (Err(error), false) = (self.store(&stored), change.added.is_empty()) {
            return Err(self.unwritable(&error));
        }
        for (listen, socket) in change.added {
            self.ports.insert(stack, listen, socket);
        }
        self.sync_serving(&change.removed).await;
        change.removed.into_iter().for_each(|listen| self.ports.close(listen));
        Ok(change.wanted)
    }

    pub async fn hand(&mut self, stack: &StackName, listen: Listen, socket: OwnedFd) -> Result<(), Error> {
        let held = self.ports.handed.get(&listen);
        if held.is_some_and(|(owner, held)| owner == stack && wire::inode(held) == wire::inode(&socket)) {
            return Ok(());
        } else if self.ports.holds(listen) {
            return Err(Error::Refused(format!("{listen} is a published port")));
        } else if rustix::net::sockopt::socket_acceptconn(&socket) != Ok(true) {
            // A proxy would refuse it, and be killed for that.
            return Err(Error::Refused(format!("the socket for {listen} is not listening")));
        }
        let mut stored = self.stored();
        stored.handed.retain(|(_, held)| *held != listen);
        stored.handed.push((stack.clone(), listen));
        self.store(&stored).map_err(|error| self.unwritable(&error))?;
        // A proxy keeps the first socket that it got under a key, so that one goes first.
        if self.ports.handed.remove(&listen).is_some() {
            self.sync_serving(&[]).await;
        }
        self.ports.handed.insert(listen, (stack.clone(), socket));
        self.sync_serving(&[]).await;
        Ok(())
    }

    pub async fn retain_handed(&mut self, stack: &StackName, listens: &BTreeSet<Listen>) {
        let before = self.ports.handed.len();
        self.ports.handed.retain(|listen, (owner, _)| owner != stack || listens.contains(listen));
        if self.ports.handed.len() < before {
            // If this fails, a successor looks for a socket that no proxy has, which does no harm.
            let _ = self.store(&self.stored());
            self.sync_serving(&[]).await;
        }
    }

    pub async fn end_proxies(&mut self) {
        self.serving = None;
        for signal in [libc::SIGTERM, libc::SIGKILL] {
            for process in &self.processes {
                proxy::end(process, signal).await;
            }
        }
        self.prune();
    }

    fn helper_pids(&mut self, will_do: fn(&Proxy) -> bool) -> Option<Vec<u32>> {
        self.prune();
        let serving = self.serving.as_ref().filter(|proxy| will_do(proxy))?.process.pid();
        let retiring = self.processes.iter().map(|process| process.pid()).filter(|&pid| pid != serving);
        Some([self.context.identity.pid, serving].into_iter().chain(retiring).collect())
    }

    /// Adopts the running proxies, gets the sockets back from them, and binds what none of them has.
    async fn take_over(&mut self) {
        let Some(inherited) = self.inherited.take() else { return };
        self.processes = proxy::find_running(&self.context.data_dir, inherited.mark).await;
        let mut proxies = Vec::new();
        for process in self.processes.clone() {
            match self.adopt(process.clone(), &inherited).await {
                Ok(proxy) if proxy.was_retiring => {}
                Ok(proxy) => proxies.push(proxy),
                Err(error) => discard(&process, &error).await,
            }
        }
        for (stack, listen) in &inherited.listeners {
            match self.ports.prepare(stack, &[*listen]) {
                Ok(change) => {
                    change.added.into_iter().for_each(|(listen, new)| self.ports.insert(stack, listen, new))
                }
                Err(error) => tracing::warn!("stack {stack} lost a port: {error}"),
            }
        }
        if let Err(error) = self.store(&self.stored()) {
            tracing::warn!("cannot write {}: {error}", stored_path(&self.context).display());
        }
        // There are two after a kill in the middle of an upgrade.
        proxies.sort_by_key(|proxy| proxy.runs_our_binary);
        self.serving = proxies.pop();
        self.sync_serving(&[]).await;
        for proxy in proxies {
            retire(proxy).await;
        }
    }

    async fn adopt(&mut self, process: Rc<Pidfd>, wanted: &Stored) -> io::Result<Proxy> {
        let mut proxy = Proxy::connect(&self.context.data_dir, process).await?;
        for (stack, listen) in &wanted.listeners {
            if proxy.listeners.contains(listen) && !self.ports.holds(*listen) {
                self.ports.insert(stack, *listen, proxy.borrow_socket(*listen).await?);
            }
        }
        for (stack, listen) in &wanted.handed {
            if proxy.listeners.contains(listen) && !self.ports.handed.contains_key(listen) {
                self.ports.handed.insert(*listen, (stack.clone(), proxy.borrow_socket(*listen).await?));
            }
        }
        Ok(proxy)
    }

    async fn sync_serving(&mut self, closing: &[Listen]) {
        if let Some(serving) = &mut self.serving
            && let Err(error) = serving.sync(&self.ports, closing).await
        {
            discard(&serving.process, &error).await;
            self.serving = None;
        }
    }

    /// A proxy of an earlier binary goes on serving until one of ours has every socket.
    async fn ensure_proxy(&mut self) -> Option<Rc<Pidfd>> {
        self.prune();
        if !self.serving.as_ref().is_some_and(|proxy| proxy.runs_our_binary) {
            match self.start_proxy().await {
                Ok(started) => {
                    if let Some(old) = self.serving.replace(started) {
                        retire(old).await;
                    }
                    self.last_failure = None;
                    self.context.notify(Notice::ProxyStarted);
                }
                Err(error) => {
                    let failure = Some(error.to_string());
                    if std::mem::replace(&mut self.last_failure, failure) != self.last_failure {
                        tracing::warn!("cannot start a proxy: {error}");
                    }
                    return None;
                }
            }
        }
        self.serving.as_ref().map(|proxy| proxy.process.clone())
    }

    async fn start_proxy(&mut self) -> io::Result<Proxy> {
        let process = Rc::new(self.context.start_own(Role::Proxy, Some(self.mark))?);
        self.processes.push(process.clone());
        let started = async {
            let mut proxy = Proxy::connect(&self.context.data_dir, process.clone()).await?;
            proxy.sync(&self.ports, &[]).await?;
            proxy.runs_our_binary = true;
            Ok(proxy)
        };
        let started = started.await;
        if started.is_err() {
            proxy::end(&process, libc::SIGKILL).await;
        }
        started
    }

    fn prune(&mut self) {
        self.serving.take_if(|proxy| proxy.process.has_ended());
        for ended in self.processes.extract_if(.., |process| process.has_ended()) {
            let _ = fs::remove_file(proxy::socket_of(&self.context.data_dir, &ended));
        }
    }

    fn stored(&self) -> Stored {
        Stored {
            boot: self.context.boot.clone(),
            mark: Some(self.mark),
            listeners: self.ports.bound().map(|(listen, stack, _)| (stack.clone(), listen)).collect(),
            handed: self.ports.handed.iter().map(|(listen, (stack, _))| (stack.clone(), *listen)).collect(),
            ..Stored::default()
        }
    }

    fn unwritable(&self, error: &io::Error) -> Error {
        Error::Unavailable(format!(
            "cannot write {}: {}",
            stored_path(&self.context).display(),
            describe(error)
        ))
    }

    fn store(&self, stored: &Stored) -> io::Result<()> {
        ipc::replace_file(&stored_path(&self.context), &serde_json::to_vec(stored)?)
    }
}

async fn retire(mut proxy: Proxy) {
    if let Err(error) = proxy.retire().await {
        discard(&proxy.process, &error).await;
    }
}

/// A proxy that does not do as it is told may hold any socket, so it has to go.
async fn discard(process: &Pidfd, why: &io::Error) {
    if !process.has_ended() {
        tracing::warn!("killing the proxy (pid {}): {why}", process.pid());
        proxy::end(process, libc::SIGKILL).await;
    }
}
