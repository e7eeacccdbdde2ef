//! The arguments of `logs`.

use clap::{Args, value_parser};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use model::{ServiceName, Timestamp};

#[derive(Debug, Default, Args)]
pub struct Logs {
    /// Only these services
    #[arg(value_name = "SERVICE")]
    pub services: Vec<ServiceName>,
    /// Keep showing new lines
    #[arg(short, long)]
    pub follow: bool,
    /// Only the last N lines of each instance
    #[arg(short = 'n', long, value_name = "N", default_value = "all", value_parser = tail)]
    pub tail: Tail,
    /// Only the lines from this time on: 42m ago, 2025-01-02T13:23:37Z, or a Unix time
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    pub since: Option<Timestamp>,
    /// Only the lines up to this time
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    pub until: Option<Timestamp>,
    /// Only the lines of this slot
    #[arg(long, visible_alias = "index", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(requires = "services")]
    pub slot: Option<u32>,
    /// Show when each line was written
    #[arg(short, long)]
    pub timestamps: bool,
    /// Use no colours
    #[arg(long)]
    pub no_color: bool,
    /// Do not say which slot a line is from
    #[arg(long)]
    pub no_log_prefix: bool,
}

/// `None` is all lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tail(pub Option<usize>);

fn tail(text: &str) -> Result<Tail, &'static str> {
    if text == "all" {
        return Ok(Tail(None));
    }
    text.parse().map(|lines| Tail(Some(lines))).map_err(|_| "give a number of lines, or `all`")
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    read_time(text, Timestamp::now(), &TimeZone::system())
        .ok_or("give a duration such as 42m, a time such as 2025-01-02T13:23:37Z, or a Unix time in seconds")
}

/// As Docker reads it: a bare number is a Unix time, and a time with no offset is local.
fn read_time(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let time = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        let nanoseconds = compose::parse_duration(&format!("{text}s"))?;
        jiff::Timestamp::from_nanosecond(nanoseconds.into()).ok()?
    } else if let Some(ago) = compose::parse_duration(text) {
        now.to_jiff().checked_sub(jiff::SignedDuration::from_nanos(ago)).ok()?
    } else if let Ok(exact) = text.parse() {
        exact
    } else {
        zone.to_timestamp(text.parse::<DateTime>().ok()?).ok()?
    };
    Some(Timestamp(time.as_millisecond().try_into().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_duration_a_date_or_a_unix_time() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let read = |text| read_time(text, Timestamp(1_700_000_000_000), &zone).map(|time| time.to_string());
        for (text, time) in [
            ("1h30m", "2023-11-14T20:43:20.000Z"),
            ("-10s", "2023-11-14T22:13:30.000Z"),
            ("1700000000.25", "2023-11-14T22:13:20.250Z"),
            ("0", "1970-01-01T00:00:00.000Z"),
            ("2025-01-02T13:23:37.123456789Z", "2025-01-02T13:23:37.123Z"),
            ("2025-01-02T13:23:37-05:00", "2025-01-02T18:23:37.000Z"),
            ("2025-01-02T13:23", "2025-01-02T11:23:00.000Z"),
            ("2025-01-02", "2025-01-01T22:00:00.000Z"),
            ("1901-01-01", "1970-01-01T00:00:00.000Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(time), "{text}");
        }
        for text in ["", ".", "1.2.3", "yesterday", "5 m", "2025-13-01", "1700000000000"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
