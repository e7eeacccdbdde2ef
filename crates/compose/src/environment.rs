//! Brings variables from outside the Compose files into the project and its services.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::budget::Reported;
use crate::source::{Kind, Source, Span};
use crate::tree::{Map, Node, Value};
use crate::{Context, Variables, dotenv};

/// The folder's `.env`, if it has one. A folder of that name is a Python environment.
pub fn default_file(folder: &Path) -> Option<PathBuf> {
    Some(folder.join(".env")).filter(|path| path.exists() && !path.is_dir())
}

/// Adds what the files set. Later files win over earlier ones, and `variables` over all of them.
pub fn add_files(variables: &mut Variables, files: &[(PathBuf, Option<&Span>)], context: &mut Context) {
    let mut entries = Map::new();
    for (path, named_at) in files {
        if let Ok(source) = context.read(path, Kind::Env, *named_at) {
            dotenv::parse(&source, &|name| variables.get(name).map(String::as_str), &mut entries, context);
        }
    }
    for (name, entry) in entries {
        if let Value::Text(value) = entry.value {
            variables.entry(name).or_insert(value);
        }
    }
}

/// Fills in the variables that are listed without a value, and notes those that configs and secrets name.
pub fn inherit(root: &mut Node, variables: &Variables, context: &mut Context) -> Result<(), Reported> {
    for path in ["services.*.environment", "services.*.build.args"] {
        for (name, entry) in root.select_mut(path).into_iter().filter_map(Node::map_mut).flatten() {
            if let Some(value) = variables.get(name).filter(|_| entry.is_null()) {
                context.charge(0, value.len(), entry.key_span())?;
                entry.value = value.as_str().into();
                entry.span = entry.key_span().clone();
                entry.span.substituted = true;
            }
        }
    }
    for (key, file) in root.entries_at("configs").chain(root.entries_at("secrets")) {
        if let Some((name, value)) =
            file.text_at("environment").and_then(|name| variables.get_key_value(name))
        {
            context.charge(0, value.len(), file.key_span())?;
            context.file_variables.insert((key.to_owned(), name.clone()), value.clone());
        }
    }
    Ok(())
}

/// Reads each service's `env_file` into its `environment`, and its `label_file` into its `labels`.
pub fn read_service_files(root: &mut Node, variables: &Variables, context: &mut Context) {
    for service in root.select_mut("services.*") {
        let env_files = service.remove("env_file");
        let mut entries = Map::new();
        for file in env_files.iter().flat_map(Node::items) {
            let Some(path) = file.get("path") else { continue };
            let is_absent =
                path.text().is_some_and(|path| Path::new(path).try_exists().is_ok_and(|exists| !exists));
            if file.bool_at("required") == Some(false) && is_absent {
                continue;
            }
            let own = |name: &str| service.get("environment")?.get(name)?.text();
            let lookup = |name: &str| variables.get(name).map(String::as_str).or_else(|| own(name));
            let parse = if file.text_at("format") == Some("raw") { dotenv::parse_raw } else { dotenv::parse };
            if let Some(source) = read(path, context) {
                parse(&source, &lookup, &mut entries, context);
            }
        }
        lay_under(service, "environment", entries);

        let mut labels = Map::new();
        for path in service.items_at("label_file") {
            if let Some(source) = read(path, context) {
                dotenv::parse(&source, &|_| None, &mut labels, context);
            }
        }
        lay_under(service, "labels", labels);
    }
}

fn read(path: &Node, context: &mut Context) -> Option<Arc<Source>> {
    context.read(Path::new(path.text()?), Kind::Env, Some(path.place())).ok()
}

fn lay_under(service: &mut Node, key: &str, entries: Map) {
    if entries.is_empty() {
        return;
    }
    service.set_default(key, Value::Map(Map::new()));
    if let Some(own) = service.get_mut(key).and_then(Node::map_mut) {
        for (name, entry) in entries {
            own.entry(name).or_insert(entry);
        }
    }
}
