//! A process's configs and secrets, which each instance finds in folders of its own.

use std::path::{Component, Path, PathBuf};

use model::container::FileMount;

use super::files::{self, Content, Files};
use super::read::Reader;
use crate::tree::Node;
use crate::{Project, paths};

/// Linux's NAME_MAX. Holding the whole target to it leaves room for the folder's own path.
const LONGEST_TARGET_BYTES: usize = 255;

pub fn lower(reader: &mut Reader, project: &Project, files: &mut Files) -> Vec<FileMount> {
    let mut mounts = Vec::new();
    for (kind, variable) in [("configs", "ROLLWRIGHT_CONFIGS_DIR"), ("secrets", "ROLLWRIGHT_SECRETS_DIR")] {
        let mut taken = Vec::<PathBuf>::new();
        for node in reader.node.items_at(kind).iter().filter(|node| !node.is_invalid()) {
            let reader = &mut Reader { node, diagnostics: reader.diagnostics };
            let Some(key) = files::source(reader, kind) else { continue };
            let (target, mode) = (target(reader, key, variable), files::mode(reader));
            let (Some(target), Some(content)) = (target, files.get(reader, project, kind, key)) else {
                continue;
            };
            let (Content::Bytes(_, digest) | Content::External(digest)) = content else {
                let message = format!("`{key}` is a folder, and a process can only be given files");
                reader.diagnostics.error(node.place(), message, "list each file, or put them in the bundle");
                continue;
            };
            if taken.iter().any(|other| other.starts_with(&target) || target.starts_with(other)) {
                let message = format!("another of `{kind}` is in the way of this one");
                reader.diagnostics.error(node.place(), message, "give it another `target`");
                continue;
            }
            mounts.push(FileMount {
                name: key.to_owned(),
                is_secret: kind == "secrets",
                target: target.to_string_lossy().into_owned(),
                content: digest.clone(),
                uid: None,
                gid: None,
                mode: mode.unwrap_or(files::USUAL_MODE),
            });
            taken.push(target);
        }
    }
    mounts.sort_by(|a, b| (a.is_secret, &a.target).cmp(&(b.is_secret, &b.target)));
    mounts
}

fn target(reader: &mut Reader, key: &str, variable: &str) -> Option<PathBuf> {
    let written = reader.node.get("target").filter(|target| !target.is_blank());
    let text = written.map_or(Some(key), Node::text)?;
    let stays_inside =
        Path::new(text).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let path = paths::clean(Path::new(text));
    if stays_inside && path != Path::new(".") && text.len() <= LONGEST_TARGET_BYTES && !text.contains('\0') {
        return Some(path);
    }
    reader.refuse(
        written.unwrap_or(reader.node),
        format!("a process's `target` must name a file in the folder {variable}"),
        format!("write a relative path of up to {LONGEST_TARGET_BYTES} bytes, without `..`"),
    )
}
