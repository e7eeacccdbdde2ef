//! Turns Compose files into a resolved spec, with diagnostics.
//!
//! Every stage works on one tree whose nodes know where they were written:
//!
//! | Stage | Modules |
//! |---|---|
//! | Find the files and the variables | `discover`, `dotenv` |
//! | Read text, build the tree | `source`, `yaml`, `scalar`, `date` |
//! | Substitute variables | `interpolate` |
//! | Check keys and types, and write short syntax out | `schema`, `check`, `short`, `units` |
//! | Make paths absolute | `paths`, `server` |
//! | Join `extends`, `include` and several files | `assemble`, `merge` |
//! | Defaults, profiles, env files, references | `defaults`, `profiles`, `environment`, `consistency` |
//! | Print, or lower to a spec | `print`, `lower` |
//!
//! A stage reports a bad value, marks it invalid and goes on. Later stages pass over invalid values, so
//! one run finds every mistake and names each once.

mod assemble;
mod budget;
mod canary_text;
mod check;
mod consistency;
mod date;
mod defaults;
mod diagnostics;
mod discover;
mod dotenv;
mod environment;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod inputs;
mod interpolate;
mod lower;
mod merge;
mod one_off;
mod paths;
mod print;
mod profiles;
mod project;
#[cfg(test)]
mod properties;
mod scalar;
mod schema;
mod server;
mod short;
mod source;
mod tree;
mod units;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use canary_text::{QueryServer, lower_canary, lower_canary_asking};
pub use diagnostics::{Diagnostic, Diagnostics, Severity};
pub use inputs::{Build, ImageFacts, ImageRequest, Inputs, PullPolicy};
pub use lower::read_bound_file;
pub use one_off::{OneOff, published_ports};
pub use project::{Project, load, load_for, project_name};
pub use schema::json_schema;
pub use server::{Entry, Server, ServerFiles, bound_text};
pub use units::parse_duration;

/// What the command line and the caller's surroundings say. The loader never reads the process's own
/// environment or current folder.
#[derive(Clone, Default)]
pub struct Options {
    /// `-f`. A lone `-` is standard input.
    pub files: Vec<PathBuf>,
    pub project_name: Option<String>,
    pub project_directory: Option<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub profiles: Vec<String>,
    /// Named on the command line, which activates their profiles.
    pub services: Vec<String>,
    /// Absolute. The paths above are relative to it.
    pub working_dir: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// Where the stack runs, if that is another machine.
    pub server: Option<Server>,
    /// Whether it runs on a cluster, which obeys placement.
    pub is_for_cluster: bool,
}

type Variables = BTreeMap<String, String>;

/// The values that configs and secrets take from the environment, by their key and the variable. An included
/// project has variables of its own, so the name alone would not do.
type FileVariables = BTreeMap<(String, String), String>;

/// What every stage of one load shares.
#[derive(Default)]
struct Context {
    diagnostics: Diagnostics,
    budget: budget::Budget,
    file_variables: FileVariables,
    /// Files under this folder are shown by their relative path.
    working_dir: PathBuf,
    /// With the project's folder here.
    server: Option<(Server, PathBuf)>,
}
