//! A canary's `steps`.

use model::canary::{Amount, Share, Step};
use model::canary_rules::STEPS;
use model::limits::REPLICAS_PER_SERVICE;

use super::{at_most, fraction};
use crate::lower::read::Reader;

pub fn lower(reader: &mut Reader, replicas: Option<u32>) -> Vec<Step> {
    let mut steps = Vec::new();
    for node in at_most(reader, "steps", STEPS) {
        let reader = &mut Reader { node, diagnostics: reader.diagnostics };
        let step = Step {
            slots: slots(reader, &steps, replicas),
            traffic: traffic(reader, &steps),
            observe: reader.duration("observe"),
            hold: node.bool_at("hold") == Some(true),
        };
        steps.push(step);
    }
    steps
}

fn slots(reader: &mut Reader, earlier: &[Step], replicas: Option<u32>) -> Option<Amount> {
    let node = reader.node.get("slots")?;
    let text = node.text()?;
    let count = text.parse().ok().filter(|count| (1..=REPLICAS_PER_SERVICE).contains(count));
    let share = fraction(text).map(Share::of).filter(|share| *share > Share::NONE);
    let Some(amount) = count.map(Amount::Count).or(share.map(Amount::Share)) else {
        let hint =
            format!("write a count from 1 to {REPLICAS_PER_SERVICE}, or a share above `0%` and up to `100%`");
        return reader.refuse(node, format!("`slots` cannot be {}", node.quoted()), hint);
    };
    if earlier.iter().filter_map(|step| step.slots).any(|before| is_less(amount, before, replicas)) {
        let message = format!("{} is fewer slots than an earlier step has", node.quoted());
        return reader.refuse(
            node,
            message,
            "`slots` is the total by the end of the step, so it can only grow",
        );
    }
    Some(amount)
}

/// A count and a share can be compared only where the number of replicas is known.
fn is_less(amount: Amount, other: Amount, replicas: Option<u32>) -> bool {
    let of = |amount, replicas: u32| match amount {
        Amount::Count(count) => count.min(replicas),
        // Less than a share's resolution is taken off, or 7% of 100 would round up to 8.
        Amount::Share(share) => (share.fraction() * f64::from(replicas) - 1e-7).ceil() as u32,
    };
    match (amount, other) {
        (Amount::Count(count), Amount::Count(other)) => count < other,
        (Amount::Share(share), Amount::Share(other)) => share < other,
        _ => replicas.is_some_and(|replicas| of(amount, replicas) < of(other, replicas)),
    }
}

fn traffic(reader: &mut Reader, earlier: &[Step]) -> Option<Share> {
    let node = reader.node.get("traffic")?;
    let text = node.text()?;
    let Some(share) = fraction(text).or((text == "0").then_some(0.0)).map(Share::of) else {
        let hint = "write a share from `0%` to `100%`, with the sign";
        return reader.refuse(node, format!("`traffic` cannot be {}", node.quoted()), hint);
    };
    if earlier.iter().any(|step| step.traffic > Some(share)) {
        let message = format!("{} is less traffic than an earlier step has", node.quoted());
        return reader.refuse(node, message, "`traffic` is the canary's whole share, so it can only grow");
    }
    Some(share)
}
