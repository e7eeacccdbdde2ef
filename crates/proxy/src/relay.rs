//! Carries bytes both ways, for plain TCP and upgraded connections.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::pipe::Pipe;

const CHUNK_BYTES: usize = 64 << 10;
/// A read of this size is taken for part of a bulk transfer, and what follows is spliced.
const BULK_BYTES: usize = 16 << 10;
/// A large reply often ends in a short piece, and the next reply should not be copied for that.
const SHORT_PIECES_END_BULK: u8 = 2;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// One side of a relay. Between two that are plain sockets, bulk data stays in the kernel.
pub trait End: AsyncRead + AsyncWrite + Unpin {
    const SPLICES: bool = false;

    /// What has arrived. After `None`, read as usual.
    fn splice(&mut self) -> io::Result<Option<Pipe>> {
        Ok(None)
    }

    fn poll_write_pipe(&mut self, _: &mut Context<'_>, _: &mut Pipe) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        while pipe.bytes() > 0 {
            ready!(self.poll_write_pipe(cx, pipe))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl End for TokioIo<Upgraded> {}

impl End for TcpStream {
    const SPLICES: bool = true;

    fn splice(&mut self) -> io::Result<Option<Pipe>> {
        Pipe::filled_from(self, u64::MAX)
    }

    fn poll_write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<usize>> {
        pipe.poll_write(cx, self)
    }
}

/// Runs until both directions have ended. The end of one is passed on as a half-close.
pub async fn relay(mut client: impl End, mut backend: impl End) {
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
    spliced: Option<Pipe>,
    /// How many more short pieces are spliced.
    bulk: u8,
    ended: bool,
    source_failed: bool,
}

impl Direction {
    fn poll(&mut self, cx: &mut Context<'_>, source: &mut impl End, sink: &mut impl End) -> Poll<()> {
        if !self.ended {
            // A sink that fails may still have sent last words, so the other direction goes on.
            let _ = ready!(self.copy(cx, source, sink));
            (self.ended, self.spliced) = (true, None);
        }
        Poll::Ready(())
    }

    fn note_piece(&mut self, bytes: usize) {
        self.bulk = if bytes >= BULK_BYTES { SHORT_PIECES_END_BULK } else { self.bulk.saturating_sub(1) };
    }

    fn copy<Sink: End>(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl End,
        sink: &mut Sink,
    ) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); CHUNK_BYTES];
        loop {
            while !self.unsent.is_empty() {
                let count = ready!(Pin::new(&mut *sink).poll_write(cx, &self.unsent))?;
                self.unsent.advance(count);
            }
            self.unsent = Bytes::new();
            if let Some(pipe) = &mut self.spliced {
                ready!(sink.poll_drain(cx, pipe))?;
                self.spliced = None;
            }
            if Sink::SPLICES && self.bulk > 0 {
                self.spliced = source.splice().inspect_err(|_| self.source_failed = true)?;
                if let Some(pipe) = &self.spliced {
                    self.note_piece(pipe.bytes());
                    continue;
                }
            }
            let mut chunk = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut *source).poll_read(cx, &mut chunk));
            read.inspect_err(|_| self.source_failed = true)?;
            if chunk.filled().is_empty() {
                return Pin::new(sink).poll_shutdown(cx);
            }
            self.note_piece(chunk.filled().len());
            let sent = match Pin::new(&mut *sink).poll_write(cx, chunk.filled())? {
                Poll::Ready(count) => count,
                Poll::Pending => 0,
            };
            self.unsent = Bytes::copy_from_slice(&chunk.filled()[sent..]);
        }
    }
}
