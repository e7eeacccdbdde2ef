//! The outbox under the real planner's steps, with the time passed in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use model::api::Steer;
use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec, StackSpec};
use model::{Millis, Timestamp};
use planner::{Change, Command, Heard, StackState, Step};
use serde_json::{Value, json};
use store::{Blobs, Entry, SqliteStore, Store, StoreError, Txn, Vault, Version};
use tempfile::TempDir;

use super::courier::{MOST_PENDING, PATIENCE, settle, trim};
use super::receiver::Outcome;
use super::*;
use crate::records::Records;

const NOW: Timestamp = Timestamp(1_000);

#[derive(Default)]
struct Meter {
    commits: AtomicUsize,
    /// A commit is applied, and reported as failed.
    loses_answers: AtomicBool,
}

struct Metered(SqliteStore, Arc<Meter>);

impl Store for Metered {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.0.range(prefix)
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        self.1.commits.fetch_add(1, Relaxed);
        let version = self.0.commit(txn)?;
        let lost = StoreError::TooLarge { ops: 0, bytes: 0 };
        if self.1.loses_answers.load(Relaxed) { Err(lost) } else { Ok(version) }
    }
}

struct Scene {
    records: Records,
    state: StackState,
    meter: Arc<Meter>,
    folder: TempDir,
}

fn name(text: &str) -> WebhookName {
    text.parse().unwrap()
}

impl Scene {
    fn new(webhooks: &[&str]) -> Self {
        let (folder, meter) = (tempfile::tempdir().unwrap(), Arc::<Meter>::default());
        let store = Metered(SqliteStore::open(&folder.path().join("manager.db")).unwrap(), meter.clone());
        let records = Records::new(Box::new(store), Blobs::open(&folder.path().join("blobs")).unwrap());
        let mut scene = Self { records, state: StackState::new("shop".parse().unwrap()), meter, folder };
        webhooks.iter().for_each(|webhook| scene.add(webhook));
        scene
    }

    fn add(&mut self, webhook: &str) {
        let receiver = Receiver { url: String::new(), signing_secret: None, headers: [].into() };
        let settings = Settings {
            receiver: receiver.seal(&Vault::open(&self.folder.path().join("key")).unwrap()).unwrap(),
            shown: String::new(),
            is_signed: false,
            header_names: Vec::new(),
            stacks: [].into(),
            events: [].into(),
            request: None,
        };
        self.records.outbox.set(&name(webhook), settings, NOW);
        self.records.outbox.save(&mut self.records.store, [&name(webhook)]).unwrap();
    }

    fn decide(&mut self, command: &Command) -> Vec<Step> {
        let proposal = planner::propose(&self.state, &Heard::default(), command).unwrap();
        planner::accept(&mut self.state, &Heard::default(), proposal, NOW).1
    }

    fn up(&mut self) -> Vec<Step> {
        let (command, working_dir) = (vec!["true".into()], "/".into());
        let process = ProcessSpec { files: Vec::new(), command, bundle: None, working_dir };
        let services = [("web".parse().unwrap(), ServiceSpec::new(Launch::new(Driver::Process(process))))];
        let spec = StackSpec { services: services.into(), stop_first_parallelism: 1 };
        self.decide(&Command::Up(serde_json::from_value(json!({ "spec": spec })).unwrap()))
    }

    fn save(&mut self, steps: &[Step]) {
        self.records.save(&self.state.stack.name, steps).unwrap();
    }

    /// A rollout that starts, and is then held and resumed so many times.
    fn roll(&mut self, pauses: usize) {
        let mut steps = self.up();
        for steer in [Steer::Pause, Steer::Resume].repeat(pauses) {
            steps.extend(self.decide(&Command::Steer(steer)));
        }
        self.save(&steps);
    }

    fn first(&self, webhook: &str) -> Option<Value> {
        let (_, message) = self.records.outbox.first(&name(webhook))?;
        Some(serde_json::from_str(&message.body).unwrap())
    }

    /// Returns the pause that follows.
    fn answer(&mut self, webhook: &str, status: u16, retry_after: u64, age: Millis) -> Duration {
        let answers = [self.outcome(webhook, status, retry_after)];
        settle(&mut self.records.outbox, &mut self.records.store, &answers, NOW + age).unwrap()
            [&name(webhook)]
    }

    fn outcome(&self, webhook: &str, status: u16, retry_after: u64) -> (WebhookName, Outcome) {
        let id = self.first(webhook).unwrap()["id"].as_str().unwrap().to_owned();
        let (delivered, status, result) = (status == 200, Some(status), String::new());
        let attempt = WebhookAttempt { id, at: NOW, delivered, status, result };
        (name(webhook), Outcome { attempt, retry_after: Duration::from_secs(retry_after) })
    }

    fn drain(&mut self, webhook: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(body) = self.first(webhook) {
            events.push(body["event"].clone());
            self.answer(webhook, 200, 0, Millis::ZERO);
        }
        events
    }

    /// Pending, delivered and dropped, as a new leader would read them.
    fn counts(&mut self) -> Vec<[u64; 3]> {
        let before = self.records.outbox.summaries();
        self.records.load_all().unwrap();
        assert_eq!(self.records.outbox.summaries(), before);
        before.iter().map(|one| [one.pending, one.delivered, one.dropped]).collect()
    }

    fn stored_notices(&mut self) -> usize {
        self.records.store().range("notices/").unwrap().len()
    }
}

