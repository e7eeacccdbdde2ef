//! Short syntax to long. What is neither is left for the check against the long shape to report.

mod mounts;
pub mod ports;
mod words;

use crate::Context;
use crate::tree::{Map, Node, Tag, Value};

#[derive(Clone, Copy)]
pub enum Form {
    /// A scalar stands for a list of one.
    OneOrMore,
    /// Text stands for a mapping with this one key.
    Key(&'static str),
    /// A list of `KEY=value` stands for a mapping.
    Pairs,
    /// As `Pairs`, where a space before the `=` is a mistake.
    Variables,
    /// A mapping stands for a list of `key=value`.
    PairList,
    /// A list of names stands for a mapping with no settings.
    Names,
    Dependencies,
    Hosts,
    Command,
    /// A command stands for a mapping with only `command`.
    Hook,
    /// A healthcheck's command.
    Test,
    Ports,
    Mount,
    Device,
    AllGpus,
    AllDevices,
}

/// Why a short form cannot be read, and a hint.
type Malformed = (&'static str, &'static str);

pub fn expand(form: Form, node: &mut Node, context: &mut Context) {
    let span = &node.span;
    let long = match (form, &node.value) {
        (Form::OneOrMore, Value::Text(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_)) => {
            Ok(Value::List(vec![Node::new(node.value.clone(), span)]))
        }
        (Form::Key(key), Value::Text(_)) => Ok(Node::mapping([(key, node.value.clone())], span).value),
        (Form::Pairs | Form::Variables | Form::Names | Form::Dependencies, Value::List(items)) => {
            Ok(to_mapping(form, items, context))
        }
        (Form::PairList, Value::Map(_)) => Ok(Value::List(pair_list(node))),
        (Form::Hosts, Value::Map(_)) => Ok(hosts(pair_list(node), context)),
        (Form::Hosts, Value::List(items)) => Ok(hosts(items.clone(), context)),
        (Form::Command, Value::Text(text)) => words::expand(text, span, context),
        (Form::Hook, Value::Text(_) | Value::List(_)) => {
            Ok(Node::mapping([("command", node.value.clone())], span).value)
        }
        (Form::Test, Value::Text(text)) => {
            Ok(Value::List(vec![Node::new("CMD-SHELL", span), Node::new(text.as_str(), span)]))
        }
        (Form::Ports, Value::List(items)) => Ok(ports::expand(items, context)),
        (Form::Mount, Value::Text(text)) => mounts::volume(text, span, &mut context.diagnostics),
        (Form::Device, Value::Text(text)) => mounts::device(text, span),
        (Form::AllGpus, Value::Text(text)) if text == "all" => Ok(Value::List(vec![Node::mapping([], span)])),
        (Form::AllDevices, Value::Text(text)) if text.eq_ignore_ascii_case("all") => Ok(Value::Int(-1)),
        _ => return,
    };
    node.value = long.unwrap_or_else(|malformed| report(node, malformed, context));
}

fn report(node: &Node, (cause, hint): Malformed, context: &mut Context) -> Value {
    let subject = if node.scalar_text().is_some() { node.quoted() } else { "this item".to_owned() };
    context.diagnostics.error(node.place(), format!("cannot read {subject}: {cause}"), hint);
    Value::Invalid
}

fn to_mapping(form: Form, items: &[Node], context: &mut Context) -> Value {
    let mut map = Map::new();
    for item in items.iter().filter(|item| !item.is_invalid() && item.tag != Some(Tag::Reset)) {
        let Some(text) = item.text() else {
            report(
                item,
                ("it must be text", "quote the item, or drop the `- ` of each to write a mapping"),
                context,
            );
            continue;
        };
        let (key, value) = match (form, text.split_once('=')) {
            (Form::Variables, Some((key, _))) if key.ends_with(char::is_whitespace) => {
                let message = "this name ends with a space";
                context.diagnostics.error(
                    item.place(),
                    message,
                    "write `NAME=value`, with no space around the `=`",
                );
                continue;
            }
            (Form::Pairs | Form::Variables, Some((key, value))) => (key, value.into()),
            (Form::Dependencies, _) => {
                let settings = [("condition", "service_started".into()), ("required", true.into())];
                (text, Node::mapping(settings, &item.span).value)
            }
            _ => (text, Value::Null),
        };
        map.insert(key.to_owned(), Node::new(value, &item.span));
    }
    Value::Map(map)
}

fn pair_list(mapping: &Node) -> Vec<Node> {
    let pair = |key: &str, value: &Node| match value.scalar_text() {
        Some(text) => Node::new(format!("{key}={text}"), &value.span),
        None if value.is_null() => Node::new(key, value.key_span()),
        None => value.clone(),
    };
    let pairs = mapping.entries().flat_map(|(key, value)| match &value.value {
        Value::List(items) => items.iter().map(|item| pair(key, item)).collect(),
        _ => vec![pair(key, value)],
    });
    pairs.collect()
}

/// Every entry becomes `host=address`.
fn hosts(items: Vec<Node>, context: &mut Context) -> Value {
    let mut all = Vec::new();
    for item in items {
        let Some(text) = item.text() else {
            all.push(item);
            continue;
        };
        match text.split_once('=').or_else(|| text.split_once(':')).filter(|(host, _)| !host.is_empty()) {
            Some((host, addresses)) => all.extend(addresses.split(',').map(|address| {
                let bare =
                    address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
                Node::new(format!("{host}={bare}"), &item.span)
            })),
            None => drop(report(&item, ("it needs a host and an address", "write `host=10.0.0.1`"), context)),
        }
    }
    Value::List(all)
}
