//! Values in the form that the engine's API takes.

use serde_json::{Map, Value, json};

use crate::tree::{self, Node};
use crate::{Diagnostics, Project};

/// The labels that say whose a container, network or volume is start with this.
const OUR_LABELS: &str = "rollwright.";

/// A value as it stands. An entry of a mapping that has no value is the empty string.
pub fn plain(node: &Node) -> Value {
    match &node.value {
        tree::Value::Bool(value) => json!(value),
        tree::Value::Int(number) => json!(number),
        tree::Value::List(items) => items.iter().map(plain).collect(),
        tree::Value::Map(map) => map.iter().map(|(key, node)| (key.clone(), plain(node))).collect(),
        _ => json!(node.scalar_text().unwrap_or_default()),
    }
}

/// An object with a field for each of the `(path, field)` that says something.
pub fn object(node: &Node, fields: &[(&str, &str)]) -> Map<String, Value> {
    let written = |(path, field): &(&str, &str)| Some(((*field).to_owned(), plain(said(node, path)?)));
    fields.iter().filter_map(written).collect()
}

/// The value at `path`, unless it is blank or already reported.
pub fn said<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    node.at(path).filter(|node| !node.is_blank() && !node.is_invalid())
}

pub fn texts<'a>(node: &'a Node, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    node.items_at(path).iter().filter_map(Node::text)
}

pub fn refuse_our_labels(owner: &Node, diagnostics: &mut Diagnostics) {
    for (_, label) in owner.entries_at("labels").filter(|(name, _)| name.starts_with(OUR_LABELS)) {
        let message = format!("labels that start with `{OUR_LABELS}` are reserved");
        diagnostics.error(label.key_span(), message, "give it another name");
    }
}

/// The name of a network or a volume on the engine. An empty `name` counts as none.
pub fn name(resource: &Node, key: &str, project: &Project) -> String {
    match said(resource, "name").and_then(Node::text) {
        Some(name) => name.to_owned(),
        None if resource.bool_at("external") == Some(true) => key.to_owned(),
        None => format!("{}_{key}", project.name()),
    }
}
