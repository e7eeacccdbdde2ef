//! HTTP connections to one endpoint.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::body::RequestBody;
use crate::endpoint::Endpoint;
use crate::preamble::Ends;
use crate::settings::{BUFFER_BYTES, HEAD_BYTES};
use crate::{Settings, lock};

const IDLE_CONNECTIONS: usize = 1_024;
const POOLS_PER_CLIENT: usize = 8;
const STREAMS_PER_CONNECTION: usize = 100;
const H2_STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's window, so that a client that does not read stalls nobody else.
const H2_CONNECTION_WINDOW: u32 = H2_STREAM_WINDOW * STREAMS_PER_CONNECTION as u32;

/// The right to send one request.
pub enum Link {
    H1(http1::SendRequest<RequestBody>),
    H2(Arc<Multiplex>),
}

/// An h2c connection. The pool holds one reference, and each of its streams another.
pub struct Multiplex {
    sender: http2::SendRequest<RequestBody>,
    used: Mutex<Instant>,
}

/// Which connections a request may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    /// It can be resent if the connection turns out to be closed.
    Any,
    /// It cannot, so only those that the backend is not about to close.
    Recent,
    Never,
}

pub struct Pool {
    settings: Arc<Settings>,
    state: Mutex<State>,
    /// Lets a burst of requests share one new h2c connection.
    opening_h2: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The longest unused is first.
    idle: VecDeque<(http1::SendRequest<RequestBody>, Instant)>,
    multiplexes: Vec<Arc<Multiplex>>,
    closed: bool,
    sweeping: bool,
    /// The backend has closed a connection just after an answer, without saying that it would.
    closes_early: bool,
    /// Those of single clients, which close with this one.
    offshoots: Vec<Weak<Pool>>,
}

/// A client's own connections, to backends that are told who it is as a connection begins.
/// Each pool is beside the endpoint's that it came from, and the latest used is last.
#[derive(Default)]
pub struct OwnPools(Mutex<Vec<(Arc<Pool>, Arc<Pool>)>>);

impl OwnPools {
    /// `None` where connections can be shared.
    pub fn for_endpoint(&self, endpoint: &Endpoint) -> Option<Arc<Pool>> {
        endpoint.backend.proxy_protocol?;
        let mut pools = lock(&self.0);
        let known = pools.iter().position(|(shared, _)| Arc::ptr_eq(shared, &endpoint.pool));
        let own = known.map_or_else(|| endpoint.pool.offshoot(), |index| pools.remove(index).1);
        if pools.len() >= POOLS_PER_CLIENT {
            pools.remove(0);
        }
        pools.push((endpoint.pool.clone(), own.clone()));
        Some(own)
    }
}

