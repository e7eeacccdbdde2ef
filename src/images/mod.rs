//! Pins the image of each service and `pre_start` step to an id, pulling or building it first where that is called for.

mod decide;
pub mod fetch;
mod reference;
mod registry;
pub mod send;

use std::path::PathBuf;

use compose::{ImageFacts, ImageRequest};
use docker::engine::{escape, label_filter};
use docker::{Engine, EngineError, labels};
use model::{Millis, StackName};
use serde_json::Value;

use crate::args::ImageFlags;
use crate::engine;
use crate::error::Error;
use crate::interrupt::Interrupt;
use crate::output::Output;
use crate::target::variable;
use decide::{Rule, Step};
use reference::Reference;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Up,
    /// Nothing is pulled or built.
    Plan,
}

/// The error is about that service's image alone.
pub type Answer = Result<ImageFacts, String>;

pub struct Wanted<'a> {
    request: &'a ImageRequest,
    reference: Result<Reference, String>,
    platform: Option<String>,
    rule: Rule,
}

impl<'a> Wanted<'a> {
    pub fn new(request: &'a ImageRequest, has_image_key: bool, flags: &ImageFlags) -> Self {
        let default = || variable("DOCKER_DEFAULT_PLATFORM")?.into_string().ok();
        Self {
            request,
            reference: Reference::parse(&request.name),
            platform: request.platform.clone().or_else(default),
            rule: Rule::new(request, has_image_key, flags),
        }
    }
}

