//! Elects the one replica that writes. Replicas never compare their clocks: each times the Lease by its own.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::call::{Complaint, Failure, call_within};
use super::health::Metrics;

const NAME: &str = "rollwright";
const SHORTEST_HAND_OVER: Duration = Duration::from_secs(3);

/// Until when this replica may write.
#[derive(Clone)]
pub struct Term(watch::Receiver<Instant>);

impl Term {
    /// Asked before every write, as a process that was frozen may get there before it sees its timers.
    pub fn check(&self) -> Result<(), Failure> {
        match Instant::now() < *self.0.borrow() {
            true => Ok(()),
            false => Err(Failure::Other("this replica no longer leads".to_owned())),
        }
    }
}

pub struct Candidate {
    leases: Api<Lease>,
    namespace: String,
    identity: String,
    duration: Duration,
    /// The Lease as it was last seen, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
    until: watch::Sender<Instant>,
    complaint: Complaint,
}

impl Candidate {
    pub fn new(client: Client, namespace: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        Self {
            leases: Api::namespaced(client, namespace),
            namespace: namespace.to_owned(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            duration,
            seen: None,
            until: watch::Sender::new(Instant::now()),
            complaint: Complaint::default(),
        }
    }

    pub fn term(&self) -> Term {
        Term(self.until.subscribe())
    }

    /// Returns once this replica leads.
    pub async fn win(&mut self, metrics: &Metrics) {
        loop {
            let claimed = self.claim(self.duration / 2).await;
            metrics.is_standing_by.set(matches!(claimed, Ok(false) | Err(Failure::Conflict)));
            if matches!(claimed, Ok(true)) {
                return tracing::info!("leading as {}", self.identity);
            }
            sleep((self.duration / 5).min(Duration::from_secs(1))).await;
        }
    }

    /// Returns once this replica must stop writing.
    pub async fn hold(&mut self) {
        let mut pause = self.duration / 5;
        loop {
            let until = *self.until.borrow();
            sleep_until(until.min(Instant::now() + pause)).await;
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return tracing::warn!("no longer leading, as the Lease could not be renewed in time");
            }
            pause = match self.claim(left.min(self.duration / 3)).await {
                Ok(true) => self.duration / 5,
                Ok(false) => return tracing::warn!("no longer leading, as another replica has the Lease"),
                Err(_) => self.duration / 20,
            };
        }
    }

    /// Frees the Lease if it is ours, so that the next leader need not wait for its end.
    pub async fn hand_over(&mut self) {
        self.until.send_replace(Instant::now());
        let free = async {
            let Some(mut lease) = self.leases.get_opt(NAME).await? else { return Ok(()) };
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.leases.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        // The longer the Lease, the more it is worth waiting to spare the others its expiry.
        if let Err(failure) = call_within(SHORTEST_HAND_OVER.max(self.duration / 5), free).await {
            tracing::warn!("cannot hand the Lease over: {failure}");
        }
    }

    /// Takes or renews the Lease, unless it is another's.
    async fn claim(&mut self, limit: Duration) -> Result<bool, Failure> {
        let began = Instant::now();
        let claimed = call_within(limit, self.write()).await;
        match &claimed {
            Ok(is_ours) => {
                // The others wait a whole duration from a later time. The last third is for writes under
                // way to land, and for clocks that run at different rates.
                self.until.send_replace(if *is_ours { began + self.duration * 2 / 3 } else { began });
                self.complaint.withdraw();
            }
            Err(Failure::Conflict) => {}
            Err(failure) => {
                self.complaint.make(format!("cannot take the Lease {}/{NAME}: {failure}", self.namespace));
            }
        }
        claimed
    }

    async fn write(&mut self) -> Result<bool, kube::Error> {
        let found = self.leases.get_opt(NAME).await?;
        let old = found.as_ref().and_then(|lease| lease.spec.clone());
        // A Lease that was deleted is still its holder's, who has yet to learn of that.
        if let Some(old) = old.filter(|old| self.seen.as_ref().is_none_or(|(seen, _)| seen != old)) {
            self.seen = Some((old, Instant::now()));
        }
        let (mut spec, since) = self.seen.clone().unwrap_or((LeaseSpec::default(), Instant::now()));
        let now = MicroTime(jiff::Timestamp::now());
        let holder = spec.holder_identity.replace(self.identity.clone()).unwrap_or_default();
        if holder != self.identity {
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            if !holder.is_empty() && since.elapsed() < seconds.map_or(self.duration, Duration::from_secs) {
                return Ok(false);
            }
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        let (spec, params) = (Some(spec), PostParams::default());
        let written = match found {
            Some(lease) => self.leases.replace(NAME, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
                self.leases.create(&params, &Lease { metadata, spec }).await?
            }
        };
        self.seen = written.spec.map(|spec| (spec, Instant::now()));
        Ok(true)
    }
}
