//! `$NAME` and `${NAME}` in all their forms.

use crate::budget::{DEPTH, FILE_BYTES, Reported};
use crate::source::{Kind, Span};
use crate::tree::{Node, Value};
use crate::{Context, Variables};

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

/// Substitutes in every value of the tree. Keys stay as they are.
pub fn tree(node: &mut Node, variables: &Variables, context: &mut Context) {
    match &node.value {
        Value::Text(text) if text.contains('$') => {
            match substitute(text, &|name| variables.get(name).map(String::as_str), &node.span, context) {
                Ok(done) => (node.value, node.span.substituted) = (done.text.into(), done.used_variables),
                Err(Reported) => node.value = Value::Invalid,
            }
        }
        _ => node.children_mut().for_each(|child| tree(child, variables, context)),
    }
}

#[derive(Debug, Default)]
pub struct Substituted {
    pub text: String,
    used_variables: bool,
    unset: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
enum Failure {
    Malformed,
    Required { name: String, reason: String },
    TooDeep,
    TooLong,
}

/// Substitutes in one value, and reports what is unset or wrong at `span`.
pub fn substitute(
    text: &str,
    lookup: Lookup,
    span: &Span,
    context: &mut Context,
) -> Result<Substituted, Reported> {
    if context.budget.is_spent() {
        return Err(Reported);
    }
    let mut done = Substituted::default();
    let outcome = expand(text, lookup, 0, &mut done);
    context.charge(0, done.text.len(), span)?;
    // In an env file, what looks like a variable's name may be the tail of a password.
    let private = span.source.kind == Kind::Env;
    let variable = |name: &str| {
        if private { "a variable in this value".into() } else { format!("the variable `{name}`") }
    };
    let literal = if private { "put the value in single quotes" } else { "write `$$`" };
    for name in &done.unset {
        let hint = match is_port_variable(name) && !private {
            true => port_hint(name),
            false => {
                format!("set it, or give a default as in `${{NAME:-default}}`; for a literal `$`, {literal}")
            }
        };
        let message = format!("{} is not set, so it stands for nothing", variable(name));
        context.diagnostics.warn(&narrow(span, name), message, hint);
    }
    let (message, hint) = match outcome {
        Ok(()) => return Ok(done),
        Err(Failure::Required { name, reason }) => {
            let reason = if private || reason.is_empty() { String::new() } else { format!(": {reason}") };
            (
                format!("{} needs a value{reason}", variable(&name)),
                "set it in the environment or in `.env`".into(),
            )
        }
        Err(Failure::Malformed) => (
            "invalid interpolation".to_owned(),
            format!("write `${{NAME}}` or `${{NAME:-default}}`; for a literal `$`, {literal}"),
        ),
        Err(Failure::TooDeep) => (format!("`${{..}}` is nested more than {DEPTH} deep"), "flatten it".into()),
        Err(Failure::TooLong) => (
            format!("this value expands to more than {} MiB", FILE_BYTES >> 20),
            "keep large data in a file".into(),
        ),
    };
    context.diagnostics.error(span, message, hint);
    Err(Reported)
}

/// `PORT` or `PORT_<target>`, which a process is given when it starts.
fn is_port_variable(name: &str) -> bool {
    name == "PORT" || name.strip_prefix("PORT_").is_some_and(|target| target.parse::<u16>().is_ok())
}

pub fn port_hint(name: &str) -> String {
    format!(
        "for the port that a process is given, write `$${name}`; `${name}` is replaced when the file is read"
    )
}

/// The first port variable that the text at `span` leaves unescaped, and where.
pub fn unescaped_port(span: &Span) -> Option<(&str, Span)> {
    let (_, name) = references(span.written()).find(|(_, name)| is_port_variable(name))?;
    Some((name, narrow(span, name)))
}

/// The part of `span` that names the variable, if it can be found.
fn narrow(span: &Span, name: &str) -> Span {
    let found = references(span.written()).find(|(_, other)| *other == name);
    let start = span.range().start;
    found.map_or_else(
        || span.clone(),
        |(range, _)| Span::new(&span.source, start + range.start..start + range.end),
    )
}

fn references(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    let mut escaped_until = 0;
    text.match_indices('$').filter_map(move |(start, _)| {
        let rest = &text[start + 1..];
        if start < escaped_until {
            return None;
        } else if rest.starts_with('$') {
            escaped_until = start + 2;
        }
        let braced = usize::from(rest.starts_with('{'));
        let name = leading_name(&rest[braced..]);
        let closed = braced.min(usize::from(rest[braced + name.len()..].starts_with('}')));
        Some((start..start + 1 + braced + name.len() + closed, name))
    })
}

fn leading_name(text: &str) -> &str {
    let name = &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())];
    if name.starts_with(|c: char| c.is_ascii_digit()) { "" } else { name }
}

