//! One published port: admits requests to its backends, and holds them while it has none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use judge::Side;
use model::clients::Trust;
use model::port::AppProtocol;
use model::routes::{Remote, Route};
use model::{InstanceId, Timestamp};
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout};

use crate::comparison::Comparison;
use crate::endpoint::{Endpoint, RETRY};
use crate::gauge::Gauge;
use crate::lease::{Admission, Lease, Outcome, record};
use crate::mesh::{Mesh, Passage, RemoteEndpoint};
use crate::meter::ServiceMeter;
use crate::rota::{Rota, Target};
use crate::splitter::{Ask, Choice, Splitter};
use crate::{Settings, lock};

/// How often a held request checks that its client is still there, and reads the wall clock.
const HOLD_CHECK: Duration = Duration::from_secs(1);
/// Remote backends that have no weight are asked for so long after a client last wanted one.
const LOOKING: Duration = Duration::from_secs(3);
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
    trust: Arc<Trust>,
    /// A trusted proxy has sent no PROXY header, and the log has said so.
    lacked_header: bool,
    /// A port that is between routes keeps it. That of an entrance is never read.
    meter: Arc<ServiceMeter>,
    all: Rota,
    /// Takes the place of `all` during a trial.
    splitter: Option<Box<Splitter>>,
    /// When the remote backends were last gone through, to look at those with no weight.
    looked_at: Option<Instant>,
    /// Only the traffic port has it.
    mesh: Option<Arc<Mesh>>,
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
    pub fn set_route(
        self: &Arc<Self>,
        route: Option<&Route>,
        comparison: Option<Arc<Comparison>>,
        mesh: Option<&Mesh>,
        mut gauge: impl FnMut(&InstanceId) -> Arc<Gauge>,
    ) {
        let backends = route.map_or(&[][..], |route| &route.backends);
        let protocol = route.and_then(|route| route.protocol);
        let hold_until = route.and_then(|route| route.hold_until);
        let terms = route.and_then(|route| Some((route.trial.as_ref()?, route.is_preview)));
        let mut state = lock(&self.state);
        // A port that is between routes keeps its trust for the connections that it holds.
        if let Some(route) = route.filter(|route| route.trust != *state.trust) {
            (state.trust, state.lacked_header) = (Arc::new(route.trust.clone()), false);
        }
        let remotes = route.zip(mesh).map(|(route, mesh)| {
            RemoteEndpoint::all(&route.remotes, &state.all.remotes, mesh, self, &state.meter)
        });
        let remotes = remotes.unwrap_or_default();
        if (state.protocol, state.hold_until) == (protocol, hold_until)
            && state.splitter.as_ref().map(|splitter| splitter.terms()) == terms
            && state.all.endpoints.iter().map(|endpoint| &endpoint.backend).eq(backends)
            && state.all.remotes.iter().map(Arc::as_ptr).eq(remotes.iter().map(Arc::as_ptr))
        {
            return;
        }
        let before = std::mem::take(&mut state.all.endpoints);
        let mut leaving: HashMap<_, _> = before.iter().map(|old| (&old.backend.instance, old)).collect();
        for backend in backends {
            let stays = leaving.get(&backend.instance).is_some_and(|old| old.backend == *backend);
            let kept = if stays { leaving.remove(&backend.instance).cloned() } else { None };
            let endpoint = kept.unwrap_or_else(|| {
                let (in_flight, meter) = (gauge(&backend.instance), state.meter.of(backend.revision));
                Endpoint::new(backend.clone(), in_flight, meter, self.settings.clone())
            });
            state.all.endpoints.push(endpoint);
        }
        leaving.values().for_each(|endpoint| endpoint.pool.close());
        (state.protocol, state.hold_until, state.all.remotes) = (protocol, hold_until, remotes);
        let on_trial = route.zip(comparison);
        state.splitter = on_trial
            .and_then(|(route, comparison)| Splitter::new(route, comparison, &state.all))
            .map(Box::new);
        drop(state);
        self.wake();
    }

    /// Call it before `set_route`, whose new backends take their meters from it.
    pub fn set_meter(&self, meter: Arc<ServiceMeter>) {
        lock(&self.state).meter = meter;
    }

    pub fn meter(&self) -> Arc<ServiceMeter> {
        lock(&self.state).meter.clone()
    }

    pub fn set_mesh(&self, mesh: Option<Arc<Mesh>>) {
        lock(&self.state).mesh = mesh;
    }

    pub fn mesh(&self) -> Option<Arc<Mesh>> {
        lock(&self.state).mesh.clone()
    }

    /// Whether a remote backend has been wanted lately. A held request wants one at each of its checks.
    pub fn has_clients(&self) -> bool {
        lock(&self.state).looked_at.is_some_and(|at| at.elapsed() < LOOKING)
    }

    /// How many of this node's backends may be tried now.
    pub fn reachable(&self) -> usize {
        let (state, now) = (lock(&self.state), Instant::now());
        state.all.endpoints.iter().filter(|endpoint| endpoint.retry_at().is_none_or(|at| at <= now)).count()
    }

    pub fn protocol(&self) -> Option<AppProtocol> {
        lock(&self.state).protocol
    }

    pub fn trust(&self) -> Arc<Trust> {
        lock(&self.state).trust.clone()
    }

    /// Returns whether this is news.
    pub fn note_lack_of_header(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).lacked_header, true)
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
    pub fn saw_http(&self) {
        lock(&self.state).habit = Habit::Http;
        self.wake();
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
    pub fn try_admit(&self, ask: Ask, now: Instant) -> Option<Admission> {
        let state = &mut *lock(&self.state);
        let choice = match &mut state.splitter {
            Some(splitter) => splitter.choose(ask, now),
            None => state.all.next(now).map(|target| Choice { target, side: Side::Baseline, sample: None }),
        };
        let is_due = |at: Instant| choice.is_none() || now >= at + RETRY.after(1);
        if !state.all.remotes.is_empty() && state.looked_at.is_none_or(is_due) {
            state.looked_at = Some(now);
            state.all.remotes.iter().for_each(RemoteEndpoint::look_again);
        }
        let Some(Choice { target, side, sample }) = choice else {
            return state.last_resort(ask).map(Admission::There);
        };
        let (protocol, sample) = (state.protocol, sample.map(Box::new));
        Some(match target {
            Target::Here(endpoint) => {
                let mut lease = Lease::new(endpoint, protocol, now);
                (lease.side, lease.sample) = (side, sample);
                Admission::Here(lease)
            }
            Target::There(endpoint) => {
                let (revision, meter) = (endpoint.remote.revision, endpoint.meter.clone());
                Admission::There(Passage { endpoint, revision, meter, protocol, side, sample })
            }
        })
    }

    /// Waits for a backend if need be. `again` says that an earlier attempt failed.
    pub async fn admit(
        &self,
        applicant: &impl Applicant,
        ask: Ask<'_>,
        again: bool,
    ) -> Result<Admission, Outcome> {
        let now = if again { Instant::now() } else { applicant.arrived() };
        let admitted = if again && self.time_left(applicant.arrived()).is_zero() {
            Err(Outcome::NoBackend)
        } else if let Some(admission) = self.try_admit(ask, now) {
            Ok(admission)
        } else {
            Box::pin(self.hold(applicant, ask)).await
        };
        match admitted {
            Ok(_) if again => self.meter().retried.count(),
            Err(Outcome::NoBackend) => self.meter().refused_for_no_instance.count(),
            Err(Outcome::HoldFull) => self.meter().refused_for_full_hold.count(),
            _ => {}
        }
        admitted.inspect_err(|&outcome| record(None, outcome, applicant.arrived()))
    }

    async fn hold(&self, applicant: &impl Applicant, ask: Ask<'_>) -> Result<Admission, Outcome> {
        let _place = Place::take(self, applicant.bytes()).ok_or(Outcome::HoldFull)?;
        let _held = self.meter().held.enter();
        loop {
            let changed = self.changed();
            if applicant.has_left() {
                return Err(Outcome::ClientLeft);
            }
            let now = Instant::now();
            if let Some(admission) = self.try_admit(ask, now) {
                return Ok(admission);
            }
            let left = self.time_left(applicant.arrived());
            if left.is_zero() {
                return Err(Outcome::NoBackend);
            }
            let pause = left.min(HOLD_CHECK).min(self.next_retry(now).unwrap_or(Duration::MAX));
            let _ = timeout(pause, changed).await;
        }
    }

    /// How long until a backend that refused a connection may be tried again, of those that could not
    /// be at `tried`. One that could and was passed over is on the wrong side for a preview.
    pub fn next_retry(&self, tried: Instant) -> Option<Duration> {
        let state = lock(&self.state);
        let retries = state.all.endpoints.iter().filter_map(|endpoint| endpoint.retry_at());
        // A look at a remote backend wakes the port, but goes on only while somebody asks.
        let look = (!state.all.remotes.is_empty()).then_some(tried + HOLD_CHECK);
        let earliest = retries.filter(|at| *at > tried).chain(look).min();
        earliest.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn time_left(&self, arrived: Instant) -> Duration {
        let planned = lock(&self.state).hold_until.map(|until| until.since(Timestamp::now()).into());
        self.settings.hold.saturating_sub(arrived.elapsed()).max(planned.unwrap_or_default())
    }
}

impl State {
    /// Another revision on a node where ours is gone. Our routes are then behind, and new ones may be long in coming.
    fn last_resort(&self, ask: Ask) -> Option<Passage> {
        let offers = self.all.remotes.iter().filter_map(|endpoint| Some((endpoint, endpoint.instead()?)));
        let (endpoint, revision) = fastrand::choice(Vec::from_iter(offers))?;
        let (side, sample) = match &self.splitter {
            Some(splitter) => splitter.last_resort(ask, &Remote { revision, ..endpoint.remote.clone() })?,
            None => (Side::Baseline, None),
        };
        Some(Passage {
            endpoint: endpoint.clone(),
            revision,
            meter: self.meter.of(revision),
            protocol: self.protocol,
            side,
            sample: sample.map(Box::new),
        })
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
