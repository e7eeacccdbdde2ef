//! Other people's text. Maud keeps it from being markup; this keeps it from hiding or reordering anything.

use maud::{Markup, html};
use model::words::sanitize;

/// A statement may quote a workload, which can say anything.
const LONGEST_CHARACTERS: usize = 4_000;

/// As the terminal shows it: without colour codes, and with other controls spelt out.
pub fn plain(raw: &str) -> Markup {
    let (shown, more) = cut(raw);
    html! { (shown) (remainder(more)) }
}

/// A statement of ours, which quotes commands in backticks and may quote a workload.
pub fn prose(raw: &str) -> Markup {
    let (shown, more) = cut(raw);
    let is_paired = shown.matches('`').count() % 2 == 0;
    html! {
        @if is_paired {
            @for (index, part) in shown.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (shown) }
        (remainder(more))
    }
}

/// What is shown, and how many characters are not.
fn cut(raw: &str) -> (String, usize) {
    let end = raw.char_indices().nth(LONGEST_CHARACTERS).map_or(raw.len(), |(at, _)| at);
    (sanitize::text(&raw[..end]), raw[end..].chars().count())
}

fn remainder(more: usize) -> Markup {
    html! { @if more > 0 { " " span.cut { "… " (grouped(more as u64)) " more, shown by the command line" } } }
}

/// "12,345".
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        text.extend((index > 0 && (digits.len() - index).is_multiple_of(3)).then_some(','));
        text.push(digit);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_escapes_and_overrides_become_visible_text() {
        let shown = plain("<b>\x1b[31mred\x1b[2J\u{202e}\"").into_string();
        assert_eq!(shown, r"&lt;b&gt;red\u{1b}[2J\u{202e}&quot;");
    }

    #[test]
    fn only_paired_backticks_make_code() {
        assert_eq!(prose("run `a <b>` now").into_string(), "run <code>a &lt;b&gt;</code> now");
        assert_eq!(prose("a `b` `c").into_string(), "a `b` `c");
    }

    #[test]
    fn a_long_line_is_cut_between_characters_and_says_so() {
        assert_eq!(plain(&"é".repeat(4_000)).into_string(), "é".repeat(4_000));
        let shown = plain(&"é".repeat(1_004_000)).into_string();
        assert_eq!(shown.matches('é').count(), 4_000);
        assert!(shown.contains("1,000,000 more"), "{shown}");
    }
}
