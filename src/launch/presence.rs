//! Which of a data folder's processes exist, told without disturbing them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use ipc::DataDir;

/// Reads the kernel's list, since trying the lock would turn away a daemon that starts at that moment.
pub fn daemon_holds_lock(folder: &DataDir) -> bool {
    let (Ok(lock), Ok(locks)) = (folder.daemon_lock().metadata(), fs::read_to_string("/proc/locks")) else {
        return false;
    };
    // The list's device numbers differ from stat's on btrfs and overlays, so ask the holder what it has open.
    let has_it_open = |pid: &str| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let mut files = descriptors.filter_map(|descriptor| descriptor.path().metadata().ok());
        files.any(|file| (file.dev(), file.ino()) == (lock.dev(), lock.ino()))
    };
    let inode = format!(":{}", lock.ino());
    locks.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, "WRITE", pid, file, ..] => file.ends_with(&inode) && has_it_open(pid),
        _ => false,
    })
}

pub async fn supervisor_lives(folder: &DataDir) -> bool {
    ipc::connect(&folder.supervisor_socket()).await.is_ok()
}

pub async fn any_helper_lives(folder: &DataDir) -> bool {
    for socket in fs::read_dir(folder.proxy_sockets()).into_iter().flatten().flatten() {
        if ipc::connect(&socket.path()).await.is_ok() {
            return true;
        }
    }
    supervisor_lives(folder).await
}

/// A process, told from a later one with the same id by when it started.
pub struct Process {
    pid: u32,
    started: Option<String>,
}

impl Process {
    pub fn find(pid: u32) -> Self {
        Self { pid, started: start_time(pid) }
    }

    /// Whether it was gone in time.
    pub async fn ends_within(&self, limit: Duration) -> bool {
        let began = Instant::now();
        while self.started.is_some() && start_time(self.pid) == self.started {
            if began.elapsed() >= limit {
                return false;
            }
            super::pause(began).await;
        }
        true
    }
}

/// `None` once the process has ended, even if its parent has yet to collect it.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // After the name come the state, the count of threads as the 18th field, and the start time as the 20th.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let ended = matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
    fields.get(19).filter(|_| !ended).map(|&time| time.to_owned())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_lock_is_seen_only_while_it_is_held() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataDir::new(root.path()).unwrap();
        folder.create().unwrap();
        let lock = fs::File::create(folder.daemon_lock()).unwrap();
        assert!(!daemon_holds_lock(&folder));
        lock.lock().unwrap();
        assert!(daemon_holds_lock(&folder));
        lock.unlock().unwrap();
        assert!(!daemon_holds_lock(&folder));
    }

    #[tokio::test]
    async fn a_process_counts_as_gone_before_its_parent_collects_it() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let process = Process::find(child.id());
        assert!(!process.ends_within(Duration::ZERO).await);
        drop(child.stdin.take());
        assert!(process.ends_within(Duration::from_secs(60)).await);
        child.wait().unwrap();
    }
}
