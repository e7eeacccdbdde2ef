//! The arguments of `run`.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use model::ServiceName;

use super::ImageFlags;
use super::exec::variable;
use crate::error::Error;

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct Run {
    /// Remove the container when it ends, with its anonymous volumes
    #[arg(long = "rm")]
    pub remove: bool,
    /// Run it in the background, and print its name
    #[arg(short, long)]
    pub detach: bool,
    /// Give the command no terminal
    #[arg(short = 'T', long, alias = "no-TTY")]
    pub no_tty: bool,
    /// Set a variable, or pass one of your own on; may be repeated
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<String>,
    /// Set the variables in this file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub env_from_file: Vec<PathBuf>,
    /// Give the container this capability; may be repeated
    #[arg(long, value_name = "CAPABILITY")]
    pub cap_add: Vec<String>,
    /// Take this capability from the container; may be repeated
    #[arg(long, value_name = "CAPABILITY")]
    pub cap_drop: Vec<String>,
    /// Run as this user of the container
    #[arg(short, long)]
    pub user: Option<String>,
    /// Run in this folder
    #[arg(short, long, value_name = "FOLDER")]
    pub workdir: Option<String>,
    /// Also mount this; may be repeated
    #[arg(short, long, value_name = "[SOURCE:]TARGET[:OPTIONS]")]
    pub volume: Vec<String>,
    /// Publish a port; may be repeated. For the stack's name, put -p before `run`
    #[arg(short, long, value_name = "[[ADDRESS:]PUBLISHED:]TARGET")]
    pub publish: Vec<String>,
    /// Publish the service's own ports
    #[arg(short = 'P', long, conflicts_with = "publish")]
    pub service_ports: bool,
    /// Replace the entrypoint, and drop the service's command
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub entrypoint: Option<String>,
    /// Its name [default: STACK-SERVICE-run-ID]
    #[arg(long)]
    pub name: Option<String>,
    /// Give the container a label; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Start none of the services that it depends on
    #[arg(long)]
    pub no_deps: bool,
    #[command(flatten)]
    pub images: ImageFlags,
    /// Pass stdin on, which is the default
    #[arg(short, long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true", hide_default_value = true)]
    pub interactive: bool,
    /// Accepted for Compose's sake: there is a terminal whenever stdin and stdout are one
    #[arg(short, long)]
    tty: bool,
    /// Accepted for Compose's sake: progress always goes to stderr
    #[arg(long, aliases = ["quiet-build"], hide = true)]
    quiet_pull: bool,
    /// Accepted for Compose's sake: only `up --remove-orphans` removes a service
    #[arg(long)]
    remove_orphans: bool,
    /// A service, then the command; every word after the service belongs to the command
    // One list, since clap goes on looking for options between two positional arguments.
    #[arg(value_names = ["SERVICE", "COMMAND"], required = true, num_args = 1.., trailing_var_arg = true)]
    words: Vec<String>,
}

impl Run {
    pub fn service(&self) -> Result<ServiceName, Error> {
        self.words.first().map_or("", String::as_str).parse().map_err(Error::refused)
    }

    pub fn command(&self) -> &[String] {
        match &self.words[..] {
            [_, dashes, command @ ..] if dashes == "--" => command,
            [_, command @ ..] | command => command,
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}
