//! A handle on one process, which never comes to mean another.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use model::instance::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

use super::procfs::{self, Identity};

pub struct Pidfd {
    fd: AsyncFd<OwnedFd>,
    pid: u32,
}

impl Pidfd {
    /// For a PID that cannot have been reused, such as that of a child not yet reaped.
    pub fn open(pid: u32) -> io::Result<Self> {
        let raw = Pid::from_raw(pid.cast_signed()).ok_or(rustix::io::Errno::SRCH)?;
        let fd = ipc::watch_readable(pidfd_open(raw, PidfdFlags::empty())?)?;
        Ok(Self { fd, pid })
    }

    /// `None` if that process is gone.
    pub fn find(identity: Identity) -> io::Result<Option<Self>> {
        // Checked after opening: if the PID is still that process's now, it was so a moment ago.
        let opened = Self::open(identity.pid);
        match procfs::stat(identity.pid)? {
            Some(stat) if stat.identity == identity => opened.map(Some),
            _ => Ok(None),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub async fn ended(&self) {
        // It fails only while the runtime shuts down.
        let _ = self.fd.readable().await;
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub fn signal(&self, signal: i32) {
        self.send(signal, 0);
    }

    /// Signals the process group that this process leads.
    pub fn signal_group(&self, signal: i32) {
        // The flag came with Linux 6.9.
        if !self.send(signal, libc::PIDFD_SIGNAL_PROCESS_GROUP) && !self.has_ended() {
            signal_group(self.pid, signal);
        }
    }

    fn send(&self, signal: i32, flags: libc::c_uint) -> bool {
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the descriptor is open, and the kernel accepts a null `info`.
        unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, self.fd.as_raw_fd(), signal, no_info, flags) == 0
        }
    }

    /// How it ended, for a process that we do not wait for. Call it after [`Self::ended`].
    pub async fn exit(&self) -> Exit {
        const TRIES: usize = 20;
        for _ in 0..TRIES {
            let zombie = procfs::stat(self.pid).ok().flatten();
            // It still holds its PID if it can be signalled, so what was read is its own.
            let unreaped = self.send(0, 0);
            let status = self.reaped_status().or(zombie.filter(|_| unreaped).and_then(|stat| stat.status));
            match status {
                Some(status) => return exit_of(status),
                None if unreaped => tokio::time::sleep(Duration::from_millis(10)).await,
                None => break,
            }
        }
        Exit::Unknown
    }

    /// Since Linux 6.15, a pidfd keeps the wait status of a process that someone else has reaped.
    fn reaped_status(&self) -> Option<i32> {
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        // SAFETY: `pidfd_info` holds only integers, and the request carries its size.
        let (result, info) = unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = wanted;
            (libc::ioctl(self.fd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info), info)
        };
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

/// The caller knows that `leader` has not been reaped.
pub fn signal_group(leader: u32, signal: i32) {
    // 0 and 1 would mean our own group and every process.
    if let Ok(leader @ 2..) = i32::try_from(leader) {
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(-leader, signal) };
    }
}

pub fn exit_of(wait_status: i32) -> Exit {
    if libc::WIFSIGNALED(wait_status) {
        Exit::Signal(libc::WTERMSIG(wait_status))
    } else {
        Exit::Code(libc::WEXITSTATUS(wait_status))
    }
}
