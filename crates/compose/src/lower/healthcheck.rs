//! `healthcheck`, laid field by field over the image's.

use model::Millis;
use model::spec::Healthcheck;
use serde_json::Value;

use super::read::Reader;
use crate::ImageFacts;
use crate::tree::{self, Node};

/// A process has no `image`.
pub fn lower(reader: &mut Reader, image: Option<&ImageFacts>) -> Option<Healthcheck> {
    let unset = Node::new(tree::Value::Null, reader.node.key_span());
    let node = reader.node.get("healthcheck").unwrap_or(&unset);
    let mut reader = Reader { node, diagnostics: reader.diagnostics };
    let config = image.map_or(&Value::Null, |image| &image.config);
    // As in Docker, zero asks for the image's value, and zero there for the default.
    let inherited = |field: &str| config["Healthcheck"][field].as_u64().filter(|number| *number > 0);
    let mut duration = |key, field, seconds| {
        let written = reader.duration(key).filter(|set| *set > Millis::ZERO);
        let inherited = inherited(field).map(|nanoseconds| Millis(nanoseconds.div_ceil(1_000_000)));
        written.or(inherited).unwrap_or(Millis::seconds(seconds))
    };
    let interval = duration("interval", "Interval", 30);
    let timeout = duration("timeout", "Timeout", 30);
    let start_period = duration("start_period", "StartPeriod", 0);
    let retries = reader.count("retries", 0).filter(|retries| *retries > 0);
    let retries = retries.or_else(|| inherited("Retries")?.try_into().ok()).unwrap_or(3);
    let mut parts = [node].into_iter().chain(node.children()).chain(node.items_at("test"));
    if node.bool_at("disable") == Some(true) || parts.any(Node::is_invalid) {
        return None;
    }
    Some(Healthcheck { command: command(&mut reader, image)?, interval, timeout, retries, start_period })
}

fn command(reader: &mut Reader, image: Option<&ImageFacts>) -> Option<Vec<String>> {
    const HINT: &str = "give it a `test`, or write `disable: true`";
    let node = reader.node;
    let from_image = |pointer: &str| -> Vec<String> {
        let words = image.and_then(|image| image.config.pointer(pointer)?.as_array());
        words.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let written = reader.words(node.items_at("test"));
    let test = if written.is_empty() { from_image("/Healthcheck/Test") } else { written.clone() };
    match test.split_first() {
        Some((kind, _)) if !matches!(kind.as_str(), "CMD" | "CMD-SHELL") => return None,
        Some((_, words)) if words.first().is_none_or(|first| first.trim().is_empty()) => {}
        Some((kind, words)) if kind == "CMD" => return Some(words.to_vec()),
        Some((_, words)) => {
            let shell = Some(from_image("/Shell")).filter(|shell| !shell.is_empty());
            return Some([&shell.unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]), words].concat());
        }
        None => {}
    }
    match image {
        _ if node.is_blank() => {}
        Some(image) if written.is_empty() => {
            if image.id.is_some() {
                let message = "neither this healthcheck nor the image has a command, so nothing is checked";
                reader.diagnostics.warn(node.place(), message, HINT);
            }
        }
        _ => reader.diagnostics.error(
            node.get("test").unwrap_or(node).place(),
            "this healthcheck has no command",
            HINT,
        ),
    }
    None
}
