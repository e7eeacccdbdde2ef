//! A worse canary loses its traffic, and what is known of a trial outlasts tables and proxies.

use judge::{Side, Verdict};
use model::routes::{ProxyReply, ProxyRequest};
use model::trial::Trial;
use model::{RolloutId, Timestamp};
use rollwright_proxy::Proxies;

use crate::rig::*;
use crate::trial_rig::*;
use crate::wire::*;

/// Sends requests until a proxy says that it has withdrawn the canary. Returns how many failed.
async fn failures_until_withdrawn(rig: &Rig) -> usize {
    let (mut client, mut failures) = (rig.connect().await, 0);
    let load = async {
        loop {
            failures += usize::from(client.call(GET).await.status() != 200);
        }
    };
    soon(async {
        tokio::select! { () = rig.proxies.withdrawal() => {}, () = load => {} }
    })
    .await;
    failures
}

#[tokio::test]
async fn a_failing_canary_is_withdrawn_for_the_rest_of_its_trial() {
    let (rig, old, new, trial) =
        (Rig::new(HTTP, patient()).await, app(1), App::saying(2, FAILING), trial(0.25));
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    stays_pending(rig.proxies.withdrawal()).await;
    assert!(failures_until_withdrawn(&rig).await <= 20);
    assert!(rig.proxies.inquire().await.has_withdrawal);
    assert!(!rig.proxies.inquire().await.has_withdrawal, "it is news only once");
    stays_pending(rig.proxies.withdrawal()).await;
    assert!(matches!(judge::verdict(&rig.evidence().await, &trial.judge), Verdict::Worse(..)));

    let next_step = Trial { edition: 2, ..self::trial(1.0) };
    rig.split(&next_step, &[&old.backend], &[&new.backend]).await;
    assert_eq!(rig.answers(GET, 100).await, "1".repeat(100));
    rig.split(&next_step, &[], &[&new.backend]).await;
    assert_eq!(rig.answers(GET, 1).await, "2");

    let mut another = next_step;
    (another.id.rollout, another.id.began_at) = (RolloutId(3), Timestamp(2));
    rig.split(&another, &[&old.backend], &[&new.backend]).await;
    assert_eq!(rig.answers(GET, 1).await, "2");
    assert_eq!(rig.errors_in(Side::Canary, 1).await, 1);
}

#[tokio::test]
async fn a_new_proxy_keeps_a_canary_withdrawn_even_under_a_new_daemon() {
    let (mut rig, old, new, trial) = (Rig::without_proxy(HTTP), app(1), App::saying(2, FAILING), trial(0.5));
    let mut first = rig.start("1", patient()).await;
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    failures_until_withdrawn(&rig).await;
    rig.proxies.inquire().await;
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    first.call(ProxyRequest::Retire).await;
    soon(first.task).await.unwrap();

    rig.proxies = Proxies::new(rig.data_dir.clone()).with_patience(LONG);
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    rig.start("2", patient()).await;
    assert_eq!(rig.answers(GET, 100).await, "1".repeat(100));
}

#[tokio::test]
async fn evidence_lasts_as_long_as_its_trial_with_or_without_a_route() {
    let (rig, [old, new], trial) = (Rig::new(HTTP, patient()).await, [1, 2].map(app), trial(1.0));
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    rig.answers(GET, 3).await;
    rig.split(&trial, &[&old.backend], &[]).await;
    assert_eq!(rig.errors_in(Side::Canary, 3).await, 0);
    rig.proxies.publish_with(Vec::new(), [trial.id].into()).await.unwrap();
    assert_eq!(rig.evidence().await.tally(Side::Canary).requests, 3);
    rig.route(&[&old.backend]).await;
    assert_eq!(rig.proxies.inquire().await.findings, []);
}

#[tokio::test]
async fn a_retiring_proxy_gives_its_evidence_and_a_frozen_one_hides_nobody_elses() {
    let (rig, new) = (Rig::without_proxy(HTTP), app(2));
    let mut retiring = rig.start("1", patient()).await;
    rig.split(&trial(0.5), &[], &[&new.backend]).await;
    let mut client = rig.connect().await;
    client.call(GET).await;
    assert_eq!(retiring.call(ProxyRequest::Retire).await, ProxyReply::Done);
    rig.start("2", patient()).await;
    rig.answers(GET, 2).await;
    assert_eq!(rig.errors_in(Side::Canary, 3).await, 0);

    let _frozen = ipc::listen(&rig.data_dir.proxy_sockets().join("3.sock")).unwrap();
    let hasty = rig.proxies.clone().with_patience(SHORT);
    let findings = soon(async {
        loop {
            let inquiry = hasty.inquire().await;
            assert!(!inquiry.is_complete);
            if let Ok(both) = <[_; 2]>::try_from(inquiry.findings) {
                return both;
            }
        }
    });
    let [one, other] = findings.await;
    assert_ne!(one.witness, other.witness);

    let mut waiting = Box::pin(rig.proxies.withdrawal());
    stays_pending(&mut waiting).await;
    drop(client);
    soon(retiring.task).await.unwrap();
    stays_pending(waiting).await;
}
