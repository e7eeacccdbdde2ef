//! The supervisor with real processes, sockets and files.
#![allow(clippy::unwrap_used)]

mod handed;
mod helpers;
mod listeners;
mod logs;
mod node;
mod processes;
mod recovery;
mod stand_ins;
