//! Which images the stack needs, and what they turn out to hold.

use std::collections::{BTreeMap, BTreeSet};

use model::container::Image;
use model::{Millis, limits};

use super::engine::{said, texts};
use super::{build, containers, declared, in_order};
use crate::lower::read::Reader;
use crate::tree::Node;
use crate::{Diagnostics, ImageFacts, ImageRequest, Inputs, Project, PullPolicy, units};

const DAY: u64 = 86_400;

/// Nothing is known of any until they are fetched.
#[derive(Default)]
pub struct Images {
    /// By service and `pre_start` step.
    facts: BTreeMap<(String, Option<usize>), ImageFacts>,
    unknown: ImageFacts,
}

impl Images {
    pub fn of(&self, service: &str) -> &ImageFacts {
        self.facts.get(&(service.to_owned(), None)).unwrap_or(&self.unknown)
    }

    /// `None` for a `pre_start` step that runs where its service does.
    pub fn of_step(&self, node: &Node, service: &str, step: usize, project: &Project) -> Option<Image> {
        let name = step_name(node, service, step, project)?.to_owned();
        let id = self.facts.get(&(service.to_owned(), Some(step))).and_then(|facts| facts.id.clone());
        Some(Image { name, id, exposed: Vec::new() })
    }
}

fn step_name<'a>(node: &'a Node, service: &str, step: usize, project: &Project) -> Option<&'a str> {
    let written = said(node.items_at("pre_start").get(step)?, "image")?.text()?;
    (tagged(written) != tagged(&name(node, service, project))).then_some(written)
}

pub fn name(node: &Node, service: &str, project: &Project) -> String {
    let written = said(node, "image").and_then(Node::text);
    written.map_or_else(|| format!("{}-{}", project.name(), service.to_lowercase()), str::to_owned)
}

pub fn image(node: &Node, service: &str, project: &Project, facts: &ImageFacts) -> Image {
    let ports = facts.config["ExposedPorts"].as_object().into_iter().flatten();
    let tcp = ports.filter_map(|(port, _)| port.strip_suffix("/tcp").unwrap_or(port).parse().ok());
    let exposed: BTreeSet<u16> = tcp.filter(|port| *port > 0).collect();
    Image { name: name(node, service, project), id: facts.id.clone(), exposed: exposed.into_iter().collect() }
}

/// One for each container service, and for each step with another image. Builds come first,
/// each after those that it may start from.
pub fn requests(project: &Project, diagnostics: &mut Diagnostics) -> Vec<ImageRequest> {
    let needs = |node| {
        let dependencies = Node::entries_at(node, "depends_on").map(|(name, _)| name);
        build::context_services(node).chain(dependencies).collect()
    };
    let request = |(service, node): (&str, &Node)| {
        let (reader, name) = (&mut Reader { node, diagnostics }, name(node, service, project));
        check_words(reader);
        Some(ImageRequest {
            platform: said(node, "platform").and_then(Node::text).map(str::to_owned),
            pull_policy: pull_policy(reader),
            build: build::lower(reader, &name, project),
            service: service.parse().ok()?,
            step: None,
            name,
        })
    };
    // Too many services have been refused already, and ordering them could take long.
    if containers(project).count() > limits::SERVICES_PER_STACK {
        return Vec::new();
    }
    let mut requests: Vec<_> = in_order(project, needs).into_iter().filter_map(request).collect();
    requests.sort_by_key(|request| request.build.is_none());
    let steps: Vec<_> = requests.iter().flat_map(|request| step_requests(project, request)).collect();
    requests.extend(steps);
    follow_tags(project, &mut requests);
    requests
}

/// As in Compose, a step has its service's pull policy, but not its platform, and is never built.
fn step_requests(project: &Project, own: &ImageRequest) -> Vec<ImageRequest> {
    let Some(node) = declared(project, "services", own.service.as_str()) else { return Vec::new() };
    let request = |step| {
        Some(ImageRequest {
            service: own.service.clone(),
            step: Some(step),
            name: step_name(node, own.service.as_str(), step, project)?.to_owned(),
            platform: None,
            pull_policy: if own.pull_policy == PullPolicy::Build {
                PullPolicy::Missing
            } else {
                own.pull_policy
            },
            build: None,
        })
    };
    (0..node.items_at("pre_start").len()).filter_map(request).collect()
}

