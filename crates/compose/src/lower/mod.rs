//! Lowers a loaded project to the spec of a revision.
//!
//! Each part reports what is wrong and carries on with a default, so the spec means nothing once there is
//! an error. A stack with containers, configs or secrets is lowered twice: first to find what is wrong before
//! any image is pulled or built, then with what the images hold and the files' digests.

pub mod canary;
mod clients;
mod container;
mod externals;
mod files;
mod healthcheck;
mod hooks;
mod keys;
mod own;
mod placement;
mod policy;
mod ports;
mod process;
mod process_files;
mod process_keys;
mod read;
mod service;
mod signal;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use model::names::InvalidName;
use model::spec::{Driver, StackSpec};
use model::{ServiceName, limits};

pub use self::container::images::requests as image_requests;
use self::container::images::{self, Images};
use self::container::mounts;
pub use self::container::mounts::read_bound_file;
use self::files::Files;
use self::read::Reader;
use crate::tree::Node;
use crate::{Diagnostics, Inputs, Project, Severity};

/// Adds to `diagnostics`, which hold the warnings from loading.
pub fn resolve(project: &Project, inputs: &mut dyn Inputs, diagnostics: &mut Diagnostics) -> StackSpec {
    if let Some(services) = project.root.get("services").filter(|services| services.is_blank()) {
        let hint = match project.inactive().is_empty() {
            true => "add one under `services`; to remove a stack, use `down`",
            false => "every service is in a profile; activate one with `--profile`",
        };
        diagnostics.error(services.key_span(), "there is no service to run", hint);
    }
    let mut files = Files::default();
    let mut spec = stack(project, &Images::default(), &mut files, diagnostics);
    let requests = images::requests(project, diagnostics);
    let needs_inputs = !requests.is_empty() || !files.is_empty();
    if needs_inputs && !diagnostics.has_errors() {
        let images = images::fetch(project, &requests, inputs, diagnostics);
        if diagnostics.has_errors() {
            return spec;
        }
        files.hand_over(inputs);
        let mut again = Diagnostics::default();
        spec = stack(project, &images, &mut files, &mut again);
        diagnostics.absorb(again, Severity::Warning);
        mounts::complete(&mut spec, project, &images);
        mounts::hash_bound_files(&mut spec, project, inputs);
    }
    if !diagnostics.has_errors() {
        pack_bundles(project, &mut spec, inputs, diagnostics);
    }
    spec
}

/// What `resolve` would find, short of asking for images and bundles.
pub fn survey(project: &Project) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    stack(project, &Images::default(), &mut Files::default(), &mut diagnostics);
    images::requests(project, &mut diagnostics);
    diagnostics
}

pub fn check_own_keys(project: &Project) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    stop_first_parallelism(project, &mut diagnostics);
    for (_, node) in project.root.entries_at("services") {
        own::read(&mut Reader { node, diagnostics: &mut diagnostics });
    }
    diagnostics
}

fn is_process(service: &Node) -> bool {
    service.text_at("x-rollwright.driver") == Some("process")
}

fn has_invalid_driver(service: &Node) -> bool {
    ["x-rollwright", "x-rollwright.driver"].iter().any(|path| service.at(path).is_some_and(Node::is_invalid))
}

fn stop_first_parallelism(project: &Project, diagnostics: &mut Diagnostics) -> u32 {
    Reader { node: &project.root, diagnostics }.count("x-rollwright.stop_first_parallelism", 0).unwrap_or(1)
}

fn stack(project: &Project, images: &Images, files: &mut Files, diagnostics: &mut Diagnostics) -> StackSpec {
    let mut spec = StackSpec {
        services: BTreeMap::new(),
        stop_first_parallelism: stop_first_parallelism(project, diagnostics),
    };
    let Some(services) = project.root.get("services") else { return spec };
    if let Some((_, extra)) = services.entries().nth(limits::SERVICES_PER_STACK) {
        let message = format!("a stack can have at most {} services", limits::SERVICES_PER_STACK);
        diagnostics.error(extra.key_span(), message, "split it into several stacks");
        return spec;
    }
    // Of every profile: a launch that differed by profile would have a completed job run again.
    let dependencies = services
        .children()
        .chain(project.inactive.values())
        .flat_map(|service| service.entries_at("depends_on"));
    let awaited: BTreeSet<_> = dependencies
        .filter(|(_, dependency)| dependency.text_at("condition") == Some("service_completed_successfully"))
        .map(|(name, _)| name)
        .collect();
    let mut published = ports::Published::default();
    for (name, node) in services.entries() {
        let mut reader = Reader { node, diagnostics };
        let mut own = own::read(&mut reader);
        let image = (!is_process(node)).then(|| images.of(name));
        let driver = match image {
            // Whether it was meant to be a container is unknown, and so is what else is wrong with it.
            Some(_) if has_invalid_driver(node) => continue,
            Some(image) => {
                Driver::Docker(Box::new(container::lower(&mut reader, name, project, image, files)))
            }
            None => Driver::Process(process::lower(&mut reader, project, files)),
        };
        hooks::add_steps(&mut reader, &mut own.hooks, |step| images.of_step(node, name, step, project));
        let mut service =
            service::lower(&mut reader, driver, own, image, project, services, awaited.contains(name));
        service.externals = externals::lower(&mut reader, project, &service.launch);
        service.overlays = container::overlays(project, &service.launch);
        published.add(name, node, &service, diagnostics);
        match name.parse::<ServiceName>() {
            Ok(name) => drop(spec.services.insert(name, service)),
            // Other characters were reported with the file's syntax.
            Err(InvalidName { rule, .. })
                if name.len() > limits::NAME_BYTES || matches!(name, "." | "..") =>
            {
                diagnostics.error(node.key_span(), "this is not a valid service name", rule);
            }
            Err(_) => {}
        }
    }
    // Leaves room for the digests and the rest of the request.
    let room = limits::REQUEST_BYTES - (1 << 20);
    if serde_json::to_vec(&spec).is_ok_and(|json| json.len() > room) {
        let message = format!("the resolved stack is larger than {} MiB", room >> 20);
        diagnostics.error(
            services.key_span(),
            message,
            "move large values out of `environment` and into files",
        );
    }
    spec
}

fn pack_bundles(
    project: &Project,
    spec: &mut StackSpec,
    inputs: &mut dyn Inputs,
    diagnostics: &mut Diagnostics,
) {
    let mut packed = BTreeMap::new();
    for (name, service) in &mut spec.services {
        let node =
            project.root.get("services").and_then(|all| all.get(name.as_str())?.at("x-rollwright.bundle"));
        let Some((node, folder)) = node.and_then(|node| Some((node, Path::new(node.text()?)))) else {
            continue;
        };
        match packed.entry(folder).or_insert_with(|| inputs.bundle(folder)) {
            Ok(digest) => {
                if let Driver::Process(process) = &mut Arc::make_mut(&mut service.launch).driver {
                    process.bundle = Some(digest.clone());
                }
            }
            Err(cause) => {
                let cause = match node.span.substituted {
                    true => cause.replace(folder.to_string_lossy().as_ref(), "<bundle>"),
                    false => cause.clone(),
                };
                let hint = "a bundle is a folder of readable files; keep in it only what the service needs";
                diagnostics.error(node.place(), format!("cannot pack this bundle: {cause}"), hint);
            }
        }
    }
}
