//! One backend of one port: how to connect to it, and what we have learnt about it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use model::Backoff;
use model::routes::Backend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};

use crate::gauge::Gauge;
use crate::meter::RevisionMeter;
use crate::pool::Pool;
use crate::port::Port;
use crate::preamble::Ends;
use crate::sniff::{H2_PREFACE, is_h2_settings};
use crate::{Settings, lock};

/// Between the tries of a backend that cannot be reached.
pub const RETRY: Backoff = Backoff::millis(10, 500);
const SYN_WAIT: Backoff = Backoff::millis(2, 32);
const CONGESTED_CONNECTS: usize = 4;
const EMPTY_H2_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];

pub struct Endpoint {
    pub backend: Backend,
    /// Shared with the instance's other ports.
    pub in_flight: Arc<Gauge>,
    pub meter: Arc<RevisionMeter>,
    pub pool: Arc<Pool>,
    pub settings: Arc<Settings>,
    rest: Mutex<Option<Rest>>,
    /// The line of those who wait for room in the backend's listen queue.
    congestion: Semaphore,
    speaks_http: AtomicBool,
    speaks_h2: OnceCell<bool>,
}

/// A backend that refused a connection is left alone for a while.
#[derive(Clone, Copy)]
struct Rest {
    until: Instant,
    failures: u32,
}

impl Endpoint {
    pub fn new(
        backend: Backend,
        in_flight: Arc<Gauge>,
        meter: Arc<RevisionMeter>,
        settings: Arc<Settings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            backend,
            in_flight,
            meter,
            pool: Pool::new(settings.clone()),
            settings,
            rest: Mutex::default(),
            congestion: Semaphore::new(CONGESTED_CONNECTS),
            speaks_http: AtomicBool::new(false),
            speaks_h2: OnceCell::new(),
        })
    }

    /// Whether it may be tried now. One that refused a connection gets one try per backoff step.
    pub fn claim(&self, now: Instant) -> bool {
        match &mut *lock(&self.rest) {
            None => true,
            Some(rest) if now < rest.until => false,
            Some(rest) => {
                rest.failures = rest.failures.saturating_add(1);
                rest.until = now + RETRY.after(rest.failures);
                true
            }
        }
    }

    pub fn retry_at(&self) -> Option<Instant> {
        lock(&self.rest).map(|rest| rest.until)
    }

    pub fn mark_unreachable(&self, error: &dyn std::error::Error) {
        lock(&self.rest).get_or_insert_with(|| {
            tracing::info!("cannot reach {} at {}: {error}", self.backend.instance, self.backend.address);
            Rest { until: Instant::now() + RETRY.after(1), failures: 1 }
        });
    }

    pub fn mark_reachable(&self, port: &Port) {
        if lock(&self.rest).take().is_some() {
            port.wake();
        }
    }

    pub fn speaks_http(&self) -> bool {
        self.speaks_http.load(Relaxed)
    }

    /// Returns whether this is news.
    pub fn mark_http(&self) -> bool {
        !self.speaks_http() && !self.speaks_http.swap(true, Relaxed)
    }

    /// Asks on a connection of its own, so that no request is risked on the answer.
    pub async fn speaks_h2(&self, ends: Ends) -> io::Result<bool> {
        let ask = || async {
            let mut stream = self.connect(ends).await?;
            let mut answer = [0; 9];
            let exchange = async {
                stream.write_all(&[H2_PREFACE, &EMPTY_H2_SETTINGS].concat()).await?;
                stream.read_exact(&mut answer).await
            };
            Ok(exchange.await.is_ok() && is_h2_settings(&answer))
        };
        // Silence proves nothing, so it is not remembered.
        match timeout(self.settings.connect, self.speaks_h2.get_or_try_init(ask)).await {
            Ok(answer) => answer.copied(),
            Err(_) => Ok(false),
        }
    }

    /// `ends` are those of the client that the connection is for.
    pub async fn connect(&self, ends: Ends) -> io::Result<TcpStream> {
        let mut stream = if self.backend.address.ip().is_loopback() {
            timeout(self.settings.connect, self.connect_locally()).await??
        } else {
            timeout(self.settings.connect, TcpStream::connect(self.backend.address)).await??
        };
        // A connection to a free local port can be given that very port, and so reach itself.
        if stream.local_addr()? == self.backend.address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        if let Some(version) = self.backend.proxy_protocol {
            stream.write_all(&ends.header(version)).await?;
        }
        Ok(stream)
    }

    /// A local connection is made at once unless the listen queue is full. The kernel then drops
    /// the SYN and repeats it only after a second, so we line up and repeat it sooner ourselves.
    async fn connect_locally(&self) -> io::Result<TcpStream> {
        let mut waits = SYN_WAIT;
        let mut turn = None;
        loop {
            if turn.is_none() && (waits.failures() > 0 || self.congestion.available_permits() == 0) {
                turn = self.congestion.acquire().await.ok();
            }
            let wait = waits.after_failure();
            if let Ok(connected) = timeout(wait, TcpStream::connect(self.backend.address)).await {
                return connected;
            }
        }
    }
}