/// These become arguments of `docker`, where none may pass for an option.
fn check_words(reader: &mut Reader) {
    let is_word = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && !text.ends_with([':', '/', '@'])
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/:@+[]".contains(&b))
    };
    for (path, what, hint) in [
        ("image", "an image's name", "write `[REGISTRY/]NAME[:TAG]`, and set any variable in it"),
        ("pre_start.*.image", "an image's name", "write `[REGISTRY/]NAME[:TAG]`, and set any variable in it"),
        ("build.tags.*", "an image's name", "write `[REGISTRY/]NAME[:TAG]`, and set any variable in it"),
        ("platform", "a platform", "write one such as `linux/amd64`"),
    ] {
        // A step's image that has no key is a copy of the service's.
        for node in reader
            .node
            .select(path)
            .into_iter()
            .filter(|node| node.key.is_some() || !path.starts_with("pre_start"))
        {
            if node.text().is_some_and(|text| !text.is_empty() && !is_word(text)) {
                reader.diagnostics.error(node.place(), format!("{} is not {what}", node.quoted()), hint);
            }
        }
    }
}

fn pull_policy(reader: &mut Reader) -> PullPolicy {
    let service = reader.node;
    let written = service.text_at("pull_policy").unwrap_or_default();
    let period = |text: &str| Some(Millis(u64::try_from(units::parse_duration(text)?).ok()? / 1_000_000));
    let refresh = said(service, "pull_refresh_after");
    if let Some(node) = refresh.filter(|_| written != "refresh") {
        let message = "`pull_refresh_after` is ignored without `pull_policy: refresh`";
        reader.diagnostics.warn(node.key_span(), message, "add that, or remove this");
    }
    match written {
        "always" => PullPolicy::Always,
        "never" => PullPolicy::Never,
        "build" => PullPolicy::Build,
        "daily" => PullPolicy::Every(Millis::seconds(DAY)),
        "weekly" => PullPolicy::Every(Millis::seconds(7 * DAY)),
        "refresh" => {
            let period = refresh.and_then(|node| {
                period(node.text()?).or_else(|| {
                    let message = format!("`pull_refresh_after` cannot be {}", node.quoted());
                    reader.refuse(node, message, "write a duration such as `12h`")
                })
            });
            period.map_or(PullPolicy::Always, PullPolicy::Every)
        }
        _ => written.strip_prefix("every_").and_then(period).map_or(PullPolicy::Missing, PullPolicy::Every),
    }
}

/// A service that names one of another's `build.tags` asks for that one's image, which no registry need have.
fn follow_tags(project: &Project, requests: &mut [ImageRequest]) {
    let mut built = BTreeMap::new();
    for (service, node) in containers(project) {
        built.extend(texts(node, "build.tags").map(|tag| (tagged(tag), name(node, service, project))));
    }
    for request in requests.iter_mut().filter(|request| request.build.is_none()) {
        if let Some(name) = built.get(&tagged(&request.name)) {
            (request.name, request.pull_policy) = (name.clone(), PullPolicy::Never);
        }
    }
}

pub fn fetch(
    project: &Project,
    requests: &[ImageRequest],
    inputs: &mut dyn Inputs,
    diagnostics: &mut Diagnostics,
) -> Images {
    if requests.is_empty() {
        return Images::default();
    }
    let (mut images, mut answers) = (Images::default(), inputs.images(requests).into_iter());
    for request in requests {
        let service = request.service.as_str();
        let node = declared(project, "services", service).unwrap_or(&project.root);
        let node = request.step.and_then(|step| node.items_at("pre_start").get(step)).unwrap_or(node);
        match answers.next().unwrap_or_else(|| Err("there is no answer about this image".to_owned())) {
            Ok(facts) => drop(images.facts.insert((service.to_owned(), request.step), facts)),
            Err(cause) => report(node, request, cause, diagnostics),
        }
    }
    images
}

/// The name with the tag that the engine takes it to have.
fn tagged(name: &str) -> String {
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    if has_tag { name.to_owned() } else { format!("{name}:latest") }
}

fn report(node: &Node, request: &ImageRequest, mut cause: String, diagnostics: &mut Diagnostics) {
    if let Some(image) = said(node, "image").filter(|image| image.span.substituted) {
        cause = cause.replace(&request.name, image.quoted().trim_matches('`'));
    }
    let (at, hint) = match said(node, "build") {
        Some(build) => {
            (build.key_span(), "check the context and the Dockerfile; `docker build` must work here")
        }
        None => (
            node.get("image").unwrap_or(node).place(),
            "check the name and the tag; `docker pull` must work here",
        ),
    };
    diagnostics.error(at, cause, hint);
}
