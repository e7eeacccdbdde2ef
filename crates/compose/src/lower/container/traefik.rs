//! Refuses Traefik routing that needs Swarm's API. The stack would come up, and serve nothing.

use std::path::{Path, PathBuf};

use model::traefik::{ENABLE, Labels, is_label};

use super::engine::said;
use crate::lower::files::{Content, Files};
use crate::lower::read::Reader;
use crate::tree::Node;
use crate::{Project, server};

const USE_DOCKER: &str = "use Traefik's Docker provider: drop `swarmMode`, and write `providers.docker` in place of \
    `providers.swarm` or beside it. Then move the Traefik labels of each service from `deploy.labels` to `labels`";
const MOVE_LABELS: &str = "move the Traefik labels from `deploy.labels` to `labels`, and write \
    `traefik.docker.network` for `traefik.swarm.network` and `@docker` for `@swarm`. Traefik itself needs \
    `providers.docker`, without `swarmMode`";
/// What Traefik looks for its static configuration under.
const FILE_NAMES: [&str; 3] = ["traefik.toml", "traefik.yml", "traefik.yaml"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Provider {
    Docker,
    Swarm,
    /// Traefik 1 and 2 have this in place of the Swarm provider. It turns the Docker provider into that.
    SwarmMode,
}

pub fn check(reader: &mut Reader, project: &Project, files: &mut Files) {
    check_labels(reader);
    let service = reader.node;
    let options = words(service).filter_map(|(node, word)| Some((node, selected(word.strip_prefix("--")?)?)));
    if let Some(node) = culprit(options.collect()) {
        refuse(reader, node, "this option");
    }
    let variables = service.entries_at("environment").filter_map(|(name, node)| {
        let option = name.strip_prefix("TRAEFIK_")?.replace('_', ".");
        Some((node, selected(&format!("{option}={}", node.text()?))?))
    });
    if let Some(node) = culprit(variables.collect()) {
        refuse(reader, node, "this variable");
    }
    check_mounts(reader, project, files);
}

/// The place that leaves Traefik with Swarm alone to ask. Beside the Docker provider, Swarm's serves the
/// stacks that have yet to move. Traefik reads only one of file, options and variables, so each counts alone.
fn culprit<T>(selections: Vec<(T, Provider)>) -> Option<T> {
    let has_docker = selections.iter().any(|(_, provider)| *provider == Provider::Docker);
    let is_at_fault =
        |provider| provider == Provider::SwarmMode || (provider == Provider::Swarm && !has_docker);
    selections.into_iter().find(|(_, provider)| is_at_fault(*provider)).map(|(place, _)| place)
}

fn refuse(reader: &mut Reader, node: &Node, subject: &str) {
    let message =
        format!("{subject} has Traefik ask Swarm for its routes, and Swarm will know none of these services");
    reader.diagnostics.error(node.place(), message, USE_DOCKER);
}

/// One that is left behind may be the middleware that asks for a password, so each must have moved.
fn check_labels(reader: &mut Reader) {
    let service = reader.node;
    let texts = |path| service.entries_at(path).map(|(name, node)| (name, node.text().unwrap_or_default()));
    let has_moved = |name: &str| texts("labels").any(|(other, _)| other.eq_ignore_ascii_case(name));
    let is_for_swarm = |name: &str| {
        let name = name.to_lowercase();
        name.starts_with("traefik.swarm.") || name == "traefik.docker.lbswarm"
    };
    let left = service.entries_at("deploy.labels");
    let left = left.filter(|(name, _)| is_label(name) && !is_for_swarm(name) && !has_moved(name));
    let first = left.min_by_key(|(_, label)| label.key_span().range().start);
    if let Some((_, label)) = first.filter(|_| Labels::among(texts("deploy.labels")).is_some()) {
        let message = "Traefik will not see this label, as only Swarm's API shows `deploy.labels`";
        return reader.diagnostics.error(label.key_span(), message, MOVE_LABELS);
    }
    // Traefik routes to every container by default, so ignoring this one would expose the service.
    let off = service.entries_at("deploy.labels").find(|(name, _)| name.eq_ignore_ascii_case(ENABLE));
    if let Some((_, label)) = off.filter(|(name, _)| !has_moved(name)) {
        let message = "Traefik will not see this label, so it may route to the service";
        reader.diagnostics.warn(label.key_span(), message, "move it from `deploy.labels` to `labels`");
    }
    for (name, label) in service.entries_at("labels").filter(|(name, _)| is_label(name)) {
        let mut references = label.text().unwrap_or_default().split(',');
        if name.eq_ignore_ascii_case("traefik.swarm.network") && !has_moved("traefik.docker.network") {
            let message = "Traefik's Docker provider ignores this label";
            reader.diagnostics.warn(label.key_span(), message, "write `traefik.docker.network`");
        } else if references.any(|reference| reference.trim().ends_with("@swarm")) {
            let message =
                "this route works only while Swarm runs the service that defines what it names with `@swarm`";
            reader.diagnostics.warn(
                label.place(),
                message,
                "write `@docker`, once that service has moved too",
            );
        }
    }
}

/// Also those within a shell's script.
fn words(service: &Node) -> impl Iterator<Item = (&Node, &str)> {
    let nodes = service.items_at("entrypoint").iter().chain(service.items_at("command"));
    nodes.flat_map(|node| node.text().unwrap_or_default().split_whitespace().map(move |word| (node, word)))
}

/// For `NAME` or `NAME=VALUE`, in the spelling of Traefik 1, 2 or 3.
fn selected(option: &str) -> Option<Provider> {
    let option = option.to_lowercase().replace(['"', '\''], "");
    let (name, value) = option.split_once('=').unwrap_or((&option, "true"));
    let is_on = !matches!(value, "false" | "f" | "0");
    match name.split('.').collect::<Vec<_>>()[..] {
        ["providers", "docker", "swarmmode"] | ["docker", "swarmmode"] => {
            is_on.then_some(Provider::SwarmMode)
        }
        ["providers", "swarm" | "docker"] if !is_on => None,
        ["providers", "swarm", ..] => Some(Provider::Swarm),
        ["providers", "docker", ..] => Some(Provider::Docker),
        _ => None,
    }
}

/// Looks into what is mounted under one of Traefik's file names, or where `--configFile` points.
fn check_mounts(reader: &mut Reader, project: &Project, files: &mut Files) {
    let service = reader.node;
    let words: Vec<_> = words(service).flat_map(|(_, word)| word.splitn(2, '=')).collect();
    let named = words.windows(2).find(|pair| pair[0].eq_ignore_ascii_case("--configfile"));
    let named = named.map(|pair| Path::new(pair[1]));
    let is_static = |target: &Path| match named {
        Some(named) => target == named,
        None => FILE_NAMES.iter().any(|name| target.ends_with(name)),
    };
    let mut mounted = Vec::new();
    for (kind, folder) in [("secrets", "/run/secrets"), ("configs", "/")] {
        for node in service.items_at(kind) {
            let Some(key) = node.text_at("source") else { continue };
            if is_static(&Path::new(folder).join(said(node, "target").and_then(Node::text).unwrap_or(key)))
                && let Some(Content::Bytes(bytes, _)) = files.get(reader, project, kind, key)
            {
                mounted.push((node, String::from_utf8_lossy(bytes).into_owned()));
            }
        }
    }
    for node in service.items_at("volumes").iter().filter(|node| node.text_at("type") == Some("bind")) {
        let Some((source, target)) = node.text_at("source").zip(node.text_at("target")) else { continue };
        let (source, target) = (Path::new(source), Path::new(target));
        let places = match named {
            Some(named) => vec![named.to_owned()],
            None if is_static(target) => vec![target.to_owned()],
            None => FILE_NAMES.iter().map(|name| Path::new("/etc/traefik").join(name)).collect(),
        };
        for inner in places.iter().filter_map(|place| place.strip_prefix(target).ok()) {
            let path: PathBuf = source.components().chain(inner.components()).collect();
            let text = match &project.server {
                Some(_) if server::is_unplaced(&source.to_string_lossy()) => None,
                Some(server) => server.files.text(&path),
                None => server::bound_text(&path),
            };
            mounted.extend(text.map(|text| (node, text)));
        }
    }
    for (node, text) in mounted {
        if let Some(line) = swarm_line(&text) {
            refuse(reader, node, &format!("line {line} of this configuration"));
        }
    }
}

/// It goes by lines, which serves YAML and TOML alike and takes no offence at a template.
fn swarm_line(text: &str) -> Option<usize> {
    // Whether the top-level key or the table is `providers`, and how far its own keys are indented.
    let (mut in_providers, mut depth, mut selections) = (false, None, Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.split('#').next().unwrap_or_default();
        let indent = code.len() - code.trim_start().len();
        let code = code.to_lowercase().replace(|c: char| c.is_whitespace() || "\"'".contains(c), "");
        let key = code.trim_start_matches('[').split([':', '=', ']']).next().unwrap_or_default();
        let mut options = vec![key.to_owned()];
        if code.is_empty() {
            continue;
        } else if code.starts_with('[') || (indent == 0 && code[key.len()..].starts_with(':')) {
            (in_providers, depth) = (key == "providers", None);
        } else if in_providers && *depth.get_or_insert(indent) == indent {
            options.push(format!("providers.{key}"));
        }
        if key == "providers" {
            let inline = code.split(['{', ',']).skip(1).filter_map(|entry| entry.split_once([':', '=']));
            options.extend(inline.map(|(name, _)| format!("providers.{name}")));
        }
        // A key alone does not say whether the mode is on.
        let named =
            options.iter().filter_map(|option| selected(option)).filter(|it| *it != Provider::SwarmMode);
        let has_mode = code.contains("swarmmode:true") || code.contains("swarmmode=true");
        selections.extend(named.chain(has_mode.then_some(Provider::SwarmMode)).map(|it| (number, it)));
    }
    culprit(selections)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_selects_swarm_is_found_in_yaml_and_toml() {
        for (text, line) in [
            ("api: {}\nproviders:\n  file:\n    watch: true\n\n  swarm:\n    network: a", Some(6)),
            ("providers:\n  docker:\n    swarmMode: 'true'", Some(3)),
            ("providers: {file: {}, swarm: {}}", Some(1)),
            ("[providers]\n  [providers.swarm]\n", Some(2)),
            ("[providers]\nswarm.watch = true", Some(2)),
            ("[docker]\nswarmMode = true", Some(2)),
            ("providers:\n  # swarm: {}\n  docker:\n    swarmMode: false\n    network: swarm", None),
            ("providers:\n  docker: {}\nentryPoints:\n  swarm:\n    address: ':1'", None),
            ("providers:\n  swarm: {}\n  docker:\n    watch: true", None),
            ("providers: {swarm: {}, docker: {}}", None),
            ("[providers.swarm]\n[providers.docker]", None),
            ("providers.docker.swarmMode = false", None),
            ("[entryPoints.swarm]\né", None),
        ] {
            assert_eq!(swarm_line(text), line, "{text}");
        }
    }
}
