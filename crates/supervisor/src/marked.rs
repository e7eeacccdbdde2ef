//! A process tree that the supervisor does not parent, and that is known by its mark alone.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

use crate::os::child;
use crate::os::pidfd::Pidfd;
use crate::os::procfs::Stat;
use crate::os::tree;
pub use crate::os::tree::Mark;

/// What was forked while the rest was being killed is looked for after this.
const KILLED_WITHIN: Duration = Duration::from_secs(1);

impl Mark {
    /// Marks this process, and all that it starts from now on.
    pub fn wear(self) -> io::Result<()> {
        Ok(setrlimit(Resource::Locks, Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) })?)
    }

    /// Blocks. Starts the tree in a session of its own, as no child of ours.
    pub fn start(self, command: &mut Command) -> io::Result<()> {
        // SAFETY: the closure makes only system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(move || self.wear()) };
        child::orphan(command);
        command.spawn()?.wait().map(drop)
    }

    /// The pid of its oldest process, and `None` once all have ended.
    pub async fn leader(self) -> io::Result<Option<u32>> {
        let members = self.members().await?.into_iter().map(|member| member.identity);
        Ok(members.min_by_key(|member| (member.start_ticks, member.pid)).map(|oldest| oldest.pid))
    }

    pub async fn ended(self) -> io::Result<()> {
        while let members @ [_, ..] = &self.members().await?[..] {
            for member in members {
                if let Some(process) = Pidfd::find(member.identity)? {
                    process.ended().await;
                }
            }
        }
        Ok(())
    }

    /// Signals every process, and kills what is left after the grace.
    pub async fn stop(self, mut signal: i32, mut grace: Duration) -> io::Result<()> {
        loop {
            for member in self.members().await? {
                Pidfd::find(member.identity)?.inspect(|process| process.signal(signal));
            }
            if let Ok(ended) = timeout(grace, self.ended()).await {
                return ended;
            }
            (signal, grace) = (libc::SIGKILL, KILLED_WITHIN);
        }
    }

    async fn members(self) -> io::Result<Vec<Stat>> {
        tokio::task::spawn_blocking(move || tree::anywhere(self)).await?
    }
}
