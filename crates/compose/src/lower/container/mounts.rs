//! Volumes and binds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::container::{ContainerSpec, Mount, Resource, Source};
use model::spec::{Driver, StackSpec};
use model::{Digest, ServiceName};

use super::engine::{self, said, texts};
use super::images::Images;
use super::{declared, files, in_order};
use crate::lower::is_process;
use crate::lower::read::Reader;
use crate::tree::Node;
use crate::{Entry, Inputs, Project, paths, server};

/// The service's own mounts, but for those of type `tmpfs`, which are settings.
pub fn lower(reader: &mut Reader, project: &Project) -> Vec<Mount> {
    check_volumes_from(reader, project);
    reader.node.items_at("volumes").iter().filter_map(|node| mount(reader, node, project)).collect()
}

fn mount(reader: &mut Reader, node: &Node, project: &Project) -> Option<Mount> {
    let kind = node.text_at("type")?;
    warn_of_other_options(reader, node, kind);
    let no_copy = node.bool_at("volume.nocopy") == Some(true);
    let source = match (kind, said(node, "source").and_then(Node::text)) {
        ("tmpfs", _) | ("bind", None) => return None,
        ("bind", Some(path)) => bind(reader, node, path, project)?,
        ("volume", None) => Source::Anonymous { owner: None, no_copy },
        ("volume", Some(key)) => Source::Volume { volume: volume(reader, key, project)?, no_copy },
        _ => {
            let message = format!("a mount of type `{kind}` is not supported by this build");
            return reader.refuse(node.get("type")?, message, "use `volume`, `bind` or `tmpfs`");
        }
    };
    let target = target(reader, node, node.text_at("target")?)?;
    Some(Mount { target, read_only: node.bool_at("read_only") == Some(true), source })
}

fn warn_of_other_options(reader: &mut Reader, node: &Node, kind: &str) {
    for other in ["bind", "volume", "tmpfs"].into_iter().filter(|other| *other != kind) {
        for (key, option) in node.entries_at(other).filter(|(_, option)| !option.is_blank()) {
            let (message, hint) = match (kind, key, option.text()) {
                ("volume", "selinux", Some("z")) => continue,
                ("volume", "selinux", _) => (
                    "`Z` is ignored on a volume".to_owned(),
                    "a volume gets the shared SELinux label, as with `z`",
                ),
                _ => (format!("`{other}.{key}` is ignored on a {kind} mount"), "remove it"),
            };
            reader.diagnostics.warn(option.key_span(), message, hint);
        }
    }
}

/// A path in the container, cleaned so that two spellings of one path are equal.
pub fn target(reader: &mut Reader, node: &Node, text: &str) -> Option<String> {
    Some(clean(text)).filter(|path| path.starts_with('/') && path != "/" && !path.contains('\0')).or_else(
        || {
            let hint = "give it an absolute path in the container, other than `/`";
            reader.refuse(node, "nothing can be mounted at this target", hint)
        },
    )
}

fn clean(path: &str) -> String {
    paths::clean(Path::new(path)).to_string_lossy().into_owned()
}

fn volume(reader: &mut Reader, key: &str, project: &Project) -> Option<Resource> {
    let node = declared(project, "volumes", key)?;
    engine::refuse_our_labels(node, reader.diagnostics);
    if let Some(device) =
        node.at("driver_opts.device").filter(|device| device.text().is_some_and(server::is_unplaced))
    {
        return refuse_unplaced(reader, device);
    }
    let fields = [("driver", "Driver"), ("driver_opts", "DriverOpts"), ("labels", "Labels")];
    Some(Resource {
        name: engine::name(node, key, project),
        key: key.to_owned(),
        external: node.bool_at("external") == Some(true),
        settings: engine::object(node, &fields).into(),
    })
}

/// The engine would make an empty folder of it, in which a database would start afresh.
fn refuse_unplaced<T>(reader: &mut Reader, path: &Node) -> Option<T> {
    reader.refuse(
        path,
        "this path is in the project's folder here, but a bind mount is a path on the server",
        "say where that folder is on the server with --server-directory, or write the server's path from `/`; \
         a file under `configs` is sent from here",
    )
}

fn bind(reader: &mut Reader, node: &Node, text: &str, project: &Project) -> Option<Source> {
    let (path, source) = (PathBuf::from(text), node.get("source")?);
    if server::is_unplaced(text) {
        return refuse_unplaced(reader, source);
    } else if !path.is_absolute() {
        let message = format!("{} is not a path on a Linux host", source.quoted());
        return reader.refuse(source, message, "write it relative to the project folder, or from `/`");
    }
    let create = node.bool_at("bind.create_host_path") != Some(false);
    let found = Entry::on(project.server.as_ref(), &path);
    let is_missing = found == Entry::Missing;
    if is_missing && create && project.server.is_some() && !text.contains("{{") {
        reader.diagnostics.warn(
            source.place(),
            format!("the server has no {}, so it gets an empty folder there", source.quoted()),
            "nothing is copied for a bind mount: copy it there first, or send a file under `configs`",
        );
    }
    if is_missing && !create && !text.contains("{{") {
        let message = format!("cannot bind {}: no such file or folder", source.quoted());
        return reader.refuse(source, message, "create it, or remove `create_host_path: false`");
    }
    let is_named_socket = path.extension().is_some_and(|extension| extension == "sock");
    let is_socket = match found {
        Entry::Socket => true,
        Entry::Folder | Entry::File => false,
        // The engine makes an empty folder of a missing socket, which must not read as a change.
        Entry::EmptyFolder | Entry::Missing | Entry::Unknown => is_named_socket,
    };
    let modes = ["private", "rprivate", "shared", "rshared", "slave", "rslave"].map(|mode| (mode, mode));
    let propagation = Reader { node, diagnostics: reader.diagnostics }.choice("bind.propagation", &modes);
    let options = node.text_at("bind.selinux").into_iter().chain(propagation).map(str::to_owned).collect();
    Some(Source::Bind { path, create, options, is_socket })
}

