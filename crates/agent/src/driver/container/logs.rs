//! Logs of containers: from the engine while they exist, and from our own files afterwards.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docker::engine::{Method, Payload, escape};
use docker::frames::{Line, Lines};
use docker::{Engine, EngineError};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use model::api::{LogLine, LogQuery};
use model::{InstanceId, StackName, Timestamp};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::ledger::Container;
use super::{ContainerDriver, Reach, lock};
use crate::RETRY;

const KEPT_LINES: usize = 2000;
const KEPT_BYTES: usize = 2 << 20;
const QUEUED_LINES: usize = 64;
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// For a daemon that has just started to learn of its containers.
const LISTED_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Engine,
    Files,
}

/// Where one reader gets each instance's lines. The first claim holds, so none comes twice.
#[derive(Default)]
struct Claims(Mutex<BTreeMap<InstanceId, (Origin, String)>>);

impl Claims {
    fn for_files(&self, id: &InstanceId) -> bool {
        lock(&self.0).entry(id.clone()).or_insert((Origin::Files, String::new())).0 == Origin::Files
    }

    /// True once for each container. A slot that comes back has the same ids for other containers.
    fn for_engine(&self, id: &InstanceId, container: &str, is_kept: impl FnOnce() -> bool) -> bool {
        let mut claims = lock(&self.0);
        if claims.get(id).is_some_and(|(_, claimed)| claimed == container) {
            return false;
        }
        let is_in_files = claims.get(id).is_some_and(|(origin, _)| *origin == Origin::Files) && is_kept();
        let origin = if is_in_files { Origin::Files } else { Origin::Engine };
        claims.insert(id.clone(), (origin, container.to_owned()));
        !is_in_files
    }
}

struct Log {
    id: InstanceId,
    body: Option<Incoming>,
    lines: Lines,
}

impl Log {
    async fn open(
        engine: &Engine,
        id: &InstanceId,
        container: &Container,
        part: &str,
    ) -> Result<Self, EngineError> {
        let path =
            format!("/containers/{}/logs?stdout=1&stderr=1&timestamps=1&{part}", escape(&container.id));
        let answer = timeout(ANSWER_WITHIN, engine.open(Method::GET, &path, Payload::Empty)).await;
        let body = answer.map_err(|error| engine.unknown(error))??.into_body();
        Ok(Self { id: id.clone(), body: Some(body), lines: Lines::new(container.has_terminal) })
    }

    /// With the line's exact time.
    async fn next(&mut self) -> Option<(i128, LogLine)> {
        loop {
            if let Some(line) = self.lines.next(self.body.is_none()) {
                let (at, Line { nanoseconds, stream, text }) = (line.at(), line);
                return Some((nanoseconds, LogLine { at, instance: self.id.clone(), stream, text }));
            }
            match self.body.as_mut()?.frame().await {
                Some(Ok(frame)) => self.lines.push(frame.data_ref().map_or(&[], |data| &data[..])),
                _ => self.body = None,
            }
        }
    }
}

/// One container's part in a reading.
struct Feed {
    driver: Arc<ContainerDriver>,
    id: InstanceId,
    container: Container,
    /// Lines up to this time are dealt with.
    through: i128,
    has_sent: bool,
}

impl Feed {
    /// Returns whether the engine gave the log.
    async fn send(&mut self, part: &str, lines: &Sender<LogLine>) -> bool {
        let Some(connection) = self.driver.connection() else { return false };
        let Ok(mut log) = Log::open(&connection.engine, &self.id, &self.container, part).await else {
            return false;
        };
        while let Some((nanoseconds, line)) = log.next().await {
            (self.through, self.has_sent) = (self.through.max(nanoseconds), true);
            if lines.send(line).await.is_err() {
                break;
            }
        }
        true
    }

    /// For a container that was removed under us.
    async fn send_kept(&mut self, tail: Option<usize>, lines: &Sender<LogLine>) {
        let query = LogQuery { instance: Some(self.id.clone()), tail, ..LogQuery::default() };
        let mut kept = supervisor::logs::read(self.driver.data_dir.clone(), self.id.key.stack.clone(), query);
        let through = self.through;
        while let Some(line) = kept.recv().await {
            let nanoseconds = i128::from(line.at.0) * 1_000_000;
            if nanoseconds > through {
                // The files keep milliseconds only.
                (self.through, self.has_sent) = (self.through.max(nanoseconds + 999_999), true);
                let _ = lines.send(line).await;
            }
        }
    }

    async fn send_past(&mut self, tail: Option<usize>, since: Option<Timestamp>, lines: Sender<LogLine>) {
        let began = jiff::Timestamp::now().as_nanosecond();
        let mut part = tail.map_or("tail=all".into(), |tail| format!("tail={tail}"));
        if let Some(since) = since {
            part += &format!("&since={}", since.0 / 1000);
            self.through = i128::from(since.0) * 1_000_000 - i128::from(since.0 > 0);
        }
        if !self.send(&part, &lines).await {
            self.send_kept(tail, &lines).await;
        }
        if !self.has_sent && tail == Some(0) {
            self.through = began;
        }
    }

    async fn follow(&mut self, lines: &Sender<LogLine>) {
        let mut backoff = RETRY;
        loop {
            let was_running = self.driver.ledger().is_running(&self.container.id);
            let since = self.through + 1;
            let part = format!("follow=1&since={}.{:09}", since / 1_000_000_000, since % 1_000_000_000);
            if !self.send(&part, lines).await && self.driver.connection().is_some() {
                return self.send_kept(None, lines).await;
            }
            if !was_running && self.driver.connection().is_some() {
                return;
            }
            // The engine may end the stream short of the last lines, or go away for a while.
            sleep(backoff.after_failure()).await;
            self.driver.connected().await;
        }
    }
}

