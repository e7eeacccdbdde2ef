//! Keeps the ledger in step with the engine: by its events, and by a list whenever those may have gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use docker::engine::{Method, Payload, escape, label_filter};
use docker::{Connection, Engine, EngineError, labels};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use model::{InstanceId, Timestamp};
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{ContainerDriver, Reach};
use crate::RETRY;
use crate::task::Task;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
const EVENTS: [&str; 6] = ["create", "start", "die", "pause", "unpause", "destroy"];
const EVENT_BYTES: usize = 4 << 20;
/// Beyond this, a list is cheaper than the events.
const PENDING_LOOKS: usize = 50_000;

type Looks = JoinSet<Result<(), EngineError>>;
type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    action: String,
    actor: Actor,
}

#[derive(Deserialize)]
struct Actor {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "Attributes")]
    labels: Labels,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    id: String,
    labels: Labels,
}

fn instance_of(labels: &Labels, owner: &str) -> Option<InstanceId> {
    labels.get(labels::OWNER).filter(|found| *found == owner)?;
    labels.get(labels::INSTANCE)?.parse().ok()
}

fn ours(connection: &Connection) -> [String; 2] {
    [format!("{}={}", labels::OWNER, connection.owner), labels::INSTANCE.to_owned()]
}

async fn in_time<T>(
    engine: &Engine,
    call: impl Future<Output = Result<T, EngineError>>,
) -> Result<T, EngineError> {
    let silence = |_| engine.unknown(format!("nothing came for {} s", ANSWER_WITHIN.as_secs()));
    timeout(ANSWER_WITHIN, call).await.map_err(silence)?
}

impl ContainerDriver {
    /// Nothing contacts the engine but while this task lives. Call [`rest`](Self::rest) after dropping it.
    pub fn follow(self: &Arc<Self>) -> Task {
        self.ledger.send_modify(|ledger| ledger.reach = Reach::Connecting);
        let driver = self.clone();
        Task::spawn(async move { match driver.follow_any_engine().await {} })
    }

    pub fn rest(&self) {
        self.ledger.send_modify(|ledger| ledger.reach = Reach::Idle);
    }

    fn set_reach(&self, reach: Reach) {
        self.ledger.send_if_modified(|ledger| {
            let changes = ledger.reach != Reach::Idle && ledger.reach != reach;
            if changes {
                ledger.reach = reach;
            }
            changes
        });
    }

    async fn follow_any_engine(self: &Arc<Self>) -> Infallible {
        let (mut connections, mut backoff) = (self.stacks.connection(), RETRY);
        loop {
            let connection = connections.borrow_and_update().clone();
            let is_same = |next: &Option<Connection>| match (next, &connection) {
                (Some(a), Some(b)) => a.engine.socket() == b.engine.socket() && a.owner == b.owner,
                (a, b) => a.is_none() && b.is_none(),
            };
            let replaced = async {
                if connections.wait_for(|next| !is_same(next)).await.is_err() {
                    std::future::pending().await
                }
            };
            let Some(connection) = &connection else {
                self.set_reach(Reach::Down("it is not known which Docker engine to use; run `up`".into()));
                replaced.await;
                continue;
            };
            let began = Instant::now();
            let Err(error) = tokio::select! {
                () = replaced => {
                    self.set_reach(Reach::Connecting);
                    continue;
                }
                broke = self.follow_engine(connection) => broke,
            };
            let error = if error.is_unknown() { error } else { connection.engine.unknown(error) };
            self.set_reach(Reach::Down(error.to_string()));
            if began.elapsed() > ANSWER_WITHIN {
                backoff = RETRY;
            }
            sleep(backoff.after_failure()).await;
        }
    }

    async fn follow_engine(self: &Arc<Self>, connection: &Connection) -> Result<Infallible, EngineError> {
        let filters = json!({ "type": ["container"], "event": EVENTS, "label": ours(connection) });
        // The engine answers before it subscribes us, and `since` covers that gap.
        let since = (Timestamp::now().0 / 1000).saturating_sub(1);
        let path = format!("/events?since={since}&filters={}", escape(&filters.to_string()));
        let engine = &connection.engine;
        let events = in_time(engine, engine.open(Method::GET, &path, Payload::Empty)).await?.into_body();
        let lists = async {
            let mut backoff = RETRY;
            loop {
                let doubts = self.ledger().doubts;
                self.list(connection).await?;
                self.until(|ledger| ledger.doubts != doubts).await;
                sleep(backoff.after_failure()).await;
            }
        };
        tokio::select! {
            broke = self.read_events(connection, events) => broke,
            broke = lists => broke,
        }
    }

    async fn list(self: &Arc<Self>, connection: &Connection) -> Result<(), EngineError> {
        let path = format!("/containers/json?all=1&{}", label_filter(&ours(connection)));
        let listed: Vec<Listed> = in_time(&connection.engine, connection.engine.get(&path)).await?;
        let ours = |listed: Listed| Some((instance_of(&listed.labels, &connection.owner)?, listed.id));
        let mut all: BTreeSet<_> = listed.into_iter().filter_map(ours).collect();
        all.extend(self.ledger().all().map(|(id, entry)| (id.clone(), entry.container.id.clone())));
        all.extend(self.ledger().remembered.iter().cloned());
        let mut looks = Looks::new();
        for (id, container) in all {
            self.look_beside(&mut looks, &connection.engine, id, container);
        }
        while let Some(looked) = looks.join_next().await {
            looked.map_err(|error| connection.engine.unknown(error))??;
        }
        self.ledger.send_modify(|ledger| {
            ledger.remembered.clear();
            if ledger.reach != Reach::Idle {
                (ledger.reach, ledger.listings) = (Reach::Up, ledger.listings + 1);
            }
        });
        Ok(())
    }

    /// A container that is starting or stopping is slow to inspect, and must not hold up the others.
    fn look_beside(self: &Arc<Self>, looks: &mut Looks, engine: &Engine, id: InstanceId, container: String) {
        let (driver, engine) = (self.clone(), engine.clone());
        looks.spawn(async move { driver.look(&engine, &id, &container).await.map(drop) });
    }

    async fn read_events(
        self: &Arc<Self>,
        connection: &Connection,
        mut events: Incoming,
    ) -> Result<Infallible, EngineError> {
        let engine = &connection.engine;
        let (mut looks, mut unread) = (Looks::new(), Vec::new());
        loop {
            let frame = tokio::select! {
                Some(looked) = looks.join_next() => {
                    looked.map_err(|error| engine.unknown(error))??;
                    continue;
                }
                frame = events.frame() => frame.ok_or_else(|| engine.unknown("it has ended its events"))?,
            };
            unread.extend(frame.map_err(|error| engine.unknown(error))?.data_ref().into_iter().flatten());
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = unread.drain(..=end).collect();
                let Event { action, actor } =
                    serde_json::from_slice(&line).map_err(|error| engine.unknown(error))?;
                let Some(id) = instance_of(&actor.labels, &connection.owner) else { continue };
                if action == "die" {
                    self.ledger.send_modify(|ledger| {
                        ledger.update(&id, &actor.id, |entry| entry.said_to_die = Some(Instant::now()));
                    });
                }
                self.look_beside(&mut looks, engine, id, actor.id);
            }
            if unread.len() > EVENT_BYTES || looks.len() > PENDING_LOOKS {
                return Err(engine.unknown("its events are more than can be read"));
            }
        }
    }
}
