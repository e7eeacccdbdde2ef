//! Seeded rollouts against the judge at its default settings. Each test prints a table of docs/reference/judge.md.

mod equal;
mod world;
mod worse;

/// `ROLLWRIGHT_JUDGE_RUNS=10` runs ten times as many.
fn seeds(runs: u64) -> std::ops::Range<u64> {
    let times =
        std::env::var("ROLLWRIGHT_JUDGE_RUNS").map_or(1, |times| times.parse().expect("a whole number"));
    0..runs * times
}

fn percent(part: usize, all: usize) -> f64 {
    100.0 * part as f64 / all as f64
}
