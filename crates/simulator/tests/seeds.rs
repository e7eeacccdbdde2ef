//! `ROLLWRIGHT_SEED=N` replays one seed with its trace. `ROLLWRIGHT_SEEDS=N` runs N, from `ROLLWRIGHT_FIRST_SEED`.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use model::event::EventKind::{
    self, CanaryFailed, CanaryHeld, CanaryPassed, CanaryPromoted, CanaryUnproven, SlotFailed, SlotMoved,
};
use model::rollout::RolloutState::{self, Failed, Paused, RolledBack, Succeeded, Superseded};
use rollwright_simulator::cluster;
use rollwright_simulator::seeded::{self, Seen};

type Run = fn(u64, bool) -> Seen;

const SEEDS: u64 = 3_000;
const CLUSTER_SEEDS: u64 = 400;
/// Enough to see whether failures have one cause or several. A run of a stated length goes on regardless.
const FAILURES: usize = 20;
const PROGRESS_EVERY: u64 = 10_000;
const OUTCOMES: [RolloutState; 5] = [Succeeded, RolledBack, Failed, Paused, Superseded];

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

#[derive(Default)]
struct Tally {
    runs: u64,
    /// Rollouts for each of [`OUTCOMES`], and seeds for each event that is looked for.
    covered: BTreeMap<String, u64>,
    /// The first line of each seed's panic.
    failures: BTreeMap<u64, String>,
}

impl Tally {
    fn cover(&mut self, seen: &Seen, events: &[EventKind]) {
        for state in OUTCOMES {
            let rollouts = seen.outcomes.iter().filter(|&&outcome| outcome == state).count();
            *self.covered.entry(format!("rollouts that were {state}")).or_default() += rollouts as u64;
        }
        for kind in events {
            *self.covered.entry(format!("seeds with {kind:?}")).or_default() +=
                u64::from(seen.events.contains(kind));
        }
    }
}

fn first_line(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.and_then(|text| text.lines().next()).unwrap_or_default().to_owned()
}

