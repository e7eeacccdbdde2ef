//! The tree that every stage works on.

use std::collections::BTreeMap;

use crate::date::Date;
use crate::scalar;
use crate::source::Span;

pub type Map = BTreeMap<String, Node>;

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    /// Where the value was written. A node that a stage makes up takes the span of its cause.
    pub span: Span,
    /// Where its key was written, if it has one in a file.
    pub key: Option<Span>,
    pub tag: Option<Tag>,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Date(Box<Date>),
    List(Vec<Node>),
    Map(Map),
    /// Was written, and has been reported as wrong.
    Invalid,
}

/// How a node joins what an earlier file or a base service says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Reset,
    Override,
}

impl Node {
    pub fn new(value: impl Into<Value>, span: &Span) -> Self {
        Self { value: value.into(), span: span.clone(), key: None, tag: None }
    }

    pub fn mapping<const N: usize>(entries: [(&str, Value); N], span: &Span) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.to_owned(), Self::new(value, span)));
        Self::new(Value::Map(entries.collect()), span)
    }

    /// Where to point when the key is at fault.
    pub fn key_span(&self) -> &Span {
        self.key.as_ref().unwrap_or(&self.span)
    }

    /// Where to point when the value is at fault. A collection's key says more than its first line.
    pub fn place(&self) -> &Span {
        match self.value {
            Value::Null | Value::List(_) | Value::Map(_) => self.key_span(),
            _ => &self.span,
        }
    }

    /// The value, in a form that is safe in a diagnostic.
    pub fn quoted(&self) -> String {
        self.span.quote(self.text().unwrap_or(self.span.written()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.value, Value::Invalid)
    }

    /// Whether it says nothing: null, false, zero or empty.
    pub fn is_blank(&self) -> bool {
        match &self.value {
            Value::Null | Value::Bool(false) | Value::Int(0) => true,
            Value::Float(number) => *number == 0.0,
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(map) => map.is_empty(),
            _ => false,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn bool(&self) -> Option<bool> {
        if let Value::Bool(value) = self.value { Some(value) } else { None }
    }

    pub fn int(&self) -> Option<i64> {
        match &self.value {
            Value::Int(number) => Some(*number),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => Some(*number as i64),
            Value::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    pub fn float(&self) -> Option<f64> {
        match &self.value {
            Value::Int(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            Value::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// A scalar as Compose turns it into text.
    pub fn scalar_text(&self) -> Option<String> {
        match &self.value {
            Value::Bool(value) => Some(value.to_string()),
            Value::Int(number) => Some(number.to_string()),
            Value::Float(number) => Some(scalar::float_text(*number)),
            Value::Text(text) => Some(text.clone()),
            Value::Date(date) => Some(date.text()),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let map = if let Value::Map(map) = &self.value { Some(map) } else { None };
        map.into_iter().flatten().map(|(key, node)| (key.as_str(), node))
    }

    pub fn map_mut(&mut self) -> Option<&mut Map> {
        if let Value::Map(map) = &mut self.value { Some(map) } else { None }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().iter().chain(self.entries().map(|(_, node)| node))
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let (items, map) = match &mut self.value {
            Value::List(items) => (Some(items), None),
            Value::Map(map) => (None, Some(map)),
            _ => (None, None),
        };
        items.into_iter().flatten().chain(map.into_iter().flat_map(Map::values_mut))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Value::Map(map) = &self.value { map.get(key) } else { None }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.map_mut()?.get_mut(key)
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        self.map_mut()?.remove(key)
    }

    /// Follows keys that are joined by dots.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::get)
    }

    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text()
    }

    pub fn bool_at(&self, path: &str) -> Option<bool> {
        self.at(path)?.bool()
    }

    pub fn items_at(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], Self::items)
    }

    pub fn entries_at<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a str, &'a Self)> + use<'a> {
        self.at(path).into_iter().flat_map(Self::entries)
    }

    /// Sets a key of a mapping. Null becomes a mapping first.
    pub fn insert(&mut self, key: &str, node: Self) {
        if self.is_null() {
            self.value = Value::Map(Map::new());
        }
        if let Some(map) = self.map_mut() {
            map.insert(key.to_owned(), node);
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.insert(key, Self::new(value, self.key_span()));
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none_or(Self::is_null) {
            self.set(key, value);
        }
    }

    /// Every node that a dotted path leads to, where `*` is each item or entry.
    pub fn select(&self, path: &str) -> Vec<&Self> {
        path.split('.').fold(vec![self], |nodes, step| match step {
            "*" => nodes.into_iter().flat_map(Self::children).collect(),
            key => nodes.into_iter().filter_map(|node| node.get(key)).collect(),
        })
    }

    pub fn select_mut(&mut self, path: &str) -> Vec<&mut Self> {
        path.split('.').fold(vec![self], |nodes, step| match step {
            "*" => nodes.into_iter().flat_map(Self::children_mut).collect(),
            key => nodes.into_iter().filter_map(|node| node.get_mut(key)).collect(),
        })
    }

    /// How many collections deep it goes.
    pub fn height(&self) -> usize {
        self.children().map(|child| child.height() + 1).max().unwrap_or(0)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}
