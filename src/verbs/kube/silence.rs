//! Telling a rollout that takes its time from one that no controller drives.

use std::time::Duration;

use kubernetes::decide::Report;
use kubernetes::operate::{Heartbeat, PATIENCE};
use tokio::time::Instant;

use super::Subject;
use crate::error::Error;
use crate::output::Output;

pub const IS_IT_RUNNING: &str = "check that `rollwright kube controller` runs and watches this namespace; `rollwright kube manifests` installs it";
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub struct Silence {
    next_look: Instant,
    /// When the set's report last changed.
    since: Instant,
    /// And when it was first seen, as only our own clock can be trusted.
    heartbeat: Option<(Heartbeat, Instant)>,
    is_mentioned: bool,
}

impl Silence {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { next_look: now + LOOK_EVERY, since: now, heartbeat: None, is_mentioned: false }
    }

    pub fn end(&mut self) {
        *self = Self::new();
    }

    pub async fn tick(&self) {
        tokio::time::sleep_until(self.next_look).await;
    }

    /// Says when no controller seems to be at work, and gives up once its Lease proves that.
    pub async fn judge(&mut self, subject: &Subject<'_>, report: &Report, out: &Output) -> Result<(), Error> {
        let (heartbeat, now) = (subject.sets.heartbeat().await, Instant::now());
        self.next_look = now + LOOK_EVERY;
        let unchanged = self.heartbeat.take().filter(|(before, _)| Some(before) == heartbeat.as_ref());
        self.heartbeat = unchanged.or(heartbeat.map(|heartbeat| (heartbeat, now)));
        let is_dead = self.heartbeat.as_ref().is_some_and(|(beat, since)| now - *since >= beat.lasts);
        if is_dead && now - self.since >= PATIENCE {
            let message =
                format!("no controller has answered for {} s: {}", PATIENCE.as_secs(), report.summary);
            return Err(Error::unknown(message).hint(IS_IT_RUNNING));
        }
        if !self.is_mentioned && (is_dead || report.state == "Pending") {
            self.is_mentioned = true;
            out.warn(&if is_dead {
                format!("no controller is running; waiting up to {} s for one", PATIENCE.as_secs())
            } else {
                format!("no controller has taken up the change yet; {IS_IT_RUNNING}")
            });
        }
        Ok(())
    }
}
