//! The arguments of `promote`.

use clap::Args;
use model::ServiceName;

#[derive(Debug, Args)]
pub struct Promote {
    /// Only the canaries of these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Skip the remaining steps too
    #[arg(long)]
    pub all: bool,
    /// Return as soon as the rollout goes on
    #[arg(long)]
    pub no_wait: bool,
}
