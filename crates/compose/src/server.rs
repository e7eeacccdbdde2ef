//! The machine that a stack runs on, which need not be the one that reads its files.
//!
//! Bind mounts and the folders of processes without a bundle are that machine's paths. All others are read here.

use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use model::Digest;
use serde::{Deserialize, Serialize};

use crate::paths;
use crate::tree::Node;

/// Stands for a relative path that has no folder to start from. A later file may yet replace it, or its
/// service be in no active profile, so it is refused only when it is lowered.
const UNPLACED: &str = "/\0";

#[derive(Clone)]
pub struct Server {
    /// What the project's folder is called there, if the user has said.
    pub project_folder: Option<PathBuf>,
    pub home: PathBuf,
    pub hostname: String,
    /// As Rust names it.
    pub architecture: String,
    pub files: Arc<dyn ServerFiles>,
}

pub trait ServerFiles: Send + Sync {
    /// [`Entry::at`], there.
    fn entry(&self, path: &Path) -> Entry;

    /// Of what [`crate::read_bound_file`] gives there.
    fn digest(&self, path: &Path) -> Option<Digest>;

    /// [`bound_text`], there.
    fn text(&self, path: &Path) -> Option<String>;
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Missing,
    EmptyFolder,
    Folder,
    Socket,
    File,
    #[serde(other)]
    Unknown,
}

impl Entry {
    pub fn at(path: &Path) -> Self {
        let is_empty = || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        match path.metadata() {
            Ok(found) if found.is_dir() && is_empty() => Self::EmptyFolder,
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.file_type().is_socket() => Self::Socket,
            Ok(_) => Self::File,
            Err(error) if error.kind() == ErrorKind::NotFound => Self::Missing,
            Err(_) => Self::Unknown,
        }
    }

    pub(crate) fn on(server: Option<&Server>, path: &Path) -> Self {
        server.map_or_else(|| Self::at(path), |server| server.files.entry(path))
    }

    pub(crate) fn is_folder(self) -> bool {
        matches!(self, Self::Folder | Self::EmptyFolder)
    }
}

/// A bind-mounted configuration file.
pub fn bound_text(path: &Path) -> Option<String> {
    crate::read_bound_file(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn is_unplaced(text: &str) -> bool {
    text == UNPLACED
}

impl Server {
    /// Makes a document's bind sources the server's. `base` is where its relative paths start.
    pub(crate) fn place_mounts(&self, document: &mut Node, base: &Path, project_folder: &Path) {
        paths::each_host_path(document, |node| {
            let Some(text) = node.text().filter(|text| !paths::is_windows(text)) else { return };
            // `${PWD}/data` is as much this machine's as `./data`.
            let is_ours = node.span.substituted
                && project_folder.parent().is_some()
                && Path::new(text).starts_with(project_folder);
            let path = match text.strip_prefix('~') {
                Some(rest) => Some(self.home.join(rest.trim_start_matches('/'))),
                None if text.starts_with('/') && !is_ours => return,
                None => {
                    let way = way_between(project_folder, &paths::clean(&base.join(text)));
                    self.project_folder.as_ref().map(|folder| folder.join(way))
                }
            };
            let path = path.map(|path| paths::clean(&path).to_string_lossy().into_owned());
            node.value = path.as_deref().unwrap_or(UNPLACED).into();
        });
    }
}

/// Both are absolute and clean.
fn way_between(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}
