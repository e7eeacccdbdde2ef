//! Keeps other people's text from steering a terminal, or reordering a page.

use std::fmt::Write;

const ESCAPE: char = '\x1b';

/// Drops colour codes, which are common and carry no text, and spells out every other control character.
pub fn text(raw: &str) -> String {
    let mut clean = String::with_capacity(raw.len());
    let mut rest = raw;
    while let Some(next) = rest.chars().next() {
        if let Some(after) = after_colour_code(rest) {
            rest = after;
            continue;
        }
        if next != '\t' && is_unsafe(next) {
            clean.extend(next.escape_default());
        } else {
            clean.push(next);
        }
        rest = &rest[next.len_utf8()..];
    }
    clean
}

/// Escapes the characters that JSON allows raw in a string but a terminal would act on.
pub fn json(encoded: &str) -> String {
    let mut clean = String::with_capacity(encoded.len());
    for next in encoded.chars() {
        if next >= '\x7f' && is_unsafe(next) {
            let _ = write!(clean, "\\u{:04x}", u32::from(next));
        } else {
            clean.push(next);
        }
    }
    clean
}

fn after_colour_code(text: &str) -> Option<&str> {
    let parameters = text.strip_prefix(ESCAPE)?.strip_prefix('[')?;
    parameters.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':').strip_prefix('m')
}

/// Controls, and the marks that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_is_untouched() {
        let line = "größe\t日本語 C:\\new \"quoted\" 100%";
        assert_eq!(text(line), line);
    }

    #[test]
    fn colour_codes_are_dropped() {
        assert_eq!(text("\x1b[1;31mERROR\x1b[0m disk \x1b[mfull"), "ERROR disk full");
    }

    #[test]
    fn other_controls_are_spelt_out() {
        assert_eq!(text("\x1b]0;title\x07"), r"\u{1b}]0;title\u{7}");
        assert_eq!(text("a\rb\nc\x1b[2J\u{9b}\u{202e}"), r"a\rb\nc\u{1b}[2J\u{9b}\u{202e}");
    }

    #[test]
    fn dropping_a_colour_code_assembles_no_new_sequence() {
        assert_eq!(text("\x1b\x1b[0m[2J\x1b["), r"\u{1b}[2J\u{1b}[");
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_raw_controls() {
        let value = serde_json::json!({"text": "a\u{9b}2J\x7f\x1b\u{202e}é"});
        let clean = json(&serde_json::to_string_pretty(&value).unwrap());
        assert!(clean.chars().all(|c| c == '\n' || !is_unsafe(c)), "{clean:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&clean).unwrap(), value);
    }
}
