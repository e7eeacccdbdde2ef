//! One published port: admits requests to its backends, and holds them while it has none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use model::port::AppProtocol;
use model::routes::Route;
use model::{InstanceId, Timestamp};
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout};

use crate::endpoint::Endpoint;
use crate::gauge::Gauge;
use crate::lease::{Lease, Outcome, record};
use crate::{Settings, lock};

/// How often a held request checks that its client is still there, and reads the wall clock.
const HOLD_CHECK: Duration = Duration::from_secs(1);
const PROBES_ON_HTTP: usize = 4;

pub struct Port {
    pub settings: Arc<Settings>,
    /// Keeps a crowd of silent HTTP clients from each opening a connection to a new instance.
    pub probes: Semaphore,
    state: Mutex<State>,
    changed: Notify,
}

/// What the port's backends were last seen to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Habit {
    #[default]
    Unknown,
    Http,
    SpeaksFirst,
}

#[derive(Default)]
struct State {
    protocol: Option<AppProtocol>,
    hold_until: Option<Timestamp>,
    endpoints: Vec<Arc<Endpoint>>,
    turn: usize,
    habit: Habit,
    held_count: usize,
    held_bytes: usize,
}

/// A request or connection that wants a backend.
pub trait Applicant: Sync {
    fn arrived(&self) -> Instant;
    /// The memory that it takes while held.
    fn bytes(&self) -> usize;
    fn has_left(&self) -> bool;
}

impl Port {
    pub fn new(settings: Arc<Settings>) -> Self {
        let probes = Semaphore::new(PROBES_ON_HTTP);
        Self { settings, probes, state: Mutex::default(), changed: Notify::new() }
    }

    /// Once this returns, nothing more is admitted to a backend that left.
    pub fn set_route(&self, route: Option<&Route>, mut gauge: impl FnMut(&InstanceId) -> Arc<Gauge>) {
        let backends = route.map_or(&[][..], |route| &route.backends);
        let protocol = route.and_then(|route| route.protocol);
        let hold_until = route.and_then(|route| route.hold_until);
        let mut state = lock(&self.state);
        if (state.protocol, state.hold_until) == (protocol, hold_until)
            && state.endpoints.iter().map(|endpoint| &endpoint.backend).eq(backends)
        {
            return;
        }
        let before = std::mem::take(&mut state.endpoints);
        let mut leaving: HashMap<_, _> = before.iter().map(|old| (&old.backend.instance, old)).collect();
        for backend in backends {
            let stays = leaving.get(&backend.instance).is_some_and(|old| old.backend == *backend);
            let kept = if stays { leaving.remove(&backend.instance).cloned() } else { None };
            let new = || Endpoint::new(backend.clone(), gauge(&backend.instance), self.settings.clone());
            state.endpoints.push(kept.unwrap_or_else(new));
        }
        leaving.values().for_each(|endpoint| endpoint.pool.close());
        (state.protocol, state.hold_until) = (protocol, hold_until);
        drop(state);
        self.wake();
    }

    pub fn protocol(&self) -> Option<AppProtocol> {
        lock(&self.state).protocol
    }

    pub fn habit(&self) -> Habit {
        lock(&self.state).habit
    }

    pub fn set_habit(&self, habit: Habit) {
        if std::mem::replace(&mut lock(&self.state).habit, habit) != habit {
            self.wake();
        }
    }

    /// Notes that a backend speaks HTTP, which ends the probes that wait for it to speak first.
    pub fn saw_http(&self, endpoint: &Endpoint) {
        if endpoint.mark_http() {
            lock(&self.state).habit = Habit::Http;
            self.wake();
        }
    }

    /// Completes at the next `wake` after this call, even if it is first polled later.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Has held requests and silent connections look at the port again.
    pub fn wake(&self) {
        self.changed.notify_waiters();
    }

    /// Chooses a backend and counts the work as in flight, under the lock that `set_route` takes.
    /// So a drain that follows a new table sees everything that the old table admitted.
    pub fn try_admit(&self, now: Instant) -> Option<Lease> {
        let mut state = lock(&self.state);
        let endpoint = state.choose(now)?;
        Some(Lease::new(endpoint, state.protocol, now))
    }

    /// Waits for a backend if need be. `again` says that an earlier attempt failed.
    pub async fn admit(&self, applicant: &impl Applicant, again: bool) -> Result<Lease, Outcome> {
        let now = if again { Instant::now() } else { applicant.arrived() };
        let admitted = if again && self.time_left(applicant.arrived()).is_zero() {
            Err(Outcome::NoBackend)
        } else if let Some(lease) = self.try_admit(now) {
            Ok(lease)
        } else {
            Box::pin(self.hold(applicant)).await
        };
        admitted.inspect_err(|&outcome| record(None, outcome, applicant.arrived()))
    }

    async fn hold(&self, applicant: &impl Applicant) -> Result<Lease, Outcome> {
        let _place = Place::take(self, applicant.bytes()).ok_or(Outcome::HoldFull)?;
        loop {
            let changed = self.changed();
            if applicant.has_left() {
                return Err(Outcome::ClientLeft);
            }
            if let Some(lease) = self.try_admit(Instant::now()) {
                return Ok(lease);
            }
            let left = self.time_left(applicant.arrived());
            if left.is_zero() {
                return Err(Outcome::NoBackend);
            }
            let pause = left.min(HOLD_CHECK).min(self.next_retry().unwrap_or(Duration::MAX));
            let _ = timeout(pause, changed).await;
        }
    }

    /// How long until a backend that refused a connection may be tried again.
    pub fn next_retry(&self) -> Option<Duration> {
        let earliest = lock(&self.state).endpoints.iter().filter_map(|endpoint| endpoint.retry_at()).min();
        earliest.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn time_left(&self, arrived: Instant) -> Duration {
        let planned = lock(&self.state).hold_until.map(|until| until.since(Timestamp::now()).into());
        self.settings.hold.saturating_sub(arrived.elapsed()).max(planned.unwrap_or_default())
    }
}

impl State {
    /// Round robin, passing over backends that have just refused a connection.
    fn choose(&mut self, now: Instant) -> Option<Arc<Endpoint>> {
        let count = self.endpoints.len();
        let mut order = (0..count).map(|step| (self.turn + step) % count);
        let index = order.find(|&index| self.endpoints[index].claim(now))?;
        self.turn = index + 1;
        Some(self.endpoints[index].clone())
    }
}

/// A place among the held.
struct Place<'a> {
    port: &'a Port,
    bytes: usize,
}

impl<'a> Place<'a> {
    fn take(port: &'a Port, bytes: usize) -> Option<Self> {
        let Settings { held_count, held_bytes, .. } = *port.settings;
        let mut state = lock(&port.state);
        if state.held_count >= held_count || state.held_bytes + bytes > held_bytes {
            return None;
        }
        state.held_count += 1;
        state.held_bytes += bytes;
        Some(Self { port, bytes })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.port.state);
        state.held_count -= 1;
        state.held_bytes -= self.bytes;
    }
}
