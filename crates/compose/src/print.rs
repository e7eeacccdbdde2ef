//! The project as `config` prints it. The JSON is a contract: it equals Docker Compose's.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde_json::{Map as Object, Value as Json};

use crate::schema::{FILE, Field, Printed, Shape};
use crate::tree::{Node, Value};
use crate::{consistency, defaults, scalar, units};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    /// Has `x-` keys only at the top.
    Json,
    Yaml,
}

pub fn json(root: &Node) -> Json {
    project(root, Format::Json)
}

/// Reads back as the same project.
pub fn yaml(root: &Node) -> String {
    let mut out = String::new();
    if let Json::Object(mut top) = project(root, Format::Yaml) {
        let first = ["name", "services"].map(|key| top.remove_entry(key));
        for entry in first.into_iter().flatten().chain(top) {
            write_yaml(&Json::Object(Object::from_iter([entry])), 0, &mut out);
        }
    }
    out
}

fn project(root: &Node, format: Format) -> Json {
    let mut shown = root.clone();
    let references = root.select("services.*").into_iter().flat_map(consistency::references);
    let used: BTreeSet<_> = references.map(|(kind, name, _)| (kind, name)).collect();
    for kind in defaults::RESOURCES.into_iter().chain(["models"]) {
        let is_shown =
            |name: &str| used.contains(&(kind, name)) && (kind, format) != ("models", Format::Json);
        shown
            .get_mut(kind)
            .and_then(Node::map_mut)
            .into_iter()
            .for_each(|all| all.retain(|name, _| is_shown(name)));
    }
    let mut top = object(&shown, FILE.fields(), format);
    top.extend(extensions(&shown, FILE.fields(), format));
    Json::Object(top)
}

fn value(node: &Node, shape: Shape, format: Format) -> Json {
    match (shape, &node.value) {
        (Shape::Verbatim(_), _) => value(node, Shape::Any, format),
        (Shape::Label, Value::Null) => "".into(),
        (Shape::Either(Shape::Int, _), Value::Int(0)) if format == Format::Json => {
            Json::Object(Object::new())
        }
        (_, Value::Null | Value::Invalid) => Json::Null,
        (Shape::Short(_, inner) | Shape::Nullable(inner), _)
        | (Shape::Either(_, inner), Value::Map(_))
        | (Shape::Either(inner, _), _) => value(node, *inner, format),
        (Shape::Object(fields), _) => {
            let mut printed = object(node, fields, format);
            printed.extend(extensions(node, fields, format).filter(|_| format == Format::Yaml));
            Json::Object(printed)
        }
        (_, Value::Map(map)) => map
            .iter()
            .map(|(key, entry)| (escape_key(key, format), value(entry, shape.child(key), format)))
            .collect(),
        (Shape::List(inner, _), Value::List(items)) => {
            items.iter().map(|item| value(item, *inner, format)).collect()
        }
        (_, Value::List(items)) => items.iter().map(|item| value(item, Shape::Any, format)).collect(),
        (Shape::Duration, Value::Text(text)) => units::parse_duration(text).map(units::duration_text).into(),
        (Shape::Bytes, Value::Int(bytes)) => bytes.to_string().into(),
        (Shape::FileMode, Value::Int(mode)) => format!("0{mode:o}").into(),
        // Compose keeps these in single precision.
        (Shape::Float, Value::Float(number)) => {
            float((*number as f32).to_string().parse().unwrap_or(*number))
        }
        (_, Value::Float(number)) => float(*number),
        (_, Value::Date(date)) => date.rfc3339().into(),
        (_, Value::Int(number)) => (*number).into(),
        (_, Value::Bool(truth)) => (*truth).into(),
        (_, Value::Text(text)) => text.replace('$', "$$").into(),
    }
}

/// Compose doubles the `$` in keys too. Keys are not interpolated, so in YAML that would not read back.
fn escape_key(key: &str, format: Format) -> String {
    if format == Format::Json { key.replace('$', "$$") } else { key.to_owned() }
}

fn float(number: f64) -> Json {
    if number.fract() == 0.0 && number.abs() < 1e18 { (number as i64).into() } else { number.into() }
}

fn object(node: &Node, fields: &[Field], format: Format) -> Object<String, Json> {
    let mut printed = Object::new();
    for field in fields {
        let is_json = format == Format::Json;
        let is_object = matches!(field.shape.long(), Shape::Object(_));
        let json = match (node.get(field.name).filter(|child| !child.is_null()), field.printed) {
            (_, Printed::Never) => continue,
            (Some(_), _)
                if is_json && field.name == "x-rollwright" && !matches!(field.shape, Shape::Verbatim(_)) =>
            {
                continue;
            }
            (Some(child), Printed::UnlessBlank) if !is_object && is_left_out(child, field.shape, format) => {
                continue;
            }
            (Some(child), _) => value(child, field.shape, format),
            (None, Printed::Always) if is_json && is_object => {
                value(&Node::mapping([], &node.span), field.shape, format)
            }
            (None, Printed::Always) if is_json => Json::Null,
            (None, _) => continue,
        };
        let name = match field.printed {
            Printed::Capitalised if is_json => field.name[..1].to_uppercase() + &field.name[1..],
            _ => field.name.to_owned(),
        };
        printed.insert(name, json);
    }
    printed
}

fn is_left_out(node: &Node, shape: Shape, format: Format) -> bool {
    match format {
        Format::Json if matches!(shape, Shape::Duration) => {
            node.text().and_then(units::parse_duration) == Some(0)
        }
        Format::Json => node.is_blank(),
        // A zero may differ from our default, as in `monitor: 0s`, and so is needed to read the file back.
        Format::Yaml => node.is_blank() && node.scalar_text().is_none(),
    }
}

fn extensions(node: &Node, fields: &[Field], format: Format) -> impl Iterator<Item = (String, Json)> {
    let unknown = node.entries().filter(|(key, _)| fields.iter().all(|field| field.name != *key));
    unknown.map(move |(key, entry)| (escape_key(key, format), value(entry, Shape::Any, format)))
}

/// Writes a value whose first line is already indented.
fn write_yaml(json: &Json, indent: usize, out: &mut String) {
    let line_start = |index: usize| " ".repeat(if index == 0 { 0 } else { indent });
    match json {
        Json::Object(map) if !map.is_empty() => {
            for (index, (key, entry)) in map.iter().enumerate() {
                let is_block = entry.as_object().is_some_and(|map| !map.is_empty())
                    || entry.as_array().is_some_and(|items| !items.is_empty());
                let gap = if is_block { format!("\n{}", " ".repeat(indent + 2)) } else { " ".to_owned() };
                out.extend([line_start(index), yaml_text(key), ":".to_owned(), gap]);
                write_yaml(entry, indent + 2, out);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([line_start(index).as_str(), "- "]);
                write_yaml(item, indent + 2, out);
            }
        }
        Json::String(text) => out.extend([yaml_text(text).as_str(), "\n"]),
        other => out.extend([other.to_string().as_str(), "\n"]),
    }
}

/// Unquoted only where no version of YAML could take it for anything but this text.
fn yaml_text(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || "/_$".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " /_$.-:=@+".contains(c))
        && matches!(scalar::resolve(text), Value::Text(_))
        && !matches!(text.to_ascii_lowercase().as_str(), "y" | "n" | "yes" | "no" | "on" | "off");
    if is_plain {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            c if c.is_control()
                || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
                || matches!(c, '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}') =>
            {
                // Writing to a string cannot fail.
                let _ = write!(quoted, "\\u{:04X}", u32::from(c));
            }
            c => quoted.push(c),
        }
    }
    quoted + "\""
}