fn expand(mut text: &str, lookup: Lookup, depth: usize, out: &mut Substituted) -> Result<(), Failure> {
    if depth > DEPTH {
        return Err(Failure::TooDeep);
    }
    while let Some((before, rest)) = text.split_once('$') {
        out.text.push_str(before);
        let name = leading_name(rest);
        text = if let Some(inside) = rest.strip_prefix('{') {
            let end = closing_brace(inside).ok_or(Failure::Malformed)?;
            expand_braced(&inside[..end], lookup, depth, out)?;
            &inside[end + 1..]
        } else if name.is_empty() {
            out.text.push('$');
            rest.strip_prefix('$').unwrap_or(rest)
        } else {
            expand_braced(name, lookup, depth, out)?;
            &rest[name.len()..]
        };
        if out.text.len() as u64 > FILE_BYTES {
            return Err(Failure::TooLong);
        }
    }
    out.text.push_str(text);
    Ok(())
}

/// Finds the `}` that ends a `${`, on the same line. Compose does not look at the character after a `{`,
/// so `{{` opens one level; if that leaves the braces unbalanced, the line's last `}` ends it.
fn closing_brace(inside: &str) -> Option<usize> {
    let (mut open, mut last, mut skip) = (1, None, false);
    for (offset, byte) in inside.bytes().enumerate().take_while(|(_, byte)| *byte != b'\n') {
        if byte == b'}' {
            last = Some(offset);
        }
        match byte {
            _ if skip => skip = false,
            b'{' => (open, skip) = (open + 1, true),
            b'}' if open == 1 => break,
            b'}' => open -= 1,
            _ => {}
        }
    }
    last
}

fn expand_braced(inside: &str, lookup: Lookup, depth: usize, out: &mut Substituted) -> Result<(), Failure> {
    let name = leading_name(inside);
    if name.is_empty() {
        return Err(Failure::Malformed);
    }
    let (value, rest) = (lookup(name), &inside[name.len()..]);
    out.used_variables |= value.is_some();
    if rest.is_empty() {
        if value.is_none() && out.unset.len() < 100 {
            out.unset.push(name.to_owned());
        }
        out.text.push_str(value.unwrap_or_default());
        return Ok(());
    }
    // With a colon, an empty variable counts as unset.
    let (value, rest) = match rest.strip_prefix(':') {
        Some(rest) => (value.filter(|value| !value.is_empty()), rest),
        None => (value, rest),
    };
    match (rest.split_at_checked(1).ok_or(Failure::Malformed)?, value) {
        (("-" | "?", _), Some(value)) => out.text.push_str(value),
        (("-", word), None) | (("+", word), Some(_)) => expand(word, lookup, depth + 1, out)?,
        (("+", _), None) => {}
        // The reason is shown as written: expanding it would put values into a diagnostic.
        (("?", reason), None) => return Err(Failure::Required { name: name.into(), reason: reason.into() }),
        _ => return Err(Failure::Malformed),
    }
    Ok(())
}
