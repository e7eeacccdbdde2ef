//! An equal version is not taken for a worse one, though the machine is short of time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use model::api::Verdict;
use serde_json::json;

use crate::harness::{Paced, Sandbox, Service};

/// Side by side, as a rollout mostly waits. They also keep each other busy.
const STACKS: usize = 5;
const ROLLOUTS_EACH: usize = 4;
const MOST_HOGS: usize = 8;

/// A spinning thread for each core, until it is dropped.
struct Hogs {
    stopped: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Hogs {
    fn start() -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let start = |_| {
            let stopped = stopped.clone();
            thread::spawn(move || {
                while !stopped.load(Relaxed) {
                    std::hint::spin_loop();
                }
            })
        };
        let count = thread::available_parallelism().unwrap().get().min(MOST_HOGS);
        Self { threads: (0..count).map(start).collect(), stopped }
    }
}

impl Drop for Hogs {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
        self.threads.drain(..).for_each(|hog| hog.join().unwrap());
    }
}

fn web(number: usize) -> Service {
    Service::web(&format!("v{number}")).replicas(3)
}

/// The default `monitor` outlasts the warm-up and the rounds that judging latency takes.
fn under_the_defaults(number: usize) -> Service {
    web(number).set("deploy.update_config", json!({}))
}

fn roll_out_equal_versions() {
    let sandbox = Sandbox::running([web(0)]);
    let load = Paced::start(&sandbox, 200);
    for number in 1..=ROLLOUTS_EACH {
        sandbox.up([under_the_defaults(number)]).exits(0).concludes("no harm seen");
        let trial = sandbox.trial().unwrap();
        assert!(trial.verdict == Verdict::NoHarmSeen && trial.canary.requests > 0, "{trial:?}");
    }
    load.finish().assert_no_failure();
}

/// Shows that latency is judged at all under these conditions.
fn roll_back_a_slow_version() {
    let sandbox = Sandbox::running([web(0)]);
    let _load = Paced::start(&sandbox, 200);
    let slow = under_the_defaults(1).app("SLOW_PERCENT", 50).app("SLOW_MS", 500);
    sandbox.up([slow]).exits(3).concludes("requests took over");
}

#[test]
fn twenty_rollouts_of_an_equal_version_on_a_busy_machine_all_succeed() {
    let _hogs = Hogs::start();
    thread::scope(|scope| {
        (0..STACKS).for_each(|_| _ = scope.spawn(roll_out_equal_versions));
        roll_back_a_slow_version();
    });
}
