//! Lends an instance's socket to hyper, so that one pool serves both paths.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::lock;

/// The socket closes when hyper drops this.
pub struct Lent(Arc<Mutex<State>>);

pub struct Loan(Weak<Mutex<State>>);

struct State {
    stream: Option<TcpStream>,
    /// After an early answer, hyper may take a request while the end of the last is in its buffer.
    is_flushed: bool,
}

pub fn lend(stream: TcpStream) -> (Lent, Loan) {
    let state = Arc::new(Mutex::new(State { stream: Some(stream), is_flushed: true }));
    let loan = Loan(Arc::downgrade(&state));
    (Lent(state), loan)
}

impl Loan {
    /// Only for when hyper is ready for a request.
    pub fn recall(&self) -> Option<TcpStream> {
        let state = self.0.upgrade()?;
        let mut state = lock(&state);
        if state.is_flushed { state.stream.take() } else { None }
    }
}

impl Lent {
    fn with<T>(&self, act: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match &mut lock(&self.0).stream {
            Some(stream) => act(Pin::new(stream)),
            None => Poll::Ready(Err(ErrorKind::NotConnected.into())),
        }
    }
}

impl AsyncRead for Lent {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_read(cx, buf))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        lock(&self.0).is_flushed = false;
        self.with(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.0).is_flushed = true;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_shutdown(cx))
    }
}
