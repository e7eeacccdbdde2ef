//! The arguments of `pull` and `build`.

use clap::{Args, ValueEnum};
use model::ServiceName;

use super::exec::variable;

#[derive(Debug, Args)]
pub struct PullImages {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Also the services that the named ones depend on
    #[arg(long)]
    pub include_deps: bool,
    /// Leave out the services that have a `build`
    #[arg(long)]
    pub ignore_buildable: bool,
    /// Exit 0 even if a pull fails
    #[arg(long)]
    pub ignore_pull_failures: bool,
    /// Replace each service's `pull_policy`
    #[arg(long)]
    pub policy: Option<Policy>,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Policy {
    Missing,
    Always,
}

#[derive(Debug, Args)]
pub struct BuildImages {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Also the services that the named ones depend on
    #[arg(long)]
    pub with_dependencies: bool,
    /// Set a build argument, or pass one of your variables on; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub build_arg: Vec<String>,
    /// Use no cached layer
    #[arg(long)]
    pub no_cache: bool,
    /// Pull the base images, even if they are present
    #[arg(long)]
    pub pull: bool,
    /// Push the images of the services that have an `image`
    #[arg(long)]
    pub push: bool,
    /// Use this builder
    #[arg(long, value_name = "NAME")]
    pub builder: Option<String>,
    /// Give the build an SSH agent or key, as in `default`
    #[arg(long, value_name = "ID[=PATH]")]
    pub ssh: Vec<String>,
    /// Limit the build's memory; BuildKit ignores it
    #[arg(short, long, value_name = "BYTES")]
    pub memory: Option<String>,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Accepted for Compose's sake: the log is always plain lines
    #[arg(long, value_name = "KIND", hide = true)]
    progress: Option<String>,
}
