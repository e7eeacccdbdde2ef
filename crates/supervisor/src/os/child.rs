//! Prepares child processes so that they inherit nothing by accident.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::ptr;

use ipc::DataDir;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::tree::Mark;

pub const OWN_BINARY: &str = "/proc/self/exe";
/// Set across an upgrade's `exec`: the descriptor that holds what the old image hands over.
pub const HANDOVER_VARIABLE: &str = "ROLLWRIGHT_SUPERVISOR_HANDOVER";
const PROGRAM: &str = "rollwright";
const LAST_SIGNAL: libc::c_long = 64;

#[derive(Clone, Copy)]
pub enum Role {
    Daemon,
    Supervisor,
    Proxy,
}

/// The command line of one of our own processes.
pub fn command_line(binary: &Path, data_dir: &DataDir, role: Role) -> Command {
    let verbs = match role {
        Role::Daemon => ["daemon", "run"],
        Role::Supervisor => ["helper", "supervisor"],
        Role::Proxy => ["helper", "proxy"],
    };
    let mut command = Command::new(binary);
    command.arg0(PROGRAM).args(verbs).arg("--data-dir").arg(data_dir.root()).env_remove(HANDOVER_VARIABLE);
    command
}

/// Runs the binary that we run, even if its file was replaced or deleted since. Isolate it before spawning.
pub fn own_command(data_dir: &DataDir, role: Role) -> Command {
    let mut command = command_line(&named_binary(data_dir), data_dir, role);
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(own_log(data_dir, role));
    command
}

/// A path to the binary that we run, whatever has become of its file. The kernel names a process after the last
/// part of the path that it ran, which would be "exe".
pub fn named_binary(data_dir: &DataDir) -> PathBuf {
    let link = data_dir.run().join(PROGRAM);
    let _ = symlink(OWN_BINARY, &link);
    if super::is_same_file(&link, OWN_BINARY) { link } else { OWN_BINARY.into() }
}

fn own_log(data_dir: &DataDir, role: Role) -> Stdio {
    let path = data_dir.own_log(match role {
        Role::Daemon => "daemon",
        Role::Supervisor => "supervisor",
        Role::Proxy => "proxy",
    });
    let log = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    log.map_or_else(|_| Stdio::null(), Stdio::from)
}

/// Gives the child its own session, default signal handling, and no descriptor beyond the standard three.
pub fn isolate(command: &mut Command, file_limit: Option<u64>, mark: Option<Mark>) {
    let prepare = move || {
        rustix::process::setsid()?;
        reset_signals();
        close_descriptors_on_exec();
        if let Some(limit) = file_limit {
            set_soft_limit(Resource::Nofile, limit);
        }
        if let Some(mark) = mark {
            set_soft_limit(Resource::Locks, mark.0);
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Isolates the child and runs it as a grandchild, so that the caller never has to reap it.
/// The process that `spawn` returns exits at once.
pub fn orphan(command: &mut Command) {
    // SAFETY: the child of a fork has one thread, and the C library has just reset its locks in it.
    // The go-between leaves without running any handler.
    let fork = || match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(()),
        // SAFETY: as above.
        _ => unsafe { libc::_exit(0) },
    };
    // SAFETY: as above.
    unsafe { command.pre_exec(fork) };
    isolate(command, None, None);
}

/// Raises our limit on open files as far as it goes, and returns what it was.
pub fn raise_file_limit() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit.current
}

/// It stays as it is if the hard limit is lower.
fn set_soft_limit(resource: Resource, limit: u64) {
    let _ = setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) });
}

/// It bypasses the C library, which refuses to touch the signals that it reserves.
fn reset_signals() {
    // All zeros is both the default action and the empty set, on every architecture.
    let zeros = [0u64; 8];
    let (nowhere, set_bytes) = (ptr::null_mut::<u64>(), size_of::<u64>());
    // SAFETY: `zeros` is larger than the kernel's `sigaction` and `sigset_t`, and nothing is written back.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            libc::syscall(libc::SYS_rt_sigaction, signal, zeros.as_ptr(), nowhere, set_bytes);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, zeros.as_ptr(), nowhere, set_bytes);
    }
}

/// Not closed at once, since `Command` reports a failed `exec` through one of them.
fn close_descriptors_on_exec() {
    const FIRST: libc::c_int = 3;
    /// Before Linux 5.11 each descriptor costs a call, and a limit can be a billion.
    const MOST_TRIED: u64 = 4096;
    // SAFETY: both calls only set a flag, and fail harmlessly on a descriptor that is not open.
    unsafe {
        if libc::syscall(libc::SYS_close_range, FIRST, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(MOST_TRIED).min(MOST_TRIED);
            for fd in FIRST..limit as libc::c_int {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}
