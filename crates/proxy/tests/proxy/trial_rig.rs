//! Routes with a trial, and what the proxies say of it.

use judge::{Evidence, Side};
use model::canary::{Preview, Share};
use model::routes::{Backend, Route};
use model::trial::{Split, Trial, TrialId};
use model::{RevisionNumber, RolloutId, Timestamp};

use crate::rig::*;
use crate::wire::*;

pub const FAILING: &str = "HTTP/1.1 500 Internal Server Error\r\nContent-Length: 1\r\n\r\n2";

/// Revision 2 of `shop.web` is the canary. One instance carries all, and no request is slow.
pub fn trial(share: f64) -> Trial {
    let (stack, service) = ("shop".parse().unwrap(), "web".parse().unwrap());
    Trial {
        id: TrialId { stack, service, rollout: RolloutId(2), began_at: Timestamp(1) },
        edition: 1,
        revisions: [RevisionNumber(2)].into(),
        split: Split::Share(Share::of(share)),
        capacity: 1,
        judge: judge::Settings { slow_after_ms: Some(600_000), ..Default::default() },
        preview: Preview::default(),
    }
}

pub fn canary(backend: &Backend) -> Backend {
    Backend { revision: RevisionNumber(2), ..backend.clone() }
}

pub fn app(number: u64) -> App {
    App::new(number, &Journal::default())
}

impl Rig {
    pub fn route_of(&self, trial: &Trial, baseline: &[&Backend], new: &[&Backend]) -> Route {
        let backends = baseline.iter().copied().cloned().chain(new.iter().copied().map(canary)).collect();
        Route { backends, trial: Some(trial.clone().into()), ..Route::new(self.listen, self.protocol) }
    }

    pub async fn split(&self, trial: &Trial, baseline: &[&Backend], new: &[&Backend]) {
        soon(self.proxies.publish(vec![self.route_of(trial, baseline, new)])).await.unwrap();
    }

    /// The bodies of the answers, run together.
    pub async fn answers(&self, request: &str, count: usize) -> String {
        let (mut client, mut bodies) = (self.connect().await, String::new());
        for _ in 0..count {
            bodies += &client.call(request).await.body;
        }
        bodies
    }

    /// Of all proxies.
    pub async fn evidence(&self) -> Evidence {
        let (inquiry, mut all) = (soon(self.proxies.inquire()).await, Evidence::default());
        assert!(inquiry.is_complete);
        inquiry.findings.iter().for_each(|findings| all.merge(&findings.evidence));
        all
    }

    /// Waits until so many of the side's requests have ended, and returns how many of them were bad.
    pub async fn errors_in(&self, side: Side, requests: usize) -> usize {
        soon(async {
            loop {
                let tally = self.evidence().await.tally(side);
                assert!(tally.requests <= requests as u64, "{tally:?}");
                if tally.requests == requests as u64 {
                    return tally.errors as usize;
                }
            }
        })
        .await
    }
}

pub fn count(answers: &str, number: char) -> usize {
    answers.matches(number).count()
}

/// Within six standard deviations.
#[track_caller]
pub fn assert_share(answers: &str, number: char, expected: f64) {
    let (share, total) = (count(answers, number) as f64 / answers.len() as f64, answers.len() as f64);
    assert!(
        (share - expected).abs() <= 6.0 * (expected * (1.0 - expected) / total).sqrt(),
        "{share}: {answers}"
    );
}
