//! What `/proc` says about a process. One that is gone, or hidden from us, reads as `None` or empty.

use std::fs::{self, File};
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

/// Names one process within a boot, even after its PID is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub start_ticks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub identity: Identity,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// Every thread has ended, and it waits to be reaped.
    pub is_zombie: bool,
    /// A zombie's wait status, if we may see it.
    pub status: Option<i32>,
}

pub fn stat(pid: u32) -> io::Result<Option<Stat>> {
    Ok(read(&format!("/proc/{pid}/stat"))?.and_then(|text| parse_stat(pid, &text)))
}

fn parse_stat(pid: u32, text: &str) -> Option<Stat> {
    // The name is the second field, and may itself hold spaces and brackets.
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_ascii_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).copied();
    let is_zombie = matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1");
    // The kernel shows 0 for what we may not see. A wait channel of 1 proves that a status of 0 is real.
    let status = field(52).and_then(|status| status.parse().ok());
    let status = status.filter(|&status| is_zombie && (status != 0 || field(35) == Some("1")));
    Some(Stat {
        identity: Identity { pid, start_ticks: field(22)?.parse().ok()? },
        parent: field(4)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        is_zombie,
        status,
    })
}

/// The soft `RLIMIT_LOCKS`, unless it is unlimited.
pub fn lock_limit(pid: u32) -> io::Result<Option<u64>> {
    let limits = read(&format!("/proc/{pid}/limits"))?.unwrap_or_default();
    let row = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    Ok(row.and_then(|row| row.split_ascii_whitespace().next()?.parse().ok()))
}

/// Whether the kernel was built to answer [`children`].
pub fn lists_children() -> bool {
    fs::exists("/proc/thread-self/children").unwrap_or(false)
}

pub fn children(pid: u32) -> io::Result<Vec<u32>> {
    let mut children = Vec::new();
    for thread in numbered_entries(&format!("/proc/{pid}/task"))? {
        let list = read(&format!("/proc/{pid}/task/{thread}/children"))?.unwrap_or_default();
        children.extend(list.split_ascii_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    Ok(children)
}

pub fn all_pids() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
}

fn numbered_entries(folder: &str) -> io::Result<Vec<u32>> {
    let entries = unless_gone(fs::read_dir(folder))?.into_iter().flatten().map_while(Result::ok);
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

fn read(path: &str) -> io::Result<Option<String>> {
    // These files say that they are empty, so `fs::read` would take them 32 bytes at first.
    let mut bytes = Vec::with_capacity(4096);
    let read = File::open(path).and_then(|mut file| file.read_to_end(&mut bytes));
    Ok(unless_gone(read)?.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Other errors, such as running out of descriptors, must not pass for "gone".
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    let gone = [libc::ENOENT, libc::ESRCH, libc::EACCES, libc::EPERM];
    match result {
        Err(error) if error.raw_os_error().is_some_and(|code| gone.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        let real = fs::read_to_string("/proc/self/stat").unwrap();
        let odd = format!("7 (a) Z 1 (b){}", real.rsplit_once(')').unwrap().1);
        let stat = parse_stat(7, &odd).unwrap();
        assert_eq!(stat.parent, std::os::unix::process::parent_id());
        assert!(!stat.is_zombie);
    }
}
