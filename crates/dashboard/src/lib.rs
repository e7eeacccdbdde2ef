//! The dashboard: web pages over the API's types, served on loopback and kept live.
//!
//! A `feed` asks the [`Daemon`] for a [`View`], `pages` turns that into markup, and `live` streams it to
//! `assets/live.js`, which works it into the document. A button posts an [`Order`].

mod connections;
mod daemon;
mod feed;
mod guard;
mod live;
mod logs;
mod order;
pub mod pages;
mod place;
mod server;
mod sign_in;
mod trends;
mod view;

pub use daemon::{Daemon, Lines};
pub use order::{Order, Verb};
pub use place::Place;
pub use server::Dashboard;
pub use sign_in::TOKEN_LIFE;
pub use view::{Context, Line, Page, Sample, View};
