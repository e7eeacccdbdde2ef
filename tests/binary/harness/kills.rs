//! Has the daemon of a debug build kill itself at given commits. src/daemon/stores.rs is the other end.

use std::fs;
use std::path::PathBuf;

use super::Sandbox;

/// The daemon is killed until this is dropped.
pub struct Kills {
    file: PathBuf,
    fatal: Vec<u32>,
}

impl Kills {
    /// The most that are planned.
    pub const MOST: usize = 1_000;

    /// `lives` says how many commits each daemon in turn may make.
    pub fn start(sandbox: &Sandbox, lives: impl IntoIterator<Item = u32>) -> Self {
        let mut commits = 0;
        let fatal = Vec::from_iter(lives.into_iter().take(Self::MOST).map(|life| {
            commits += life;
            commits
        }));
        let plan = Vec::from_iter(fatal.iter().map(u32::to_string)).join(" ") + "\n";
        let file = sandbox.data.run().join("kill-at-commit");
        ipc::replace_file(&file, plan.as_bytes()).unwrap();
        Self { file, fatal }
    }

    /// Returns how many there were.
    pub fn end(self) -> usize {
        let text = fs::read_to_string(&self.file).unwrap();
        let commits = text.matches('.').count();
        self.fatal.iter().filter(|&&commit| commit as usize <= commits).count()
    }
}

impl Drop for Kills {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}