fn split_mode(text: &str) -> (&str, &str) {
    text.split_once(':').unwrap_or((text, "rw"))
}

fn check_volumes_from(reader: &mut Reader, project: &Project) {
    for item in reader.node.items_at("volumes_from") {
        let Some(text) = item.text() else { continue };
        let (owner, mode) = split_mode(text);
        let (message, hint) = if text.starts_with("container:") {
            (
                "this build cannot take the volumes of a container from outside the stack",
                "declare each volume with `external: true`, and mount it under `volumes`",
            )
        } else if !matches!(mode, "ro" | "rw") {
            ("this is not an access mode", "write `SERVICE`, `SERVICE:ro` or `SERVICE:rw`")
        } else if declared(project, "services", owner).is_some_and(is_process) {
            ("a process has no volumes", "name a service that runs in a container")
        } else if super::namespaces::is_left_out(reader.node, owner, project) {
            ("this service is in no active profile, so it has no volumes", "activate one with `--profile`")
        } else {
            continue;
        };
        reader.diagnostics.error(item.place(), message, hint);
    }
}

/// The targets at which something is mounted.
pub fn covered(container: &ContainerSpec) -> BTreeSet<String> {
    let tmpfs = container.settings.get("tmpfs").and_then(|part| part["HostConfig"]["Tmpfs"].as_object());
    let mounts = container.mounts.iter().map(|mount| &mount.target);
    let files = container.files.iter().map(|file| &file.target);
    mounts.chain(files).chain(tmpfs.into_iter().flat_map(|tmpfs| tmpfs.keys())).cloned().collect()
}

/// Adds what `volumes_from` brings, then the image's `VOLUME`s, each where nothing is mounted yet.
pub fn complete(spec: &mut StackSpec, project: &Project, images: &Images) {
    let owners = |service| texts(service, "volumes_from").map(|text| split_mode(text).0).collect();
    for (name, node) in in_order(project, owners) {
        // Of two services that have the same target, the later wins.
        let from = node.items_at("volumes_from").iter().rev().filter_map(Node::text);
        let mut further: Vec<_> = from.filter_map(|text| inherited(spec, text)).flatten().collect();
        let volumes = images.of(name).config["Volumes"].as_object().into_iter().flatten();
        further.extend(volumes.map(|(target, _)| Mount {
            target: clean(&format!("/{target}")),
            read_only: false,
            source: Source::Anonymous { owner: None, no_copy: false },
        }));
        let Some(service) = name.parse().ok().and_then(|name| spec.services.get_mut(&name)) else { continue };
        if let Driver::Docker(container) = &mut Arc::make_mut(&mut service.launch).driver {
            let mut covered = covered(container);
            container.mounts.extend(further.into_iter().filter(|mount| covered.insert(mount.target.clone())));
            // So that reordering the file's list replaces nothing.
            container.mounts.sort_by(|a, b| a.target.cmp(&b.target));
        }
    }
}

fn inherited(spec: &StackSpec, text: &str) -> Option<Vec<Mount>> {
    let (name, mode) = split_mode(text);
    let name: ServiceName = name.parse().ok()?;
    let mut mounts = spec.services.get(&name)?.launch.container()?.mounts.clone();
    for mount in &mut mounts {
        mount.read_only |= mode == "ro";
        if let Source::Anonymous { owner, .. } = &mut mount.source {
            owner.get_or_insert_with(|| name.clone());
        }
    }
    Some(mounts)
}

/// `None` for anything but a file whose edits are worth telling.
pub fn read_bound_file(path: &Path) -> Option<Vec<u8>> {
    // The kernel's files look regular, but change by themselves.
    let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root));
    (path.is_file() && !is_kernels).then(|| files::read(path))?.ok()
}

/// Hashes the files that are bound read-only, so that a later edit shows as drift.
pub fn hash_bound_files(spec: &mut StackSpec, project: &Project, inputs: &mut dyn Inputs) {
    let mut hashed: BTreeMap<PathBuf, Option<Digest>> = BTreeMap::new();
    for service in spec.services.values_mut() {
        for mount in service.launch.container().iter().flat_map(|container| &container.mounts) {
            let (Source::Bind { path, .. }, true) = (&mount.source, mount.read_only) else { continue };
            let digest = hashed.entry(path.clone()).or_insert_with(|| match &project.server {
                Some(server) => server.files.digest(path),
                None => Some(inputs.digest(&read_bound_file(path)?)),
            });
            service.bound_files.extend(digest.clone().map(|digest| (path.clone(), digest)));
        }
    }
}
