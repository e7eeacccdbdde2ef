//! GETs at a stated rate on loopback, counted by the version that answered.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Connection, Sandbox, wait_until};

/// Also the most requests that can be in flight.
pub const CONNECTIONS: u64 = 8;
const MOST_REQUESTS: u64 = 2_000_000;
/// How much lost time is made up for. A machine that cannot keep up gets a lower rate, and no backlog.
const CATCH_UP: Duration = Duration::from_millis(20);

pub struct Paced {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

struct Shared {
    port: u16,
    gap: Duration,
    next_at: Mutex<Instant>,
    stopped: AtomicBool,
    counts: Mutex<Counts>,
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The 200s, by their body.
    pub answered: BTreeMap<String, u64>,
    /// The rest, by status and body, as in `500 v2`, or by what broke the exchange.
    pub failed: BTreeMap<String, u64>,
}

impl Counts {
    /// Its good answers, and its 500s.
    pub fn reached(&self, version: &str) -> u64 {
        self.answered.get(version).unwrap_or(&0) + self.failed.get(&format!("500 {version}")).unwrap_or(&0)
    }

    pub fn failures(&self) -> u64 {
        self.failed.values().sum()
    }

    pub fn total(&self) -> u64 {
        self.answered.values().sum::<u64>() + self.failures()
    }

    /// The fraction of all requests that reached that version.
    pub fn share(&self, version: &str) -> f64 {
        self.reached(version) as f64 / self.total() as f64
    }

    fn since(mut self, before: &Self) -> Self {
        for (now, before) in [(&mut self.answered, &before.answered), (&mut self.failed, &before.failed)] {
            now.iter_mut().for_each(|(key, count)| *count -= before.get(key).unwrap_or(&0));
            now.retain(|_, count| *count > 0);
        }
        self
    }
}

impl Paced {
    /// `GET /` on the sandbox's port. Returns once requests flow.
    #[track_caller]
    pub fn start(sandbox: &Sandbox, per_second: u32) -> Self {
        let shared = Arc::new(Shared {
            port: sandbox.port(),
            gap: Duration::from_secs(1) / per_second,
            next_at: Mutex::new(Instant::now()),
            stopped: AtomicBool::new(false),
            counts: Mutex::default(),
        });
        let start = |_| {
            let shared = shared.clone();
            thread::spawn(move || run_client(&shared))
        };
        let load = Self { clients: (0..CONNECTIONS).map(start).collect(), shared };
        load.next(CONNECTIONS);
        load
    }

    /// So far.
    pub fn counts(&self) -> Counts {
        self.shared.counts.lock().unwrap().clone()
    }

    /// Waits for at least that many more requests to end, and counts only those.
    #[track_caller]
    pub fn next(&self, requests: u64) -> Counts {
        let before = self.counts();
        wait_until("traffic flows", || self.counts().total() >= before.total() + requests);
        self.counts().since(&before)
    }

    /// Lets the requests in flight end, so that each one sent is counted.
    pub fn finish(mut self) -> Counts {
        self.stop();
        self.counts()
    }

    fn stop(&mut self) {
        self.shared.stopped.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn wait_for_turn(&self) {
        let mut next_at = self.next_at.lock().unwrap();
        let now = Instant::now();
        let turn = (*next_at).max(now - CATCH_UP);
        *next_at = turn + self.gap;
        drop(next_at);
        thread::sleep(turn.saturating_duration_since(now));
    }
}

fn run_client(shared: &Shared) {
    let mut kept = None;
    for _ in (0..MOST_REQUESTS / CONNECTIONS).take_while(|_| !shared.stopped.load(Relaxed)) {
        shared.wait_for_turn();
        let result = exchange(&mut kept, shared.port);
        let mut counts = shared.counts.lock().unwrap();
        *match result {
            Ok((200, body)) => counts.answered.entry(body),
            Ok((status, body)) => counts.failed.entry(format!("{status} {body}")),
            Err(error) => counts.failed.entry(error.to_string()),
        }
        .or_default() += 1;
    }
}

fn exchange(kept: &mut Option<Connection>, port: u16) -> io::Result<(u16, String)> {
    let mut connection = kept.take().map_or_else(|| Connection::open(port), Ok)?;
    let answer = connection.request("GET", "/", "")?;
    if answer.headers.get("connection").is_none_or(|value| !value.eq_ignore_ascii_case("close")) {
        *kept = Some(connection);
    }
    Ok((answer.status, answer.body))
}
