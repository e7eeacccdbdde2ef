//! The Compose specification as a table. Checking, merging, printing and the JSON Schema all read it, so a key
//! is described once.

mod canary;
mod hooks;
mod json;
mod own;
mod service;
mod top;

pub use canary::CANARY;
pub use hooks::{OWN_HOOKS, PRE_START_HOOK, STEP_KEYS};
pub use json::json_schema;
pub use own::OWN_KEYS;
pub use service::SERVICE;
pub use top::FILE;

use crate::short::Form;

pub const LARGEST_COUNT: u32 = 1_000_000;

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// Text, or a number that becomes text.
    TextOrNumber,
    /// Any scalar, which becomes text; or null, which means "from the environment".
    Variable,
    /// As `Variable`, but null is the empty string.
    Label,
    OneOf(&'static [&'static str]),
    Bool,
    Int,
    /// An integer that is not negative.
    Count,
    Float,
    Bytes,
    Duration,
    /// Permission bits: a number as YAML reads it, or text in octal.
    FileMode,
    Any,
    /// A command line. A later file replaces it whole.
    Words,
    /// A later file adds to it.
    List(&'static Shape, Identity),
    /// A mapping with any keys.
    Dict(&'static Shape),
    /// A mapping whose keys name services, networks and the like.
    Named(&'static Shape),
    /// A mapping with these keys, and any that start with `x-`.
    Object(&'static [Field]),
    /// The second shape if it is a mapping, else the first. A later file replaces it whole.
    Either(&'static Shape, &'static Shape),
    Nullable(&'static Shape),
    /// May also be written in a short form.
    Short(Form, &'static Shape),
    /// Checked against the shape, but kept and printed as it was written.
    Verbatim(&'static Shape),
}

/// What makes two items of a list the same item, of which the later one is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    None,
    Value,
    /// The text before any `=`.
    Prefix,
    Key(&'static str),
    Port,
    /// A secret or a config: its target, which defaults to its source under this folder.
    Target(&'static str),
    /// An address pool. The later one adds to the earlier.
    Subnet,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub printed: Printed,
    /// What an editor shows. Only our own keys have one.
    meaning: &'static str,
    /// As a file would write it, where one value always holds.
    default: Option<&'static str>,
    rule: Rule,
}

/// What `lower` asks of a value beyond its shape, as far as an editor can check it. Text is a regular
/// expression, followed by what an error says was expected.
#[derive(Clone, Copy)]
enum Rule {
    None,
    Within(f64, f64),
    /// So many items.
    AtMost(usize),
    OneOf(&'static [&'static str]),
    /// Its keys are names.
    Names,
    Text(&'static str, &'static str),
    TextOrZero(&'static str, &'static str),
    /// The count goes from 1 to the last field.
    TextOrCount(&'static str, &'static str, u32),
}

/// When Compose prints a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Printed {
    /// Unless it is false, zero or an empty string, list or dictionary.
    UnlessBlank,
    IfWritten,
    /// In JSON, even if it was not written.
    Always,
    /// As `Always`, and in JSON with a capital letter.
    Capitalised,
    Never,
}

const fn key(name: &'static str, shape: Shape) -> Field {
    Field {
        name,
        shape,
        required: false,
        printed: Printed::UnlessBlank,
        meaning: "",
        default: None,
        rule: Rule::None,
    }
}

impl Field {
    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    const fn printed(self, printed: Printed) -> Self {
        Self { printed, ..self }
    }

    const fn kept(self) -> Self {
        self.printed(Printed::IfWritten)
    }

    const fn means(self, meaning: &'static str) -> Self {
        Self { meaning, ..self }
    }

    const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }
}

/// Whether a mapping with these fields, under that key, passes over unknown `x-` keys. Our own do not.
pub fn takes_extensions(fields: &[Field], key: &str) -> bool {
    let is_canary = matches!(key, "canary" | "steps" | "tolerance" | "preview" | "checks" | "prometheus");
    // Only our own hooks, and their settings, have a `lock`.
    let is_hook = fields.iter().any(|field| field.name == "lock");
    !(is_canary || is_hook || matches!(key, "x-rollwright" | "ready"))
}

impl Shape {
    /// The shape of a value that is in its long form and not null.
    pub fn long(self) -> Self {
        match self {
            Self::Short(_, inner) | Self::Nullable(inner) | Self::Verbatim(inner) => inner.long(),
            other => other,
        }
    }

    pub fn fields(self) -> &'static [Field] {
        match self.long() {
            Self::Object(fields) => fields,
            Self::Either(_, mapping) => mapping.fields(),
            _ => &[],
        }
    }

    /// The shape of the value under a key of this mapping.
    pub fn child(self, key: &str) -> Self {
        match self.long() {
            Self::Dict(inner) | Self::Named(inner) => *inner,
            _ => self.fields().iter().find(|field| field.name == key).map_or(Self::Any, |field| field.shape),
        }
    }
}

const TEXTS: Shape = Shape::List(&Shape::Text, Identity::None);
const TEXT_SET: Shape = Shape::List(&Shape::Text, Identity::Value);
const ONE_OR_MORE: Shape = Shape::Short(Form::OneOrMore, &TEXT_SET);
const LABELS: Shape = Shape::Short(Form::Pairs, &Shape::Dict(&Shape::Label));
const OPTIONS: Shape = Shape::Dict(&Shape::Label);
