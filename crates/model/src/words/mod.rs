//! How the API's types are put to people. The command line and the dashboard both speak through this.

pub mod canary;
mod rollout;
pub mod sanitize;
mod status;

use std::fmt::Display;

use jiff::tz::TimeZone;

pub use rollout::*;
pub use status::*;

use crate::{Millis, Timestamp};

/// What a piece of text means. A terminal and a page each have their own look for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

/// "1 replica", "3 replicas".
pub fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// In the local time zone.
pub fn time_of_day(at: Timestamp) -> String {
    at.to_jiff().to_zoned(TimeZone::system()).strftime("%H:%M:%S").to_string()
}

/// In the local time zone.
pub fn date_and_time(at: Timestamp) -> String {
    at.to_jiff().to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Rounded up to whole seconds, so that it neither flickers nor reads 0 too early.
pub fn whole_seconds(duration: Millis) -> Millis {
    Millis::seconds(duration.0.div_ceil(1000))
}

pub fn ago(at: Timestamp, now: Timestamp) -> String {
    format!("{} ago", Millis::seconds(now.since(at).0 / 1000))
}