impl Pool {
    pub fn new(settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self { settings, state: Mutex::default(), opening_h2: tokio::sync::Mutex::default() })
    }

    /// Closes the unused connections now, and the others as their requests end.
    pub fn close(&self) {
        let before = std::mem::replace(&mut *lock(&self.state), State { closed: true, ..State::default() });
        before.offshoots.iter().filter_map(Weak::upgrade).for_each(|pool| pool.close());
    }

    /// A pool for one client. Past the limit on unused connections, it is one that keeps none.
    fn offshoot(&self) -> Arc<Self> {
        let (pool, mut state) = (Self::new(self.settings.clone()), lock(&self.state));
        if state.offshoots.len() >= IDLE_CONNECTIONS {
            state.offshoots.retain(|pool| pool.strong_count() > 0);
        }
        let closed = state.closed || state.offshoots.len() >= IDLE_CONNECTIONS;
        *lock(&pool.state) = State { closed, closes_early: state.closes_early, ..State::default() };
        state.offshoots.extend((!closed).then(|| Arc::downgrade(&pool)));
        pool
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    /// A connection, and how long it has been unused.
    pub fn take(&self, h2: bool, reuse: Reuse, now: Instant) -> Option<(Link, Duration)> {
        let mut state = lock(&self.state);
        let limit = match reuse {
            Reuse::Any => Duration::MAX,
            Reuse::Recent if h2 => self.settings.brief_idle_h2,
            Reuse::Recent if !state.closes_early => self.settings.brief_idle,
            Reuse::Recent | Reuse::Never => Duration::ZERO,
        };
        if h2 { state.take_h2(limit, now) } else { state.take_h1(limit, now) }
    }

    pub async fn open(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        ends: Ends,
        h2: bool,
        reuse: Reuse,
    ) -> io::Result<Link> {
        if !h2 {
            return open_h1(endpoint, ends).await;
        }
        let _opening = self.opening_h2.lock().await;
        if let Some((link, _)) = self.take(true, reuse, Instant::now()) {
            return Ok(link);
        }
        let multiplex = open_h2(endpoint, ends).await?;
        self.keep(|state| state.multiplexes.push(multiplex.clone()));
        Ok(Link::H2(multiplex))
    }

    /// Takes back a connection whose response was read to its end.
    pub fn give_back(self: &Arc<Self>, link: Link) {
        match link {
            Link::H1(sender) if sender.is_closed() => {}
            Link::H1(sender) => self.keep(|state| {
                if state.idle.len() >= IDLE_CONNECTIONS {
                    state.idle.pop_front();
                }
                state.idle.push_back((sender, Instant::now()));
            }),
            Link::H2(multiplex) => *lock(&multiplex.used) = Instant::now(),
        }
    }

    /// Learns from a reused connection that closed under a request.
    pub fn note_closed(&self, unused_for: Duration) {
        lock(&self.state).closes_early |= unused_for < self.settings.brief_idle;
    }

    fn keep(self: &Arc<Self>, add: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        if state.closed {
            return;
        }
        add(&mut state);
        if !std::mem::replace(&mut state.sweeping, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    /// Drops what has been unused for too long. Returns when to look again, unless nothing is left.
    fn expire(&self) -> Option<Instant> {
        let (now, limit) = (Instant::now(), self.settings.pool_idle);
        let mut state = lock(&self.state);
        state.idle.retain(|(_, since)| now - *since < limit);
        state.multiplexes.retain(|multiplex| multiplex.unused_for(now) < limit);
        state.sweeping = !state.idle.is_empty() || !state.multiplexes.is_empty();
        state.sweeping.then_some(now + limit / 4)
    }
}

impl State {
    fn take_h1(&mut self, limit: Duration, now: Instant) -> Option<(Link, Duration)> {
        loop {
            // One that is neither ready nor closed is still sending the body of its last request.
            let index = self.idle.iter().rposition(|(sender, _)| sender.is_ready() || sender.is_closed())?;
            let (sender, since) = self.idle.remove(index)?;
            if !sender.is_closed() {
                // One that is too old is dropped, since a new one is about to take its place.
                return (now - since < limit).then(|| (Link::H1(sender), now - since));
            }
        }
    }

    fn take_h2(&mut self, limit: Duration, now: Instant) -> Option<(Link, Duration)> {
        self.multiplexes.retain(|each| !each.sender.is_closed() && each.unused_for(now) < limit);
        let multiplex =
            self.multiplexes.iter().find(|each| Arc::strong_count(each) <= STREAMS_PER_CONNECTION)?;
        Some((Link::H2(multiplex.clone()), Duration::MAX))
    }
}

impl Multiplex {
    fn unused_for(self: &Arc<Self>, now: Instant) -> Duration {
        if Arc::strong_count(self) > 1 { Duration::ZERO } else { now - *lock(&self.used) }
    }
}

impl Link {
    pub async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, TrySendError<Request<RequestBody>>> {
        match self {
            Self::H1(sender) => sender.try_send_request(request).await,
            Self::H2(multiplex) => multiplex.sender.clone().try_send_request(request).await,
        }
    }
}

async fn sweep(pool: Weak<Pool>) {
    while let Some(next) = pool.upgrade().and_then(|pool| pool.expire()) {
        sleep_until(next).await;
    }
}

async fn open_h1(endpoint: &Endpoint, ends: Ends) -> io::Result<Link> {
    let stream = TokioIo::new(endpoint.connect(ends).await?);
    let handshake = http1::Builder::new()
        .title_case_headers(true)
        .max_header_size(HEAD_BYTES as usize)
        .max_buf_size(BUFFER_BYTES)
        .handshake(stream);
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(Link::H1(sender))
}

async fn open_h2(endpoint: &Endpoint, ends: Ends) -> io::Result<Arc<Multiplex>> {
    let stream = TokioIo::new(endpoint.connect(ends).await?);
    let handshake = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(H2_STREAM_WINDOW)
        .initial_connection_window_size(H2_CONNECTION_WINDOW)
        .max_header_list_size(HEAD_BYTES)
        .max_send_buf_size(BUFFER_BYTES)
        .handshake(stream);
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(Arc::new(Multiplex { sender, used: Mutex::new(Instant::now()) }))
}
