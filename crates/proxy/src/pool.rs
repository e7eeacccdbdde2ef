//! HTTP connections to one endpoint.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::body::{Received, RequestBody};
use crate::direct::{Loan, is_idle, lend};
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
    /// An HTTP/1 connection that nothing drives.
    Bare(TcpStream),
    H1(http1::SendRequest<RequestBody>, Loan),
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
    alarm: Arc<Alarm>,
}

/// Calls the sweeper when a bare connection closes, since no task of its own would notice.
#[derive(Default)]
struct Alarm(Notify);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[derive(Default)]
struct State {
    /// The longest unused is first.
    idle: VecDeque<(Link, Instant)>,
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
        Arc::new(Self {
            settings,
            state: Mutex::default(),
            opening_h2: tokio::sync::Mutex::default(),
            alarm: Arc::default(),
        })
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
            return endpoint.connect(ends).await.map(Link::Bare);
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
            Link::H2(multiplex) => *lock(&multiplex.used) = Instant::now(),
            link if !self.watch(&link) => {}
            link => self.keep(|state| {
                if state.idle.len() >= IDLE_CONNECTIONS {
                    state.idle.pop_front();
                }
                state.idle.push_back((link, Instant::now()));
            }),
        }
    }

    /// Returns whether an unused connection is still open. If so, the alarm rings when it closes.
    fn watch(&self, link: &Link) -> bool {
        let Link::Bare(stream) = link else { return !link.is_closed() };
        let waker = Waker::from(self.alarm.clone());
        while stream.poll_read_ready(&mut Context::from_waker(&waker)).is_ready() {
            if !is_idle(stream) {
                return false;
            }
        }
        true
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
            tokio::spawn(sweep(Arc::downgrade(self), self.alarm.clone()));
        }
    }

    /// Drops what has been unused for too long. Returns when to look again, unless nothing is left.
    fn expire(&self) -> Option<Instant> {
        let (now, limit) = (Instant::now(), self.settings.pool_idle);
        let mut state = lock(&self.state);
        state.idle.retain(|(link, since)| now - *since < limit && self.watch(link));
        state.multiplexes.retain(|multiplex| multiplex.unused_for(now) < limit);
        state.sweeping = !state.idle.is_empty() || !state.multiplexes.is_empty();
        state.sweeping.then_some(now + limit / 4)
    }
}

impl State {
    fn take_h1(&mut self, limit: Duration, now: Instant) -> Option<(Link, Duration)> {
        loop {
            let index = self.idle.iter().rposition(|(link, _)| !link.is_sending())?;
            let (link, since) = self.idle.remove(index)?;
            if !link.is_closed() {
                // One that is too old is dropped, since a new one is about to take its place.
                return (now - since < limit).then(|| (link, now - since));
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

/// With the request, if none of it was written.
type SendError = Box<(hyper::Error, Option<Request<RequestBody>>)>;

impl Link {
    fn is_closed(&self) -> bool {
        match self {
            Self::Bare(stream) => !is_idle(stream),
            Self::H1(sender, _) => sender.is_closed(),
            Self::H2(multiplex) => multiplex.sender.is_closed(),
        }
    }

    /// Whether it is still sending the body of its last request.
    fn is_sending(&self) -> bool {
        matches!(self, Self::H1(sender, _) if !sender.is_ready() && !sender.is_closed())
    }

    /// Takes an HTTP/1 connection back from hyper if need be.
    pub fn into_socket(self) -> Result<TcpStream, Self> {
        match self {
            Self::Bare(stream) => Ok(stream),
            Self::H1(ref sender, ref loan) if sender.is_ready() => loan.recall().ok_or(self),
            _ => Err(self),
        }
    }

    /// Through hyper.
    pub async fn send(self, request: Request<RequestBody>) -> Result<Response<Received>, SendError> {
        let (answer, link) = match self {
            Self::Bare(stream) => {
                let (mut sender, loan) = match drive_h1(stream).await {
                    Ok(driven) => driven,
                    Err(error) => return Err(Box::new((error, Some(request)))),
                };
                (sender.try_send_request(request).await, Self::H1(sender, loan))
            }
            Self::H1(mut sender, loan) => (sender.try_send_request(request).await, Self::H1(sender, loan)),
            Self::H2(multiplex) => {
                let answer = multiplex.sender.clone().try_send_request(request);
                (answer.await, Self::H2(multiplex))
            }
        };
        let split = |mut error: TrySendError<_>| {
            let unsent = error.take_message();
            Box::new((error.into_error(), unsent))
        };
        Ok(answer.map_err(split)?.map(|incoming| Received::Hyper(incoming, Some(link))))
    }
}

async fn sweep(pool: Weak<Pool>, alarm: Arc<Alarm>) {
    while let Some(next) = pool.upgrade().and_then(|pool| pool.expire()) {
        let _ = timeout_at(next, alarm.0.notified()).await;
    }
}

async fn drive_h1(stream: TcpStream) -> hyper::Result<(http1::SendRequest<RequestBody>, Loan)> {
    let (lent, loan) = lend(stream);
    let handshake = http1::Builder::new()
        .title_case_headers(true)
        .max_header_size(HEAD_BYTES as usize)
        .max_buf_size(BUFFER_BYTES)
        .handshake(TokioIo::new(lent));
    let (sender, connection) = handshake.await?;
    tokio::spawn(connection.with_upgrades());
    Ok((sender, loan))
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
