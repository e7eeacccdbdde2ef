//! Equal revisions, which must not be called worse.

use fastrand::Rng;
use rollwright_judge::Verdict;

use crate::world::{MS, OBSERVATION, SECOND, Scene, Spells, World, spread};
use crate::{percent, seeds};

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Drift,
    Weights,
    ColdStarts,
    Pauses,
    LongPauses,
    Bursts,
    Outages,
    Restarts,
}

const TROUBLES: [(Trouble, &str); 8] = [
    (Trouble::Drift, "Drifting error rates"),
    (Trouble::Weights, "Changing weights"),
    (Trouble::ColdStarts, "Cold starts"),
    (Trouble::Pauses, "Pauses"),
    (Trouble::LongPauses, "Long pauses"),
    (Trouble::Bursts, "Bursts of errors"),
    (Trouble::Outages, "Shared outages"),
    (Trouble::Restarts, "Proxy restarts"),
];

fn scene(rng: &mut Rng, troubles: &[Trouble]) -> Scene {
    let mut scene = Scene::calm(spread(rng, 20.0, 5_000.0));
    scene.replicas = rng.usize(1..=10);
    scene.share = (1.0 / (scene.replicas + 1) as f64).min(0.25);
    scene.latency = spread(rng, 0.5e3, 50e3) as u64;
    scene.baseline.errors = if rng.bool() { 0.0 } else { spread(rng, 0.0001, 0.02) };
    scene.baseline.tail = (if rng.bool() { 0.0 } else { 0.01 }, 200 * MS);
    let weather = &mut scene.weather;
    for trouble in troubles {
        match trouble {
            Trouble::Drift => {
                scene.baseline.errors = spread(rng, 0.001, 0.05);
                weather.drift = Some(rng.u64(SECOND..20 * SECOND));
            }
            Trouble::ColdStarts => weather.cold_start = Some(rng.u64(200 * MS..2 * SECOND)),
            Trouble::Pauses => weather.pauses = Some(Spells { every: 5 * SECOND, length: 50 * MS..50 * MS }),
            Trouble::LongPauses => {
                weather.pauses = Some(Spells { every: 2 * SECOND, length: 20 * MS..SECOND });
                weather.stalls = Some(Spells { every: 3 * SECOND, length: 20 * MS..500 * MS });
            }
            Trouble::Bursts => {
                weather.bursts = Some(Spells { every: 20 * SECOND, length: 10 * MS..500 * MS })
            }
            Trouble::Outages => {
                weather.outages = Some(Spells { every: 10 * SECOND, length: 50 * MS..5 * SECOND })
            }
            Trouble::Weights | Trouble::Restarts => {}
        }
    }
    scene.canary = scene.baseline;
    scene
}

#[derive(Default)]
struct Row {
    has_restarts: bool,
    runs: usize,
    alarms: usize,
    extended: usize,
    never_cleared: usize,
    /// The sum of the fractions of its share that the canary got while it was observed.
    share_kept: f64,
}

impl Row {
    fn roll_out(&mut self, rng: &mut Rng, troubles: &[Trouble], observation: u64) {
        let mut world = World::new(scene(rng, troubles), rng.u64(..));
        let mut left = observation;
        if troubles.contains(&Trouble::Restarts) {
            self.has_restarts = true;
            for _ in 0..2 {
                let life = rng.u64(..left);
                world.run(life);
                world.restart_proxy();
                left -= life;
            }
        }
        let verdict = world.observe(left);
        self.share_kept += world.canary_requests as f64 / world.requests as f64 / world.scene.share;
        self.extended += usize::from(world.now > observation);
        self.never_cleared += usize::from(matches!(verdict, Verdict::Suspicious(_)));
        if troubles.contains(&Trouble::Weights) {
            for _ in 0..25 {
                world.scene.share = spread(&mut world.rng, 0.05, 0.9);
                world.run(200 * MS);
            }
        }
        world.roll(spread(rng, 50e3, 2e6) as u64);
        self.runs += 1;
        self.alarms += usize::from(world.is_worse());
    }

    /// Returns whether it meets the targets.
    fn print(&self, name: &str) -> bool {
        let [alarms, extended, never_cleared] =
            [self.alarms, self.extended, self.never_cleared].map(|count| percent(count, self.runs));
        let kept = 100.0 * self.share_kept / self.runs as f64;
        println!(
            "| {name} | {} | {alarms:.2}% | {extended:.1}% | {never_cleared:.1}% | {kept:.0}% |",
            self.runs
        );
        // What a proxy suspected when it died cannot lapse.
        let most_never_cleared = if self.has_restarts { 5.0 } else { 1.0 };
        alarms <= 1.0 && extended <= 15.0 && never_cleared <= most_never_cleared && kept >= 80.0
    }
}

fn row(name: &str, runs: u64, observation: u64, troubles: impl Fn(&mut Rng) -> Vec<Trouble>) -> bool {
    let mut row = Row::default();
    let of_row = name.bytes().map(u64::from).sum::<u64>() << 32;
    for seed in seeds(runs) {
        let rng = &mut Rng::with_seed(of_row + seed);
        let troubles = troubles(rng);
        row.roll_out(rng, &troubles, observation);
    }
    row.print(name)
}

fn mixed(rng: &mut Rng) -> Vec<Trouble> {
    TROUBLES
        .into_iter()
        .map(|(trouble, _)| trouble)
        .filter(|trouble| *trouble != Trouble::Restarts && rng.bool())
        .collect()
}

const HEAD: &str = "\n| Disturbance | Rollouts | False alarms | Extended | Suspicious to the end | Share kept |\n|---|---|---|---|---|---|";

#[test]
fn no_kind_of_disturbance_raises_over_one_percent_of_false_alarms() {
    println!("{HEAD}");
    let met = TROUBLES.map(|(trouble, name)| row(name, 400, OBSERVATION, |_| vec![trouble]));
    assert!(met.iter().all(|met| *met));
}

#[test]
fn nor_does_a_mix_of_them() {
    println!("{HEAD}");
    let usual = row("Each with a chance of a half", 2_000, OBSERVATION, mixed);
    let long = row("The same, observed for 60 s", 200, 60 * SECOND, mixed);
    assert!(usual && long);
}
