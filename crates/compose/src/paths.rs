//! Makes the paths in a file absolute, before it is merged with files from other folders.

use std::path::{Component, Path, PathBuf};

use crate::Variables;
use crate::tree::{Node, Value};

pub fn resolve(root: &mut Node, base: &Path, variables: &Variables) {
    let fix = |node: &mut Node, base: &Path| {
        if let Some(text) = node.text().filter(|text| !text.is_empty() && !is_windows(text)) {
            node.value = absolute(text, base, variables).to_string_lossy().as_ref().into();
        }
    };
    for path in [
        "services.*.env_file.*.path",
        "services.*.label_file.*",
        "services.*.extends.file",
        "services.*.develop.watch.*.path",
        "include.*.path.*",
        "include.*.env_file.*",
        "include.*.project_directory",
    ] {
        root.select_mut(path).into_iter().filter(|node| !is_remote(node)).for_each(|node| fix(node, base));
    }
    for path in ["services.*.build.context", "services.*.build.additional_contexts.*"] {
        let is_local = |node: &&mut Node| {
            !is_remote(node) && !node.text().is_some_and(|text| text.starts_with("service:"))
        };
        root.select_mut(path).into_iter().filter(is_local).for_each(|node| fix(node, base));
    }
    for key in root.select_mut("services.*.build.ssh.*") {
        if let Some((id, path)) = key.text().and_then(|text| text.split_once('=')) {
            key.value = Value::Text(format!("{id}={}", absolute(path, base, variables).display()));
        }
    }
    // For what is mounted, Compose takes an empty path for the folder itself.
    let fix_mounted = |node: &mut Node| {
        if node.text() == Some("") {
            node.value = ".".into();
        }
        fix(node, base);
    };
    for path in ["secrets.*.file", "configs.*.file"] {
        root.select_mut(path).into_iter().for_each(fix_mounted);
    }
    each_host_path(root, fix_mounted);
    for bundle in root.select_mut("services.*.x-rollwright.bundle") {
        let source = bundle.span.source.clone();
        fix(bundle, &source.folder);
    }
}

/// Visits the paths that the engine mounts.
pub fn each_host_path(root: &mut Node, fix: impl Fn(&mut Node)) {
    for mount in root.select_mut("services.*.volumes.*") {
        if mount.text_at("type") == Some("bind") {
            mount.get_mut("source").into_iter().for_each(&fix);
        }
    }
    for volume in root.select_mut("volumes.*") {
        if volume.text_at("driver") == Some("local") && volume.text_at("driver_opts.o") == Some("bind") {
            volume.select_mut("driver_opts.device").into_iter().for_each(&fix);
        }
    }
}

/// A URL, or the address of a Git repository.
pub fn is_remote(node: &Node) -> bool {
    node.text().is_some_and(|text| {
        text.contains("://") || text.starts_with("git@") || text.starts_with("github.com/")
    })
}

/// A path on a Windows host, which Compose passes on untouched.
pub fn is_windows(text: &str) -> bool {
    matches!(text.as_bytes(), [b'\\', b'\\', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', ..])
}

fn absolute(text: &str, base: &Path, variables: &Variables) -> PathBuf {
    match (text.strip_prefix('~'), variables.get("HOME")) {
        (Some(rest), Some(home)) => clean(&base.join(home).join(rest.trim_start_matches('/'))),
        _ if text.starts_with('/') => text.into(),
        _ => clean(&base.join(text)),
    }
}

/// Removes `.` and `..` by the text alone, as Compose does. A relative path keeps its leading `..`.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match (part, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(cleaned.pop()),
            _ => cleaned.push(part),
        }
    }
    if cleaned.as_os_str().is_empty() { PathBuf::from(".") } else { cleaned }
}
