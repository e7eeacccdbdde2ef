//! The flags of the verbs that change or compare a deployed stack without its file.

use clap::Args;
use model::limits::REPLICAS_PER_SERVICE;
use model::names::InvalidName;
use model::slot_ranges::SlotRanges;
use model::{Millis, RevisionNumber, ServiceName};

#[derive(Debug, Args)]
pub struct Rollback {
    /// A revision from `history` [default: the last good one]
    #[arg(value_parser = revision)]
    pub revision: Option<RevisionNumber>,
    /// Return as soon as the rollout is stored
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Debug, Args)]
pub struct Diff {
    /// A revision from `history` [default: the one before the current one]
    #[arg(value_parser = revision)]
    pub from: Option<RevisionNumber>,
    /// The revision to compare it with [default: the current one]
    #[arg(value_parser = revision)]
    pub to: Option<RevisionNumber>,
}

#[derive(Debug, Args)]
pub struct Scale {
    /// A service and how many replicas it should have
    #[arg(value_name = "SERVICE=N", required = true, value_parser = replicas)]
    pub replicas: Vec<(ServiceName, u32)>,
    /// Return as soon as the rollout is stored
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Debug, Args)]
pub struct Slots {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Only these slots of each named service, as in 1-3,7
    #[arg(long, value_name = "RANGES", requires = "services")]
    pub slots: Option<SlotRanges>,
    /// Return as soon as the rollout is stored
    #[arg(long)]
    pub no_wait: bool,
}

/// For `stop` and `restart`.
#[derive(Debug, Args)]
pub struct Stop {
    #[command(flatten)]
    pub chosen: Slots,
    #[command(flatten)]
    pub timeout: Timeout,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Timeout {
    /// Kill an instance this long after its stop signal [default: its `stop_grace_period`]
    #[arg(short = 't', long = "timeout", value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub grace: Option<Millis>,
}

#[derive(Debug, Args)]
pub struct Down {
    #[command(flatten)]
    pub timeout: Timeout,
    /// Also delete the stack's volumes and data folders, but no external volume
    #[arg(short, long)]
    pub volumes: bool,
    /// Accepted for Compose's sake: `down` always removes every service
    #[arg(long)]
    pub remove_orphans: bool,
}

fn seconds(text: &str) -> Result<Millis, &'static str> {
    text.parse::<u32>()
        .map(|count| Millis::seconds(count.into()))
        .map_err(|_| "give a whole number of seconds, from 0")
}

fn revision(text: &str) -> Result<RevisionNumber, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.map(RevisionNumber).ok_or("give a revision's number, as `rollwright history` lists them")
}

fn replicas(text: &str) -> Result<(ServiceName, u32), String> {
    let (service, count) = text.split_once('=').ok_or("write SERVICE=N, as in web=3")?;
    let service = service.parse().map_err(|error: InvalidName| error.to_string())?;
    let count = count.parse().ok().filter(|&count| count <= REPLICAS_PER_SERVICE);
    Ok((service, count.ok_or(format!("N must be a whole number from 0 to {REPLICAS_PER_SERVICE}"))?))
}
