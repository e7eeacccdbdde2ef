//! The table as a JSON Schema, for editors. It is draft 7, which they all know, with the two keywords by which
//! yaml-language-server words an error.
//!
//! Each keyword of JSON Schema concerns values of one type. So a choice between forms is one schema with
//! several types, which gives an editor clearer errors than `anyOf` does.

use serde_json::{Map, Value, json};

use super::{FILE, Field, Identity, Rule, Shape, takes_extensions};
use crate::short::Form;

/// Matches text with a `$NAME` or a `${NAME}`, whose value only the loader can judge.
const VARIABLE: &str = r"(^|[^$])(\$\$)*\$[{A-Za-z_]";
const NUMBER: &str = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?";
const BOOLEAN: &str = "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo]([Nn]|[Ff][Ff])";
const DURATION: &str = r"\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w))+)";
const SIZE: &str = r"[+-]?[0-9]+|[0-9.]+ ?([KkMmGgTtPp]([Ii]?[Bb])?|[Bb])?";

/// Those that are written out once, under `definitions`.
const NAMED: [(&str, Shape); 7] = [
    ("boolean", Shape::Bool),
    ("count", Shape::Count),
    ("duration", Shape::Duration),
    ("integer", Shape::Int),
    ("mode", Shape::FileMode),
    ("number", Shape::Float),
    ("size", Shape::Bytes),
];

/// The JSON Schema of one Compose file.
pub fn json_schema() -> Value {
    let mut schema = of(FILE, "", Place::Merged);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Compose file for Rollwright".into();
    let definitions = NAMED.map(|(name, shape)| (name.to_owned(), of(shape, name, Place::Merged)));
    schema["definitions"] = Map::from_iter(definitions).into();
    schema
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Another file may add a required key that is missing here.
    Merged,
    /// In an item of a list, which no other file adds to.
    Whole,
}

/// `key` is the nearest key above the value, as in `check`.
fn of(shape: Shape, key: &str, place: Place) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Text => json!({"type": "string"}),
        Shape::TextOrNumber => json!({"type": ["string", "number"]}),
        Shape::Variable | Shape::Label => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::OneOf(words) => one_of(words),
        Shape::Bool => either(json!({"type": "boolean"}), text(BOOLEAN, "`true` or `false`")),
        Shape::Int => either(json!({"type": "integer"}), text("[+-]?[0-9]+", "a whole number")),
        Shape::Count => either(json!({"type": "integer", "minimum": 0}), text(r"\+?[0-9]+", "a count")),
        Shape::Float => either(json!({"type": "number"}), text(NUMBER, "a number")),
        Shape::Bytes => either(json!({"type": "number"}), text(SIZE, "a size such as `512m` or `2gb`")),
        Shape::FileMode => {
            either(json!({"type": "integer", "minimum": 0}), text("[0-7]+", "a mode in octal"))
        }
        Shape::Duration => text_or_zero(DURATION, "a number with a unit, such as `500ms` or `1m30s`"),
        Shape::Words => json!({"type": "array", "items": {"type": ["string", "number", "boolean"]}}),
        Shape::List(item, identity) => {
            let place = if identity == Identity::Subnet { place } else { Place::Whole };
            json!({"type": "array", "items": of(*item, key, place)})
        }
        Shape::Dict(entry) => json!({"type": "object", "additionalProperties": of(*entry, key, place)}),
        Shape::Named(entry) => with(of(Shape::Dict(entry), key, place), names()),
        Shape::Object(fields) => object(fields, key, place),
        Shape::Either(plain, mapping) => either(of(*plain, key, place), of(*mapping, key, place)),
        Shape::Nullable(inner) | Shape::Verbatim(inner) => {
            either(of(*inner, key, place), json!({"type": "null"}))
        }
        Shape::Short(form, long) => short(form, of(*long, key, place)),
    }
}

