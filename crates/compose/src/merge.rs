//! Lays one tree over another: a later file over an earlier one, or a service over the one it extends.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::mem::{self, Discriminant};

use crate::schema::{Identity, Shape};
use crate::tree::{Node, Tag, Value};

/// `base` must be settled. The tags of `over` stay in the result, since a service's `!reset` applies both
/// to what it extends and to earlier files.
pub fn merge(base: &mut Node, over: Node, shape: Shape) {
    let replaces = match shape.long() {
        Shape::Words | Shape::Variable | Shape::Label => true,
        Shape::Either(..) => !over.is_null(),
        _ => false,
    };
    if over.tag.is_some() || replaces {
        *base = over;
        return;
    }
    match (&mut base.value, over.value) {
        (_, Value::Null) => {}
        (Value::List(items), Value::List(more)) => {
            let mut seen: HashSet<_> = items.iter().map(content).collect();
            items.extend(
                more.into_iter().filter(|item| item.tag != Some(Tag::Reset) && seen.insert(content(item))),
            );
        }
        (Value::Map(map), Value::Map(more)) => {
            for (key, node) in more {
                match map.get_mut(&key) {
                    Some(earlier) if !changes_log_driver(&key, shape, earlier, &node) => {
                        merge(earlier, node, shape.child(&key));
                    }
                    _ => drop(map.insert(key, node)),
                }
            }
        }
        (_, value) => *base = Node { value, ..over },
    }
}

/// One logging driver's options mean nothing to another.
fn changes_log_driver(key: &str, parent: Shape, earlier: &Node, later: &Node) -> bool {
    let is_logging = key == "logging" && parent.fields().iter().any(|field| field.name == key);
    is_logging && matches!((earlier.text_at("driver"), later.text_at("driver")), (Some(a), Some(b)) if a != b)
}

/// A node without its spans, to tell whether a later file repeats a list's item.
#[derive(PartialEq, Eq, Hash)]
enum Content {
    Scalar(Discriminant<Value>, Option<String>),
    List(Vec<Content>),
    Map(Vec<(String, Content)>),
}

fn content(node: &Node) -> Content {
    match &node.value {
        Value::List(items) => Content::List(items.iter().map(content).collect()),
        Value::Map(map) => {
            Content::Map(map.iter().map(|(key, entry)| (key.clone(), content(entry))).collect())
        }
        scalar => Content::Scalar(mem::discriminant(scalar), node.scalar_text()),
    }
}

/// Ends a merge: drops what was reset, forgets tags, and keeps the last of each repeated list item.
pub fn settle(node: &mut Node, shape: Shape) {
    node.tag = None;
    match &mut node.value {
        Value::Map(map) => {
            map.retain(|_, entry| entry.tag != Some(Tag::Reset));
            map.iter_mut().for_each(|(key, entry)| settle(entry, shape.child(key)));
        }
        Value::List(items) => {
            let (inner, identity) = match shape.long() {
                Shape::List(inner, identity) => (*inner, identity),
                _ => (Shape::Any, Identity::None),
            };
            items.retain(|item| item.tag != Some(Tag::Reset));
            items.iter_mut().for_each(|item| settle(item, inner));
            *items = without_repeats(mem::take(items), identity);
        }
        _ => {}
    }
}

fn without_repeats(items: Vec<Node>, identity: Identity) -> Vec<Node> {
    let (mut kept, mut places) = (Vec::<Node>::new(), HashMap::new());
    for item in items {
        match identify(&item, identity).map(|name| places.entry(name)) {
            Some(Entry::Occupied(place)) if identity == Identity::Subnet => {
                merge(&mut kept[*place.get()], item, Shape::Any)
            }
            Some(Entry::Occupied(place)) => kept[*place.get()] = item,
            Some(Entry::Vacant(place)) => {
                place.insert(kept.len());
                kept.push(item);
            }
            None => kept.push(item),
        }
    }
    kept
}

fn identify(item: &Node, identity: Identity) -> Option<String> {
    let field = |key| item.get(key).and_then(Node::scalar_text);
    match identity {
        Identity::None => None,
        Identity::Value => item.scalar_text(),
        Identity::Prefix => item.text()?.split('=').next().map(str::to_owned),
        Identity::Key(key) => field(key),
        Identity::Subnet => field("subnet"),
        Identity::Target(folder) => {
            field("target").or_else(|| Some(format!("{folder}/{}", field("source")?)))
        }
        Identity::Port => {
            let or = |key, default| item.text_at(key).unwrap_or(default);
            let (address, published, protocol) =
                (or("host_ip", "0.0.0.0"), or("published", ""), or("protocol", "tcp"));
            Some(format!("{address}:{published}:{}/{protocol}", field("target")?))
        }
    }
}
