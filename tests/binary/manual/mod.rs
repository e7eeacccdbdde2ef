//! The README and docs/ say what the binary does. docs/contributing.md tells how to mark a page.

// It has a copy of `port`, whose reservations hold across copies.
#[allow(dead_code, unused_imports, clippy::duplicate_mod, reason = "the Kubernetes tests use the rest")]
#[path = "../../kubernetes/cluster/mod.rs"]
mod control_plane;
mod machine;
pub mod marks;
#[allow(dead_code, reason = "the command line's own tests use the rest")]
pub mod page;
mod reader;
pub mod scene;
mod shell;
mod shown;
mod stages;

mod commands;
mod files;
mod links;
