//! Riding out a daemon that is killed, restarted or upgraded.

use std::time::{Duration, Instant};

use model::Millis;
use model::api::ApiError;

use super::ClientError;
use crate::output::Output;

pub const RECONNECTING: &str = "the daemon is not answering; reconnecting for up to 60 s";
const PATIENCE: Duration = Duration::from_secs(60);
/// A shorter gap, as in an upgrade, is not worth a line.
const MENTION_AFTER: Duration = Duration::from_millis(500);
/// A connection that lasted this long proves that the daemon had come back.
const LASTING: Duration = Duration::from_secs(5);
/// How often that may renew our patience while nothing else gets done.
const RENEWALS: u32 = 100;

#[derive(Default)]
pub struct Outage {
    since: Option<Instant>,
    last_try: Option<Instant>,
    mentioned: bool,
    renewals: u32,
}

impl Outage {
    /// Call when something new has arrived.
    pub fn end(&mut self) {
        *self = Self::default();
    }

    /// Returns when it is time to try again, or with the error if it is no use.
    pub async fn bear(&mut self, error: ClientError, mention: impl FnOnce()) -> Result<(), ClientError> {
        tokio::time::sleep(self.pause_after(error, Instant::now(), mention)?).await;
        Ok(())
    }

    fn pause_after(
        &mut self,
        error: ClientError,
        now: Instant,
        mention: impl FnOnce(),
    ) -> Result<Duration, ClientError> {
        if !error.is_transient() {
            return Err(error);
        }
        let lasted = self.last_try.is_some_and(|began| now - began >= LASTING);
        if lasted && matches!(error, ClientError::Lost(_)) && self.renewals < RENEWALS {
            *self = Self { renewals: self.renewals + 1, ..Self::default() };
        }
        let length = now - *self.since.get_or_insert(now);
        if length >= PATIENCE {
            let message = format!("gave up on the daemon after {}: {error}", Millis::from(PATIENCE));
            return Err(ClientError::Api(ApiError::internal(message)));
        }
        if length >= MENTION_AFTER && !std::mem::replace(&mut self.mentioned, true) {
            mention();
        }
        let pause = (length / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
        self.last_try = Some(now + pause);
        Ok(pause)
    }
}

/// Repeats a request that is safe to repeat until the daemon answers it.
pub async fn retry<T>(
    out: &Output,
    mut request: impl AsyncFnMut() -> Result<T, ClientError>,
) -> Result<T, ClientError> {
    let mut outage = Outage::default();
    loop {
        match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => outage.bear(error, || out.note(RECONNECTING)).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_that_stays_away_is_mentioned_once_and_given_up_after_a_minute() {
        let (mut outage, began, mut mentions) = (Outage::default(), Instant::now(), 0);
        let mut now = began;
        while let Ok(pause) = outage.pause_after(ClientError::NotRunning, now, || mentions += 1) {
            now += pause;
        }
        assert_eq!(((now - began).as_secs(), mentions), (60, 1));
    }

    #[test]
    fn a_long_connection_that_breaks_starts_a_new_minute() {
        let (mut outage, began) = (Outage::default(), Instant::now());
        outage.pause_after(ClientError::NotRunning, began, || ()).unwrap();
        assert!(outage.pause_after(ClientError::ended_early(), began + 2 * PATIENCE, || ()).is_ok());
    }

    #[tokio::test]
    async fn a_refusal_is_not_tried_again() {
        let refusal = ClientError::Api(ApiError::refused("no"));
        assert_eq!(Outage::default().bear(refusal, || ()).await.unwrap_err().to_string(), "no");
    }
}
