//! The cgroups that the peers make, which no namespace takes away.

use std::fs;
use std::path::{Path, PathBuf};

use crate::bench::Bench;
use crate::common::Result;

const LIST: &str = "cgroups";

/// Call before starting a peer that makes these top-level cgroups. One that is there already is another's.
pub fn expect(bench: &Bench, names: &[&str]) -> Result<()> {
    // Version 1 has a tree for each controller.
    let root = PathBuf::from("/sys/fs/cgroup");
    let trees = if root.join("cgroup.controllers").exists() { vec![root] } else { folders_in(&root) };
    let paths = trees.iter().flat_map(|tree| names.iter().map(|name| tree.join(name)));
    let mut list = fs::read_to_string(bench.scratch.join(LIST)).unwrap_or_default();
    list.extend(paths.filter(|path| !path.exists()).map(|path| format!("{}\n", path.display())));
    Ok(fs::write(bench.scratch.join(LIST), list)?)
}

/// Removes those that the row in this folder expected. The kernel refuses while one holds a process.
pub fn sweep(folder: &Path) {
    let list = fs::read_to_string(folder.join(LIST)).unwrap_or_default();
    list.lines().for_each(|path| remove(Path::new(path)));
}

fn remove(cgroup: &Path) {
    folders_in(cgroup).iter().for_each(|child| remove(child));
    let _ = fs::remove_dir(cgroup);
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}
