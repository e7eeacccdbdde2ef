//! The cgroups that the peers make, which no namespace takes away.

use std::fs;
use std::path::{Path, PathBuf};

pub const OF_ENGINE: &str = "/rollwright-bench";

/// On drop, removes those that have appeared since. The kernel refuses while one holds a process.
pub struct Sweep(Vec<PathBuf>);

impl Sweep {
    pub fn prepare() -> Self {
        // Version 1 has a tree for each controller.
        let root = PathBuf::from("/sys/fs/cgroup");
        let trees = if root.join("cgroup.controllers").exists() { vec![root] } else { folders_in(&root) };
        let names = [OF_ENGINE.trim_start_matches('/'), "nomad", "nomad.slice"];
        let paths = trees.iter().flat_map(|tree| names.map(|name| tree.join(name)));
        Self(paths.filter(|path| !path.exists()).collect())
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| remove(path));
    }
}

fn remove(cgroup: &Path) {
    folders_in(cgroup).iter().for_each(|child| remove(child));
    let _ = fs::remove_dir(cgroup);
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}
