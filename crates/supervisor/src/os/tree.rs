//! Finds what is left of a process tree, without cgroups or privileges.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::procfs::{self, Stat};

/// A random number that a tree carries as its soft `RLIMIT_LOCKS`.
///
/// Linux does not enforce that limit, passes it on through `fork`, `exec` and `setsid`, and shows it
/// in `/proc`. So it stays with a process that has shed its parent, session and environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark(pub u64);

/// Far above any limit that a person would set.
const MARKS: Range<u64> = 1 << 40..1 << 62;

impl Mark {
    pub fn random() -> Self {
        Self(fastrand::u64(MARKS))
    }

    pub fn of(pid: u32) -> io::Result<Option<Self>> {
        Ok(procfs::lock_limit(pid)?.filter(|limit| MARKS.contains(limit)).map(Self))
    }
}

/// The rest of a tree that we started, once its leader is reaped.
///
/// We are a subreaper, so all of it hangs under `orphans`, the children that we did not start. One that
/// has ended counts until it is reaped, since it may have left us a child that was not listed yet.
pub fn among_orphans(orphans: &[u32], mark: Mark, session: u32) -> io::Result<Vec<Stat>> {
    let mut roots = Vec::new();
    for &pid in orphans {
        let Some(stat) = procfs::stat(pid)? else { continue };
        if Mark::of(pid)?.map_or(stat.session == session, |found| found == mark) {
            roots.push(stat);
        }
    }
    with_descendants(roots)
}

/// Every live process with the mark, and their descendants. It reads all of `/proc`.
pub fn anywhere(mark: Mark) -> io::Result<Vec<Stat>> {
    // One pass can miss a process that forks and exits between the listing and the reading.
    let found = scan(mark)?;
    with_descendants(if found.is_empty() { scan(mark)? } else { found })
}

fn scan(mark: Mark) -> io::Result<Vec<Stat>> {
    let mut found = Vec::new();
    for pid in procfs::all_pids()? {
        // The mark is read again after the start time, so that both are of the same process.
        if Mark::of(pid)? == Some(mark)
            && let Some(stat) = procfs::stat(pid)?.filter(|stat| !stat.is_zombie)
            && Mark::of(pid)? == Some(mark)
        {
            found.push(stat);
        }
    }
    Ok(found)
}

/// Leaves out what we may not signal, such as a command under `sudo`, which we could wait on for ever.
fn with_descendants(mut unvisited: Vec<Stat>) -> io::Result<Vec<Stat>> {
    let mut found = BTreeMap::new();
    while let Some(parent) = unvisited.pop() {
        let pid = parent.identity.pid;
        if found.insert(pid, parent).is_none() {
            for child in procfs::children(pid)? {
                unvisited
                    .extend(procfs::stat(child)?.filter(|child| child.parent == pid && !child.is_zombie));
            }
        }
    }
    let is_foreign =
        |pid: u32| Pid::from_raw(pid.cast_signed()).map(test_kill_process) == Some(Err(Errno::PERM));
    Ok(found.into_values().filter(|stat| !is_foreign(stat.identity.pid)).collect())
}
