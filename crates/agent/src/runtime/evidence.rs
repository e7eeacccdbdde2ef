//! Asks the proxies what they have seen of the trials. With no trial, it sleeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::Timestamp;
use model::canary::Share;
use model::routes::{Findings, Route};
use model::trial::{Sides, Split, Trial, TrialId, TrialReport};
use proxy::Proxies;
use tokio::sync::{mpsc, watch};

use super::node::Event;

const INTERVAL: Duration = Duration::from_millis(250);

/// A trial as the proxies follow it.
#[derive(Clone)]
pub struct Followed {
    pub trial: Arc<Trial>,
    /// Of its route with the most backends.
    ready: Sides,
}

/// What came of asking once.
pub struct Round {
    /// It began after so many requests for fresh evidence.
    pub answers: u64,
    pub reports: Vec<TrialReport>,
    /// A canary is withdrawn that the published table does not name as such.
    pub has_withdrawal: bool,
}

impl Followed {
    pub fn new(trial: Arc<Trial>, routes: &[Route]) -> Self {
        let is_own =
            |route: &&Route| !route.is_preview && route.trial.as_ref().is_some_and(|t| t.id == trial.id);
        let sides = routes.iter().filter(is_own).map(|route| trial.sides_of(route));
        Self { ready: sides.max_by_key(|sides| sides.baseline + sides.canary).unwrap_or_default(), trial }
    }

    fn report(&self, at: Timestamp, findings: &[Findings]) -> TrialReport {
        let trial = &self.trial;
        let own = || findings.iter().filter(|findings| findings.trial == trial.id);
        let split = if own().any(|findings| findings.is_withdrawn) { Split::Withdrawn } else { trial.split };
        TrialReport {
            id: trial.id.clone(),
            edition: trial.edition,
            at,
            share: Share::of(split.fraction(trial.capacity, self.ready)),
            evidence: own().map(|findings| (findings.witness.clone(), findings.evidence.clone())).collect(),
        }
    }
}

pub async fn gather(
    proxies: Proxies,
    mut followed: watch::Receiver<Vec<Followed>>,
    mut asks: watch::Receiver<u64>,
    events: mpsc::Sender<Event>,
) {
    let mut told: BTreeMap<TrialId, TrialReport> = BTreeMap::new();
    let mut answered = 0;
    while let Ok(trials) = followed.wait_for(|trials| !trials.is_empty()).await.map(|trials| trials.clone()) {
        let (answers, at) = (*asks.borrow_and_update(), Timestamp::now());
        let inquiry = proxies.inquire().await;
        let is_fresh = inquiry.is_complete && std::mem::replace(&mut answered, answers) != answers;
        let (mut before, mut reports) = (std::mem::take(&mut told), Vec::new());
        for followed in &trials {
            let (mut report, last) =
                (followed.report(at, &inquiry.findings), before.remove(&followed.trial.id));
            // What the others say is news, but only a round in which all answered moves time on.
            if !inquiry.is_complete {
                let Some(last) = &last else { continue };
                (report.at, report.edition) = (last.at, last.edition);
            }
            let is_same = |last: &TrialReport| {
                (last.edition, last.share, &last.evidence) == (report.edition, report.share, &report.evidence)
            };
            if is_fresh || !last.as_ref().is_some_and(is_same) {
                reports.push(report.clone());
            }
            told.insert(report.id.clone(), report);
        }
        if !reports.is_empty() || inquiry.has_withdrawal {
            let round = Round { answers, reports, has_withdrawal: inquiry.has_withdrawal };
            let _ = events.send(Event::Gathered(round)).await;
        }
        tokio::select! {
            () = tokio::time::sleep(INTERVAL) => {}
            () = proxies.withdrawal() => {}
            Ok(()) = followed.changed() => {}
            Ok(()) = asks.changed() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use ipc::DataDir;
    use model::RolloutId;
    use tokio::time::timeout;

    use super::*;
    use crate::task::Task;

    fn followed(edition: u32) -> Vec<Followed> {
        let (stack, service) = ("shop".parse().unwrap(), "web".parse().unwrap());
        let trial = Trial {
            id: TrialId { stack, service, rollout: RolloutId(2), began_at: Timestamp(1) },
            edition,
            revisions: Default::default(),
            split: Split::Even,
            capacity: 1,
            judge: Default::default(),
            preview: Default::default(),
        };
        vec![Followed::new(trial.into(), &[])]
    }

    /// A slow machine can only make this true.
    async fn never<T>(future: impl Future<Output = T>) -> bool {
        timeout(2 * INTERVAL, future).await.is_err()
    }

    async fn next(events: &mut mpsc::Receiver<Event>) -> (u64, TrialReport) {
        let Ok(Some(Event::Gathered(mut round))) = timeout(Duration::from_secs(60), events.recv()).await
        else {
            panic!("no round came")
        };
        (round.answers, round.reports.remove(0))
    }

    #[tokio::test]
    async fn only_news_and_answers_are_reported_and_a_frozen_proxy_stops_the_time() {
        let folder = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(folder.path()).unwrap();
        data_dir.create().unwrap();
        let freeze = || ipc::listen(&data_dir.proxy_sockets().join("1.sock")).unwrap();
        let ((follow, trials), (ask, asks)) = (watch::channel(Vec::new()), watch::channel(0));
        let (sender, mut events) = mpsc::channel(8);
        let proxies = Proxies::new(data_dir.clone()).with_patience(Duration::from_millis(20));
        let frozen = freeze();
        let _task = Task::spawn(gather(proxies, trials, asks, sender));
        assert!(never(frozen.accept()).await, "with no trial, nobody is asked");
        drop(frozen);

        follow.send_replace(followed(1));
        let (_, first) = next(&mut events).await;
        assert_eq!((first.edition, first.share, first.evidence.len()), (1, Share::NONE, 0));
        assert!(never(events.recv()).await);
        let asked_at = Timestamp::now();
        ask.send_replace(1);
        let (answers, fresh) = next(&mut events).await;
        assert!(answers == 1 && fresh.at >= asked_at);

        let frozen = freeze();
        ask.send_replace(2);
        follow.send_replace(followed(2));
        assert!(never(events.recv()).await);
        drop(frozen);
        let (answers, late) = next(&mut events).await;
        assert!(answers == 2 && late.edition == 2 && late.at > fresh.at);
    }
}
