//! A service under load behind one proxy, on a fake clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;
use rollwright_judge::{Evidence, Outcome, Settings, Side, Ticket, Verdict, Watch, verdict};

pub const MS: u64 = 1_000;
pub const SECOND: u64 = 1_000_000;
pub const OBSERVATION: u64 = 5 * SECOND;
const LONGEST_OBSERVATION: u64 = 60 * SECOND;
const REPORT_EVERY: u64 = 250 * MS;

/// How a revision behaves when nothing disturbs it.
#[derive(Clone, Copy, Default)]
pub struct Revision {
    pub errors: f64,
    /// The fraction of the requests that take longer, and by how much.
    pub tail: (f64, u64),
}

/// Something that comes at random, once in `every` on average.
#[derive(Clone)]
pub struct Spells {
    pub every: u64,
    pub length: Range<u64>,
}

#[derive(Clone, Default)]
pub struct Weather {
    /// Error rates swing between none and twice the usual, within this period.
    pub drift: Option<u64>,
    /// A new instance is slow, and less so as this time passes.
    pub cold_start: Option<u64>,
    /// Of each instance by itself.
    pub pauses: Option<Spells>,
    pub bursts: Option<Spells>,
    /// Of all instances together.
    pub outages: Option<Spells>,
    pub stalls: Option<Spells>,
}

#[derive(Clone)]
pub struct Scene {
    pub rate: f64,
    pub replicas: usize,
    pub share: f64,
    pub latency: u64,
    pub baseline: Revision,
    pub canary: Revision,
    pub weather: Weather,
}

pub struct World {
    pub scene: Scene,
    pub rng: Rng,
    pub now: u64,
    pub canary_requests: u64,
    pub requests: u64,
    /// The canary's failures, less those that were in flight when the first one came back.
    pub canary_failures: u64,
    first_failure: Option<u64>,
    watch: Watch,
    /// Of the proxies that have died.
    earlier: Evidence,
    old: Vec<Instance>,
    new: Vec<Instance>,
    outage: Range<u64>,
    stall: Range<u64>,
    next_request: u64,
    ends: BinaryHeap<Reverse<(u64, usize)>>,
    in_flight: Vec<Option<(Ticket, u64, Outcome)>>,
    free: Vec<usize>,
}

#[derive(Clone, Default)]
struct Instance {
    joined: Option<u64>,
    pause: Range<u64>,
    burst: Range<u64>,
}

impl Scene {
    /// The default canary of three replicas.
    pub fn calm(rate: f64) -> Self {
        let (baseline, canary, weather) = Default::default();
        Self { rate, replicas: 3, share: 0.25, latency: 2 * MS, baseline, canary, weather }
    }
}

impl World {
    pub fn new(scene: Scene, seed: u64) -> Self {
        Self {
            old: vec![Instance::default(); scene.replicas],
            new: vec![Instance { joined: Some(0), ..Instance::default() }],
            scene,
            rng: Rng::with_seed(seed),
            now: 0,
            canary_requests: 0,
            requests: 0,
            canary_failures: 0,
            first_failure: None,
            watch: Watch::new(Settings::default(), 0),
            earlier: Evidence::default(),
            outage: 0..0,
            stall: 0..0,
            next_request: 0,
            ends: BinaryHeap::new(),
            in_flight: Vec::new(),
            free: Vec::new(),
        }
    }

    pub fn verdict(&mut self) -> Verdict {
        let mut evidence = self.watch.evidence(self.now);
        evidence.merge(&self.earlier);
        verdict(&evidence, &Settings::default())
    }

    pub fn is_worse(&mut self) -> bool {
        matches!(self.verdict(), Verdict::Worse(_))
    }

    /// As the planner does it: for longer while the verdict is suspicious.
    pub fn observe(&mut self, time: u64) -> Verdict {
        let last = self.now + LONGEST_OBSERVATION;
        self.run(time);
        while self.now < last && matches!(self.verdict(), Verdict::Suspicious(_)) {
            self.run(REPORT_EVERY);
        }
        self.verdict()
    }

