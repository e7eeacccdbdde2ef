//! A client's socket, and the clocks that say when it has been quiet for too long.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, getsockname, recv, send, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::direct::poll_bytes;
use crate::pipe::Pipe;
use crate::relay::End;
use crate::socket::Socket;
use crate::{Settings, lock, relay};

/// Shared by the HTTP connection that reads and writes it and by the requests on it.
#[derive(Clone)]
pub struct Client(Arc<Mutex<State>>);

struct State {
    socket: Socket,
    /// Bytes that were read and put back.
    unread: Bytes,
    busy: usize,
    quiet_since: Instant,
    /// When the first byte arrived of a request's head that is still incomplete.
    head_since: Option<Instant>,
    /// Since when the client has taken none of what we have for it.
    blocked_since: Option<Instant>,
}

/// Keeps the connection from counting as idle.
pub struct Busy(Client);

impl Client {
    pub fn new(stream: std::net::TcpStream) -> Self {
        Self(Arc::new(Mutex::new(State {
            socket: Socket::Unwatched(stream),
            unread: Bytes::new(),
            busy: 0,
            quiet_since: Instant::now(),
            head_since: None,
            blocked_since: None,
        })))
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(getsockname(lock(&self.0).socket.fd()?)?.try_into()?)
    }

    pub fn keep_alive(&self) {
        let _ = lock(&self.0).socket.watched().map(|stream| relay::keep_alive(stream));
    }

    /// While it is, [`poll_left`](Self::poll_left) notices nothing.
    pub fn is_unwatched(&self) -> bool {
        lock(&self.0).socket.is_unwatched()
    }

    /// A failure shows at the next read or write.
    pub fn watch(&self) {
        let _ = lock(&self.0).socket.watched();
    }

    /// Puts bytes back, to be read before anything else.
    pub fn unread(&self, bytes: Bytes) {
        if bytes.is_empty() {
            return;
        }
        let unread = &mut lock(&self.0).unread;
        *unread = if unread.is_empty() { bytes } else { [&bytes[..], unread].concat().into() };
    }

    /// Takes what has come with the connection, without waiting to be told of it. Returns whether there was any.
    pub fn read_arrived(&self, into: &mut Vec<u8>) -> io::Result<bool> {
        let mut state = lock(&self.0);
        if !state.unread.is_empty() {
            return Ok(false);
        }
        match recv(state.socket.fd()?, spare_capacity(into), RecvFlags::empty()) {
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        state.head_since = (!into.is_empty()).then(Instant::now);
        Ok(!into.is_empty())
    }

    pub fn has_unread(&self) -> bool {
        !lock(&self.0).unread.is_empty()
    }

    /// Ready once the client has closed its half, unless it has sent more before that.
    pub fn poll_left(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.0);
        if state.unread.is_empty() && !state.socket.is_unwatched() {
            let Ok(stream) = state.socket.watched() else { return Poll::Ready(()) };
            match ready!(poll_bytes(cx, stream)) {
                Ok(bytes) if !bytes.is_empty() => state.unread = bytes,
                _ => return Poll::Ready(()),
            }
        }
        Poll::Pending
    }

    /// The kernel keeps these back to share a packet with what is sent next, so that must follow at once.
    pub async fn write_ahead(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
        let sent = send(lock(&self.0).socket.fd()?, bytes, flags).unwrap_or(0);
        self.write_all(&bytes[sent..]).await
    }

    /// Closes our half too, in the same packet if it can.
    pub async fn write_last(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_ahead(bytes).await?;
        self.shutdown().await
    }

    pub fn busy(&self) -> Busy {
        let mut state = lock(&self.0);
        state.busy += 1;
        state.head_since = None;
        Busy(self.clone())
    }

    /// When to give up on the client if nothing changes. `None` while a request is under way.
    pub fn deadline(&self, settings: &Settings, h2: bool) -> Option<Instant> {
        let state = lock(&self.0);
        match (state.blocked_since, state.head_since) {
            (Some(since), _) => Some(since + settings.idle),
            _ if state.busy > 0 => None,
            // In h2, bytes between requests are pings and window updates.
            (_, Some(since)) if !h2 => Some(since + settings.header),
            _ => Some(state.quiet_since + settings.idle),
        }
    }

    /// Whether the client has stopped sending, even if we have not read that far.
    pub fn has_closed(&self) -> bool {
        self.reports(PollFlags::RDHUP)
    }

    pub fn was_reset(&self) -> bool {
        self.reports(PollFlags::empty())
    }

    /// The kernel adds errors and full hang-ups to whatever is asked for.
    fn reports(&self, events: PollFlags) -> bool {
        let state = lock(&self.0);
        let Ok(fd) = state.socket.fd() else { return true };
        poll(&mut [PollFd::new(&fd, events)], Some(&Timespec::default())) == Ok(1)
    }

    fn write_with(
        &self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        let written = write(Pin::new(state.socket.watched()?));
        if written.is_pending() {
            state.blocked_since.get_or_insert_with(Instant::now);
        } else if state.blocked_since.take().is_some() {
            state.quiet_since = Instant::now();
        }
        written
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.busy -= 1;
        state.quiet_since = Instant::now();
    }
}

impl End for Client {
    const SPLICES: bool = true;

    fn splice(&mut self) -> io::Result<Option<Pipe>> {
        let mut state = lock(&self.0);
        if state.unread.is_empty() { state.socket.watched()?.splice() } else { Ok(None) }
    }

    fn poll_write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<usize>> {
        self.write_with(|stream| pipe.poll_write(cx, &stream))
    }
}

impl AsyncRead for Client {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (mut state, before) = (lock(&self.0), buf.filled().len());
        if state.unread.is_empty() {
            ready!(state.socket.poll_read(cx, buf))?;
        } else {
            let count = state.unread.len().min(buf.remaining());
            buf.put_slice(&state.unread.split_to(count));
            if state.unread.is_empty() {
                // Frees the memory.
                state.unread = Bytes::new();
            }
        }
        // Some clients send a stray line end after a body, which begins no request.
        if state.busy == 0 && buf.filled()[before..].iter().any(|byte| !b"\r\n".contains(byte)) {
            state.head_since.get_or_insert_with(Instant::now);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(match shutdown(lock(&self.0).socket.fd()?, Shutdown::Write) {
            Ok(()) | Err(Errno::NOTCONN) => Ok(()),
            Err(error) => Err(error.into()),
        })
    }
}
