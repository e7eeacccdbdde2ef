//! A client's socket, which the runtime watches only once something has had to wait for it.
//!
//! A connection that brings one request and takes one quick answer never waits, and so saves three system calls.

use std::io;
use std::net;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

pub enum Socket {
    /// It does not block.
    Unwatched(net::TcpStream),
    Watched(TcpStream),
    /// The kernel refused to watch it, and it is closed.
    Lost,
}

impl Socket {
    pub fn is_unwatched(&self) -> bool {
        matches!(self, Self::Unwatched(_))
    }

    pub fn fd(&self) -> io::Result<BorrowedFd<'_>> {
        match self {
            Self::Unwatched(stream) => Ok(stream.as_fd()),
            Self::Watched(stream) => Ok(stream.as_fd()),
            Self::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    pub fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let is_first = self.is_unwatched();
        let stream = self.watched()?;
        // The runtime would hear only in its next turn of what has long been there.
        if is_first {
            match recv(&*stream, buf.initialize_unfilled(), RecvFlags::empty()) {
                Ok((count, _)) => {
                    buf.advance(count);
                    return Poll::Ready(Ok(()));
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Poll::Ready(Err(error.into())),
            }
        }
        Pin::new(stream).poll_read(cx, buf)
    }

    pub fn watched(&mut self) -> io::Result<&mut TcpStream> {
        if self.is_unwatched()
            && let Self::Unwatched(stream) = std::mem::replace(self, Self::Lost)
        {
            *self = Self::Watched(TcpStream::from_std(stream)?);
        }
        match self {
            Self::Watched(stream) => Ok(stream),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}
