//! `build`, as the arguments of `docker build`.

use std::path::Path;

use super::engine::{said, texts};
use super::{declared, files, images, resources, settings};
use crate::lower::read::Reader;
use crate::tree::Node;
use crate::{Build, Project, paths};

/// The options that take a key's value, or each of its items, as it stands.
const OPTIONS: &[(&str, &str)] = &[
    ("tags", "--tag"),
    ("target", "--target"),
    ("network", "--network"),
    ("shm_size", "--shm-size"),
    ("isolation", "--isolation"),
    ("cache_from", "--cache-from"),
    ("cache_to", "--cache-to"),
    ("no_cache_filter", "--no-cache-filter"),
    ("entitlements", "--allow"),
    ("ssh", "--ssh"),
    ("provenance", "--provenance"),
    ("sbom", "--sbom"),
];

impl Build {
    fn option(&mut self, name: &str, value: impl Into<String>) {
        self.arguments.extend([name.to_owned(), value.into()]);
    }
}

pub fn lower(reader: &mut Reader, image: &str, project: &Project) -> Option<Build> {
    let (service, mut build) = (reader.node, Build::default());
    let node = said(service, "build")?;
    let reader = &mut Reader { node, diagnostics: reader.diagnostics };
    build.option("--tag", image);
    let context = source(reader, project, &mut build)?;
    for (key, option) in OPTIONS {
        let values = said(node, key).into_iter().flat_map(|value| value.children().chain([value]));
        values.filter_map(Node::scalar_text).for_each(|value| build.option(option, value));
    }
    for (key, option) in [("args", "--build-arg"), ("labels", "--label")] {
        for (name, value) in node.entries_at(key) {
            let pair = format!("{name}={}", value.text().unwrap_or_default());
            reader.fits_exec(value, &pair, "this value");
            build.option(option, pair);
        }
    }
    for (key, flag) in [("no_cache", "--no-cache"), ("pull", "--pull")] {
        build.arguments.extend(said(node, key).map(|_| flag.to_owned()));
    }
    if said(node, "privileged").is_some() {
        build.option("--allow", "security.insecure");
    }
    settings::extra_hosts(reader, "extra_hosts")
        .into_iter()
        .for_each(|host| build.option("--add-host", host));
    for (name, soft, hard) in resources::ulimits(node) {
        build.option("--ulimit", format!("{name}={soft}:{hard}"));
    }
    if let Some(platform) = platform(reader, service) {
        build.option("--platform", platform);
    }
    contexts(reader, project, &mut build);
    for item in node.items_at("secrets") {
        if let Some(secret) = secret(reader, item, project, &mut build) {
            build.option("--secret", secret);
        }
    }
    build.arguments.push(context);
    Some(build)
}

/// Names the Dockerfile, and gives the context.
fn source(reader: &mut Reader, project: &Project, build: &mut Build) -> Option<String> {
    let node = reader.node;
    let written = said(node, "context");
    let context = written.and_then(Node::text).map_or(project.folder.to_string_lossy(), Into::into);
    if let Some(written) = written.filter(|_| context.starts_with('-')) {
        return reader.refuse(
            written,
            "this is not a context",
            "name a folder, or the URL of a Git repository",
        );
    }
    if let Some(inline) = said(node, "dockerfile_inline").and_then(Node::text) {
        build.stdin = Some(inline.to_owned());
        build.option("--file", "-");
    } else if let Some(file) = said(node, "dockerfile").filter(|file| file.key.is_some()).and_then(Node::text)
    {
        // `docker` looks for it from the current folder, and Compose from the context.
        let folder = if written.is_some_and(paths::is_remote) { "" } else { &context };
        build.option("--file", Path::new(folder).join(file).to_string_lossy());
    }
    Some(context.into_owned())
}

/// One image is built, for the platform that will run.
fn platform<'a>(reader: &mut Reader<'_>, service: &'a Node) -> Option<&'a str> {
    let listed: Vec<_> = texts(service, "build.platforms").collect();
    let wanted = said(service, "platform");
    match (wanted.and_then(Node::text), &listed[..]) {
        (Some(platform), [_, ..]) if !listed.contains(&platform) => {
            reader.refuse(wanted?, "this is not one of `build.platforms`", "add it there, or remove it here")
        }
        (platform, [_, _, ..]) => {
            let message = "only the platform that runs here is built";
            let hint = "use `docker buildx build` to publish an image for several";
            reader.diagnostics.warn(service.at("build.platforms")?.key_span(), message, hint);
            platform
        }
        (platform, _) => platform.or(listed.first().copied()),
    }
}

/// The services whose images this one's build takes as contexts.
pub fn context_services(service: &Node) -> impl Iterator<Item = &str> {
    let contexts = service.entries_at("build.additional_contexts");
    contexts.filter_map(|(_, context)| context.text()?.strip_prefix("service:"))
}

fn contexts(reader: &mut Reader, project: &Project, build: &mut Build) {
    for (name, node) in reader.node.entries_at("additional_contexts") {
        let text = node.text().unwrap_or_default();
        let context = match text.strip_prefix("service:") {
            None => Some(text.to_owned()),
            Some(service) => match declared(project, "services", service) {
                Some(other) => Some(format!("docker-image://{}", images::name(other, service, project))),
                None => reader.refuse(
                    node,
                    "there is no such service to build from",
                    "name one in an active profile",
                ),
            },
        };
        context.into_iter().for_each(|context| build.option("--build-context", format!("{name}={context}")));
    }
}

/// A value from the environment travels in the environment, where other users cannot read it.
fn secret(reader: &mut Reader, item: &Node, project: &Project, build: &mut Build) -> Option<String> {
    let key = item.text_at("source")?;
    let secret = declared(project, "secrets", key)?;
    if crate::lower::externals::is_external(secret) {
        let message = format!("a build cannot use `{key}`, as an external secret never leaves the daemon");
        return reader.refuse(
            item,
            message,
            "give the build a secret with a `file` or an `environment` variable",
        );
    }
    let from = match secret.get("environment") {
        Some(variable) => {
            let value = files::from_environment(reader, project, key, variable)?;
            build.environment.insert(variable.text()?.to_owned(), value.to_owned());
            format!("env={}", variable.text()?)
        }
        None => format!("src={}", secret.text_at("file")?),
    };
    let id = format!("id={}", said(item, "target").and_then(Node::text).unwrap_or(key));
    // The option's value is one record of CSV.
    let field = |text: String| {
        if text.contains([',', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
    };
    Some([id, from].map(field).join(","))
}
