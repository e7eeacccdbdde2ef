//! Carries an instance's output from its FIFOs to its log.
//!
//! Both sides open each FIFO for reading and writing. So the workload gets no SIGPIPE while there is no
//! supervisor, and what it writes meanwhile waits for the next one.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use model::api::Stream;
use rustix::fs::{CWD, Mode, OFlags};
use tokio::io::unix::AsyncFd;

use super::record::Files;
use crate::logs::Writer;

/// How much one stream may move before everything else gets a turn.
const TURN_BYTES: usize = 16 << 10;
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// The start of each stream's next line.
pub type Unfinished = [Vec<u8>; 2];

pub struct Output {
    pipes: [Pipe; 2],
    log: RefCell<Writer>,
}

struct Pipe {
    stream: Stream,
    fd: AsyncFd<OwnedFd>,
    unfinished: RefCell<Vec<u8>>,
}

/// Makes the FIFOs, and returns the workload's standard output and error.
pub fn create_fifos(files: &Files) -> io::Result<[OwnedFd; 2]> {
    files.remove_fifos()?;
    let [stdout, stderr] = STREAMS.map(|stream| {
        rustix::fs::mkfifoat(CWD, files.fifo(stream), Mode::RUSR | Mode::WUSR)?;
        open_fifo(files, stream, OFlags::empty())
    });
    Ok([stdout?, stderr?])
}

fn open_fifo(files: &Files, stream: Stream, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(files.fifo(stream), flags | OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
}

impl Output {
    pub fn open(files: &Files, log: Writer, [stdout, stderr]: Unfinished) -> io::Result<Self> {
        let pipe = |stream, unfinished| {
            let fd = ipc::watch_readable(open_fifo(files, stream, OFlags::NONBLOCK)?)?;
            io::Result::Ok(Pipe { stream, fd, unfinished: RefCell::new(unfinished) })
        };
        Ok(Self {
            pipes: [pipe(Stream::Stdout, stdout)?, pipe(Stream::Stderr, stderr)?],
            log: RefCell::new(log),
        })
    }

    /// Runs until it is dropped.
    pub async fn carry(&self) {
        let [stdout, stderr] = self.pipes.each_ref().map(|pipe| async move {
            while let Ok(mut ready) = pipe.fd.readable().await {
                // A short read emptied the pipe, and the next write will announce itself.
                if self.carry_once(pipe) < TURN_BYTES {
                    ready.clear_ready();
                }
                tokio::task::yield_now().await;
            }
        });
        tokio::join!(stdout, stderr);
    }

    /// Logs all that has been written by now, a last line without its newline included.
    pub fn flush(&self) {
        for pipe in &self.pipes {
            // Counted first, since a process that we could not kill may go on writing.
            let waiting = rustix::io::ioctl_fionread(&pipe.fd).unwrap_or(0);
            for _ in 0..waiting.div_ceil(TURN_BYTES as u64) {
                self.carry_once(pipe);
            }
            let unfinished = &mut pipe.unfinished.borrow_mut();
            if !unfinished.is_empty() {
                self.log.borrow_mut().write(pipe.stream, unfinished, b"\n");
            }
        }
    }

    pub fn unfinished(&self) -> Unfinished {
        self.pipes.each_ref().map(|pipe| pipe.unfinished.borrow().clone())
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        self.pipes.each_ref().map(|pipe| pipe.fd.as_fd())
    }

    fn carry_once(&self, pipe: &Pipe) -> usize {
        let mut bytes = [0; TURN_BYTES];
        let count = rustix::io::read(&pipe.fd, &mut bytes).unwrap_or(0);
        self.log.borrow_mut().write(pipe.stream, &mut pipe.unfinished.borrow_mut(), &bytes[..count]);
        count
    }
}
