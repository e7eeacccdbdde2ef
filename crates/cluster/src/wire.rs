//! A TCP connection that can be cut from outside, whoever holds it by then and whatever it is waiting for.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;

/// A quiet connection to a machine that has vanished ends after four of these.
const PROBE_EVERY: Duration = Duration::from_secs(3);

pub struct Wire(Arc<Mutex<Open>>);

/// It does not keep the connection open.
#[derive(Clone)]
pub(crate) struct Cutter(Weak<Mutex<Open>>);

struct Open {
    stream: TcpStream,
    watcher: JoinSet<()>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Wire {
    /// `place` is held for as long as the connection is open.
    pub(crate) fn new(stream: TcpStream, place: Option<OwnedSemaphorePermit>) -> io::Result<(Self, Cutter)> {
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, PROBE_EVERY)?;
        sockopt::set_tcp_keepintvl(&stream, PROBE_EVERY)?;
        sockopt::set_tcp_keepcnt(&stream, 3)?;
        let open = Arc::new(Mutex::new(Open { stream, watcher: JoinSet::new(), _place: place }));
        let cutter = Cutter(Arc::downgrade(&open));
        Ok((Self(open), cutter))
    }
}

impl Cutter {
    pub fn cut(&self) {
        if let Some(open) = self.0.upgrade() {
            // It fails only if the connection has ended already.
            let _ = rustix::net::shutdown(&lock(&open).stream, Shutdown::Both);
        }
    }

    /// Replaces the cause that was given before.
    pub fn cut_when(&self, cause: impl Future<Output = ()> + Send + 'static) {
        let Some(open) = self.0.upgrade() else { return };
        let (cutter, mut watcher) = (self.clone(), JoinSet::new());
        watcher.spawn(async move {
            cause.await;
            cutter.cut();
        });
        lock(&open).watcher = watcher;
    }
}

fn lock(open: &Mutex<Open>) -> MutexGuard<'_, Open> {
    open.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_shutdown(cx)
    }
}
