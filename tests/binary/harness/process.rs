//! What the kernel says about processes, so that the tests need not take the binary's word.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

pub fn is_alive(pid: u32) -> bool {
    field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The first word of a line of `/proc/PID/status`.
pub fn field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next().map(str::to_owned)
}

pub fn binary(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

pub fn command_line(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).replace('\0', " ")
}

/// Returns whether the process was there.
pub fn signal(pid: u32, signal: Signal) -> bool {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).is_ok()
}

/// `kill -9`, and waits until it has worked.
#[track_caller]
pub fn kill(pid: u32) {
    assert!(signal(pid, Signal::KILL), "process {pid} was already gone");
    wait_until("the killed process is gone", || !is_alive(pid));
}

/// The live processes that stem from a sandbox's commands: those that inherited its `HOME`, and those
/// that run one of its `programs` on a folder under its `root`.
pub fn stemming_from(root: &Path, home: &Path, programs: &[&Path]) -> Vec<u32> {
    let home = [b"HOME=", home.as_os_str().as_bytes()].concat();
    let has_word = |pid: u32, file: &str, matches: &dyn Fn(&[u8]) -> bool| {
        fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default().split(|&byte| byte == 0).any(matches)
    };
    let is_ours = |&pid: &u32| {
        let runs_ours = binary(pid).is_some_and(|path| path.starts_with(root) || programs.contains(&&*path));
        has_word(pid, "environ", &|word| word == home)
            || (runs_ours && has_word(pid, "cmdline", &|word| word.starts_with(root.as_os_str().as_bytes())))
    };
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_ours).collect()
}
