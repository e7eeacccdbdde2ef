//! Inputs that need no engine, and remember what they were asked.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use model::Digest;
use rollwright_compose::{ImageFacts, ImageRequest, Inputs};
use serde_json::Value;

#[derive(Default)]
pub struct StandIn {
    /// Of every image.
    pub config: Value,
    /// The images are not here yet.
    pub absent: bool,
    /// Why every image and bundle fails.
    pub failure: Option<String>,
    pub packed: Vec<PathBuf>,
    pub requests: Vec<ImageRequest>,
    pub files: BTreeMap<Digest, Vec<u8>>,
}

impl Inputs for StandIn {
    fn bundle(&mut self, folder: &Path) -> Result<Digest, String> {
        self.packed.push(folder.to_owned());
        self.failure.clone().map_or(Ok([7; 32].into()), Err)
    }

    fn images(&mut self, requests: &[ImageRequest]) -> Vec<Result<ImageFacts, String>> {
        self.requests.extend_from_slice(requests);
        let facts = |request: &ImageRequest| ImageFacts {
            id: (!self.absent).then(|| format!("id of {}", request.name)),
            config: self.config.clone(),
        };
        requests.iter().map(|request| self.failure.clone().map_or(Ok(facts(request)), Err)).collect()
    }

    fn file(&mut self, bytes: &[u8]) -> Digest {
        let digest = self.digest(bytes);
        self.files.insert(digest.clone(), bytes.to_vec());
        digest
    }

    fn digest(&mut self, bytes: &[u8]) -> Digest {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        let hash = hasher.finish().to_le_bytes();
        std::array::from_fn::<u8, 32, _>(|index| hash[index % 8]).into()
    }
}
