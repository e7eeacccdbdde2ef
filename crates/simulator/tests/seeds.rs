//! `ROLLWRIGHT_SEED=N` replays one seed with its trace. `ROLLWRIGHT_SEEDS=N` runs the first N.

use std::panic::{catch_unwind, resume_unwind};
use std::thread;

use model::event::EventKind::{
    self, CanaryFailed, CanaryHeld, CanaryPassed, CanaryPromoted, CanaryUnproven, SlotFailed, SlotMoved,
};
use model::rollout::RolloutState::{Failed, Paused, RolledBack, Succeeded, Superseded};
use rollwright_simulator::cluster;
use rollwright_simulator::seeded::{self, Seen};

type Run = fn(u64, bool) -> Seen;

const SEEDS: u64 = 3_000;
const CLUSTER_SEEDS: u64 = 400;
/// Enough to see whether failures have one cause or several.
const FAILURES_PER_THREAD: usize = 10;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// Returns what was seen, and the seeds that failed.
fn run_share(run: Run, test: &str, seeds: impl Iterator<Item = u64>) -> (Vec<Seen>, Vec<u64>) {
    let (mut runs, mut failed) = (Vec::new(), Vec::new());
    for seed in seeds {
        match catch_unwind(|| run(seed, false)) {
            Ok(seen) => runs.push(seen),
            Err(_) => {
                eprintln!(
                    "replay: ROLLWRIGHT_SEED={seed} cargo test -p rollwright-simulator --test seeds -- --nocapture {test}"
                );
                failed.push(seed);
            }
        }
        if failed.len() == FAILURES_PER_THREAD {
            break;
        }
    }
    (runs, failed)
}

/// Seeds that stopped reaching an outcome or one of these events would pass while testing little.
fn run_all(run: Run, test: &'static str, usual_count: u64, events: &[EventKind]) {
    if let Some(seed) = setting("ROLLWRIGHT_SEED") {
        run(seed, true);
        return;
    }
    let count = setting("ROLLWRIGHT_SEEDS").unwrap_or(usual_count);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let shares: Vec<_> = (0..threads as u64)
        .map(|first| thread::spawn(move || run_share(run, test, (first..count).step_by(threads))))
        .collect();
    let (runs, failed): (Vec<_>, Vec<_>) =
        shares.into_iter().map(|share| share.join().unwrap_or_else(|panic| resume_unwind(panic))).unzip();
    assert_eq!(failed.concat(), [0; 0], "these seeds failed");

    let runs = || runs.iter().flatten();
    for state in [Succeeded, RolledBack, Failed, Paused, Superseded] {
        let seen = runs().flat_map(|run| &run.outcomes).filter(|&&outcome| outcome == state).count() as u64;
        println!("{state}: {seen}");
        assert!(seen >= count / 100, "only {seen} rollouts were {state}");
    }
    for kind in events {
        let seen = runs().filter(|run| run.events.contains(kind)).count() as u64;
        println!("{kind:?}: {seen}");
        assert!(seen >= count / 100, "only {seen} seeds had {kind:?}");
    }
}

#[test]
fn every_seed_keeps_the_rules_and_ends_once_faults_stop() {
    let events = [CanaryPassed, CanaryUnproven, CanaryHeld, CanaryPromoted, CanaryFailed];
    run_all(seeded::run, "every_seed", SEEDS, &events);
}

#[test]
fn every_cluster_keeps_the_rules_and_converges_once_faults_stop() {
    run_all(cluster::seeded::run, "every_cluster", CLUSTER_SEEDS, &[SlotMoved, SlotFailed]);
}

/// It comes after the seeds that every run takes.
#[test]
fn a_removed_nodes_global_slot_stays_until_the_rollout_has_ended() {
    assert!(!cluster::seeded::run(3218, false).outcomes.is_empty());
}
