//! `.env` files and the files of `env_file` and `label_file`.

use std::sync::Arc;

use crate::Context;
use crate::budget::Reported;
use crate::interpolate::{self, Lookup};
use crate::source::{Source, Span};
use crate::tree::{Map, Node};

/// Adds the file's entries to `entries`. A variable in a value comes from `lookup`, else from `entries`.
pub fn parse(source: &Arc<Source>, lookup: Lookup, entries: &mut Map, context: &mut Context) {
    let mut rest = source.text.trim_start();
    while !rest.is_empty() && !context.budget.is_spent() {
        let (line, after_line) = rest.split_once('\n').unwrap_or((rest, ""));
        let start = source.text.len() - rest.len();
        let span = Span::new(source, start..start + line.len());
        rest = match statement(rest) {
            _ if line.starts_with('#') => after_line,
            Ok((name, written, after)) => {
                if let Ok(Some(value)) = evaluate(name, written, lookup, entries, &span, context) {
                    entries.insert(name.to_owned(), Node::new(value, &span));
                }
                after
            }
            Err(Syntax::Name) => {
                let hint = "write NAME=value, with only letters, digits, `_`, `.` and `-` in the name";
                context.diagnostics.error(&span, "this line does not start with a variable's name", hint);
                after_line
            }
            Err(Syntax::OpenQuote) => {
                context.diagnostics.error(
                    &span,
                    "the quote around this value is never closed",
                    "close the quote",
                );
                ""
            }
        }
        .trim_start();
    }
}

/// `format: raw`, where a value is all that follows the `=`.
pub fn parse_raw(source: &Arc<Source>, lookup: Lookup, entries: &mut Map, context: &mut Context) {
    let mut end = 0;
    for line in source.text.split_inclusive('\n') {
        let span = Span::new(source, end..end + line.len());
        end += line.len();
        let line = line.trim_start().trim_end_matches('\n');
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) =
            line.split_once('=').map_or_else(|| (line, lookup(line)), |(name, value)| (name, Some(value)));
        if name.is_empty() || name.contains([' ', '\t']) {
            let hint = "write NAME=value, with no space in the name";
            context.diagnostics.error(&span, "this line does not start with a variable's name", hint);
        } else if let Some(value) = value.filter(|value| context.charge(1, value.len(), &span).is_ok()) {
            entries.insert(name.to_owned(), Node::new(value, &span));
        }
    }
}

enum Written<'a> {
    /// A name alone, which passes a variable on if it is set.
    Inherited,
    Bare(&'a str),
    SingleQuoted(&'a str),
    DoubleQuoted(&'a str),
}

enum Syntax {
    Name,
    OpenQuote,
}

/// The first entry of `text`, and the text after it.
fn statement(text: &str) -> Result<(&str, Written<'_>, &str), Syntax> {
    let blank = |c: char| c.is_whitespace() && c != '\n';
    let text = text.strip_prefix("export").filter(|rest| rest.starts_with(blank)).unwrap_or(text);
    let (name, rest) = text.split_at(text.find(['=', ':', '\n']).unwrap_or(text.len()));
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        return Err(Syntax::Name);
    }
    let Some(value) = rest.strip_prefix(['=', ':']).map(|value| value.trim_start_matches(blank)) else {
        return Ok((name, Written::Inherited, rest));
    };
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let (line, after) = value.split_once('\n').unwrap_or((value, ""));
        let uncommented = line.split_once(" #").map_or(line, |(before, _)| before);
        return Ok((name, Written::Bare(uncommented.trim_end()), after));
    };
    let mut escaped = false;
    let closes = |c: char| {
        let was_escaped = escaped;
        escaped = !was_escaped && c == '\\';
        c == quote && !was_escaped
    };
    let (inside, after) = value[1..].split_once(closes).ok_or(Syntax::OpenQuote)?;
    Ok((
        name,
        if quote == '"' { Written::DoubleQuoted(inside) } else { Written::SingleQuoted(inside) },
        after,
    ))
}

fn evaluate(
    name: &str,
    written: Written,
    lookup: Lookup,
    earlier: &Map,
    span: &Span,
    context: &mut Context,
) -> Result<Option<String>, Reported> {
    let either = |name: &str| lookup(name).or_else(|| earlier.get(name)?.text());
    let value = match written {
        Written::Inherited => lookup(name).map(str::to_owned),
        Written::SingleQuoted(text) => Some(text.replace("\\'", "'")),
        Written::Bare(text) => Some(interpolate::substitute(text, &either, span, context)?.text),
        Written::DoubleQuoted(text) => {
            Some(interpolate::substitute(&unescape(text), &either, span, context)?.text)
        }
    };
    context.charge(1, value.as_ref().map_or(0, String::len), span)?;
    Ok(value)
}

/// Resolves backslashes. The result is still to be interpolated, so `\$` becomes `$$`.
fn unescape(mut text: &str) -> String {
    let mut out = String::new();
    while let Some((before, rest)) = text.split_once('\\') {
        out.push_str(before);
        let octal = rest.get(1..4).filter(|digits| !digits.starts_with('+'));
        let (meaning, length) =
            match (rest.chars().next(), octal.and_then(|digits| u8::from_str_radix(digits, 8).ok())) {
                (Some('0'), Some(code)) => (char::from(code), 4),
                (Some('a'), _) => ('\x07', 1),
                (Some('b'), _) => ('\x08', 1),
                (Some('f'), _) => ('\x0C', 1),
                (Some('n'), _) => ('\n', 1),
                (Some('r'), _) => ('\r', 1),
                (Some('t'), _) => ('\t', 1),
                (Some('v'), _) => ('\x0B', 1),
                (Some(c @ ('"' | '\\' | '$')), _) => (c, 1),
                _ => ('\\', 0),
            };
        out.push(meaning);
        out.extend((meaning == '$').then_some('$'));
        text = &rest[length..];
    }
    out + text
}
