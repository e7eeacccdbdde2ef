//! What lowering needs from outside the files: bundles, images and hashes.

use std::collections::BTreeMap;
use std::path::Path;

use model::{Digest, Millis, ServiceName};

pub trait Inputs {
    /// Packs a bundle. It is called once for each folder, and only if nothing else is wrong.
    fn bundle(&mut self, folder: &Path) -> Result<Digest, String>;

    /// Finds, pulls or builds the images, and answers each request in order. It is called at most once, and
    /// only if nothing else is wrong. Builds come first, in an order in which one may start from another.
    /// A request with no `build` may name an image that another builds.
    fn images(&mut self, requests: &[ImageRequest]) -> Vec<Result<ImageFacts, String>>;

    /// Takes a config or a secret, which the caller keeps for the request.
    fn file(&mut self, bytes: &[u8]) -> Digest;

    /// Only hashes.
    fn digest(&mut self, bytes: &[u8]) -> Digest;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRequest {
    pub service: ServiceName,
    /// The index of the `pre_start` step that it is for, if it is not for the service itself.
    pub step: Option<usize>,
    /// `image`, else Compose's `PROJECT-SERVICE`.
    pub name: String,
    pub platform: Option<String>,
    pub pull_policy: PullPolicy,
    pub build: Option<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullPolicy {
    Missing,
    Always,
    Never,
    Build,
    /// Pull if the last pull is older than this.
    Every(Millis),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Build {
    /// What follows `docker build`, tags and context included.
    pub arguments: Vec<String>,
    /// `dockerfile_inline`.
    pub stdin: Option<String>,
    /// To add to the command's own.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct ImageFacts {
    /// `None` only in a plan, for an image that is not here yet.
    pub id: Option<String>,
    /// `Config`, as the engine gives it when an image is inspected.
    pub config: serde_json::Value,
}
