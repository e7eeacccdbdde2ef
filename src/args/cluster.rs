//! The arguments of `cluster`.

use std::net::IpAddr;

use clap::{Args, Subcommand};
use cluster::TokenRole;
use model::{Millis, NodeName};

use super::storage::StorageVerb;

#[derive(Debug, Subcommand)]
pub enum ClusterVerb {
    /// Open this machine to others, and print the command that joins one
    Init(Init),
    /// Show the leader, the store and the nodes that are not heard
    Status,
    /// Make, list and revoke the tokens of joining nodes and of remote commands
    #[command(subcommand)]
    Token(TokenVerb),
    #[command(flatten)]
    Storage(StorageVerb),
}

#[derive(Debug, Args)]
pub struct Init {
    #[command(flatten)]
    pub place: Place,
    /// How long a node may be silent before its stateless slots are replaced [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub node_timeout: Option<Millis>,
    /// How long a node's certificate lasts; it renews itself [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub certificate_lifetime: Option<Millis>,
    /// How long the printed token lasts
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub ttl: Millis,
}

/// How other machines name and reach this one.
#[derive(Debug, Args)]
pub struct Place {
    /// This node's name [default: the host's name]
    #[arg(long)]
    pub name: Option<NodeName>,
    /// The name or address at which other nodes reach this one [default: found from the routing table]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// The address to listen on for other nodes [default: all]
    #[arg(long, value_name = "IP")]
    pub listen: Option<IpAddr>,
    /// Where a manager takes nodes and remote commands [default: 7420]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Where the proxy takes traffic from other nodes [default: 7421]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub traffic_port: Option<u16>,
}

#[derive(Debug, Subcommand)]
pub enum TokenVerb {
    /// Make a token, and print it this once
    Create {
        /// `agent` or `manager` joins a machine; `read` looks at stacks with --server, and `deploy` also changes them
        #[arg(long)]
        role: TokenRole,
        /// How long it lasts [default: 1h to join, and until it is revoked for the others]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Millis>,
        /// What it is for, as `ls` shows it
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
    },
    /// List the tokens, without their secrets
    #[command(visible_alias = "list")]
    Ls,
    /// Revoke a token
    #[command(visible_alias = "remove")]
    Rm {
        /// Its id, as `ls` shows it
        id: String,
    },
}

impl ClusterVerb {
    pub fn only_prints(&self) -> bool {
        matches!(self, Self::Status | Self::Token(_))
    }

    /// Whether it changes what its machine is, and so must run there.
    pub fn is_about_the_machine(&self) -> bool {
        use StorageVerb::{Backup, Move, Restore};
        matches!(self, Self::Init(_) | Self::Storage(Move(_) | Backup { .. } | Restore { .. }))
    }
}

/// At least a millisecond.
pub fn duration(text: &str) -> Result<Millis, &'static str> {
    let millis = compose::parse_duration(text).and_then(|nanos| u64::try_from(nanos / 1_000_000).ok());
    millis.filter(|&millis| millis > 0).map(Millis).ok_or("give a duration above zero, as in 30s, 12h or 90d")
}
