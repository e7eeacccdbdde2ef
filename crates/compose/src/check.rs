//! Checks a tree against the schema, and leaves each value in its long form and its proper type.

use crate::diagnostics::{closest, suggest};
use crate::schema::{
    CANARY, FILE, Field, OWN_HOOKS, OWN_KEYS, PRE_START_HOOK, SERVICE, STEP_KEYS, Shape, takes_extensions,
};
use crate::tree::{Map, Node, Tag, Value};
use crate::{Context, Diagnostics, short, units};

/// Checks one file. Nulls and missing keys wait for `complete`, since another file may fill them.
pub fn file(root: &mut Node, context: &mut Context) {
    check(root, FILE, "", context);
}

/// Checks a value that no other file can add to.
pub fn whole(node: &mut Node, shape: Shape, key: &str, context: &mut Context) {
    check(node, shape, key, context);
    complete(node, shape, key, &mut context.diagnostics);
}

/// `key` is the nearest key above the node. Messages do not name the whole path, so that a mistake in
/// an anchor reads the same, and is shown once, however often the anchor is used.
fn check(node: &mut Node, shape: Shape, key: &str, context: &mut Context) {
    if node.is_null() || node.is_invalid() || node.tag == Some(Tag::Reset) {
        return;
    }
    match (shape, &mut node.value) {
        (Shape::Any, _) => {}
        (Shape::Nullable(inner), _) => check(node, *inner, key, context),
        (Shape::Verbatim(inner), _) => check(&mut node.clone(), *inner, key, context),
        (Shape::Either(_, inner), Value::Map(_)) | (Shape::Either(inner, _), _) => {
            check(node, *inner, key, context)
        }
        (Shape::Short(form, long), _) => {
            short::expand(form, node, context);
            check(node, *long, key, context);
        }
        (Shape::Words, Value::List(items)) => {
            for item in items {
                // In `[sleep, 1.10]` the word is `1.10`, whatever number YAML makes of it.
                if item.text().is_none() && item.scalar_text().is_some() {
                    item.value = item.span.written().into();
                }
                check(item, Shape::Text, key, context);
            }
        }
        (Shape::List(inner, _), Value::List(items)) => {
            items.iter_mut().for_each(|item| check(item, *inner, key, context));
        }
        (Shape::Dict(inner), Value::Map(map)) => {
            map.values_mut().for_each(|entry| check(entry, *inner, key, context))
        }
        (Shape::Named(inner), Value::Map(map)) => {
            for (name, entry) in map {
                check_name(name, entry, key, &mut context.diagnostics);
                check(entry, *inner, key, context);
            }
        }
        (Shape::Object(fields), Value::Map(map)) => check_object(map, fields, key, context),
        (Shape::Variable | Shape::Label, Value::Date(date)) => {
            let message = format!("unquoted, this is a date, and becomes `{}`", date.text());
            context.diagnostics.warn(&node.span, message, "put it in quotes to keep it as written");
            node.value = date.text().into();
        }
        _ => {
            node.value =
                convert(node, shape).unwrap_or_else(|| mismatch(node, shape, key, &mut context.diagnostics))
        }
    }
}

fn check_name(name: &str, entry: &Node, key: &str, diagnostics: &mut Diagnostics) {
    if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)) {
        let message = format!("{} is not a valid name in `{key}`", entry.key_span().quote(name));
        diagnostics.error(entry.key_span(), message, "use only letters, digits, `.`, `-` and `_`");
    }
}

