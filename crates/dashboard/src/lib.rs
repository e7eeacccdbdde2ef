//! The dashboard: web pages over the API's types.

mod daemon;
mod order;
pub mod pages;
mod place;
mod view;

pub use daemon::{Daemon, Lines};
pub use order::{Order, Verb};
pub use place::Place;
pub use view::{Context, Line, Page, Sample, View};
