//! The arguments of `completions`, `man` and `schema`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell that will read it
    pub shell: Shell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Debug, Args)]
pub struct Man {
    /// Where the pages go; it is made if need be
    pub folder: PathBuf,
}

#[derive(Debug, Args)]
pub struct Schema {
    /// Which one to print
    #[arg(value_name = "KIND")]
    pub of: Described,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Described {
    /// The JSON Schema of a Compose file with `x-rollwright`, for editors
    Compose,
    /// The OpenAPI description of the HTTP API
    Openapi,
}
