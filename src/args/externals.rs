//! The arguments of `secret` and `configs`.

use std::path::PathBuf;

use clap::Subcommand;
use model::names::ExternalName;

#[derive(Debug, Subcommand)]
pub enum ExternalVerb {
    /// Store one, encrypted, for files that name it with `external: true`
    Create {
        /// The name by which files refer to it
        name: ExternalName,
        /// Its content, byte for byte; `-` reads standard input
        #[arg(value_name = "FILE|-")]
        source: PathBuf,
        /// Give it this content if it exists; each stack takes that at its next `up`
        #[arg(long)]
        replace: bool,
    },
    /// List them, with the services that use them
    #[command(visible_alias = "list")]
    Ls {
        /// Only the names
        #[arg(short, long)]
        quiet: bool,
    },
    /// Remove some that no service uses
    #[command(visible_alias = "remove")]
    Rm {
        /// Their names
        #[arg(value_name = "NAME", required = true)]
        names: Vec<ExternalName>,
        /// Also if they are in use; revisions keep their own copy
        #[arg(long)]
        force: bool,
    },
}
