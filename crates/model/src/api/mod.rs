//! The bodies of the HTTP API, which are also what `--format json` prints. docs/reference/api.md has the routes.

mod canary;
mod daemon;
mod diagnosis;
mod eject;
mod error;
mod exec;
mod log;
mod node;
mod one_off;
mod plan;
mod request;
mod seen;
mod slot;
mod status;

pub use canary::*;
pub use daemon::*;
pub use diagnosis::*;
pub use eject::*;
pub use error::*;
pub use exec::*;
pub use log::*;
pub use node::*;
pub use one_off::*;
pub use plan::*;
pub use request::*;
pub use seen::*;
pub use slot::*;
pub use status::*;
