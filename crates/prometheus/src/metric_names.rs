//! Finds the metrics that a PromQL query names. The server has parsed it by then, so tokens are enough.

use std::collections::BTreeSet;

const OPERATORS: [&str; 10] =
    ["and", "or", "unless", "atan2", "bool", "offset", "anchored", "smoothed", "inf", "nan"];
/// The parenthesis after one of these holds labels.
const MODIFIERS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token<'a> {
    Word(&'a str),
    /// Between its quotes, with its escapes as they are.
    Text(&'a str),
    Number,
    Mark(char),
}

/// A name that is only matched by a pattern, or written with an escape, is left out.
pub fn find(query: &str) -> BTreeSet<&str> {
    use Token::{Mark, Text, Word};
    let is_among = |word: &str, words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    let (tokens, mut names) = (tokens(query), BTreeSet::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = match rest {
            [Word(word), Mark('('), after @ ..] if is_among(word, &MODIFIERS) => until(')', after).1,
            [Mark('['), after @ ..] => until(']', after).1,
            [Mark('{'), after @ ..] => {
                let (matchers, after) = until('}', after);
                for matcher in matchers.split(|token| *token == Mark(',')) {
                    if let [Text(name)] | [Word("__name__"), Mark('='), Text(name)] = matcher {
                        names.insert(*name);
                    }
                }
                after
            }
            // A function, or an aggregation.
            [Word(_), Mark('('), ..] => &rest[1..],
            [Word(_), Word(next), ..] if is_among(next, &["by", "without"]) => &rest[1..],
            [Word(word), after @ ..] if !is_among(word, &OPERATORS) && !is_among(word, &MODIFIERS) => {
                names.insert(*word);
                after
            }
            _ => &rest[1..],
        };
    }
    names.retain(|name| !name.is_empty() && !name.contains('\\'));
    names
}

/// The tokens before the next such mark, and those after it.
fn until<'t, 'a>(mark: char, tokens: &'t [Token<'a>]) -> (&'t [Token<'a>], &'t [Token<'a>]) {
    let end = tokens.iter().position(|token| *token == Token::Mark(mark));
    end.map_or((tokens, &[]), |end| (&tokens[..end], &tokens[end + 1..]))
}

fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let run = |marks: &str| rest.find(|c: char| !c.is_ascii_alphanumeric() && !marks.contains(c));
        let (token, end) = match first {
            '#' => (None, rest.find('\n')),
            '"' | '\'' | '`' => {
                let close = closing_quote(rest, first);
                (close.map(|close| Token::Text(&rest[1..close])), close.map(|close| close + 1))
            }
            // With its unit, as in `5m`, or its base, as in `0x1f`.
            '0'..='9' => (Some(Token::Number), run("._")),
            'a'..='z' | 'A'..='Z' | '_' | ':' => {
                (Some(Token::Word(&rest[..run("_:").unwrap_or(rest.len())])), run("_:"))
            }
            _ => ((!first.is_whitespace()).then_some(Token::Mark(first)), Some(first.len_utf8())),
        };
        tokens.extend(token);
        rest = &rest[end.unwrap_or(rest.len())..];
    }
    tokens
}

fn closing_quote(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    let mut closes = |c| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && quote != '`' && !is_escaped;
        closes
    };
    text.char_indices().skip(1).find(|(_, c)| closes(*c)).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_are_told_from_functions_labels_keywords_and_text() {
        for (query, names) in [
            (
                r#"sum(rate(errors_total{code=~"5..",job="a}b"}[5m])) / sum (rate(all_total[1h30m:1m]))"#,
                "all_total errors_total",
            ),
            ("sum by (job, le) (job:rate:5m) > BOOL max(b) WITHOUT (pod)", "b job:rate:5m"),
            ("a / on (job) group_left (zone) b or ignoring(x) c * on() group_right d", "a b c d"),
            ("a offset -5m and (b @ end()) unless c @ 1.6e9 atan2 1e-3 + 0x1f - Inf * NaN / .5", "a b c"),
            (r#"label_replace(a, "x", 'it\'s y', `z\`, "\\") + b # c"#, "a b"),
            (r#"{__name__="a", job="j"} + {"b.c", "l"="v"} + {__name__=~"d.*"} + {__name__!="e"}"#, "a b.c"),
            ("vector(1) # a\n + b", "b"),
            ("é + a{x=\"never closed", "a"),
        ] {
            assert_eq!(Vec::from_iter(find(query)).join(" "), names, "{query}");
        }
    }
}
