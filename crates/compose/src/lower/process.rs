//! The part of a service that is particular to `driver: process`.

use std::path::{Path, PathBuf};

use model::spec::ProcessSpec;

use super::container::keys;
use super::files::Files;
use super::read::Reader;
use super::{hooks, process_files, process_keys};
use crate::tree::Node;
use crate::{Entry, Project, interpolate, paths};

/// The bundle's digest is filled in once the whole stack is known to be valid.
pub fn lower(reader: &mut Reader, project: &Project, files: &mut Files) -> ProcessSpec {
    process_keys::report(reader.node, reader.diagnostics);
    keys::report_resources(reader.node, &project.root, &["configs", "secrets"], reader.diagnostics);
    warn_of_surprises(reader);
    let working_dir = working_dir(reader, project);
    if let Some(working_dir) = &working_dir {
        check_hook_folders(reader, working_dir);
    }
    ProcessSpec {
        command: command(reader),
        bundle: None,
        working_dir: working_dir.unwrap_or_default(),
        files: process_files::lower(reader, project, files),
    }
}

fn command(reader: &mut Reader) -> Vec<String> {
    let service = reader.node;
    let mut command = reader.words(service.items_at("entrypoint"));
    command.extend(reader.words(service.items_at("command")));
    let mut written = ["entrypoint", "entrypoint.*", "command", "command.*"]
        .into_iter()
        .flat_map(|path| service.select(path));
    if command.first().is_none_or(String::is_empty) && !written.any(Node::is_invalid) {
        let at = service.get("command").unwrap_or(service).key_span();
        reader.diagnostics.error(
            at,
            "a process needs a command",
            "add one, such as `command: [\"python3\", \"app.py\"]`",
        );
    }
    command
}

fn working_dir(reader: &mut Reader, project: &Project) -> Option<PathBuf> {
    let bundle = reader.node.at("x-rollwright.bundle");
    let server = project.server.as_ref().filter(|_| bundle.is_none());
    let is_absolute = reader.node.text_at("working_dir").is_some_and(|text| text.starts_with('/'));
    let project_folder = match server.filter(|_| !is_absolute).map(|server| server.project_folder.as_deref())
    {
        None => &project.folder,
        Some(Some(folder)) if Entry::on(server, folder).is_folder() => folder,
        Some(Some(folder)) => {
            let message =
                format!("the server has no folder {} for this process to work in", folder.display());
            return reader.refuse(
                reader.node,
                message,
                "check --server-directory, or add `x-rollwright.bundle`",
            );
        }
        Some(None) => {
            return reader.refuse(
                reader.node,
                "a process with no bundle works in the project's folder, which is not on the server",
                "send its files with `x-rollwright.bundle`, or name that folder there with --server-directory",
            );
        }
    };
    let Some(node) = reader.node.get("working_dir").filter(|node| !node.is_blank()) else {
        if bundle.is_none() && project_folder.to_str().is_none() {
            let message = "the project folder's path is not UTF-8, so it cannot be the working folder";
            return reader.refuse(reader.node, message, "rename the folder, or set `working_dir`");
        }
        return Some(if bundle.is_some() { Path::new(".") } else { project_folder }.to_owned());
    };
    let path = paths::clean(Path::new(node.text()?));
    let folder = match bundle {
        Some(_) if path.is_absolute() || path.starts_with("..") => {
            return reader.refuse(
                node,
                "`working_dir` must stay inside the bundle",
                "write a path relative to the bundle, without `..`",
            );
        }
        Some(bundle) => bundle.text().map(Path::new).filter(|bundle| bundle.is_dir())?.join(&path),
        None => paths::clean(&project_folder.join(&path)),
    };
    match bundle {
        Some(_) if !folder.is_dir() => reader.refuse(
            node,
            format!("the bundle has no folder {}", node.quoted()),
            "`working_dir` is relative to the bundle",
        ),
        Some(_) => Some(path),
        None if !Entry::on(server, &folder).is_folder() => {
            let hint = "without a bundle, `working_dir` is absolute or relative to the project folder";
            reader.refuse(node, format!("there is no folder {}", node.quoted()), hint)
        }
        None => Some(folder),
    }
}

/// A bundle is read-only, so a folder that it lacks will never be there. Elsewhere an earlier hook may make one.
fn check_hook_folders(reader: &mut Reader, working_dir: &Path) {
    let Some(bundle) = reader.node.text_at("x-rollwright.bundle").map(Path::new).filter(|path| path.is_dir())
    else {
        return;
    };
    for node in hooks::written(reader.node).filter_map(|hook| hook.get("working_dir")) {
        let Some(path) = node.text().map(|text| paths::clean(&working_dir.join(text))) else { continue };
        let message = if path.is_absolute() || path.starts_with("..") {
            "`working_dir` must stay inside the bundle".to_owned()
        } else if !bundle.join(path).is_dir() {
            format!("the bundle has no folder {}", node.quoted())
        } else {
            continue;
        };
        reader.diagnostics.error(
            node.place(),
            message,
            "a hook's `working_dir` is relative to the service's",
        );
    }
}

/// Things that are valid, but will not do what their author expects.
fn warn_of_surprises(reader: &mut Reader) {
    let service = reader.node;
    let own = ["entrypoint", "command", "healthcheck.test"].map(|key| service.items_at(key));
    for command in own.into_iter().chain(hooks::written(service).map(|hook| hook.items_at("command"))) {
        // The words of a string all share its span, so the first stands for them all.
        let mut words: Vec<_> = command.iter().collect();
        words.dedup_by_key(|word| word.span.range());
        for (name, at) in words.iter().filter_map(|word| interpolate::unescaped_port(&word.span)) {
            let hint = interpolate::port_hint(name);
            if !reader.diagnostics.has_hinted(&at, &hint) {
                reader.diagnostics.warn(
                    &at,
                    format!("`${name}` is not the port that this process is given"),
                    hint,
                );
            }
        }
    }
    let has_ports = !service.items_at("ports").is_empty() || !service.items_at("expose").is_empty();
    for (name, value) in service.entries_at("environment") {
        let is_ours =
            matches!(name.strip_prefix("ROLLWRIGHT_"), Some("STACK" | "SERVICE" | "SLOT" | "REVISION"));
        if value.text().is_some() && (is_ours || (has_ports && name == "PORT")) {
            let message = format!("each instance is given its own `{name}`, so this value is ignored");
            reader.diagnostics.warn(value.key_span(), message, "remove it, or use another name");
        }
        let is_template = |text: &str| {
            text.split("{{").skip(1).any(|after| {
                [".Task.", ".Service.", ".Node."].iter().any(|root| after.trim_start().starts_with(root))
            })
        };
        if value.text().is_some_and(is_template) {
            let hint = "read ROLLWRIGHT_STACK, ROLLWRIGHT_SERVICE or ROLLWRIGHT_SLOT instead";
            reader.diagnostics.warn(
                value.place(),
                "this build passes Swarm templates on as they are written",
                hint,
            );
        }
    }
}