    /// Replaces the old instances one by one, and gives every instance the same share.
    pub fn roll(&mut self, pace: u64) {
        while self.old.len() > 1 && !self.is_worse() {
            self.old.pop();
            self.add_canary();
            self.scene.share = self.new.len() as f64 / (self.new.len() + self.old.len()) as f64;
            self.run(pace);
        }
    }

    pub fn add_canary(&mut self) {
        self.new.push(Instance { joined: Some(self.now), ..Instance::default() });
        self.watch.joined(self.now);
    }

    pub fn restart_proxy(&mut self) {
        self.earlier.merge(&self.watch.evidence(self.now));
        self.watch = Watch::new(Settings::default(), self.now);
        self.ends.clear();
        self.in_flight.clear();
        self.free.clear();
    }

    /// It ends early if the canary is withdrawn.
    pub fn run(&mut self, time: u64) {
        let until = self.now + time;
        while !self.watch.is_withdrawn() {
            let next_end = self.ends.peek().map_or(u64::MAX, |Reverse((at, _))| *at);
            self.now = next_end.min(self.next_request).min(until);
            if self.now == until {
                return;
            } else if self.now == next_end {
                self.finish();
            } else {
                self.send();
            }
        }
    }

    fn send(&mut self) {
        let Self { scene, rng, now, .. } = self;
        let (now, weather) = (*now, &scene.weather);
        self.next_request = now + exponential(rng, SECOND as f64 / scene.rate);
        let ticket = self.watch.admit(now, scene.share, rng.f64());
        let (revision, instances) = match ticket.side() {
            Side::Baseline => (scene.baseline, &mut self.old),
            Side::Canary => (scene.canary, &mut self.new),
        };
        let place = rng.usize(..instances.len());
        let instance = &mut instances[place];

        let mut latency = scene.latency / 2 + exponential(rng, scene.latency as f64 / 2.0);
        if rng.f64() < revision.tail.0 {
            latency += revision.tail.1;
        }
        if let (Some(joined), Some(time)) = (instance.joined, weather.cold_start) {
            latency += (joined + time).saturating_sub(now) / 5;
        }
        latency += left(&mut instance.pause, &weather.pauses, now, rng);
        latency += left(&mut self.stall, &weather.stalls, now, rng);
        let swing =
            weather.drift.map_or(1.0, |period| 4.0 * ((now % period) as f64 / period as f64 - 0.5).abs());
        let fails = left(&mut instance.burst, &weather.bursts, now, rng) > 0
            || left(&mut self.outage, &weather.outages, now, rng) > 0
            || rng.f64() < revision.errors * swing;

        self.requests += 1;
        self.canary_requests += u64::from(ticket.side() == Side::Canary);
        let place = self.free.pop().unwrap_or_else(|| {
            self.in_flight.push(None);
            self.in_flight.len() - 1
        });
        self.in_flight[place] = Some((ticket, now, if fails { Outcome::Bad } else { Outcome::Good }));
        self.ends.push(Reverse((now + latency, place)));
    }

    fn finish(&mut self) {
        let Reverse((_, place)) = self.ends.pop().expect("a request is due");
        let (mut ticket, began, outcome) = self.in_flight[place].take().expect("it is in flight");
        self.free.push(place);
        if (ticket.side(), outcome) == (Side::Canary, Outcome::Bad) {
            self.canary_failures += u64::from(self.first_failure.is_none_or(|first| began >= first));
            self.first_failure.get_or_insert(self.now);
        }
        self.watch.answered(&mut ticket, self.now);
        self.watch.finish(ticket, self.now, outcome);
    }
}

/// How long the present spell still lasts, if there is one.
fn left(spell: &mut Range<u64>, spells: &Option<Spells>, now: u64, rng: &mut Rng) -> u64 {
    let Some(Spells { every, length }) = spells else { return 0 };
    while spell.end <= now {
        let start = spell.end + exponential(rng, *every as f64);
        *spell = start..start + spread(rng, length.start as f64, length.end as f64) as u64;
    }
    if spell.contains(&now) { spell.end - now } else { 0 }
}

fn exponential(rng: &mut Rng, mean: f64) -> u64 {
    (-mean * (1.0 - rng.f64()).ln()).round() as u64
}

/// Each doubling between the two is as likely as any other.
pub fn spread(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}
