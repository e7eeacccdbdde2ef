//! `pull` and `build`: get the images ahead of `up`. Neither changes the stack.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use compose::{Build, ImageRequest, Project, PullPolicy};
use docker::Engine;
use docker::engine::escape;
use model::ServiceName;
use serde::Serialize;
use serde_json::{Value, json};

use crate::args::{BuildImages, Common, Policy, PullImages, Selection};
use crate::error::{Error, Exit};
use crate::images::fetch;
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::{engine, inputs, project};

/// The images of the chosen services.
struct Chosen {
    project: Project,
    services: Value,
    requests: Vec<ImageRequest>,
}

#[derive(Serialize)]
struct Done<'a> {
    service: &'a ServiceName,
    image: &'a str,
    outcome: &'static str,
    reason: Option<String>,
}

impl Chosen {
    fn load(
        common: &Common,
        named: &[ServiceName],
        with_dependencies: bool,
        out: &Output,
    ) -> Result<Self, Error> {
        let project = compose::load(&project::options(common, named)?)?;
        out.diagnostics(project.warnings());
        let (services, mut requests) = (project.to_json()["services"].take(), project.images()?);
        let selection =
            Selection { services: named.to_vec(), no_deps: !with_dependencies, ..Selection::default() };
        let mut selected = inputs::selected(&services, &selection);
        // A build that starts from another service's image needs that one built, and comes after it.
        for request in requests.iter().rev() {
            let name = request.service.as_str();
            let contexts = services[name]["build"]["additional_contexts"]
                .as_object()
                .filter(|_| selected.contains(name));
            let contexts = contexts.into_iter().flat_map(|contexts| contexts.values());
            selected.extend(contexts.filter_map(|context| context.as_str()?.strip_prefix("service:")));
        }
        requests.retain(|request| selected.contains(request.service.as_str()));
        Ok(Self { project, services, requests })
    }

    /// A name that we made up is never looked for in a registry, where it may be a stranger's.
    fn is_named_in_file(&self, request: &ImageRequest) -> bool {
        let service = &self.services[request.service.as_str()];
        request.step.map_or(service, |step| &service["pre_start"][step])["image"] == request.name.as_str()
    }

    fn conclude(&self, done: &[Done], quiet: bool, out: &Output) {
        if out.is_json() {
            return out.document(&json!({"stack": self.project.name(), "images": done}));
        }
        for Done { service, image, outcome, reason } in done.iter().filter(|_| !quiet) {
            let style = if reason.is_some() { Style::Faint } else { Style::Good };
            let reason = reason.as_ref().filter(|_| *outcome != "failed").map(|why| format!(": {why}"));
            out.say(Line::styled(
                style,
                format!("{service}: {outcome} {image}{}", reason.unwrap_or_default()),
            ));
        }
    }
}

impl<'a> Done<'a> {
    fn new(request: &'a ImageRequest, outcome: &'static str, reason: Option<String>) -> Self {
        Self { service: &request.service, image: &request.name, outcome, reason }
    }
}

pub async fn pull(common: &Common, args: &PullImages, out: &Output) -> Result<Exit, Error> {
    let chosen = Chosen::load(common, &args.services, args.include_deps, out)?;
    let (mut done, mut exit) = (Vec::new(), Exit::SUCCESS);
    let work = async {
        let mut tried = BTreeSet::new();
        for request in &chosen.requests {
            let engine = engine::connect().await?;
            let (name, platform) = (&request.name, request.platform.clone().or_else(default_platform));
            if let Some(why) = why_not_pulled(&chosen, request, args, &engine).await? {
                done.push(Done::new(request, "skipped", Some(why.to_owned())));
                continue;
            } else if !tried.insert((name, platform.clone())) {
                continue;
            }
            let pulled = if args.quiet {
                let platform = platform.map(|platform| format!("--platform={platform}"));
                silently(engine.socket(), ["pull".to_owned()].into_iter().chain(platform), name).await
            } else {
                fetch::pull(engine.socket(), name, platform.as_deref(), out).await
            };
            let failure = pulled.err().map(|cause| format!("cannot pull {name}: {cause}"));
            let can_be_built =
                chosen.requests.iter().any(|other| other.name == *name && other.build.is_some());
            match &failure {
                Some(failure) if can_be_built => out.warn(&format!("{failure}; `build` makes it")),
                Some(failure) if args.ignore_pull_failures => out.warn(failure),
                Some(failure) => {
                    out.error(failure, None);
                    exit = Exit::REFUSED;
                }
                None => {}
            }
            done.push(Done::new(request, if failure.is_some() { "failed" } else { "pulled" }, failure));
        }
        Ok(())
    };
    until_interrupted(work).await?;
    if done.is_empty() {
        out.warn("no service has an image to pull");
    }
    chosen.conclude(&done, args.quiet, out);
    Ok(exit)
}

