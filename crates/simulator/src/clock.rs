//! The fake clock, which jumps from one thing that is due to the next.

use model::{Millis, Timestamp};

pub(crate) const EPOCH: Timestamp = Timestamp(1_700_000_000_000);

pub(crate) fn trace(now: Timestamp, what: std::fmt::Arguments) {
    let ms = now.since(EPOCH).0;
    println!("{:>5}.{:03}  {what}", ms / 1000, ms % 1000);
}

pub(crate) trait Clocked {
    /// Far more than any deadline that a scenario or a seed sets.
    const PATIENCE: Millis;

    fn time(&self) -> Timestamp;

    /// When something is next due.
    fn next_time(&self) -> Option<Timestamp>;

    /// Sets the clock, and does all that is due at that instant.
    fn turn_at(&mut self, now: Timestamp);

    /// What the planner waits for, to explain a run that is stuck.
    fn waits(&self) -> String;
}

pub(crate) fn run_for(world: &mut impl Clocked, length: Millis) {
    let end = world.time() + length;
    world.turn_at(world.time());
    while world.time() < end {
        world.turn_at(world.next_time().map_or(end, |next| next.min(end)));
    }
}

pub(crate) fn run_until<W: Clocked>(world: &mut W, what: &str, is_met: impl Fn(&W) -> bool) {
    let limit = world.time() + W::PATIENCE;
    world.turn_at(world.time());
    while !is_met(world) {
        let Some(next) = world.next_time().filter(|&next| next < limit) else {
            panic!("stuck: it never happens that {what}; the planner waits for {}", world.waits());
        };
        world.turn_at(next);
    }
}
