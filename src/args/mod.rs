//! The verbs and their flags.

mod change;
pub mod cluster;
mod common;
mod dashboard;
mod eject;
mod exec;
mod externals;
mod fittings;
pub mod help;
mod hooks;
mod images;
mod install;
mod instance;
pub mod kube;
mod logs;
#[cfg(test)]
mod manual;
pub mod node;
mod promote;
mod run;
mod settings;
pub mod storage;
#[cfg(test)]
mod tests;
mod up;
pub mod webhook;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use model::ServiceName;

pub use change::{Diff, Down, Rollback, Scale, Slots, Stop, Timeout};
pub use common::{Common, asks_for_json, with_common_flags};
pub use dashboard::Dashboard;
pub use eject::Eject;
pub use exec::Exec;
pub use externals::ExternalVerb;
pub use fittings::{Completions, Described, Man, Schema, Shell};
pub use hooks::{Action, Resolved};
pub use images::{BuildImages, Policy, PullImages};
pub use install::Install;
pub use instance::{Cp, Port, Protocol};
pub use logs::Logs;
#[cfg(test)]
pub use logs::Tail;
pub use promote::Promote;
pub use run::Run;
pub use settings::Settings;
pub use up::{ImageFlags, Plan, Pull, Selection, Up};

/// Deploys a Compose file, and changes it safely afterwards
#[derive(Parser)]
#[command(name = "rollwright", version)]
#[command(subcommand_value_name = "VERB", subcommand_help_heading = "Verbs")]
struct CommandLine {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Validate the file, roll it out and wait for the outcome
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
    /// Show what differs between two revisions
    Diff(Diff),
    /// Show what has happened to the stack
    Events(Events),
    /// Show what the instances and their hooks have written
    Logs(Logs),
    /// Follow the latest rollout and exit with its code
    Wait,
    /// List the stacks
    Ls,
    /// Watch and steer the stacks in a browser
    Dashboard(Dashboard),
    /// Go back to an earlier revision
    Rollback(Rollback),
    /// Resize services until the next `up`
    Scale(Scale),
    /// Replace instances with new ones of the same revision, under the update policy
    Restart(Stop),
    /// Start the slots that are stopped or down
    Start(Slots),
    /// Drain and stop slots; they stay stopped until `start`
    Stop(Stop),
    /// Hold the rollout; slots that are on their way finish
    Pause,
    /// Go on with a paused rollout, and wait for the outcome
    Resume {
        /// Return as soon as the rollout goes on
        #[arg(long)]
        no_wait: bool,
    },
    /// Pass the canary's present step, and wait for the outcome
    Promote(Promote),
    /// End the rollout where it is, undoing nothing
    Abort,
    /// Run a failed hook again now, or skip it
    Resolved(Resolved),
    /// Run one of a service's named actions, in one slot after another
    Action(Action),
    /// Run a command in a service's container, or in its process's environment
    Exec(Exec),
    /// Run a one-off command with a service's image, environment, volumes and networks
    Run(Run),
    /// Copy files into or out of a service's containers
    Cp(Cp),
    /// Print the address at which a service's port is published
    Port(Port),
    /// Pull the services' images, and change nothing else
    Pull(PullImages),
    /// Build the services' images, and change nothing else
    Build(BuildImages),
    /// Stop and remove the stack
    Down(Down),
    /// Stop the stack, and hand it to Docker Compose with its data
    Eject(Eject),
    /// Keep secrets for `external: true`
    #[command(subcommand, alias = "secrets")]
    Secret(ExternalVerb),
    /// Keep configs for `external: true`
    #[command(subcommand)]
    Configs(ExternalVerb),
    /// Have chat or other systems told of rollouts
    #[command(subcommand, alias = "webhooks")]
    Webhook(webhook::WebhookVerb),
    /// Start, stop, inspect or upgrade the daemon
    #[command(subcommand)]
    Daemon(DaemonVerb),
    /// Start a cluster, and look after its tokens and its store
    #[command(subcommand)]
    Cluster(cluster::ClusterVerb),
    /// Join a cluster, and look after its machines
    #[command(subcommand)]
    Node(node::NodeVerb),
    /// Check the engine, rights, ports, disk, store and reboot safety; exit 11 on a problem
    Doctor,
    /// Give Kubernetes StatefulSets canaries
    #[command(subcommand)]
    Kube(kube::KubeVerb),
    /// Watch a good and two bad releases go out under load, in a temporary folder
    Demo,
    /// Print the script that completes these commands in a shell
    Completions(Completions),
    /// Write the man pages into a folder
    Man(Man),
    /// Print the JSON Schema of the file, or the OpenAPI description of the API
    Schema(Schema),
    #[command(subcommand, hide = true)]
    Helper(Helper),
}

