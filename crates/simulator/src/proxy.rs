//! The proxy as far as a trial needs it: coarse traffic through the real judge, and the agent's reports of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use judge::{Outcome, Side, Watch};
use model::canary::Share;
use model::routes::Route;
use model::trial::{Sides, Split, Trial, TrialId, TrialReport};
use model::{InstanceId, Millis, ServiceName, Timestamp};

use crate::Process;

/// Requests come in bursts, so far apart.
const TICK: Millis = Millis(100);
/// Of a longer stretch in which nothing happens, only so many bursts are sent.
const TICKS_AT_ONCE: u64 = 100;
const REPORT_EVERY: Millis = Millis(500);
const LATENCY_US: u64 = 200;

pub(crate) struct Proxy {
    /// Requests per burst. They are sent only while there is a trial.
    pub load: BTreeMap<ServiceName, u32>,
    /// It tells the agent nothing until then.
    pub silent_until: Timestamp,
    /// What each side has been sent since the service's trial last changed: baseline, then canary.
    pub sent: BTreeMap<ServiceName, [u32; 2]>,
    trials: BTreeMap<ServiceName, (Arc<Trial>, Watch)>,
    /// The agent has heard so, and tells each later proxy.
    withdrawn: BTreeSet<TrialId>,
    life: u32,
    rng: Rng,
    served_until: Timestamp,
    /// When the agent next asks, if there is news.
    pub report_at: Option<Timestamp>,
}

fn micros(time: Timestamp) -> u64 {
    time.0 * 1000
}

fn route<'a>(routes: &'a [Route], trial: &Trial) -> Option<&'a Route> {
    routes
        .iter()
        .find(|route| !route.is_preview && route.trial.as_ref().is_some_and(|its| its.id == trial.id))
}

impl Default for Proxy {
    fn default() -> Self {
        Self {
            load: BTreeMap::new(),
            silent_until: Timestamp::default(),
            sent: BTreeMap::new(),
            trials: BTreeMap::new(),
            withdrawn: BTreeSet::new(),
            life: 1,
            rng: Rng::with_seed(1),
            served_until: Timestamp::default(),
            report_at: None,
        }
    }
}

impl Proxy {
    pub fn trial(&self, service: &ServiceName) -> Option<&Arc<Trial>> {
        self.trials.get(service).map(|(trial, _)| trial)
    }

    pub fn has_withdrawn(&self, id: &TrialId) -> bool {
        self.trials.get(&id.service).is_some_and(|(trial, watch)| trial.id == *id && watch.is_withdrawn())
    }

    pub fn follow<'a>(&mut self, trials: impl Iterator<Item = &'a Arc<Trial>>, now: Timestamp) {
        let mut before = std::mem::take(&mut self.trials);
        for trial in trials {
            let name = trial.id.service.clone();
            let known = before.remove(&name).filter(|(known, _)| known.id == trial.id);
            if known.as_ref().is_none_or(|(known, _)| known != trial) {
                self.sent.remove(&name);
                self.report_at = Some(now);
            }
            let watch = known.map_or_else(|| Watch::new(trial.judge, micros(now)), |(_, watch)| watch);
            self.trials.insert(name, (trial.clone(), watch));
        }
    }

    /// What it has not yet told is lost.
    pub fn restart(&mut self, now: Timestamp) {
        self.life += 1;
        self.trials.values_mut().for_each(|(trial, watch)| *watch = Watch::new(trial.judge, micros(now)));
    }

    fn share(&self, trial: &Trial, ready: Sides) -> f64 {
        let is_withdrawn = self.withdrawn.contains(&trial.id) || self.has_withdrawn(&trial.id);
        if is_withdrawn { Split::Withdrawn } else { trial.split }.fraction(trial.capacity, ready)
    }

    /// Sends the bursts since the last call. The routes have not changed meanwhile.
    pub fn serve(&mut self, routes: &[Route], processes: &[Process], now: Timestamp) {
        let first = std::mem::replace(&mut self.served_until, now).0 / TICK.0 + 1;
        let ticks = (first..=now.0 / TICK.0).take(TICKS_AT_ONCE as usize);
        if self.trials.is_empty() || ticks.clone().next().is_none() {
            return;
        }
        for (name, load) in self.load.clone() {
            let Some(trial) = self.trial(&name).cloned() else { continue };
            let Some(route) = route(routes, &trial) else { continue };
            let process = |id: &InstanceId| processes.iter().rfind(|process| process.id == *id);
            let backends: Vec<_> = route
                .backends
                .iter()
                .filter_map(|to| Some((trial.is_canary(to), process(&to.instance)?)))
                .collect();
            for at in ticks.clone().map(|tick| Timestamp(tick * TICK.0)) {
                let side = |wanted: bool| -> Vec<&Process> {
                    let each =
                        backends.iter().filter(|(is_canary, to)| *is_canary == wanted && to.is_alive(at));
                    each.map(|(_, process)| *process).collect()
                };
                self.burst(&trial, &[side(false), side(true)], load, at);
            }
        }
    }

    fn burst(&mut self, trial: &Trial, sides: &[Vec<&Process>; 2], load: u32, at: Timestamp) {
        let name = &trial.id.service;
        let share = self.share(trial, Sides { baseline: sides[0].len(), canary: sides[1].len() });
        let Some((_, watch)) =
            self.trials.get_mut(name).filter(|_| sides.iter().any(|side| !side.is_empty()))
        else {
            return;
        };
        let sent = self.sent.entry(name.clone()).or_default();
        for request in 0..u64::from(load) {
            let began = micros(at) + request * 2 * LATENCY_US;
            let ticket = watch.admit(began, share, self.rng.f64());
            let side = usize::from(ticket.side() == Side::Canary);
            let process = sides[side][self.rng.usize(..sides[side].len())];
            let is_bad = self.rng.u8(..100) < process.behaviour.percent_errors;
            watch.finish(ticket, began + LATENCY_US, if is_bad { Outcome::Bad } else { Outcome::Good });
            sent[side] += 1;
        }
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.report_at.filter(|_| !self.trials.is_empty()).map(|at| at.max(self.silent_until))
    }

    /// `is_asked` is a `Sync`, or a new start of the link.
    pub fn reports(&mut self, routes: &[Route], is_asked: bool, now: Timestamp) -> Vec<TrialReport> {
        if is_asked {
            self.report_at = Some(now);
        }
        if self.wake_at().is_none_or(|at| now < at) {
            return Vec::new();
        }
        let is_loaded = self.trials.keys().any(|name| self.load.contains_key(name));
        self.report_at = is_loaded.then_some(now + REPORT_EVERY);
        let mut reports = Vec::new();
        for trial in self.trials.values().map(|(trial, _)| trial.clone()).collect::<Vec<_>>() {
            let ready = route(routes, &trial).map(|route| trial.sides(&route.backends)).unwrap_or_default();
            let share = Share::of(self.share(&trial, ready));
            let Some((_, watch)) = self.trials.get_mut(&trial.id.service) else { continue };
            let evidence = [(format!("life-{}", self.life), watch.evidence(micros(now)))].into();
            if watch.is_withdrawn() {
                self.withdrawn.insert(trial.id.clone());
            }
            reports.push(TrialReport {
                id: trial.id.clone(),
                edition: trial.edition,
                at: now,
                share,
                evidence,
            });
        }
        reports
    }
}
