//! Small phrases that several verbs share.

use model::Timestamp;
use model::api::RolloutStatus;
pub use model::shell::shell_word;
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