fn check_object(map: &mut Map, fields: &[Field], key: &str, context: &mut Context) {
    let names = || fields.iter().map(|field| field.name);
    let mut unknown = Vec::new();
    for (name, entry) in map.iter_mut() {
        match fields.iter().find(|field| field.name == name) {
            Some(field) => check(entry, field.shape, field.name, context),
            None if name.starts_with("x-") && takes_extensions(fields, key) => {
                if name.len() < 20 && strsim::osa_distance(&name.to_lowercase(), "x-rollwright") <= 2 {
                    let message = format!("`{name}` is ignored here, like any unknown `x-` key");
                    let hint = "our settings go under `x-rollwright`, in a service or at the top of the file";
                    context.diagnostics.warn(entry.key_span(), message, hint);
                }
            }
            None => unknown.push(name.clone()),
        }
    }
    for name in unknown {
        let Some(mut entry) = map.remove(&name) else { continue };
        if context.diagnostics.is_full() {
            continue;
        }
        let place = match key {
            "" => "at the top of the file".to_owned(),
            "services" => "in a service".to_owned(),
            _ => format!("in `{key}`"),
        };
        let otherwise =
            if fields.len() > 20 { "remove it, or start it with `x-` to have it ignored" } else { "" };
        let hint = hook_home_of(&name, key, fields)
            .or_else(|| home_of(&name, key))
            .unwrap_or_else(|| suggest(&name, names(), otherwise));
        context.diagnostics.error(
            entry.key_span(),
            format!("unknown key {} {place}", entry.key_span().quote(&name)),
            hint,
        );
        // Standing in for the key that was meant keeps it from being reported as missing too.
        if let Some(meant) = closest(&name, names()) {
            entry.value = Value::Invalid;
            map.entry(meant.to_owned()).or_insert(entry);
        }
    }
}

/// As `home_of`, for a key that is found among the `fields` of a hook, a check or `hooks`.
fn hook_home_of(name: &str, found_in: &str, fields: &[Field]) -> Option<String> {
    let has = |fields: &[Field], name: &str| fields.iter().any(|field| field.name == name);
    let is_step = |key: &str| matches!(key, "pre_start" | "post_start" | "pre_stop");
    let home = match found_in {
        "hooks" if is_step(name) => "directly in a service",
        "prometheus" if matches!(name, "name" | "interval" | "timeout") => "beside `prometheus`",
        "checks" if matches!(name, "url" | "query" | "min" | "max") => "under the check's `prometheus`",
        "hooks" if name == "actions" => "beside `hooks`",
        "x-rollwright" if has(fields, "lock") && has(PRE_START_HOOK.fields(), name) => "directly in the step",
        _ if is_step(found_in) && has(STEP_KEYS.fields(), name) => "under the step's `x-rollwright`",
        _ => return None,
    };
    Some(format!("`{name}` belongs {home}"))
}

/// A hint for a key that is spelt right but indented wrong.
fn home_of(name: &str, found_in: &str) -> Option<String> {
    let deploy = SERVICE.child("deploy");
    let homes = [
        (SERVICE, "directly in a service"),
        (deploy, "under `deploy`"),
        (OWN_KEYS, "under a service's `x-rollwright`"),
        (OWN_HOOKS, "under a service's `x-rollwright.hooks`"),
        (CANARY, "under a service's `x-rollwright.canary`"),
        (deploy.child("update_config"), "under `deploy.update_config`"),
        (FILE.child("x-rollwright"), "under `x-rollwright` at the top of the file"),
    ];
    let near_services = matches!(found_in, "" | "services" | "deploy" | "x-rollwright" | "update_config");
    let (_, home) = homes.iter().find(|(shape, _)| shape.fields().iter().any(|field| field.name == name))?;
    near_services.then(|| format!("`{name}` belongs {home}"))
}

