//! Splits a command line into words as Compose does: quotes and backslashes work, but there is no shell.

use super::Malformed;
use crate::Context;
use crate::source::Span;
use crate::tree::{Node, Value};

const USE_A_SHELL: &str = "there is no shell; to use one, write `[\"sh\", \"-c\", \"...\"]`";

pub fn expand(line: &str, span: &Span, context: &mut Context) -> Result<Value, Malformed> {
    let (words, cut_short) = split(line)?;
    if cut_short {
        let message =
            "this command ends at its first unquoted `;`, `&`, `|`, `<` or `>`, and the rest is ignored";
        context.diagnostics.warn(span, message, USE_A_SHELL);
    }
    if context.charge(words.len(), 0, span).is_err() {
        return Ok(Value::Invalid);
    }
    Ok(Value::List(words.into_iter().map(|word| Node::new(word, span)).collect()))
}

/// The words, and whether a shell operator ended them early.
fn split(line: &str) -> Result<(Vec<String>, bool), Malformed> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    // The character that will end the quoted part. Backticks and `$(..)` group words but stay in them.
    let mut closer = None;
    let mut characters = line.chars();
    while let Some(c) = characters.next() {
        let literal = match (closer, c) {
            (Some('\''), '\'') | (Some('"'), '"') => {
                closer = None;
                continue;
            }
            (Some('\''), _) => c,
            (_, '\\') => {
                match characters.next().ok_or(("it ends with a backslash", "remove it, or write two"))? {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }
            }
            (Some(end), _) => {
                closer = closer.filter(|_| c != end);
                c
            }
            (None, ' ' | '\t' | '\r' | '\n') => {
                words.extend(word.take());
                continue;
            }
            (None, '\'' | '"') => {
                closer = Some(c);
                word.get_or_insert_default();
                continue;
            }
            (None, ';' | '&' | '|' | '<' | '>') => {
                // In `2>file`, the number belongs to the operator.
                words.extend(word.filter(|word| c != '>' || !word.starts_with(|c: char| c.is_ascii_digit())));
                return Ok((words, true));
            }
            (None, '`') => *closer.insert('`'),
            (None, '(') if word.as_ref().is_some_and(|word| word.ends_with('$')) => {
                closer = Some(')');
                c
            }
            (None, '(' | ')') => return Err(("it has an unquoted parenthesis", USE_A_SHELL)),
            (None, _) => c,
        };
        word.get_or_insert_default().push(literal);
    }
    if closer.is_some() {
        return Err(("a quote is never closed", "close it, or write the command as a list of words"));
    }
    words.extend(word);
    Ok((words, false))
}
