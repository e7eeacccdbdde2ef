//! `ROLLWRIGHT_SEED=N` replays one seed with its trace. `ROLLWRIGHT_SEEDS=N` runs the first N.

use std::panic::catch_unwind;
use std::thread;

use model::rollout::RolloutState::{self, Failed, Paused, RolledBack, Succeeded, Superseded};
use rollwright_simulator::seeded;

const SEEDS: u64 = 3_000;
/// Enough to see whether failures have one cause or several.
const FAILURES_PER_THREAD: usize = 10;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// Returns the outcomes that were seen, and the seeds that failed.
fn run_all(seeds: impl Iterator<Item = u64>) -> (Vec<RolloutState>, Vec<u64>) {
    let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
    for seed in seeds {
        match catch_unwind(|| seeded::run(seed, false)) {
            Ok(states) => outcomes.extend(states),
            Err(_) => {
                eprintln!(
                    "replay: ROLLWRIGHT_SEED={seed} cargo test -p rollwright-simulator --test seeds -- --nocapture"
                );
                failed.push(seed);
            }
        }
        if failed.len() == FAILURES_PER_THREAD {
            break;
        }
    }
    (outcomes, failed)
}

#[test]
fn every_seed_keeps_the_rules_and_ends_once_faults_stop() {
    if let Some(seed) = setting("ROLLWRIGHT_SEED") {
        seeded::run(seed, true);
        return;
    }
    let count = setting("ROLLWRIGHT_SEEDS").unwrap_or(SEEDS);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let shares: Vec<_> = (0..threads as u64)
        .map(|first| thread::spawn(move || run_all((first..count).step_by(threads))))
        .collect();
    let (outcomes, failed): (Vec<_>, Vec<_>) = shares.into_iter().map(|share| share.join().unwrap()).unzip();
    assert_eq!(failed.concat(), [0; 0], "these seeds failed");

    // Seeds that stopped reaching an outcome would pass while testing little.
    let outcomes = outcomes.concat();
    for state in [Succeeded, RolledBack, Failed, Paused, Superseded] {
        let seen = outcomes.iter().filter(|&&outcome| outcome == state).count() as u64;
        println!("{state}: {seen}");
        assert!(seen >= count / 100, "only {seen} rollouts were {state}");
    }
}
