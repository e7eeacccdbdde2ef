//! The arguments of `resolved` and `action`.

use clap::Args;
use model::slot_ranges::SlotRanges;
use model::{ActionName, ServiceName};

#[derive(Debug, Args)]
pub struct Resolved {
    /// The service whose hook has failed
    pub service: ServiceName,
    /// Only these slots, as in 1-3,7
    #[arg(long, value_name = "RANGES")]
    pub slots: Option<SlotRanges>,
    /// Count the hook as passed, without running it again
    #[arg(long)]
    pub no_retry: bool,
}

#[derive(Debug, Args)]
pub struct Action {
    /// The service that defines it
    pub service: ServiceName,
    /// A key of its `x-rollwright.actions`
    pub name: ActionName,
    /// Only these slots, as in 1-3,7
    #[arg(long, value_name = "RANGES")]
    pub slots: Option<SlotRanges>,
    /// Appended to the action's command
    #[arg(last = true, value_name = "ARGUMENT")]
    pub arguments: Vec<String>,
}