/// The engine's socket, and an answer for each of `wanted`.
pub fn resolve(
    stack: &StackName,
    wanted: &[Wanted],
    purpose: Purpose,
    json: bool,
) -> Result<(PathBuf, Vec<Answer>), Error> {
    let work = async || {
        let engine = engine::connect().await?;
        let mut resolver = Resolver::new(&engine, purpose, json);
        let answers = Interrupt::listen()?.unless(resolver.all(stack, wanted)).await;
        let answers =
            answers.ok_or_else(|| Error::interrupted("stopped while getting the images; nothing changed"))?;
        Ok((engine.socket().to_owned(), answers.map_err(Error::unknown)?))
    };
    // The loader is synchronous, and its caller's thread already has a runtime.
    let joined = std::thread::scope(|scope| scope.spawn(|| crate::block_on(work())).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// For each of `wanted`, the one whose build makes its image, if any does.
fn builders(wanted: &[Wanted]) -> Vec<Option<usize>> {
    let builds = |builder: &Wanted, one: &Wanted| {
        builder.rule.can_build()
            && builder.reference == one.reference
            && (one.request.platform.is_none() || builder.platform == one.platform)
    };
    wanted.iter().map(|one| wanted.iter().position(|builder| builds(builder, one))).collect()
}

/// An image as the engine describes it.
#[derive(Clone)]
struct Local(Value);

impl Local {
    fn facts(&self) -> ImageFacts {
        ImageFacts { id: self.0["Id"].as_str().map(str::to_owned), config: self.0["Config"].clone() }
    }

    fn platform(&self) -> [&str; 3] {
        ["Os", "Architecture", "Variant"].map(|field| self.0[field].as_str().unwrap_or_default())
    }

    fn age(&self) -> Millis {
        let tagged = self.0["Metadata"]["LastTagTime"].as_str().and_then(|time| time.parse().ok());
        let age = jiff::Timestamp::now().duration_since(tagged.unwrap_or(jiff::Timestamp::UNIX_EPOCH));
        age.try_into().map_or(Millis::ZERO, |age: std::time::Duration| age.into())
    }

    fn has_digest(&self, digest: &str) -> bool {
        let mut names = self.0["RepoDigests"].as_array().into_iter().flatten().filter_map(Value::as_str);
        names.any(|name| name.rsplit('@').next() == Some(digest))
    }
}

struct Resolver<'a> {
    engine: &'a Engine,
    purpose: Purpose,
    out: Output,
    /// The command is going to be refused, so no more time goes into builds.
    has_failed: bool,
}

impl<'a> Resolver<'a> {
    fn new(engine: &'a Engine, purpose: Purpose, json: bool) -> Self {
        Self { engine, purpose, out: Output::new(json), has_failed: false }
    }

    /// Services with the same image share one answer. Pulls come first, as a build may start from them.
    async fn all(&mut self, stack: &StackName, wanted: &[Wanted<'_>]) -> Result<Vec<Answer>, EngineError> {
        let builders = builders(wanted);
        let first_alike = |one: &Wanted| {
            wanted.iter().position(|other| other.reference == one.reference && other.platform == one.platform)
        };
        let leaders: Vec<_> =
            wanted.iter().zip(&builders).map(|(one, builder)| builder.or_else(|| first_alike(one))).collect();
        let mut order: Vec<_> = (0..wanted.len()).filter(|index| leaders.contains(&Some(*index))).collect();
        order.sort_by_key(|&index| builders[index].is_some());

        let mut answers = vec![Ok(ImageFacts::default()); wanted.len()];
        for leader in order {
            let group: Vec<_> = (0..wanted.len()).filter(|&index| leaders[index] == Some(leader)).collect();
            // The service that builds an image decides for those that only name it.
            let rules: Vec<_> = match builders[leader] {
                Some(_) => vec![wanted[leader].rule],
                None => group.iter().map(|&index| wanted[index].rule).collect(),
            };
            let answer = self.one(stack, &wanted[leader], &rules).await?;
            self.has_failed |= answer.is_err();
            group.into_iter().for_each(|index| answers[index] = answer.clone());
        }
        Ok(answers)
    }

    async fn one(
        &self,
        stack: &StackName,
        wanted: &Wanted<'_>,
        rules: &[Rule],
    ) -> Result<Answer, EngineError> {
        let local = match self.inspect(wanted).await? {
            Ok(None) => self.in_use_as(stack, &wanted.request.name).await?,
            Ok(local) => local,
            Err(error) => return Ok(Err(error)),
        };
        let (local, absence) = match local.map(|local| check_platform(wanted, local)) {
            Some(Ok(local)) => (Some(local), String::new()),
            Some(Err(mismatch)) => (None, mismatch),
            None => (None, format!("the image {} is not on the engine", wanted.request.name)),
        };
        let steps = || rules.iter().map(|rule| rule.step(local.as_ref().map(Local::age)));
        let step = steps().find(|step| *step == Step::Pull).or_else(|| steps().next()).unwrap_or(Step::Use);
        let facts = local.as_ref().map(Local::facts).unwrap_or_default();
        Ok(match (self.purpose, step) {
            (_, Step::Use) => Ok(facts),
            (Purpose::Up, Step::Pull) => return self.pull(wanted, local).await,
            (Purpose::Up, Step::Build) => return self.build(wanted).await,
            (Purpose::Up, Step::Refuse(why)) => Err(format!("{absence}, and {why}")),
            (Purpose::Plan, Step::Pull) if !self.has_moved(wanted, local.as_ref()).await => Ok(facts),
            // What the old image says of itself is the best guess at the new one.
            (Purpose::Plan, Step::Pull | Step::Build) => Ok(ImageFacts { id: None, ..facts }),
            (Purpose::Plan, Step::Refuse(why)) => {
                self.out.warn(&format!("`up` would be refused: {absence}, and {why}"));
                Ok(facts)
            }
        })
    }

    async fn inspect(&self, wanted: &Wanted<'_>) -> Result<Result<Option<Local>, String>, EngineError> {
        let reference = match &wanted.reference {
            Ok(reference) => reference.to_string(),
            Err(error) => return Ok(Err(error.clone())),
        };
        match self.engine.find(&format!("/images/{}/json", escape(&reference))).await {
            Err(error) if error.is_unknown() => Err(error),
            Err(error) => Ok(Err(format!("cannot use the image {}: {error}", wanted.request.name))),
            Ok(found) => Ok(Ok(found.map(Local))),
        }
    }

    /// A prune leaves a running image only one of its tags, which may be ours. A pull could bring another image.
    async fn in_use_as(&self, stack: &StackName, name: &str) -> Result<Option<Local>, EngineError> {
        let filter = label_filter(&[
            format!("{}={stack}", labels::STACK),
            format!("{}={name}", labels::IMAGE),
            labels::INSTANCE.to_owned(),
        ]);
        let running: Value = self.engine.get(&format!("/containers/json?{filter}")).await?;
        let Some(id) = running[0]["ImageID"].as_str() else { return Ok(None) };
        Ok(self.engine.find(&format!("/images/{}/json", escape(id))).await?.map(Local))
    }

    async fn pull(&self, wanted: &Wanted<'_>, local: Option<Local>) -> Result<Answer, EngineError> {
        let name = &wanted.request.name;
        let Err(cause) = fetch::pull(self.engine.socket(), name, wanted.platform.as_deref(), &self.out).await
        else {
            return self.fetched(wanted, "pull").await;
        };
        let failure = format!("cannot pull {name}: {cause}");
        if !wanted.rule.can_build() {
            return Ok(Err(failure));
        }
        // An image that can be built need not be in any registry.
        self.out.warn(&failure);
        match local {
            Some(local) => Ok(Ok(local.facts())),
            None => self.build(wanted).await,
        }
    }

    async fn build(&self, wanted: &Wanted<'_>) -> Result<Answer, EngineError> {
        let Some(build) = wanted.request.build.as_ref().filter(|_| !self.has_failed) else {
            return Ok(Ok(ImageFacts::default()));
        };
        let name = &wanted.request.name;
        match fetch::build(self.engine.socket(), name, build, &self.out).await {
            Ok(()) => self.fetched(wanted, "build").await,
            Err(cause) => Ok(Err(format!("cannot build {name}: {cause}"))),
        }
    }

    async fn fetched(&self, wanted: &Wanted<'_>, verb: &str) -> Result<Answer, EngineError> {
        let missing =
            || format!("`docker {verb}` succeeded, but {} is not on the engine", wanted.request.name);
        let local = self.inspect(wanted).await?.and_then(|local| local.ok_or_else(missing));
        Ok(local.and_then(|local| check_platform(wanted, local)).map(|local| local.facts()))
    }

    /// Whether a pull would bring another image than the one here.
    async fn has_moved(&self, wanted: &Wanted<'_>, local: Option<&Local>) -> bool {
        let (Some(local), Ok(reference)) = (local, &wanted.reference) else { return true };
        let Some(registry) = reference.moves_in() else { return false };
        match registry::digest(self.engine.socket(), registry, reference).await {
            Ok(digest) => !local.has_digest(&digest),
            Err(cause) => {
                let name = &wanted.request.name;
                self.out.warn(&format!(
                    "cannot ask the registry whether {name} has moved, so the plan takes the local image: {cause}"
                ));
                false
            }
        }
    }
}

fn check_platform(wanted: &Wanted, local: Local) -> Result<Local, String> {
    match wanted.platform.as_deref().filter(|platform| !decide::suits(platform, local.platform())) {
        Some(platform) => {
            let (name, actual) = (&wanted.request.name, local.platform().join("/"));
            Err(format!("the image {name} is for {}, not for {platform}", actual.trim_end_matches('/')))
        }
        None => Ok(local),
    }
}
