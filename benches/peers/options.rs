//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

use crate::ROWS;
use crate::bench::Row;
use crate::common::Result;

/// Runs Rollwright and its peers side by side, and judges each target
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
pub struct Options {
    /// The rows to run, each by its name or by the part before a hyphen [default: all]
    #[arg(value_name = "ROW")]
    names: Vec<String>,
    /// Exit with 1 if a target is missed or a row could not run
    #[arg(long)]
    pub check: bool,
    /// How many turns each side gets [default: the row's own number]
    #[arg(long, value_name = "N")]
    pub rounds: Option<NonZeroUsize>,
    /// List the rows, and run none
    #[arg(long)]
    pub list: bool,
    /// Use small sizes and one round, to see that the rows work; the figures mean little
    #[arg(long)]
    pub quick: bool,
    /// Picks what is random, such as when the daemon is killed
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// The Rollwright to measure [default: the one built with this program]
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
    /// Write the tables to this file
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write the plot to this file, as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    /// Keep each row's report in this folder. The tables, the plot and --check then also take the rows of earlier runs
    #[arg(long, value_name = "FOLDER", conflicts_with = "quick")]
    pub keep: Option<PathBuf>,
    /// The row's folder, when the sandbox runs this program again.
    #[arg(long, hide = true)]
    pub inside: Option<PathBuf>,
    /// `cargo bench` passes it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    pub fn rows(&self) -> Result<Vec<&'static Row>> {
        let picks = |name: &str, row: &Row| match ROWS.iter().any(|row| row.name == name) {
            true => row.name == name,
            false => row.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('-')),
        };
        if let Some(unknown) = self.names.iter().find(|name| !ROWS.iter().any(|row| picks(name, row))) {
            let known = Vec::from_iter(ROWS.iter().map(|row| row.name)).join(" ");
            return Err(format!("there is no row '{unknown}'; the rows are: {known}").into());
        }
        let wanted = |row: &&Row| self.names.is_empty() || self.names.iter().any(|name| picks(name, row));
        Ok(ROWS.iter().filter(wanted).collect())
    }
}
