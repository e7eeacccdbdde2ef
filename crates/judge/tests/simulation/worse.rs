//! Worse canaries, which must be found soon and at little cost.

use crate::world::{MS, OBSERVATION, Revision, SECOND, Scene, Spells, World};
use crate::{percent, seeds};

const GOOD: Revision = failing(0.0);
const DEAD: Revision = failing(1.0);
const HANGING: Revision = Revision { errors: 0.0, tail: (1.0, 3_600 * SECOND) };

const fn failing(errors: f64) -> Revision {
    Revision { errors, tail: (0.0, 0) }
}

const fn lagging(tail: f64) -> Revision {
    Revision { errors: 0.0, tail: (tail, 200 * MS) }
}

/// Of the runs in which the canary was found worse, each sorted.
#[derive(Default)]
struct Found {
    percent: f64,
    times: Vec<u64>,
    requests: Vec<u64>,
    failures: Vec<u64>,
}

impl Found {
    fn of(scene: &Scene, runs: u64, play: impl Fn(&mut World)) -> Self {
        let mut found = Self::default();
        for seed in seeds(runs) {
            let mut world = World::new(scene.clone(), seed);
            play(&mut world);
            if world.is_worse() {
                found.times.push(world.now);
                found.requests.push(world.canary_requests);
                found.failures.push(world.canary_failures);
            }
        }
        found.percent = percent(found.times.len(), seeds(runs).count());
        for list in [&mut found.times, &mut found.requests, &mut found.failures] {
            list.sort_unstable();
        }
        found
    }
}

fn observe(world: &mut World) {
    world.observe(OBSERVATION);
}

fn median(sorted: &[u64]) -> u64 {
    sorted.get(sorted.len() / 2).copied().unwrap_or(u64::MAX)
}

fn most(sorted: &[u64]) -> u64 {
    sorted.last().copied().unwrap_or(u64::MAX)
}

fn seconds(time: u64) -> String {
    format!("{:.1} s", time as f64 / SECOND as f64)
}

#[test]
fn a_canary_that_fails_every_request_costs_at_most_twenty() {
    println!("\n| Requests/s | Share | Most failed requests | Longest time |\n|---|---|---|---|");
    let mut met = true;
    for (rate, share) in
        [200.0, 5_000.0].into_iter().flat_map(|rate| [0.1, 0.25, 0.5].map(|share| (rate, share)))
    {
        let found = Found::of(&Scene { share, canary: DEAD, ..Scene::calm(rate) }, 100, observe);
        let (failures, time) = (most(&found.failures), most(&found.times));
        println!("| {rate} | {}% | {failures} | {} |", share * 100.0, seconds(time));
        met &= found.percent == 100.0 && failures <= 20 && time <= 4 * SECOND;
    }
    assert!(met);
}

#[test]
fn a_canary_that_hangs_is_sent_few_requests() {
    let found = Found::of(&Scene { canary: HANGING, ..Scene::calm(5_000.0) }, 20, observe);
    assert!(found.percent == 100.0 && most(&found.requests) < 400, "{:?}", found.requests);
}

#[test]
fn a_burst_on_the_baseline_does_not_hide_a_dead_canary() {
    for (rate, share) in [(200.0, 0.1), (200.0, 0.5), (5_000.0, 0.1), (5_000.0, 0.25), (5_000.0, 0.5)] {
        let found = Found::of(&Scene { share, baseline: DEAD, ..Scene::calm(rate) }, 50, |world| {
            world.run(300 * MS);
            (world.scene.baseline, world.scene.canary) = (GOOD, DEAD);
            world.observe(OBSERVATION - 300 * MS);
        });
        let (failures, time) = (most(&found.failures), most(&found.times));
        assert!(
            found.percent == 100.0 && failures <= 30 && time <= 6 * SECOND,
            "{rate}, {share}: {failures}, {time}"
        );
    }
}

#[test]
fn a_canary_that_dies_after_ten_noisy_minutes_is_found() {
    let noisy = failing(0.01);
    let found =
        Found::of(&Scene { baseline: noisy, canary: failing(0.005), ..Scene::calm(200.0) }, 10, |world| {
            world.run(600 * SECOND);
            world.scene.canary = DEAD;
            world.run(10 * SECOND);
        });
    assert!(found.percent == 100.0 && found.times[0] > 600 * SECOND, "{:?}", found.times);
}

#[test]
fn lesser_faults_are_found_within_the_observation_or_its_extension() {
    println!("\n| Canary | Share | 20 requests/s | 200 | 5,000 |\n|---|---|---|---|---|");
    let short = Some(Spells { every: 5 * SECOND, length: 50 * MS..50 * MS });
    let long = Some(Spells { every: 2 * SECOND, length: 20 * MS..SECOND });
    // Last comes the least that must be found at each rate, in percent.
    let faults = [
        ("Fails 20%", GOOD, failing(0.2), None, [80.0, 100.0, 100.0]),
        ("Fails 5%, against none", GOOD, failing(0.05), None, [25.0, 95.0, 100.0]),
        ("10% lag", GOOD, lagging(0.1), None, [10.0, 97.0, 100.0]),
        ("10% lag, against 1%", lagging(0.01), lagging(0.1), None, [0.0, 70.0, 100.0]),
        ("10% lag, amid pauses", GOOD, lagging(0.1), short, [5.0, 90.0, 100.0]),
        ("30% lag", GOOD, lagging(0.3), None, [50.0, 100.0, 100.0]),
        ("30% lag, amid long pauses", GOOD, lagging(0.3), long, [5.0, 75.0, 70.0]),
        ("Never answers", GOOD, HANGING, None, [95.0, 100.0, 100.0]),
    ];
    let mut met = true;
    for (name, baseline, canary, pauses, least) in faults {
        for share in [0.1, 0.25, 0.5] {
            print!("| {name} | {}% |", share * 100.0);
            for ((rate, runs), least) in [(20.0, 200), (200.0, 200), (5_000.0, 20)].into_iter().zip(least) {
                let mut scene = Scene { share, baseline, canary, ..Scene::calm(rate) };
                scene.weather.pauses = pauses.clone();
                let found = Found::of(&scene, runs, observe);
                match found.times.len() {
                    0 => print!(" none |"),
                    _ => print!(" {:.0}% in {} |", found.percent, seconds(median(&found.times))),
                }
                met &= found.percent >= least;
            }
            println!();
        }
    }
    assert!(met);
}

#[test]
fn a_verdict_takes_at_most_a_quarter_more_requests_than_the_plain_test() {
    println!("\n| Baseline, canary | Plain test | 20 requests/s | 200 | 5,000 |\n|---|---|---|---|---|");
    let mut met = true;
    for (baseline, canary, plain) in
        [(0.01, 0.02, 1_500), (0.01, 0.05, 150), (0.001, 0.05, 80), (0.001, 1.0, 4)]
    {
        print!("| {}%, {}% | {plain} |", baseline * 100.0, canary * 100.0);
        for rate in [20.0, 200.0, 5_000.0] {
            let (baseline, canary) = (failing(baseline), failing(canary));
            let scene = Scene { share: 0.1, baseline, canary, ..Scene::calm(rate) };
            let found = Found::of(&scene, 500, |world| world.run((100_000.0 / rate) as u64 * SECOND));
            print!(" {} |", median(&found.requests));
            met &= found.percent >= 99.5 && median(&found.requests) * 4 <= plain * 5;
        }
        println!();
    }

    assert!(met);
}