/// Numbers and booleans may come as text, since that is all that interpolation can give.
fn convert(node: &Node, shape: Shape) -> Option<Value> {
    match (shape, &node.value) {
        (Shape::Text, Value::Text(_)) | (Shape::Bool, Value::Bool(_)) => Some(node.value.clone()),
        (Shape::TextOrNumber, Value::Bool(_) | Value::Date(_)) => None,
        (Shape::TextOrNumber | Shape::Variable | Shape::Label, _) => node.scalar_text().map(Value::Text),
        (Shape::OneOf(words), Value::Text(text)) => {
            words.contains(&text.as_str()).then(|| node.value.clone())
        }
        (Shape::Bool, Value::Text(text)) => parse_bool(text).map(Value::Bool),
        (Shape::Int, _) => node.int().map(Value::Int),
        (Shape::FileMode, Value::Text(text)) => {
            u32::from_str_radix(text, 8).ok().map(|mode| Value::Int(mode.into()))
        }
        (Shape::Count | Shape::FileMode, _) => node.int().filter(|count| *count >= 0).map(Value::Int),
        (Shape::Float, _) => node.float().filter(|number| (*number as f32).is_finite()).map(Value::Float),
        (Shape::Bytes, _) => units::parse_bytes(&node.scalar_text()?).map(Value::Int),
        (Shape::Duration, _) => {
            node.scalar_text().filter(|text| units::parse_duration(text).is_some()).map(Value::Text)
        }
        _ => None,
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

fn mismatch(node: &Node, shape: Shape, key: &str, diagnostics: &mut Diagnostics) -> Value {
    let found = match node.value {
        Value::Null => "an empty value".to_owned(),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a mapping".to_owned(),
        _ if node.span.substituted => format!("the value of {}", node.quoted()),
        _ => node.quoted(),
    };
    let (wanted, hint) = match shape.long() {
        Shape::OneOf(words) => {
            let hint = suggest(node.text().unwrap_or_default(), words.iter().copied(), "");
            diagnostics.error(node.place(), format!("`{key}` cannot be {found}"), hint);
            return Value::Invalid;
        }
        Shape::Bool | Shape::Either(Shape::Bool, _) => ("true or false", "write `true` or `false`"),
        Shape::Int | Shape::Either(..) => ("a whole number", "write a number such as `2`"),
        Shape::Count => ("a whole number that is not negative", "write a number such as `2`"),
        Shape::Float => ("a number", "write a number such as `0.5`"),
        Shape::Bytes => ("a size", "write a size such as `512m` or `2gb`"),
        Shape::Duration => ("a duration", "write a number with a unit, such as `500ms`, `10s` or `1m30s`"),
        Shape::FileMode => ("a file mode", "write it in octal, such as `0440`"),
        Shape::Words | Shape::List(..) => {
            ("a list", "start each item on its own line with `- `, or write `[a, b]`")
        }
        Shape::Dict(_) | Shape::Named(_) | Shape::Object(_) => {
            ("a mapping", "write `key: value` lines, indented under it")
        }
        _ => ("text", "put the value in quotes"),
    };
    let hint = if node.is_null() { "give it a value, or remove it" } else { hint };
    let subject = if key.is_empty() { "in a Compose file".to_owned() } else { format!("for `{key}`") };
    diagnostics.error(node.place(), format!("expected {wanted} {subject}, found {found}"), hint);
    Value::Invalid
}

/// Checks what only the merged files can tell: that required keys are there, and no value is left empty.
pub fn complete(node: &mut Node, shape: Shape, key: &str, diagnostics: &mut Diagnostics) {
    if node.is_null() {
        if !matches!(
            shape,
            Shape::Nullable(_) | Shape::Verbatim(_) | Shape::Variable | Shape::Label | Shape::Any
        ) {
            node.value = mismatch(node, shape, key, diagnostics);
        }
        return;
    }
    if matches!(node.value, Value::Map(_)) {
        for field in shape.fields().iter().filter(|field| field.required && node.get(field.name).is_none()) {
            let hint = format!("add `{}`", field.name);
            diagnostics.error(node.place(), format!("this entry of `{key}` has no `{}`", field.name), hint);
        }
    }
    match (shape.long(), &mut node.value) {
        (Shape::Words, Value::List(items)) => {
            items.iter_mut().for_each(|item| complete(item, Shape::Text, key, diagnostics))
        }
        (Shape::List(inner, _), Value::List(items)) => {
            items.iter_mut().for_each(|item| complete(item, *inner, key, diagnostics));
        }
        (Shape::Dict(inner) | Shape::Named(inner), Value::Map(map)) => {
            map.values_mut().for_each(|entry| complete(entry, *inner, key, diagnostics));
        }
        (Shape::Object(_) | Shape::Either(..), Value::Map(map)) => {
            map.iter_mut().for_each(|(name, entry)| complete(entry, shape.child(name), name, diagnostics));
        }
        _ => {}
    }
}
