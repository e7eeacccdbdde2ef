//! One connection between two proxies, and whether it is alive.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::peer::Peer;
use crate::Settings;
use crate::flag::Flag;
use crate::gauge::Gauge;
use crate::settings::BUFFER_BYTES;

/// The near proxy opens another line at half of this, so no tunnel waits for one that is closing.
const TUNNELS: u32 = 4_096;
const TUNNEL_WINDOW: u32 = BUFFER_BYTES as u32;
/// Room for every tunnel's window, so that one that is not read stalls no other.
const LINE_WINDOW: u32 = TUNNEL_WINDOW * TUNNELS;
const H2_FRAME_BYTES: u32 = 64 << 10;
/// Silence is counted in beats and not by the clock, so a pause of this process is not held against the peer.
const SILENT_BEATS: u32 = 6;
const BEATS_PER_IDLE_PING: u32 = 10;
const IDLE_BEATS: u32 = 240;

/// Both ends are set alike. Any client may give up its requests, so resets are no sign of abuse.
macro_rules! tuned {
    ($builder:expr) => {
        $builder
            .initial_window_size(TUNNEL_WINDOW)
            .initial_connection_window_size(LINE_WINDOW)
            .max_frame_size(H2_FRAME_BYTES)
            .max_send_buffer_size(BUFFER_BYTES)
            .max_concurrent_reset_streams(TUNNELS as usize)
            .max_pending_accept_reset_streams(TUNNELS as usize)
            .max_local_error_reset_streams(None)
    };
}

/// The near end. It closes once all copies are dropped and its tunnels have ended.
#[derive(Clone)]
pub struct Line {
    pub sender: SendRequest<Bytes>,
    pub tunnels: Arc<Gauge>,
    /// Raised while pings go unanswered.
    pub silent: Arc<Flag>,
}

/// Tells whether anything has come in.
pub struct Pulse {
    is_heard: Arc<AtomicBool>,
    beats: Interval,
    quiet_beats: u32,
    lost_after: Duration,
}

/// Any byte is a sign of life, since a pong may queue behind data.
pub struct Monitored<T> {
    io: T,
    is_heard: Arc<AtomicBool>,
}

pub fn far_end() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    tuned!(builder).max_concurrent_streams(TUNNELS);
    builder
}

impl Line {
    pub async fn start(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Arc<Peer>,
    ) -> io::Result<Self> {
        let (pulse, io) = Pulse::of(io, &peer.settings);
        let mut builder = h2::client::Builder::new();
        tuned!(builder).initial_max_send_streams(TUNNELS as usize).enable_push(false);
        let (sender, mut connection) = builder.handshake(io).await.map_err(io::Error::other)?;
        let pings = connection.ping_pong().ok_or(ErrorKind::Unsupported)?;
        let line = Self { sender, tunnels: Arc::default(), silent: Arc::default() };
        let (tunnels, silent) = (line.tunnels.clone(), line.silent.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = peer.removed.raised() => {}
                _ = connection => {}
                () = watch(pulse, pings, &tunnels, &silent, &peer) => {}
            }
            peer.forget(&tunnels);
        });
        Ok(line)
    }

    pub fn has_room(&self) -> bool {
        !self.silent.is_raised() && self.tunnels.count() < TUNNELS as usize / 2
    }
}

/// Returns when the line is lost. A shorter silence only keeps new traffic away, so that connections outlast it.
async fn watch(mut pulse: Pulse, mut pings: PingPong, tunnels: &Arc<Gauge>, silent: &Flag, peer: &Peer) {
    let (mut is_pinging, mut idle_beats) = (false, 0_u32);
    loop {
        let quiet_beats = pulse.beat(is_pinging).await;
        if pulse.is_lost() {
            return;
        } else if quiet_beats >= SILENT_BEATS && silent.raise() {
            peer.mark_down(&"it does not answer");
        } else if quiet_beats == 0 && silent.lower() {
            peer.mark_up();
        }
        idle_beats = if tunnels.count() == 0 { idle_beats.saturating_add(1) } else { 0 };
        if idle_beats == IDLE_BEATS {
            peer.forget(tunnels);
        }
        is_pinging = is_pinging && poll_fn(|cx| pings.poll_pong(cx)).now_or_never().is_none();
        if !is_pinging && idle_beats.is_multiple_of(BEATS_PER_IDLE_PING) {
            is_pinging = pings.send_ping(Ping::opaque()).is_ok();
        }
    }
}

impl Pulse {
    pub fn of<T>(io: T, settings: &Settings) -> (Self, Monitored<T>) {
        let (is_heard, mut beats) =
            (Arc::<AtomicBool>::default(), interval(settings.peer_silent / SILENT_BEATS));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let pulse =
            Self { is_heard: is_heard.clone(), beats, quiet_beats: 0, lost_after: settings.peer_lost };
        (pulse, Monitored { io, is_heard })
    }

    /// Returns for how many beats in a row something was expected and nothing came.
    pub async fn beat(&mut self, expects_word: bool) -> u32 {
        self.beats.tick().await;
        let is_heard = self.is_heard.swap(false, Relaxed);
        self.quiet_beats = if is_heard { 0 } else { self.quiet_beats + u32::from(expects_word) };
        self.quiet_beats
    }

    pub fn is_lost(&self) -> bool {
        self.beats.period() * self.quiet_beats >= self.lost_after
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Monitored<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.io).poll_read(cx, buf);
        if read.is_ready() {
            self.is_heard.store(true, Relaxed);
        }
        read
    }
}

/// It has no vectored writes, so h2 gathers small frames into one TLS record.
impl<T: AsyncWrite + Unpin> AsyncWrite for Monitored<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
