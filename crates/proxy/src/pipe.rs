//! Moves bytes from one socket to another inside the kernel.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::lock;

/// A pipe stays taken only while its sink is slow. With none free, bytes are copied.
/// Their descriptors are among those that are kept free of clients.
const PIPES: usize = 32;
/// All of them together take a quarter of what Linux allows one user's pipes by default.
const PIPE_BYTES: usize = 512 << 10;

static STOCK: Mutex<Stock> = Mutex::new(Stock { empty: Vec::new(), taken: 0 });

struct Stock {
    empty: Vec<(OwnedFd, OwnedFd)>,
    taken: usize,
}

/// Bytes that have left their source.
pub struct Pipe {
    /// For reading and for writing. They are there until it is dropped.
    ends: Option<(OwnedFd, OwnedFd)>,
    bytes: usize,
}

impl Pipe {
    /// After `None`, read as usual. Only that tells a source that is dry from one that has closed,
    /// and gets past TCP's urgent mark, where splicing stops.
    pub fn filled_from(source: &TcpStream, most: u64) -> io::Result<Option<Self>> {
        let Some(mut pipe) = Self::take() else { return Ok(None) };
        let Some((_, inlet)) = &pipe.ends else { return Ok(None) };
        let most = most.min(PIPE_BYTES as u64) as usize;
        pipe.bytes = match splice(source, None, inlet, None, most, SpliceFlags::NONBLOCK) {
            Ok(count) => count,
            // The last three come from sandboxes that do not allow it.
            Err(Errno::AGAIN | Errno::INTR | Errno::INVAL | Errno::NOSYS | Errno::PERM) => 0,
            Err(error) => return Err(error.into()),
        };
        Ok((pipe.bytes > 0).then_some(pipe))
    }

    fn take() -> Option<Self> {
        let mut stock = lock(&STOCK);
        if stock.taken >= PIPES {
            return None;
        }
        let ends = stock.empty.pop().or_else(|| {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A smaller one only takes more calls.
            let _ = fcntl_setpipe_size(&ends.1, PIPE_BYTES);
            Some(ends)
        })?;
        stock.taken += 1;
        Some(Self { ends: Some(ends), bytes: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Passes on as much as the sink takes in one call.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, sink: &TcpStream) -> Poll<io::Result<usize>> {
        let (outlet, _) = self.ends.as_ref().ok_or(io::Error::from(ErrorKind::BrokenPipe))?;
        loop {
            ready!(sink.poll_write_ready(cx))?;
            let write = || Ok(splice(outlet, None, sink, None, self.bytes, SpliceFlags::NONBLOCK)?);
            match sink.try_io(Interest::WRITABLE, write) {
                Ok(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                Ok(count) => {
                    self.bytes -= count;
                    return Poll::Ready(Ok(count));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut stock = lock(&STOCK);
        stock.taken -= 1;
        // What is left in it must never reach another client.
        stock.empty.extend(self.ends.take().filter(|_| self.bytes == 0));
    }
}
