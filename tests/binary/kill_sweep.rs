//! `kill -9` of the daemon after each commit of a rollout in turn changes nothing about that rollout.
#![cfg(debug_assertions)]

use model::api::StackStatus;
use model::rollout::RolloutState;

use crate::harness::{Kills, Load, Sandbox, Service, Start};

const SLOTS: u32 = 3;
/// Even the shortest rollout takes more. A sweep that ends sooner has tested nothing.
const FEWEST_COMMITS: u32 = 8;
const MOST_COMMITS: u32 = 300;

/// What a rollout did, in terms that are the same for each round of a sweep.
#[derive(Debug, PartialEq)]
struct Effect {
    exit_code: i32,
    state: RolloutState,
    failures: Vec<String>,
    /// The slot of each start of the new version, in order.
    new_starts: Vec<u32>,
    /// The slot of each start of another version, sorted.
    old_starts: Vec<u32>,
    /// The instances that were there before and still are.
    survivors: Vec<String>,
}

struct Sweep {
    sandbox: Sandbox,
    order: &'static str,
    /// The slot in which each new version crashes.
    bad_slot: Option<u32>,
}

impl Sweep {
    fn services(order: &str, version: &str, bad_slot: Option<u32>) -> [Service; 2] {
        let web = Service::web(version).replicas(SLOTS).order(order).slow_to_restart();
        let web = bad_slot.into_iter().fold(web, |web, slot| web.app(&format!("EXIT@{slot}"), 7));
        [web, Service::worker("bystander", "v0")]
    }

    fn run(order: &'static str, bad_slot: Option<u32>, expected: &Effect) {
        let sweep = Self { sandbox: Sandbox::running(Self::services(order, "v0", None)), order, bad_slot };
        let (sandbox, load) = (&sweep.sandbox, Load::start(&sweep.sandbox));
        let first = sandbox.daemon();
        let mut daemon = first.pid;
        sandbox.started("bystander.1=v0");
        for commit in 1..=MOST_COMMITS {
            let kills = Kills::start(sandbox, [commit]);
            assert_eq!(sweep.roll_out(commit), *expected, "with a kill after commit {commit}");
            load.assert_no_failure();
            if kills.end() == 0 {
                assert!(commit > FEWEST_COMMITS, "the rollout took only {commit} commits");
                load.finish();
                return;
            }
            let revived = sandbox.daemon_that("the daemon was killed and is back", |now| now.pid != daemon);
            assert_eq!(revived.helper_pids, first.helper_pids);
            daemon = revived.pid;
        }
        panic!("the rollout takes more than {MOST_COMMITS} commits");
    }

    fn roll_out(&self, round: u32) -> Effect {
        let Self { sandbox, order, bad_slot } = self;
        let (version, before, started) = (format!("v{round}"), sandbox.alive(), sandbox.starts().len());
        sandbox.define(Self::services(order, &version, *bad_slot));
        let outcome = sandbox.run("up --format json");
        let rollout = outcome.json::<StackStatus>().rollout.unwrap();
        assert_eq!(rollout.id.0, u64::from(round) + 1, "one `up` makes one rollout");

        let serving = if bad_slot.is_some() { "v0" } else { &version };
        let web = (1..=SLOTS).map(|slot| format!("web.{slot}={serving}"));
        let after = sandbox.settles_on(&Vec::from_iter(["bystander.1=v0".into()].into_iter().chain(web)));
        sandbox.wait_for_true_status();

        let starts = sandbox.starts().split_off(started);
        assert!(*order != "stop-first" || starts.iter().all(|start| start.alone), "{starts:?}");
        let slots =
            |new: bool| starts.iter().filter(|s| (s.version == version) == new).map(|s| s.slot).collect();
        let (new_starts, mut old_starts): (_, Vec<_>) = (slots(true), slots(false));
        old_starts.sort();
        let without_time = |failure: String| failure.split(" after ").next().unwrap().to_owned();
        let name = |start: &Start| format!("{}.{}", start.service, start.slot);
        Effect {
            exit_code: outcome.status.code().unwrap(),
            state: rollout.state,
            failures: rollout.failures.iter().map(ToString::to_string).map(without_time).collect(),
            new_starts,
            old_starts,
            survivors: after.iter().filter(|start| before.contains(start)).map(name).collect(),
        }
    }
}

fn success() -> Effect {
    Effect {
        exit_code: 0,
        state: RolloutState::Succeeded,
        failures: Vec::new(),
        new_starts: vec![1, 2, 3],
        old_starts: Vec::new(),
        survivors: vec!["bystander.1".into()],
    }
}

fn rollback(old_starts: &[u32], survivors: &[&str]) -> Effect {
    Effect {
        exit_code: 3,
        state: RolloutState::RolledBack,
        failures: vec!["web.2 exited with code 7".into()],
        new_starts: vec![1, 2],
        old_starts: old_starts.into(),
        survivors: survivors.iter().map(ToString::to_string).collect(),
    }
}

#[test]
fn a_good_start_first_rollout_succeeds_wherever_the_daemon_is_killed() {
    Sweep::run("start-first", None, &success());
}

#[test]
fn a_good_stop_first_rollout_succeeds_wherever_the_daemon_is_killed() {
    Sweep::run("stop-first", None, &success());
}

#[test]
fn a_bad_start_first_rollout_is_rolled_back_wherever_the_daemon_is_killed() {
    Sweep::run("start-first", Some(2), &rollback(&[1], &["bystander.1", "web.2", "web.3"]));
}

#[test]
fn a_bad_stop_first_rollout_is_rolled_back_wherever_the_daemon_is_killed() {
    Sweep::run("stop-first", Some(2), &rollback(&[1, 2], &["bystander.1", "web.3"]));
}
