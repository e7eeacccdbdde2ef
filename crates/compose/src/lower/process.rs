//! The part of a service that is particular to `driver: process`.

use std::path::{Path, PathBuf};

use model::spec::ProcessSpec;

use super::process_keys;
use super::read::Reader;
use crate::tree::Node;
use crate::{Project, interpolate, paths};

/// The bundle's digest is filled in once the whole stack is known to be valid.
pub fn lower(reader: &mut Reader, project: &Project) -> ProcessSpec {
    process_keys::report(reader.node, reader.diagnostics);
    warn_of_surprises(reader);
    let working_dir = working_dir(reader, &project.folder).unwrap_or_default();
    ProcessSpec { command: command(reader), bundle: None, working_dir }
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

fn working_dir(reader: &mut Reader, project_folder: &Path) -> Option<PathBuf> {
    let bundle = reader.node.at("x-rollwright.bundle");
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
        None if !folder.is_dir() => {
            let hint = "without a bundle, `working_dir` is absolute or relative to the project folder";
            reader.refuse(node, format!("there is no folder {}", node.quoted()), hint)
        }
        None => Some(folder),
    }
}

/// Things that are valid, but will not do what their author expects.
fn warn_of_surprises(reader: &mut Reader) {
    let service = reader.node;
    for key in ["entrypoint", "command", "healthcheck.test"] {
        // The words of a string all share its span, so the first stands for them all.
        let mut words: Vec<_> = service.items_at(key).iter().collect();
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
