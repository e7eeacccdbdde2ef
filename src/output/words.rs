//! Small phrases that several verbs share.

use model::Timestamp;
use model::api::RolloutStatus;
pub use model::words::{address, count, date_and_time, list, or_dash, state_style, time_of_day};

use super::{Line, Style};

pub fn ago(at: Timestamp) -> String {
    model::words::ago(at, Timestamp::now())
}

pub fn summary(rollout: &RolloutStatus) -> Line {
    Line::styled(model::words::rollout_style(rollout), &rollout.summary)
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
