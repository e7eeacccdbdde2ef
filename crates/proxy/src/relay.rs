//! Carries bytes both ways, for plain TCP and upgraded connections.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const CHUNK_BYTES: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Runs until both directions have ended. The end of one is passed on as a half-close.
pub async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut backend: impl AsyncRead + AsyncWrite + Unpin,
) {
    let (mut up, mut down) = (Direction::default(), Direction::default());
    poll_fn(|cx| {
        let up_ended = up.poll(cx, &mut client, &mut backend).is_ready();
        let down_ended = down.poll(cx, &mut backend, &mut client).is_ready();
        let ended = (up_ended && down_ended) || up.source_failed || down.source_failed;
        if ended { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Relayed connections have no idle timeout, so the kernel must find the peers that vanished.
pub fn keep_alive(stream: &TcpStream) {
    let _ = sockopt::set_socket_keepalive(stream, true);
    let _ = sockopt::set_tcp_keepidle(stream, KEEP_ALIVE);
}

/// Owns memory only while its sink is slower than its source, so an idle connection costs none.
#[derive(Default)]
struct Direction {
    unsent: Bytes,
    ended: bool,
    source_failed: bool,
}

impl Direction {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut (impl AsyncRead + Unpin),
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<()> {
        if !self.ended {
            // A sink that fails may still have sent last words, so the other direction goes on.
            let _ = ready!(self.copy(cx, source, sink));
            self.ended = true;
        }
        Poll::Ready(())
    }

    fn copy(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut (impl AsyncRead + Unpin),
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<std::io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); CHUNK_BYTES];
        loop {
            while !self.unsent.is_empty() {
                let count = ready!(Pin::new(&mut *sink).poll_write(cx, &self.unsent))?;
                self.unsent.advance(count);
            }
            self.unsent = Bytes::new();
            let mut chunk = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut *source).poll_read(cx, &mut chunk));
            read.inspect_err(|_| self.source_failed = true)?;
            if chunk.filled().is_empty() {
                return Pin::new(sink).poll_shutdown(cx);
            }
            let sent = match Pin::new(&mut *sink).poll_write(cx, chunk.filled())? {
                Poll::Ready(count) => count,
                Poll::Pending => 0,
            };
            self.unsent = Bytes::copy_from_slice(&chunk.filled()[sent..]);
        }
    }
}
