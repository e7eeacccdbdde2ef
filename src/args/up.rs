//! The flags of `up` and `plan`.

use clap::{Args, ValueEnum};
use model::ServiceName;

use super::Timeout;

/// Which part of the file to act on.
#[derive(Debug, Default, Args)]
pub struct Selection {
    /// Only these services, and those that they depend on
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Leave out the services that the named ones depend on
    #[arg(long)]
    pub no_deps: bool,
    /// Replace instances even if nothing about them changed
    #[arg(long)]
    pub force_recreate: bool,
    /// Remove services that are no longer in the file, once the rest has succeeded
    #[arg(long)]
    pub remove_orphans: bool,
    /// Take the project over from Docker Compose, and give it back if the rollout fails
    #[arg(long)]
    pub adopt: bool,
    #[command(flatten)]
    pub images: ImageFlags,
}

#[derive(Clone, Debug, Default, Args)]
pub struct ImageFlags {
    /// Build the images that have a `build`, even if they exist
    #[arg(long)]
    pub build: bool,
    /// Build no image, even if it is missing
    #[arg(long, conflicts_with = "build")]
    pub no_build: bool,
    /// When to pull images [default: policy, which is each service's `pull_policy`]
    #[arg(long, value_name = "POLICY")]
    pub pull: Option<Pull>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pull {
    Always,
    Missing,
    Never,
    Policy,
}

#[derive(Debug, Default, Args)]
pub struct Up {
    /// The stack is not meant to last, so nothing is said of reboots.
    #[arg(skip)]
    pub is_throwaway: bool,
    #[command(flatten)]
    pub selection: Selection,
    /// Return as soon as the rollout is stored
    #[arg(long)]
    pub no_wait: bool,
    /// Store the rollout, and hold it until `resume`
    #[arg(long)]
    pub paused: bool,
    #[command(flatten)]
    pub timeout: Timeout,
    /// Accepted for Compose's sake: `up` still waits
    #[arg(short, long)]
    pub detach: bool,
    /// Wait for the outcome, which is the default
    #[arg(long, conflicts_with = "no_wait")]
    pub wait: bool,
}

#[derive(Debug, Args)]
pub struct Plan {
    #[command(flatten)]
    pub selection: Selection,
    /// Exit with 10 if something would change
    #[arg(long)]
    pub exit_code: bool,
}
