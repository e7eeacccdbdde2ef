//! Where a container finds its configs and secrets.

use std::path::Path;

use model::container::{ContainerSpec, FileMount, Mount, Source};

use super::engine::said;
use super::mounts;
use crate::Project;
use crate::lower::files::{self, Content, Files};
use crate::lower::read::Reader;
use crate::tree::Node;

/// Adds the service's secrets and configs. As in Compose, a volume wins a target, and then a secret.
pub fn mount(reader: &mut Reader, project: &Project, files: &mut Files, container: &mut ContainerSpec) {
    let mut covered = mounts::covered(container);
    for (kind, folder) in [("secrets", "/run/secrets"), ("configs", "/")] {
        for node in reader.node.items_at(kind).iter().filter(|node| !node.is_invalid()) {
            let reader = &mut Reader { node, diagnostics: reader.diagnostics };
            let Some(key) = files::source(reader, kind) else { continue };
            let path = Path::new(folder).join(said(node, "target").and_then(Node::text).unwrap_or(key));
            let target = mounts::target(reader, node, &path.to_string_lossy());
            let (uid, gid, mode) = (id(reader, "uid"), id(reader, "gid"), files::mode(reader));
            let (Some(target), Some(content)) = (target, files.get(reader, project, kind, key)) else {
                continue;
            };
            if !covered.insert(target.clone()) {
                let message = "something else is mounted at this target, so this is ignored";
                reader.diagnostics.warn(node.place(), message, "give it another `target`");
                continue;
            }
            match content {
                Content::Bytes(_, digest) | Content::External(digest) => container.files.push(FileMount {
                    name: key.to_owned(),
                    is_secret: kind == "secrets",
                    target,
                    content: digest.clone(),
                    uid,
                    gid,
                    mode: mode.unwrap_or(files::USUAL_MODE),
                }),
                Content::Folder(path) => {
                    if uid.or(gid).or(mode).is_some() {
                        let message = "a folder is bound as it is, so `uid`, `gid` and `mode` are ignored";
                        reader.diagnostics.warn(node.place(), message, "set them on the folder itself");
                    }
                    let source = Source::Bind {
                        path: path.clone(),
                        create: false,
                        options: Vec::new(),
                        is_socket: false,
                    };
                    container.mounts.push(Mount { target, read_only: true, source });
                }
            }
        }
    }
    container.files.sort_by(|a, b| a.target.cmp(&b.target));
}

fn id(reader: &mut Reader, key: &str) -> Option<u32> {
    let node = said(reader.node, key)?;
    node.text()?.parse().ok().or_else(|| {
        reader.refuse(
            node,
            format!("`{key}` cannot be {}", node.quoted()),
            "write a number, such as \"1000\"",
        )
    })
}
