//! The file's steps, with their defaults filled in for a service of some size.

use model::Millis;
use model::canary::{Amount, Canary, Share, Step};

const DEFAULT_TRAFFIC: f64 = 0.25;

/// How the service is rolled.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// How many members it has. At least 1.
    pub members: u32,
    /// How many the one step has where the file states none.
    pub first_batch: u32,
    pub monitor: Millis,
    /// New members run beside the old ones, so traffic can differ from the count.
    pub overlaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal {
    pub members: u32,
    /// What the canary gets, given what its members can carry.
    pub traffic: Share,
    pub observe: Millis,
    pub hold: bool,
}

/// Never empty. No step has fewer members than the one before.
pub fn goals(canary: &Canary, shape: Shape) -> Vec<Goal> {
    let total = shape.members.max(1);
    let first_batch = [Step {
        slots: Some(Amount::Count(shape.first_batch)),
        traffic: Some(Share::of(DEFAULT_TRAFFIC.min(1.0 / (f64::from(total) + 1.0)))),
        ..Step::default()
    }];
    let steps = if canary.steps.is_empty() { &first_batch[..] } else { &canary.steps };
    let (mut members, mut traffic) = (1, Share::NONE);
    let goal = |step: &Step| {
        members = step.slots.map_or(members, |amount| count(amount, total)).clamp(members, total);
        let carried = Share::of(f64::from(members) / f64::from(total));
        traffic = match step.traffic {
            _ if !shape.overlaps => carried,
            Some(stated) => stated.min(carried),
            // With all of it there would be nothing to compare with.
            None if members == total => traffic.max(Share::of(0.5)),
            None => carried,
        };
        let observe = step.observe.unwrap_or(if step.hold { Millis::ZERO } else { shape.monitor });
        Goal { members, traffic, observe, hold: step.hold }
    };
    steps.iter().map(goal).collect()
}

fn count(amount: Amount, total: u32) -> u32 {
    match amount {
        Amount::Count(count) => count,
        // Without the margin, an error in the last digit would round 7% of 100 up to 8.
        Amount::Share(share) => (share.fraction() * f64::from(total) - 1e-7).ceil() as u32,
    }
}
