//! `x-rollwright.canary`.

mod checks;
mod preview;
mod steps;

use model::Millis;
use model::canary::{Canary, OnNoEvidence, Step};
use model::canary_rules::{FALSE_ALARMS, TOLERANCE};

use super::read::Reader;
use crate::Diagnostics;
use crate::tree::Node;

pub const PREVIEW_PORT: &str = "x-rollwright.canary.preview.port";

/// That of a service. `None` is `canary: false`.
pub fn of_service(reader: &mut Reader) -> Option<Canary> {
    let service = reader.node;
    let Some(node) = service.at("x-rollwright.canary") else { return Some(Canary::default()) };
    let reader = &mut Reader { node, diagnostics: reader.diagnostics };
    (node.bool() != Some(false))
        .then(|| Canary { preview: preview::lower(reader, service), ..lower(reader, replicas(service)) })
}

/// A canary with no service around it, which leaves nothing to preview and nowhere to run a command.
pub fn alone(node: &Node, diagnostics: &mut Diagnostics) -> Canary {
    for (path, key) in [("preview", "preview"), ("checks.*.command", "command")] {
        for found in node.select(path) {
            let message = format!("`{key}` works only in a service of a Compose file");
            diagnostics.error(found.key_span(), message, "remove it");
        }
    }
    lower(&mut Reader { node, diagnostics }, None)
}

/// The values in a service's canary that may be secret.
pub fn secrets(service: &Node) -> impl Iterator<Item = &Node> {
    let canary = service.at("x-rollwright.canary").into_iter();
    let paths = ["preview.header", "checks.*.prometheus.url", "checks.*.prometheus.headers.*"];
    canary.flat_map(move |canary| paths.into_iter().flat_map(|path| canary.select(path)))
}

/// `None` where the count cannot be read, which is reported elsewhere.
fn replicas(service: &Node) -> Option<u32> {
    match service.get("scale").or(service.at("deploy.replicas")) {
        Some(count) => count.int()?.try_into().ok(),
        None => Some(1),
    }
}

fn lower(reader: &mut Reader, replicas: Option<u32>) -> Canary {
    let steps = steps::lower(reader, replicas);
    let policies = [
        ("promote", OnNoEvidence::Promote),
        ("hold", OnNoEvidence::Hold),
        ("rollback", OnNoEvidence::Rollback),
    ];
    Canary {
        deadline: deadline(reader, &steps),
        on_no_evidence: reader.choice("on_no_evidence", &policies).unwrap_or_default(),
        judge: settings(reader),
        checks: checks::lower(reader),
        steps,
        ..Canary::default()
    }
}

fn deadline(reader: &mut Reader, steps: &[Step]) -> Option<Millis> {
    let deadline = reader.time_limit("deadline")?;
    let observed = Millis(steps.iter().filter_map(|step| step.observe).map(|time| time.0).sum());
    if deadline <= observed {
        let message = format!("this deadline can never be met, as the steps are observed for {observed}");
        return reader.refuse(reader.node.get("deadline")?, message, "raise it, or shorten `observe`");
    }
    Some(deadline)
}

fn settings(reader: &mut Reader) -> judge::Settings {
    let usual = judge::Settings::default();
    judge::Settings {
        false_alarms: false_alarms(reader).unwrap_or(usual.false_alarms),
        error_ratio: tolerance(reader, "tolerance.errors").unwrap_or(usual.error_ratio),
        slow_ratio: tolerance(reader, "tolerance.slow").unwrap_or(usual.slow_ratio),
        slow_after_ms: slow_after(reader).map(|limit| limit.0),
        warm_up_ms: reader.duration("warm_up").map_or(usual.warm_up_ms, |time| time.0),
    }
}

fn tolerance(reader: &mut Reader, path: &str) -> Option<f64> {
    let node = reader.node.at(path)?;
    // The schema has reported what is no finite number.
    let ratio = node.float().filter(|ratio| (*ratio as f32).is_finite())?;
    Some(ratio).filter(|ratio| TOLERANCE.contains(ratio)).or_else(|| {
        let (least, most) = TOLERANCE.into_inner();
        let hint = format!("it is a multiple of the baseline's rate, from {least} to {most}");
        reader.refuse(node, format!("a tolerance cannot be {}", node.quoted()), hint)
    })
}

fn false_alarms(reader: &mut Reader) -> Option<f64> {
    let node = reader.node.get("false_alarms")?;
    fraction(node.text()?).filter(|chance| FALSE_ALARMS.contains(chance)).or_else(|| {
        let hint = "write a percentage from `0.0001%` to `25%`";
        reader.refuse(node, format!("`false_alarms` cannot be {}", node.quoted()), hint)
    })
}

fn slow_after(reader: &mut Reader) -> Option<Millis> {
    match reader.duration("slow_after")? {
        Millis::ZERO => {
            let hint = "raise it, or remove it to take the limit from the baseline";
            reader.refuse(reader.node.get("slow_after")?, "with a limit of zero every request is slow", hint)
        }
        limit => Some(limit),
    }
}

/// Reads `12.5%` as 0.125. The sign is required, since a bare `1` could be either a hundredth or all.
fn fraction(text: &str) -> Option<f64> {
    let number = text.strip_suffix('%')?.trim_end();
    let is_decimal = number.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    // Dividing would round a second time.
    format!("{number}e-2").parse().ok().filter(|fraction| is_decimal && *fraction <= 1.0)
}

/// The items of a list, or none if there are too many.
fn at_most<'a>(reader: &mut Reader<'a>, key: &str, most: usize) -> &'a [Node] {
    let items = reader.node.items_at(key);
    let Some(extra) = items.get(most) else { return items };
    reader.diagnostics.error(extra.place(), format!("a canary can have at most {most} {key}"), "remove some");
    &[]
}
