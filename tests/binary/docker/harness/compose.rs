//! The real Docker Compose, on a site's project.

use std::path::PathBuf;

use super::{Container, SOCKET, Site, docker};
use crate::harness::{Outcome, Running};

/// `ROLLWRIGHT_COMPOSE`, or else the one that `scripts/test` installs, or else the one on the `PATH`.
pub fn program() -> PathBuf {
    let installed =
        PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/compose/bin/docker-compose"));
    let named = std::env::var_os("ROLLWRIGHT_COMPOSE").map(|path| std::path::absolute(path).unwrap());
    let program = named.unwrap_or(installed);
    assert!(program.exists(), "{} is missing: `scripts/test docker` installs Compose", program.display());
    program
}

impl Site {
    /// `line` is split at spaces.
    #[track_caller]
    pub fn compose(&self, line: &str) -> Outcome {
        let mut command = self.command_of(program(), &line.split_whitespace().collect::<Vec<_>>());
        Running::start(command.env("DOCKER_HOST", format!("unix://{SOCKET}"))).finish()
    }

    /// Compose's containers of the project, running or not, by service and number.
    pub fn composed(&self) -> Vec<Container> {
        let filter = format!("label=com.docker.compose.project={}", self.name());
        let ids = docker(&["ps", "--all", "--quiet", "--filter", &filter]);
        let mut containers = Container::inspect(&ids.lines().collect::<Vec<_>>());
        containers.sort_by_key(Container::replica);
        containers
    }
}

impl Container {
    /// Which of Compose's it is, as in `web-1`.
    pub fn replica(&self) -> String {
        let label = |name| self.label(&format!("com.docker.compose.{name}")).unwrap_or("?");
        ["service", "container-number"].map(label).join("-")
    }

    /// The names of its volumes.
    pub fn volumes(&self) -> Vec<String> {
        let mounts = self.at("Mounts").as_array().into_iter().flatten();
        let mut names: Vec<_> = mounts.filter_map(|mount| Some(mount["Name"].as_str()?.to_owned())).collect();
        names.sort();
        names
    }
}
