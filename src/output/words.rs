//! Small phrases that several verbs share.

use std::fmt::Display;
use std::net::SocketAddr;

use jiff::tz::TimeZone;
use model::api::{PortStatus, RolloutStatus};
use model::port::Transport;
use model::rollout::RolloutState;
use model::{Millis, Timestamp};

use super::{Line, Style};

/// The exit code of a rollout that waits for a person by their own wish.
const HELD: u8 = 5;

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

pub fn ago(at: Timestamp) -> String {
    format!("{} ago", Millis::seconds(Timestamp::now().since(at).0 / 1000))
}

/// Where a port is published: "127.0.0.1:8080", "*:53/udp".
pub fn address(port: &PortStatus) -> String {
    let suffix = if port.protocol == Transport::Udp { "/udp" } else { "" };
    match port.host_ip {
        Some(ip) => format!("{}{suffix}", SocketAddr::new(ip, port.published)),
        None => format!("*:{}{suffix}", port.published),
    }
}

pub fn state_style(state: RolloutState) -> Style {
    match state {
        RolloutState::Succeeded => Style::Good,
        RolloutState::Running => Style::Plain,
        RolloutState::Failed | RolloutState::Paused => Style::Bad,
        RolloutState::RollingBack
        | RolloutState::RolledBack
        | RolloutState::Aborted
        | RolloutState::Superseded => Style::Warning,
    }
}

/// A pause that was asked for is no failure.
pub fn summary(rollout: &RolloutStatus) -> Line {
    let is_held = rollout.state == RolloutState::Paused && rollout.exit_code == Some(HELD);
    Line::styled(if is_held { Style::Warning } else { state_style(rollout.state) }, &rollout.summary)
}

/// "2/3", in the colour of its health.
pub fn fraction(ready: u32, replicas: u32) -> Line {
    Line::styled(if ready >= replicas { Style::Good } else { Style::Warning }, format!("{ready}/{replicas}"))
}

/// A word as a POSIX shell needs it.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:+=,@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_reaches_a_command_unchanged() {
        for word in ["/plain/path", "", "two words", "it's $HOME `id` *", "~"] {
            let script = format!("printf '[%s]' {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{word}]"));
        }
    }
}
