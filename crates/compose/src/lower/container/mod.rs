//! The part of a service that is particular to `driver: docker`.

mod build;
pub mod engine;
mod file_mounts;
pub mod images;
pub mod keys;
pub mod mounts;
pub mod namespaces;
mod networks;
mod resources;
mod settings;
mod traefik;

use std::collections::BTreeSet;

use model::container::ContainerSpec;

pub use self::networks::overlays;
use super::files::Files;
use super::read::Reader;
use super::{files, hooks};
use crate::tree::Node;
use crate::{ImageFacts, Project};

/// `mounts::complete` adds the volumes that come from the image and from other services.
pub fn lower(
    reader: &mut Reader,
    name: &str,
    project: &Project,
    image: &ImageFacts,
    files: &mut Files,
) -> ContainerSpec {
    keys::report(reader.node, &project.root, reader.diagnostics);
    check_working_dirs(reader);
    if let Some(data) = reader.node.at("x-rollwright.data").filter(|data| data.bool() == Some(true)) {
        let hint = "mount a volume instead; an anonymous one belongs to its slot";
        reader.diagnostics.error(data.key_span(), "only a process can have `data`", hint);
    }
    let mut container = ContainerSpec {
        image: images::image(reader.node, name, project, image),
        name: container_name(reader, name, project),
        settings: settings::lower(reader, project),
        mounts: mounts::lower(reader, project),
        files: Vec::new(),
        networking: networks::lower(reader, project),
        joins: namespaces::joins(reader, project),
        is_joined: false,
    };
    namespaces::share(reader, name, project, &mut container);
    file_mounts::mount(reader, project, files, &mut container);
    traefik::check(reader, project, files);
    container
}

/// The service's own, and its hooks'.
fn check_working_dirs(reader: &mut Reader) {
    let owners = [reader.node].into_iter().chain(hooks::written(reader.node));
    for folder in owners.filter_map(|owner| engine::said(owner, "working_dir")) {
        if folder.text().is_some_and(|folder| !folder.starts_with('/')) {
            let message = "a container's `working_dir` must be absolute";
            reader.diagnostics.error(folder.place(), message, "start it with `/`");
        }
    }
}

fn container_name(reader: &mut Reader, service: &str, project: &Project) -> Option<String> {
    let node = reader.node.get("container_name")?;
    let name = node.text().filter(|name| !name.is_empty())?;
    let is_valid = name.len() > 1
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    if !is_valid {
        let hint = "use two or more letters, digits, `.`, `-` and `_`, starting with a letter or a digit";
        return reader.refuse(node, format!("{} is not a valid container name", node.quoted()), hint);
    }
    let mut earlier = containers(project).take_while(|(other, _)| *other != service);
    if let Some((other, _)) = earlier.find(|(_, other)| other.text_at("container_name") == Some(name)) {
        let message = format!("the service `{other}` already has this `container_name`");
        return reader.refuse(node, message, "give each its own name, or remove the key");
    }
    Some(name.to_owned())
}

fn containers(project: &Project) -> impl Iterator<Item = (&str, &Node)> {
    project.root.entries_at("services").filter(|(_, service)| !super::is_process(service))
}

/// An entry of `services`, `networks` or the like. Names may hold dots, so `Node::at` will not do.
pub fn declared<'a>(project: &'a Project, kind: &str, key: &str) -> Option<&'a Node> {
    project.root.get(kind)?.get(key)
}

/// The container services, each after those that it `needs`. A cycle's members come last.
fn in_order<'a>(project: &'a Project, needs: impl Fn(&'a Node) -> Vec<&'a str>) -> Vec<(&'a str, &'a Node)> {
    let mut waiting: Vec<_> = containers(project).map(|(name, node)| (name, node, needs(node))).collect();
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let names: BTreeSet<_> = waiting.iter().map(|(name, ..)| *name).collect();
        let (free, blocked): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|(.., needs)| !needs.iter().any(|need| names.contains(need)));
        let (next, rest) = if free.is_empty() { (blocked, free) } else { (free, blocked) };
        ordered.extend(next.into_iter().map(|(name, node, _)| (name, node)));
        waiting = rest;
    }
    ordered
}
