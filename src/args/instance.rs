//! The arguments of `cp` and `port`.

use clap::{Args, ValueEnum, value_parser};
use model::ServiceName;

#[derive(Debug, Args)]
pub struct Cp {
    /// SERVICE:PATH, a path here, or - for a tar archive on stdin
    pub source: String,
    /// SERVICE:PATH, a path here, or - for a tar archive on stdout
    pub destination: String,
    /// Only the instance in this slot [default: into all, and out of the lowest that is ready]
    #[arg(long, visible_alias = "index", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub slot: Option<u32>,
    /// Keep the owners of the files
    #[arg(short, long)]
    pub archive: bool,
    /// If the source is a symbolic link, copy what it leads to
    #[arg(short = 'L', long)]
    pub follow_link: bool,
}

#[derive(Debug, Args)]
pub struct Port {
    /// The service that publishes it
    pub service: ServiceName,
    /// The port that its instances listen on
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub private_port: u16,
    /// The port's protocol
    #[arg(long, default_value = "tcp", ignore_case = true)]
    pub protocol: Protocol,
    /// Only if this slot runs; all slots share the address
    #[arg(long, visible_alias = "index", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub slot: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    Tcp,
    Udp,
}