impl ContainerDriver {
    /// The lines of a stack's processes and containers: the past by time, and then as they come.
    pub fn logs(self: &Arc<Self>, stack: StackName, query: LogQuery) -> Receiver<LogLine> {
        let (driver, (lines, receiver)) = (self.clone(), mpsc::channel(QUEUED_LINES));
        tokio::spawn(async move {
            tokio::select! {
                () = lines.closed() => {}
                () = driver.send_logs(stack, query, &lines) => {}
            }
        });
        receiver
    }

    async fn send_logs(self: &Arc<Self>, stack: StackName, query: LogQuery, lines: &Sender<LogLine>) {
        let _ = timeout(LISTED_WITHIN, self.until(|ledger| ledger.reach != Reach::Connecting)).await;
        let (claims, mut changes) = (Arc::new(Claims::default()), self.changes());
        let (mut pasts, mut sources) = (JoinSet::new(), Vec::new());
        for mut feed in self.new_feeds(&stack, &query, &claims) {
            let ((sender, source), tail, since) = (mpsc::channel(QUEUED_LINES), query.tail, query.since);
            sources.push(source);
            pasts.spawn(async move {
                feed.send_past(tail, since, sender).await;
                feed
            });
        }
        let files = claims.clone();
        let (past, mut later) =
            supervisor::logs::read_apart(self.data_dir.clone(), stack.clone(), query.clone(), move |id| {
                files.for_files(id)
            });
        sources.push(past);
        merge(sources, lines).await;
        if !query.follow {
            return;
        }
        let (mut feeds, mut following) = (pasts.join_all().await, JoinSet::new());
        loop {
            for mut feed in feeds.drain(..) {
                let lines = lines.clone();
                following.spawn(async move { feed.follow(&lines).await });
            }
            tokio::select! {
                Some(line) = later.recv() => drop(lines.send(line).await),
                Some(_) = following.join_next() => {}
                _ = changes.changed() => feeds = self.new_feeds(&stack, &query, &claims),
            }
        }
    }

    fn new_feeds(self: &Arc<Self>, stack: &StackName, query: &LogQuery, claims: &Claims) -> Vec<Feed> {
        let ledger = self.ledger();
        let wanted = ledger.all().filter(|(id, entry)| {
            entry.container.run.is_some()
                && supervisor::logs::selects(stack, query, id)
                && claims.for_engine(id, &entry.container.id, || supervisor::logs::exists(&self.data_dir, id))
        });
        let feed = |(id, entry): (&InstanceId, &super::ledger::Entry)| {
            let (driver, id, container) = (self.clone(), id.clone(), entry.container.clone());
            Feed { driver, id, container, through: 0, has_sent: false }
        };
        wanted.map(feed).collect()
    }

    /// Copies the tail of a container's log to our files. Only an engine that is away is an error.
    pub(super) async fn keep_log(
        &self,
        engine: &Engine,
        id: &InstanceId,
        container: &Container,
    ) -> Result<(), EngineError> {
        if supervisor::logs::exists(&self.data_dir, id) {
            return Ok(());
        }
        let mut log = match Log::open(engine, id, container, &format!("tail={KEPT_LINES}")).await {
            // Its logging driver cannot be read, or it is gone.
            Err(error) if !error.is_unknown() => return Ok(()),
            log => log?,
        };
        let (mut kept, mut bytes) = (VecDeque::new(), 0);
        let read = async {
            while let Some((_, line)) = log.next().await {
                bytes += line.text.len();
                kept.push_back(line);
                while bytes > KEPT_BYTES || kept.len() > KEPT_LINES {
                    bytes -= kept.pop_front().map_or(bytes, |line| line.text.len());
                }
            }
        };
        let _ = timeout(ANSWER_WITHIN, read).await;
        let (data_dir, instance) = (self.data_dir.clone(), id.clone());
        let write = move || supervisor::logs::keep(&data_dir, &instance, kept.make_contiguous());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!("cannot keep the log of {id}: {error}");
        }
        Ok(())
    }
}

/// Each source is in order of time.
async fn merge(mut sources: Vec<Receiver<LogLine>>, lines: &Sender<LogLine>) {
    let (mut heads, mut order) = (Vec::new(), BinaryHeap::new());
    for (index, source) in sources.iter_mut().enumerate() {
        heads.push(source.recv().await);
        order.extend(heads[index].as_ref().map(|line| Reverse((line.at, index))));
    }
    while let Some(Reverse((_, index))) = order.pop() {
        let Some(line) = heads[index].take() else { continue };
        if lines.send(line).await.is_err() {
            return;
        }
        heads[index] = sources[index].recv().await;
        order.extend(heads[index].as_ref().map(|line| Reverse((line.at, index))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_read_from_one_place_only() {
        let [live, kept] = ["s.web.1.2", "s.web.1.1"].map(|id| id.parse().unwrap());
        let claims = Claims::default();
        assert!(claims.for_engine(&live, "b", || false));
        assert!(!claims.for_engine(&live, "b", || true) && !claims.for_files(&live));
        assert!(claims.for_files(&kept));
        assert!(!claims.for_engine(&kept, "a", || true) && claims.for_files(&kept));
        assert!(claims.for_engine(&kept, "of a slot that came back", || false));
    }
}