fn object(fields: &[Field], key: &str, place: Place) -> Value {
    let properties: Map<_, _> = fields.iter().map(|one| (one.name.to_owned(), field(one, place))).collect();
    let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
    if takes_extensions(fields, key) {
        schema["patternProperties"] = json!({"^x-": {}});
    }
    let required: Vec<_> = fields.iter().filter(|field| field.required).map(|field| field.name).collect();
    if place == Place::Whole && !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn field(field: &Field, place: Place) -> Value {
    let Field { name, shape, meaning, default, rule, .. } = *field;
    let is_it = |other: &Shape| std::mem::discriminant(other) == std::mem::discriminant(&shape);
    // Draft 7 ignores whatever stands beside a `$ref`.
    if let Some((name, _)) = NAMED.iter().find(|(_, other)| meaning.is_empty() && is_it(other)) {
        return json!({"$ref": format!("#/definitions/{name}")});
    }
    let mut schema = narrowed(of(shape, name, place), rule);
    if !meaning.is_empty() {
        schema["description"] = meaning.into();
    }
    if let Some(default) = default {
        schema["default"] = serde_json::from_str(default).unwrap_or_else(|_| default.into());
    }
    schema
}

fn narrowed(schema: Value, rule: Rule) -> Value {
    match rule {
        Rule::None => schema,
        Rule::Within(least, most) => with(schema, json!({"minimum": least, "maximum": most})),
        Rule::AtMost(items) => with(schema, json!({"maxItems": items})),
        Rule::OneOf(words) => one_of(words),
        Rule::Names => with(schema, names()),
        Rule::Text(pattern, wanted) => text(pattern, wanted),
        Rule::TextOrZero(pattern, wanted) => text_or_zero(pattern, wanted),
        Rule::TextOrCount(pattern, wanted, most) => {
            either(text(pattern, wanted), json!({"type": "integer", "minimum": 1, "maximum": most}))
        }
    }
}

/// Adds what `short::expand` accepts.
fn short(form: Form, mut long: Value) -> Value {
    let any_text = json!({"type": "string"});
    match form {
        Form::Key(_) | Form::Command | Form::Test | Form::Mount | Form::Device => either(long, any_text),
        Form::Hook => either(either(long, any_text), of(Shape::Words, "", Place::Whole)),
        Form::OneOrMore => {
            let mut scalars = types(&long["items"]);
            scalars.retain(|kind| kind != "object" && kind != "null");
            either(long, json!({"type": scalars}))
        }
        Form::Pairs | Form::Variables | Form::Names | Form::Dependencies => {
            either(long, json!({"type": "array", "items": any_text}))
        }
        Form::PairList | Form::Hosts => either(long, json!({"type": "object"})),
        Form::Ports => {
            long["items"] = either(long["items"].take(), json!({"type": ["string", "integer"]}));
            long
        }
        Form::AllGpus => either(long, text("all", "`all` or a list")),
        Form::AllDevices => either(long, text("[Aa][Ll][Ll]|[+-]?[0-9]+", "`all` or a count")),
    }
}

fn one_of(words: &[&str]) -> Value {
    let message = format!("Expected one of: {}.", words.join(", "));
    json!({"type": "string", "anyOf": [{"enum": words}, {"pattern": VARIABLE, "patternErrorMessage": message}]})
}

fn text(pattern: &str, wanted: &str) -> Value {
    let pattern = format!("^({pattern})$|{VARIABLE}");
    json!({"type": "string", "pattern": pattern, "patternErrorMessage": format!("Expected {wanted}.")})
}

/// Zero alone needs no unit.
fn text_or_zero(pattern: &str, wanted: &str) -> Value {
    let zero = json!({"const": 0, "errorMessage": format!("Expected {wanted}.")});
    either(text(pattern, wanted), json!({"type": "number", "if": {"type": "number"}, "then": zero}))
}

fn names() -> Value {
    json!({"propertyNames": {"pattern": "^[A-Za-z0-9._-]+$"}})
}

/// Where both take text, the second decides which.
fn either(first: Value, second: Value) -> Value {
    let mut kinds = types(&first);
    let more: Vec<_> = types(&second).into_iter().filter(|kind| !kinds.contains(kind)).collect();
    kinds.extend(more);
    with(with(first, second), json!({"type": kinds}))
}

fn types(schema: &Value) -> Vec<Value> {
    schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()])
}

fn with(mut schema: Value, more: Value) -> Value {
    if let (Value::Object(keywords), Value::Object(more)) = (&mut schema, more) {
        keywords.extend(more);
    }
    schema
}
