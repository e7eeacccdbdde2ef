//! The store of several managers.

mod campaign;
mod client;
mod history;
mod import;
mod member;
mod proto;
mod writer;

pub(crate) use campaign::Campaign;
pub(crate) use client::Client;
pub use import::Import;

/// The keys, below the prefix.
mod keys {
    /// Holds what `Store` shows.
    pub const DATA: &str = "data/";
    /// The format's version. It is written once an import is whole, and nobody leads without it.
    pub const FORMAT: &str = "format";
    /// Names this state's folder in the bucket, so that no two states collect each other's blobs.
    pub const ID: &str = "id";
    /// Whose import it is. It goes when the first leader is elected.
    pub const IMPORT: &str = "import";
    /// Lives on the leader's lease.
    pub const LEADER: &str = "leader";
    /// Every write compares and replaces it, so none can be applied twice, or after a later one.
    pub const COMMIT: &str = "commit";
}
