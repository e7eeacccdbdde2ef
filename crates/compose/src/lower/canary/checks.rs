//! A canary's `checks`.

use std::collections::{BTreeMap, BTreeSet};

use model::canary::{Check, CheckProbe, Query};
use model::canary_rules::{self as rules, CHECKS, HEADERS, PLACEHOLDERS, QUERY_BYTES};
use model::names::InvalidName;
use model::{ActionName, Millis};

use super::at_most;
use crate::diagnostics::suggest;
use crate::lower::hooks;
use crate::lower::read::Reader;
use crate::tree::Node;

const INTERVAL: Millis = Millis::seconds(10);
const COMMAND_TIMEOUT: Millis = Millis::seconds(60);
const QUERY_TIMEOUT: Millis = Millis::seconds(10);

pub fn lower(reader: &mut Reader) -> Vec<Check> {
    let nodes = at_most(reader, "checks", CHECKS);
    let mut taken = stated_names(reader, nodes);
    let check = |node| {
        let reader = &mut Reader { node, diagnostics: reader.diagnostics };
        let interval = hooks::interval(reader, INTERVAL);
        let probe = probe(reader)?;
        let name = node.text_at("name").map_or_else(|| made_up_name(&probe, &mut taken), str::to_owned);
        Some(Check { name, probe, interval })
    };
    nodes.iter().filter_map(check).collect()
}

fn stated_names(reader: &mut Reader, checks: &[Node]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (node, name) in checks.iter().filter_map(|check| check.get("name").zip(check.text_at("name"))) {
        if let Err(InvalidName { rule, .. }) = name.parse::<ActionName>() {
            reader.diagnostics.error(node.place(), "this is not a valid name for a check", rule);
        } else if !names.insert(name.to_owned()) {
            let message = format!("another check is already named {}", node.quoted());
            reader.diagnostics.error(node.place(), message, "give each its own name");
        }
    }
    names
}

/// The file name of its program, or `prometheus`; with a number if that is taken.
fn made_up_name(probe: &CheckProbe, taken: &mut BTreeSet<String>) -> String {
    let word = match probe {
        CheckProbe::Command(hook) => hook.command.first().and_then(|program| program.rsplit('/').next()),
        CheckProbe::Prometheus(_) => Some("prometheus"),
    };
    let word =
        word.filter(|word| word.len() <= 50 && word.parse::<ActionName>().is_ok()).unwrap_or("command");
    let (mut name, mut number) = (word.to_owned(), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{word}-{number}");
    }
    name
}

fn probe(reader: &mut Reader) -> Option<CheckProbe> {
    let check = reader.node;
    match (check.get("command"), check.get("prometheus")) {
        (Some(_), None) => Some(CheckProbe::Command(hooks::check(reader, COMMAND_TIMEOUT))),
        (None, Some(node)) => {
            for key in ["environment", "user", "working_dir"] {
                if let Some(found) = check.get(key) {
                    let message = format!("`{key}` means nothing to a query");
                    reader.diagnostics.error(found.key_span(), message, "remove it");
                }
            }
            let timeout = reader.time_limit("timeout").unwrap_or(QUERY_TIMEOUT);
            query(&mut Reader { node, diagnostics: reader.diagnostics }, timeout).map(CheckProbe::Prometheus)
        }
        _ if is_reported(check) => None,
        _ => {
            let hint =
                "write `{command: [\"./smoke.sh\"]}`, or `{prometheus: {url: .., query: .., max: ..}}`";
            reader.refuse(check, "a check needs exactly one of `command` and `prometheus`", hint)
        }
    }
}

fn is_reported(node: &Node) -> bool {
    node.is_invalid() || node.children().any(Node::is_invalid)
}

fn query(reader: &mut Reader, timeout: Millis) -> Option<Query> {
    let (url, query, headers, bounds) = (url(reader), text(reader), headers(reader), bounds(reader));
    let new_metrics = reader.node.items_at("new_metrics").iter().filter_map(Node::text).map(str::to_owned);
    let (min, max) = bounds?;
    Some(Query { url: url?, headers, query: query?, min, max, new_metrics: new_metrics.collect(), timeout })
}

fn url(reader: &mut Reader) -> Option<String> {
    let node = reader.node.get("url")?;
    let url = node.text()?;
    if let Some(fault) = rules::url_fault(url) {
        let hint = "name the server's base, such as `http://127.0.0.1:9090`; headers go under `headers`";
        return reader.refuse(node, format!("this cannot be the `url`: {fault}"), hint);
    }
    Some(url.trim_end_matches('/').to_owned())
}

/// The query, with no spaces inside the braces of its placeholders.
fn text(reader: &mut Reader) -> Option<String> {
    let node = reader.node.get("query")?;
    let mut rest = node.text()?.trim();
    if rest.is_empty() || rest.len() > QUERY_BYTES {
        let hint = format!("write PromQL, {} KiB at most", QUERY_BYTES >> 10);
        return reader.refuse(node, "this query is empty, or too long", hint);
    }
    let mut query = String::new();
    while let Some((before, after)) = rest.split_once("{{") {
        let Some((name, after)) = after.split_once("}}") else {
            return reader.refuse(
                node,
                "a `{{` in this query is never closed",
                "write it as in `{{revision}}`",
            );
        };
        let name = name.trim();
        if !PLACEHOLDERS.contains(&name) {
            let (shown, hint) = match node.span.substituted {
                true => ("in this query".to_owned(), format!("use one of: {}", PLACEHOLDERS.join(", "))),
                false => (node.span.quote(&["{{", name, "}}"].concat()), suggest(name, PLACEHOLDERS, "")),
            };
            return reader.refuse(node, format!("unknown placeholder {shown}"), hint);
        }
        query.extend([before, "{{", name, "}}"]);
        rest = after;
    }
    Some(query + rest)
}

fn headers(reader: &mut Reader) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::new();
    for (count, (name, node)) in reader.node.entries_at("headers").enumerate() {
        if count == HEADERS {
            let message = format!("a query can have at most {HEADERS} headers");
            reader.diagnostics.error(node.key_span(), message, "remove some");
            break;
        }
        let Some(value) = node.text().map(str::trim) else { continue };
        let is_repeated = headers.insert(name.to_ascii_lowercase(), value.to_owned()).is_some();
        let fault = rules::header_name_fault(name).or_else(|| rules::header_value_fault(value));
        if let Some(fault) = fault.or(is_repeated.then_some("it is there twice")) {
            let hint = "write it as in `Authorization: Bearer ${TOKEN}`";
            reader.diagnostics.error(node.key_span(), format!("this header cannot be sent: {fault}"), hint);
        }
    }
    headers
}

fn bounds(reader: &mut Reader) -> Option<(Option<f64>, Option<f64>)> {
    let query = reader.node;
    let [min, max] = ["min", "max"].map(|key| query.get(key).filter(|node| !node.is_null()));
    if min.is_none() && max.is_none() && !query.is_invalid() {
        return reader.refuse(
            query,
            "this query has no bound, so it could never fail",
            "add `max`, `min` or both",
        );
    }
    match (min.and_then(Node::float), max.and_then(Node::float)) {
        (Some(least), Some(most)) if least > most => {
            reader.refuse(min?, "`min` is above `max`, so this check could never pass", "swap them")
        }
        bounds => Some(bounds),
    }
}
