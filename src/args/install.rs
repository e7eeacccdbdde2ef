//! The arguments of `daemon install`.

use clap::Args;

#[derive(Debug, Args)]
pub struct Install {
    /// A system unit, which runs as the data folder's owner [default for root]
    #[arg(long, conflicts_with = "user")]
    pub system: bool,
    /// A unit of this user, whom it lets linger [default for other users]
    #[arg(long)]
    pub user: bool,
    /// Print the unit, and change nothing
    #[arg(long)]
    pub print: bool,
}
