//! An image's name, taken apart as Docker does.

use std::fmt;

use crate::engine::credentials::DOCKER_HUB;

/// Two names for one image are equal: `redis` and `docker.io/library/redis:latest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Named {
        registry: String,
        path: String,
        /// `:TAG` or `@DIGEST`.
        version: String,
    },
    /// A local image's id, or its first twelve digits or more.
    Id(String),
}

impl Reference {
    /// Refuses only what could pass for an option or another path of the API. The engine judges the rest.
    pub fn parse(name: &str) -> Result<Self, String> {
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@[]".contains(&byte))
        };
        if !name.split('/').all(is_part) {
            return Err(format!("{name:?} is not an image's name: write [REGISTRY/]NAME[:TAG][@DIGEST]"));
        }
        let digits = name.strip_prefix("sha256:").unwrap_or(name);
        if digits.len() >= 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self::Id(name.to_owned()));
        }
        let (tagged, digest) = name.split_at(name.find('@').unwrap_or(name.len()));
        let tag_at = tagged.rfind(':').filter(|&at| !tagged[at..].contains('/'));
        let (repository, tag) = tag_at.map_or((tagged, ":latest"), |at| tagged.split_at(at));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = match repository.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((first, path)) if is_host(first) => (first, path),
            _ => (DOCKER_HUB, repository),
        };
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let version = if digest.is_empty() { tag } else { digest }.to_owned();
        Ok(Self::Named { registry: registry.to_owned(), path: format!("{library}{path}"), version })
    }

    /// The registry in which the name may come to mean another image.
    pub fn moves_in(&self) -> Option<&str> {
        match self {
            Self::Named { registry, version, .. } if version.starts_with(':') => Some(registry),
            _ => None,
        }
    }
}

/// In full, since the engine would take a bare `db` for the start of an id.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named { registry, path, version } => write!(f, "{registry}/{path}{version}"),
            Self::Id(id) => f.write_str(id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_completed_as_docker_completes_it() {
        for (name, full, registry) in [
            ("db", "docker.io/library/db:latest", Some("docker.io")),
            ("index.docker.io/redis:7", "docker.io/library/redis:7", Some("docker.io")),
            ("ann/app", "docker.io/ann/app:latest", Some("docker.io")),
            ("localhost/app", "localhost/app:latest", Some("localhost")),
            ("[::1]:5000/a/b", "[::1]:5000/a/b:latest", Some("[::1]:5000")),
            ("r.test:5000/app:1@sha256:ab", "r.test:5000/app@sha256:ab", None),
            ("sha256:0123456789ab", "sha256:0123456789ab", None),
        ] {
            let reference = Reference::parse(name).unwrap();
            assert_eq!((reference.to_string().as_str(), reference.moves_in()), (full, registry));
        }
    }

    #[test]
    fn what_could_pass_for_an_option_or_a_path_is_refused() {
        for name in ["", "--all-tags", "a/../b", "/a", "a b", "a?b", "a\n", "ä"] {
            assert!(Reference::parse(name).is_err(), "{name:?}");
        }
    }
}