fn run_all(run: Run, test: &str, usual_count: u64, events: &[EventKind]) {
    if let Some(seed) = setting("ROLLWRIGHT_SEED") {
        run(seed, true);
        return;
    }
    let (first, asked) = (setting("ROLLWRIGHT_FIRST_SEED").unwrap_or(0), setting("ROLLWRIGHT_SEEDS"));
    let count = asked.unwrap_or(usual_count);
    let (taken, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    let work = || {
        let indexes = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
        for seed in indexes.take_while(|&index| index < count).map(|index| first.wrapping_add(index)) {
            let result = catch_unwind(|| run(seed, false));
            let mut tally = tally.lock().expect("no seed runs under the lock");
            match result {
                Ok(seen) => tally.cover(&seen, events),
                Err(panic) => {
                    // At once too, so that a run which is cut short has told what it found.
                    println!("{test}: seed {seed} failed");
                    tally.failures.insert(seed, first_line(&*panic));
                }
            }
            tally.runs += 1;
            if tally.runs.is_multiple_of(PROGRESS_EVERY) {
                println!("{test}: {} of {count} run, {} failed", tally.runs, tally.failures.len());
            }
            if asked.is_none() && tally.failures.len() >= FAILURES {
                break;
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let Tally { runs, covered, failures } = tally.into_inner().expect("no seed runs under the lock");
    failures.iter().for_each(|(seed, why)| println!("seed {seed}: {why}"));
    assert!(
        failures.is_empty(),
        "{} of {runs} seeds failed; replay one with\n\
         ROLLWRIGHT_SEED=N cargo test -p rollwright-simulator --test seeds -- --nocapture {test}",
        failures.len()
    );
    // Seeds that stopped reaching an outcome or one of these events would pass while testing little.
    for (what, seen) in covered {
        println!("{test}: {seen} {what}");
        assert!(seen >= count / 100, "there were only {seen} {what}");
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

// The seeds below have failed, and come after those that every run takes.

/// Each run panics if it breaks a rule.
fn replay_with(run: Run, seeds: &[u64]) {
    for &seed in seeds {
        assert!(!run(seed, false).outcomes.is_empty(), "seed {seed} had no rollout");
    }
}

fn replay(cluster_seeds: &[u64]) {
    replay_with(cluster::seeded::run, cluster_seeds);
}

#[test]
fn pre_start_runs_once_though_a_superseded_rollout_still_owes_it() {
    replay_with(seeded::run, &[28011, 31806, 129162]);
}

#[test]
fn a_service_waits_again_for_a_dependency_that_resume_tries_again() {
    replay_with(seeded::run, &[42914, 44175, 46004]);
}

#[test]
fn a_rollback_undoes_an_upgrade_while_the_old_instance_backs_off() {
    replay_with(seeded::run, &[43224, 45762]);
}

#[test]
fn a_rollback_waits_for_an_upgrade_that_is_queued_behind_a_withdrawn_hook() {
    replay_with(seeded::run, &[63591]);
}

#[test]
fn resume_tries_a_release_as_a_canary_again_if_every_canary_had_failed() {
    replay_with(seeded::run, &[123305, 149505]);
}

#[test]
fn a_rollback_waits_for_an_upgrade_that_a_reboot_has_interrupted() {
    replay_with(seeded::run, &[217014]);
}

#[test]
fn a_restart_takes_no_slot_down_while_another_is_at_its_first_hooks() {
    replay_with(seeded::run, &[422523]);
}

#[test]
fn crash_loops_that_always_owe_update_status_let_a_rollout_end() {
    replay_with(seeded::run, &[547419]);
}

#[test]
fn a_revived_trial_takes_over_an_instance_that_has_traffic() {
    replay_with(seeded::run, &[869560]);
}

#[test]
fn resume_makes_up_a_restarts_first_batch_behind_slots_that_have_restarted() {
    replay_with(seeded::run, &[919301]);
}

#[test]
fn a_slot_on_the_target_joins_a_stop_first_step_while_another_is_down() {
    replay_with(seeded::run, &[950651]);
}

#[test]
fn a_removed_nodes_global_slot_stays_until_the_rollout_has_ended() {
    replay(&[3218]);
}

#[test]
fn a_drain_keeps_to_the_cap_that_a_rollout_is_bringing_in() {
    replay(&[3111]);
}

#[test]
fn a_rollback_lifts_that_cap_in_the_same_pass() {
    replay(&[2263]);
}

#[test]
fn a_slot_that_waits_for_the_room_of_its_own_old_instance_goes_stop_first() {
    replay(&[8585]);
}

#[test]
fn surplus_slots_that_share_a_node_give_its_room_together() {
    replay(&[9394, 11309]);
}

#[test]
fn a_surplus_slot_gives_its_room_to_one_that_is_wanted() {
    replay(&[4075, 6045, 7239]);
}

#[test]
fn a_surplus_slot_gives_its_room_to_a_canary() {
    replay(&[12538, 22289, 23697]);
}

#[test]
fn an_overlap_that_was_left_over_gives_its_room_to_a_canary() {
    replay(&[33726]);
}

#[test]
fn a_global_release_does_not_pass_while_all_its_nodes_are_down() {
    replay(&[12997, 15960, 23432, 94158]);
}

#[test]
fn a_slot_from_when_the_service_was_global_is_made_up_after_a_drain() {
    replay(&[13730, 38156, 57693]);
}

#[test]
fn a_drain_does_not_take_a_failure_from_a_moving_rollout() {
    replay(&[16195, 17412]);
}

#[test]
fn a_pin_that_waits_for_an_exit_never_starts_as_the_old_one() {
    replay(&[41805, 57297, 77977]);
}

#[test]
fn a_reboot_of_its_new_node_does_not_fail_a_move() {
    replay(&[32943, 36627]);
}

#[test]
fn start_within_a_stop_leaves_a_moving_slot_its_old_instance() {
    replay(&[72861, 72944]);
}

#[test]
fn pins_on_several_revisions_keep_to_their_own_placement() {
    replay(&[19340, 20005, 31158]);
}

#[test]
fn a_slot_that_is_placed_late_counts_those_that_were_added_meanwhile() {
    replay(&[11879]);
}
