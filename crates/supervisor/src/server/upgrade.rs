//! Becomes another binary by `exec`, keeping the PID, the children, the lock and every socket.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::{MemfdFlags, getxattr, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;

use super::Server;
use super::traffic::Stored;
use super::workloads::HandedWorkloads;
use crate::os::child::{self, HANDOVER_VARIABLE, OWN_BINARY, Role};
use crate::os::pidfd::Pidfd;
use crate::os::{describe, is_same_file};
use crate::wire::Error;

/// Asks a binary only to say that it has a supervisor which can take a handover.
const CHECK_VARIABLE: &str = "ROLLWRIGHT_SUPERVISOR_CHECK";
const CHECK_ANSWER: &str = "rollwright supervisor 1";
const CHECK_PATIENCE: Duration = Duration::from_secs(20);

/// It travels in memory, so a full disk does not stand in its way.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub ticket: u64,
    lock: RawFd,
    /// Kept listening, so that the daemon waits in its backlog and starts no second supervisor.
    control: RawFd,
    #[serde(default)]
    pub file_limit: Option<u64>,
    #[serde(default)]
    pub workloads: HandedWorkloads,
    #[serde(default)]
    pub traffic: Stored,
}

/// Whether this process was started only to be checked.
pub fn answer_check() -> bool {
    let is_check = std::env::var_os(CHECK_VARIABLE).is_some();
    if is_check {
        let _ = writeln!(io::stdout(), "{CHECK_ANSWER}");
    }
    is_check
}

pub async fn upgrade(server: &Server, binary: &Path, ticket: u64) -> Result<(), Error> {
    if server.upgraded_by == Some(ticket)
        || (is_same_file(binary, OWN_BINARY) && !may_grant_low_ports(binary))
    {
        return server.traffic.wait_for_upgraded_proxy().await;
    }
    let refuse = |error| Error::Refused(format!("cannot upgrade to {binary:?}: {}", describe(&error)));
    check(server, binary).await.map_err(refuse)?;
    let traffic = server.traffic.lock().await;
    let handover = Handover {
        ticket,
        lock: server.context.lock.as_raw_fd(),
        control: server.control.as_raw_fd(),
        file_limit: server.context.file_limit,
        workloads: server.workloads.hand_over(),
        traffic: traffic.hand_over(),
    };
    tracing::info!("upgrading to {}", binary.display());
    Err(refuse(handover.exec(server, binary)))
}

/// What `setcap` has given a file since it was started takes effect only at another `exec`.
fn may_grant_low_ports(binary: &Path) -> bool {
    let lacks = capabilities(None).is_ok_and(|own| !own.effective.contains(CapabilitySet::NET_BIND_SERVICE));
    lacks && getxattr(binary, "security.capability", &mut [0_u8; 0][..]).is_ok()
}

async fn check(server: &Server, binary: &Path) -> io::Result<()> {
    let (reading, writing) = io::pipe()?;
    let mut command = child::command_line(binary, &server.context.data_dir, Role::Supervisor);
    command.env(CHECK_VARIABLE, "1").stdin(Stdio::null()).stdout(writing).stderr(Stdio::null());
    child::isolate(&mut command, server.context.file_limit, None);
    let process = Pidfd::open(command.spawn()?.id())?;
    drop(command);
    let mut reading = BufReader::new(pipe::Receiver::from_owned_fd(reading.into())?.take(256));
    let mut answer = String::new();
    drop(tokio::time::timeout(CHECK_PATIENCE, reading.read_line(&mut answer)).await);
    process.signal_group(libc::SIGKILL);
    if answer.trim_end() == CHECK_ANSWER {
        Ok(())
    } else {
        Err(io::Error::other("it does not run as Rollwright"))
    }
}

impl Handover {
    pub fn receive() -> io::Result<Option<Self>> {
        let fd = std::env::var(HANDOVER_VARIABLE).ok().and_then(|fd| fd.parse::<RawFd>().ok());
        let is_handover = |fd: &RawFd| {
            let target = fs::read_link(format!("/proc/self/fd/{fd}"));
            target.is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:handover"))
        };
        let Some(fd) = fd.filter(is_handover) else { return Ok(None) };
        let mut bytes = Vec::new();
        File::from(claim(fd)?).read_to_end(&mut bytes)?;
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    /// Call it once.
    pub fn take_lock_and_control(&mut self) -> io::Result<(File, UnixListener)> {
        let [lock, control] = [&mut self.lock, &mut self.control].map(|fd| claim(std::mem::replace(fd, -1)));
        Ok((lock?.into(), UnixListener::from_std(control?.into())?))
    }

    /// Returns only if it failed, with everything as it was.
    fn exec(&self, server: &Server, binary: &Path) -> io::Error {
        let file = match self.write() {
            Ok(file) => file,
            Err(error) => return error,
        };
        let mut kept = vec![file.as_raw_fd(), self.lock, self.control];
        kept.extend(self.workloads.values().flat_map(|handed| &handed.fifos).chain(&self.traffic.sockets));
        kept.extend(&self.traffic.handed_sockets);
        let set_flags = |flags| {
            // SAFETY: their owners have had no turn since they were listed, so all are open.
            kept.iter().try_for_each(|&fd| fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, flags))
        };
        let mut command = child::command_line(binary, &server.context.data_dir, Role::Supervisor);
        command.env(HANDOVER_VARIABLE, file.as_raw_fd().to_string());
        let error = set_flags(FdFlags::empty()).map_or_else(io::Error::from, |()| command.exec());
        let _ = set_flags(FdFlags::CLOEXEC);
        // `exec` has reset SIGPIPE.
        super::ignore_stray_signals();
        error
    }

    fn write(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create("handover", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(self)?)?;
        file.rewind()?;
        Ok(file)
    }
}

/// Takes a descriptor that a handover names. Each is named once, and must be claimed once.
pub(super) fn claim(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call fails on a descriptor that is not open. One that is open has been so since before
    // the `exec`, so nothing in this image owns it.
    unsafe {
        if libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(OwnedFd::from_raw_fd(fd))
    }
}
