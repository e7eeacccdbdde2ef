//! The verbs and their flags.

mod common;
mod exec;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use model::limits::REPLICAS_PER_SERVICE;
use model::names::InvalidName;
use model::slot_ranges::SlotRanges;
use model::{RevisionNumber, ServiceName};

pub use common::{Common, asks_for_json};
pub use exec::Exec;

const EXIT_CODES: &str = "Exit codes:
  0  succeeded                 4  failed, and not rolled back
  1  could not find out        5  paused on request
  2  refused; nothing changed  6  superseded or aborted
  3  failed, and rolled back";

/// Deploys a Compose file, and changes it safely afterwards
#[derive(Parser)]
#[command(name = "rollwright", version, after_help = EXIT_CODES)]
#[command(subcommand_value_name = "VERB", subcommand_help_heading = "Verbs")]
struct CommandLine {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Validate the file, roll it out and wait for the outcome
    #[command(after_help = EXIT_CODES)]
    Up(Up),
    /// Show what `up` would change, in what order and why
    Plan(Plan),
    /// Check the file and print it resolved
    Config(Config),
    /// Show the stack's services, instances and latest rollout
    #[command(visible_alias = "ps")]
    Status(Status),
    /// List the stack's revisions and rollouts
    History,
    /// Show what has happened to the stack
    Events(Events),
    /// Show what the instances have written
    Logs(Logs),
    /// Follow the latest rollout and exit with its code
    #[command(after_help = EXIT_CODES)]
    Wait,
    /// List the stacks
    Ls,
    /// Go back to an earlier revision
    #[command(after_help = EXIT_CODES)]
    Rollback(Rollback),
    /// Resize services until the next `up`
    #[command(after_help = EXIT_CODES)]
    Scale(Scale),
    /// Replace instances with new ones of the same revision, under the update policy
    #[command(after_help = EXIT_CODES)]
    Restart(Slots),
    /// Start the slots that are stopped or down
    #[command(after_help = EXIT_CODES)]
    Start(Slots),
    /// Drain and stop slots; they stay stopped until `start`
    #[command(after_help = EXIT_CODES)]
    Stop(Slots),
    /// Hold the rollout; slots that are on their way finish
    Pause,
    /// Go on with a paused rollout, and wait for the outcome
    #[command(after_help = EXIT_CODES)]
    Resume {
        /// Return as soon as the rollout goes on
        #[arg(long)]
        no_wait: bool,
    },
    /// End the rollout where it is, undoing nothing
    Abort,
    /// Run a command in a service's container, or in its process's environment
    Exec(Exec),
    /// Stop and remove the stack
    Down(Down),
    /// Start, stop, inspect or upgrade the daemon
    #[command(subcommand)]
    Daemon(DaemonVerb),
    /// Watch a good and a broken release go out under load, in a temporary folder
    Demo,
    #[command(subcommand, hide = true)]
    Helper(Helper),
}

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
    #[command(flatten)]
    pub images: ImageFlags,
}

#[derive(Debug, Default, Args)]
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
    #[command(flatten)]
    pub selection: Selection,
    /// Return as soon as the rollout is stored
    #[arg(long)]
    pub no_wait: bool,
    /// Store the rollout, and hold it until `resume`
    #[arg(long)]
    pub paused: bool,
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

#[derive(Debug, Args)]
pub struct Config {
    /// Only check the file
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Debug, Args)]
pub struct Status {
    /// Also list the instances that have ended, each with why
    #[arg(short, long)]
    pub all: bool,
}

#[derive(Debug, Args)]
pub struct Events {
    /// Keep showing new events
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Debug, Args)]
pub struct Logs {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Keep showing new lines
    #[arg(short, long)]
    pub follow: bool,
    /// Only the last N lines of each instance
    #[arg(short = 'n', long, value_name = "N", default_value = "all", value_parser = tail)]
    pub tail: Tail,
    /// Show when each line was written
    #[arg(short, long)]
    pub timestamps: bool,
}

/// `None` is all lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail(pub Option<usize>);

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

#[derive(Debug, Args)]
pub struct Down {
    /// Also delete the stack's volumes and data folders, but no external volume
    #[arg(short, long)]
    pub volumes: bool,
    /// Accepted for Compose's sake: `down` always removes every service
    #[arg(long)]
    pub remove_orphans: bool,
}

#[derive(Debug, Subcommand)]
pub enum DaemonVerb {
    /// Run the daemon in the foreground
    Run,
    /// Start the daemon in the background, unless it runs
    Start,
    /// Show the daemon and its helpers; exit 1 if none runs
    Status,
    /// Stop the daemon; workloads and their traffic carry on
    Stop,
    /// Move the daemon and its helpers to another binary, with no gap in service
    Upgrade {
        /// The new binary [default: the one that runs this command]
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
}

#[derive(Debug, Subcommand)]
pub enum Helper {
    Supervisor,
    Proxy,
    DemoApp,
}

impl Verb {
    /// Whether its output is all that it is run for.
    pub fn only_prints(&self) -> bool {
        matches!(
            self,
            Self::Plan(_)
                | Self::Config(_)
                | Self::Status(_)
                | Self::History
                | Self::Events(_)
                | Self::Logs(_)
                | Self::Ls
                | Self::Daemon(DaemonVerb::Status)
        )
    }
}

fn command() -> clap::Command {
    common::add_flags(CommandLine::command())
}

pub fn parse(words: &[OsString]) -> Result<(Common, Verb), clap::Error> {
    let matches = command().try_get_matches_from(words)?;
    Ok((Common::gather(&matches), CommandLine::from_arg_matches(&matches)?.verb))
}

fn tail(text: &str) -> Result<Tail, &'static str> {
    if text == "all" {
        return Ok(Tail(None));
    }
    text.parse().map(|lines| Tail(Some(lines))).map_err(|_| "give a number of lines, or `all`")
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