#[derive(Debug, Args)]
pub struct Config {
    /// Only check the file
    #[arg(short, long)]
    pub quiet: bool,
    /// Print only the names of the services
    #[arg(long = "services")]
    pub only_services: bool,
}

#[derive(Debug, Args)]
pub struct Status {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Print only the ids of the containers
    #[arg(short, long)]
    pub quiet: bool,
    /// Print only the names of the services that run
    #[arg(long = "services", conflicts_with = "quiet")]
    pub only_services: bool,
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

#[derive(Debug, Subcommand)]
pub enum DaemonVerb {
    /// Run the daemon in the foreground
    Run,
    /// Start the daemon in the background, unless it runs
    Start,
    /// Show the daemon and its helpers; exit 1 if none runs
    Status,
    /// Change settings of the daemon, at once and for good
    Set(Settings),
    /// Stop the daemon; workloads and their traffic carry on
    Stop,
    /// Have systemd run the daemon, now and after every reboot
    Install(Install),
    /// Remove the systemd unit and stop its daemon; workloads and their traffic carry on
    Uninstall,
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
    Unit,
    DemoApp,
    Tunnel,
    Attach { socket: PathBuf, exec: String },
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
                | Self::Diff(_)
                | Self::Events(_)
                | Self::Logs(_)
                | Self::Ls
                | Self::Port(_)
                | Self::Doctor
                | Self::Completions(_)
                | Self::Schema(_)
                | Self::Daemon(DaemonVerb::Install(Install { print: true, .. }))
                | Self::Secret(ExternalVerb::Ls { .. })
                | Self::Configs(ExternalVerb::Ls { .. })
                | Self::Webhook(webhook::WebhookVerb::Ls { .. })
                | Self::Daemon(DaemonVerb::Status)
        ) || matches!(self, Self::Kube(verb) if verb.only_prints())
            || matches!(self, Self::Cluster(verb) if verb.only_prints())
            || matches!(self, Self::Node(verb) if verb.only_prints())
    }
}

/// The verbs with only their own flags.
pub fn definition() -> clap::Command {
    CommandLine::command()
}

fn command() -> clap::Command {
    with_common_flags(definition())
}

pub fn parse(words: &[OsString]) -> Result<(Common, Verb), clap::Error> {
    // The examples are put together only if help may be shown.
    let with_help = |_| help::add_to(command(), "").try_get_matches_from(words);
    let matches = command().try_get_matches_from(words).or_else(with_help);
    let matches = matches.map_err(|usage| point_to_configs(usage, words))?;
    Ok((Common::gather(&matches), CommandLine::from_arg_matches(&matches)?.verb))
}

/// Docker's `config create` is our `configs create`, since Compose's `config` prints the file.
fn point_to_configs(mut usage: clap::Error, words: &[OsString]) -> clap::Error {
    let meant = |verb: &&str| words.windows(2).any(|pair| pair[0] == "config" && pair[1] == **verb);
    if let Some(verb) = ["create", "ls", "rm"].into_iter().find(meant) {
        let tip = format!("`config` prints the file; for stored configs, use `configs {verb}`");
        usage.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    usage
}