fn default_platform() -> Option<String> {
    crate::target::variable("DOCKER_DEFAULT_PLATFORM")?.into_string().ok()
}

async fn why_not_pulled(
    chosen: &Chosen,
    request: &ImageRequest,
    args: &PullImages,
    engine: &Engine,
) -> Result<Option<&'static str>, Error> {
    if !chosen.is_named_in_file(request) || (args.ignore_buildable && request.build.is_some()) {
        return Ok(Some("it is built here"));
    }
    let last_part = request.name.rsplit('/').next().unwrap_or_default();
    let is_latest = last_part.ends_with(":latest") || !last_part.contains(':');
    let only_if_missing = match (args.policy, request.pull_policy) {
        (Some(policy), _) => policy == Policy::Missing,
        (None, PullPolicy::Never | PullPolicy::Build) => return Ok(Some("its `pull_policy` says so")),
        // As in Compose, only where the file says so, and never for `latest`.
        (None, _) => chosen.services[request.service.as_str()]["pull_policy"] == "missing" && !is_latest,
    };
    let path = format!("/images/{}/json", escape(&request.name));
    let is_present = only_if_missing && engine.find::<Value>(&path).await.map_err(Error::unknown)?.is_some();
    Ok(is_present.then_some("it is present"))
}

pub async fn build(common: &Common, args: &BuildImages, out: &Output) -> Result<Exit, Error> {
    let chosen = Chosen::load(common, &args.services, args.with_dependencies, out)?;
    let mut done = Vec::new();
    let work = async {
        let mut built = BTreeSet::new();
        for request in &chosen.requests {
            let name = &request.name;
            let Some(build) = request.build.as_ref().filter(|_| built.insert(name)) else { continue };
            let (engine, build) = (engine::connect().await?, with_flags(build, args));
            let result = if args.quiet {
                fetch::run(fetch::build_command(engine.socket(), &build), build.stdin.as_deref(), |_| {})
                    .await
            } else {
                fetch::build(engine.socket(), name, &build, out).await
            };
            result.map_err(|cause| Error::refused(format!("cannot build {name}: {cause}")))?;
            done.push(Done::new(request, "built", None));
        }
        // Only once all are built, so that a registry never gets half a release.
        for request in &chosen.requests {
            if args.push
                && request.build.is_some()
                && chosen.is_named_in_file(request)
                && built.remove(&request.name)
            {
                let pushed =
                    silently(engine::connect().await?.socket(), ["push".to_owned()], &request.name).await;
                pushed.map_err(|cause| Error::refused(format!("cannot push {}: {cause}", request.name)))?;
                done.push(Done::new(request, "pushed", None));
            }
        }
        Ok(())
    };
    until_interrupted(work).await?;
    if done.is_empty() {
        out.warn("no service has a `build`");
    }
    chosen.conclude(&done, args.quiet, out);
    Ok(Exit::SUCCESS)
}

/// They come after the file's, so they win. Each value is joined to its option, so none can be taken for another.
fn with_flags(build: &Build, args: &BuildImages) -> Build {
    let mut build = build.clone();
    let context = build.arguments.pop();
    build.arguments.extend(args.build_arg.iter().map(|argument| format!("--build-arg={argument}")));
    build.arguments.extend(args.ssh.iter().map(|key| format!("--ssh={key}")));
    build.arguments.extend(args.builder.iter().map(|builder| format!("--builder={builder}")));
    build.arguments.extend(args.memory.iter().map(|bytes| format!("--memory={bytes}")));
    build.arguments.extend(args.no_cache.then(|| "--no-cache".to_owned()));
    build.arguments.extend(args.pull.then(|| "--pull".to_owned()));
    build.arguments.extend(context);
    build
}

async fn silently(socket: &Path, words: impl IntoIterator<Item = String>, image: &str) -> Result<(), String> {
    let mut command = tokio::process::Command::from(engine::command(socket));
    command.args(words).args(["--", image]).stdout(Stdio::null());
    fetch::run(command, None, |_| {}).await
}

async fn until_interrupted(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let ended = Interrupt::listen()?.unless(work).await;
    ended.unwrap_or_else(|| Err(Error::interrupted("stopped while getting the images")))
}
