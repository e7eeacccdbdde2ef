//! The flags of `eject`.

use clap::Args;

#[derive(Debug, Args)]
pub struct Eject {
    /// Only say what would be handed over, and what Compose cannot run
    #[arg(long)]
    pub dry_run: bool,
    /// Go ahead even though Compose cannot run all of the stack as it is
    #[arg(long)]
    pub force: bool,
}