#[test]
fn notices_add_no_commit_to_a_rollout_and_without_a_webhook_there_are_none() {
    let costs = [&[][..], &["a", "b"]].map(|webhooks| {
        let mut scene = Scene::new(webhooks);
        scene.meter.commits.store(0, Relaxed);
        scene.roll(1);
        (scene.meter.commits.load(Relaxed), scene.stored_notices())
    });
    assert_eq!(costs, [(1, 0), (1, 3)]);
}

#[test]
fn the_answers_of_one_turn_share_a_commit_and_so_do_its_full_queues() {
    let names = ["a", "b", "c"];
    let mut scene = Scene::new(&names);
    scene.roll(MOST_PENDING / 2 + 1);
    let answers = names.map(|webhook| scene.outcome(webhook, if webhook == "c" { 503 } else { 200 }, 0));
    scene.meter.commits.store(0, Relaxed);
    // The second turn finds nothing left to store.
    for _ in 0..2 {
        settle(&mut scene.records.outbox, &mut scene.records.store, &answers, NOW).unwrap();
        trim(&mut scene.records.outbox, &mut scene.records.store).unwrap();
        assert_eq!(scene.meter.commits.load(Relaxed), 2);
    }
    assert_eq!(scene.counts(), [[1_000, 1, 2], [1_000, 1, 2], [1_000, 0, 3]]);
}

#[test]
fn a_notice_stays_until_its_last_webhook_is_done_and_a_namesake_starts_afresh() {
    let mut scene = Scene::new(&["a", "b", "c"]);
    scene.roll(1);
    assert_eq!(scene.drain("a"), ["rollout.started", "rollout.held", "rollout.resumed"]);
    scene.records.outbox.remove(&name("b"));
    scene.add("b");
    assert_eq!((scene.counts(), scene.stored_notices()), (vec![[0, 3, 0], [0, 0, 0], [3, 0, 0]], 3));
    assert_eq!((scene.drain("c").len(), scene.stored_notices()), (3, 0));
}

#[test]
fn retries_slow_down_and_end_after_a_day_or_three_rejections() {
    let mut scene = Scene::new(&["a"]);
    scene.roll(1);
    let pauses = [(); 12].map(|()| scene.answer("a", 503, 0, Millis::ZERO).as_secs_f64());
    assert!(pauses[0] <= 1.0 && pauses[4] >= 8.0 && (150.0..=300.0).contains(&pauses[11]), "{pauses:?}");
    assert_eq!(scene.counts(), [[3, 0, 0]]);
    scene.answer("a", 503, 0, PATIENCE);
    assert_eq!(scene.counts(), [[2, 0, 1]]);

    assert_eq!([60, u64::MAX].map(|asked| scene.answer("a", 429, asked, Millis::ZERO).as_secs()), [60, 300]);
    scene.answer("a", 200, 0, PATIENCE);
    for counts in [[1, 1, 1], [1, 1, 1], [0, 1, 2]] {
        scene.answer("a", 410, 0, Millis::ZERO);
        assert_eq!(scene.counts(), [counts]);
    }
}

#[test]
fn a_full_queue_drops_its_oldest_notices_and_counts_them() {
    let mut scene = Scene::new(&["a"]);
    scene.roll(MOST_PENDING / 2 + 100);
    assert_eq!(trim(&mut scene.records.outbox, &mut scene.records.store).unwrap()[&name("a")], 201);
    assert_eq!((scene.counts(), scene.stored_notices()), (vec![[1_000, 0, 201]], MOST_PENDING));
    assert_eq!(scene.first("a").unwrap()["event"], "rollout.held");
    scene.records.outbox.remove(&name("a"));
    scene.records.outbox.save(&mut scene.records.store, [&name("a")]).unwrap();
    assert_eq!(scene.stored_notices(), 0);
}

#[test]
fn after_a_failed_write_exactly_what_was_stored_is_told() {
    let mut scene = Scene::new(&["a"]);
    let (stack, steps) = (scene.state.stack.name.clone(), scene.up());
    scene.meter.loses_answers.store(true, Relaxed);
    // Too many for one transaction, so the later ones are never stored.
    let pauses = [Steer::Pause, Steer::Resume].repeat(100);
    let later: Vec<_> = pauses.into_iter().flat_map(|steer| scene.decide(&Command::Steer(steer))).collect();
    assert!(scene.records.save(&stack, &[steps, later].concat()).is_err());
    scene.meter.loses_answers.store(false, Relaxed);
    scene.state = scene.records.load(&stack).unwrap();
    let steps = scene.decide(&Command::Steer(Steer::Abort));
    scene.save(&steps);
    let told = scene.drain("a");
    assert!(told.len() < 200 && told.len() == scene.state.events.len(), "{told:?}");
    assert_eq!(told.last().unwrap(), "rollout.aborted");
}

#[test]
fn a_hold_that_is_let_go_and_taken_again_in_one_pass_is_no_news() {
    let mut scene = Scene::new(&["a"]);
    scene.roll(0);
    let running = scene.state.latest_rollout().unwrap().clone();
    let mut held = running.clone();
    (held.state, held.held) = (model::rollout::RolloutState::Paused, true);
    held.awaits.push("web".parse().unwrap());
    for pass in [&[&held][..], &[&running, &held], &[&running, &running]] {
        let steps = pass.iter().map(|&rollout| Step(vec![Change::Rollout(rollout.clone())]));
        scene.save(&steps.collect::<Vec<_>>());
    }
    assert_eq!(scene.drain("a"), ["rollout.started", "rollout.held", "rollout.resumed"]);
}
