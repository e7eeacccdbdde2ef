//! A container's processes as the host sees them.
//!
//! The engine tells of an exit only after it has cleared up, which takes a good part of a second. The
//! kernel tells at once, provided that we share the engine's PID namespace and may look at `/proc`.

use std::os::fd::OwnedFd;
use std::time::Duration;

use model::{Millis, Timestamp};
use rustix::process::{Pid, PidfdFlags, Signal, getpgid, kill_process_group, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

/// Whether the pids that the engine names are ours to see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sight {
    #[default]
    Untried,
    Clear,
    Blind,
}

pub struct Process {
    pid: Pid,
    fd: OwnedFd,
}

impl Process {
    /// `None` unless the pid is that of a live process in this container.
    pub fn open(pid: u32, container: &str) -> Option<Self> {
        let pid = Pid::from_raw(i32::try_from(pid).ok()?)?;
        let fd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let groups = std::fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_nonzero())).ok()?;
        groups.contains(container).then_some(Self { pid, fd })
    }

    pub async fn ended(self) {
        match ipc::watch_readable(self.fd) {
            Ok(fd) if fd.readable().await.is_ok() => {}
            _ => std::future::pending().await,
        }
    }

    /// With its process group, if it leads one. Returns whether we were allowed to.
    pub fn kill(&self) -> bool {
        if getpgid(Some(self.pid)) == Ok(self.pid) && kill_process_group(self.pid, Signal::KILL).is_ok() {
            return true;
        }
        self.signal(Signal::KILL)
    }

    /// Returns whether we were allowed to.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.fd, signal).is_ok()
    }
}

pub fn boot_time() -> Timestamp {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or(Duration::MAX);
    Timestamp(Timestamp::now().0.saturating_sub(Millis::from(uptime).0))
}
