//! The arguments of `exec`.

use std::ffi::{OsStr, OsString};

use clap::{Args, value_parser};
use model::ServiceName;

use crate::error::Error;

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct Exec {
    /// Give the command no terminal
    #[arg(short = 'T', long, alias = "no-TTY")]
    pub no_tty: bool,
    /// Set a variable, or pass one of your own on; may be repeated
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<String>,
    /// Run as this user of the container
    #[arg(short, long)]
    pub user: Option<String>,
    /// Run in this folder
    #[arg(short, long, value_name = "FOLDER")]
    pub workdir: Option<String>,
    /// The instance in this slot [default: the lowest that is ready]
    #[arg(long, visible_alias = "index", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub slot: Option<u32>,
    /// Accepted for Compose's sake: stdin is always passed on
    #[arg(short, long)]
    interactive: bool,
    /// Accepted for Compose's sake: there is a terminal whenever stdin is one
    #[arg(short, long)]
    tty: bool,
    /// A service, then the command; every word after the service belongs to the command
    // One list, since clap goes on looking for options between two positional arguments.
    #[arg(value_names = ["SERVICE", "COMMAND"], required = true, num_args = 2.., trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Exec {
    /// The service, the program and its arguments.
    pub fn parts(&self) -> Result<(ServiceName, &OsStr, &[OsString]), Error> {
        let mut words = self.words.iter();
        let service = words.next().map(|word| word.to_string_lossy()).unwrap_or_default();
        let program = words.find(|word| *word != "--");
        let program = program.ok_or_else(|| Error::refused("give a command after the service"))?;
        Ok((service.parse().map_err(Error::refused)?, program, words.as_slice()))
    }
}

pub(super) fn variable(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.starts_with('=') {
        Err("write NAME=VALUE, or NAME")
    } else {
        Ok(text.to_owned())
    }
}
