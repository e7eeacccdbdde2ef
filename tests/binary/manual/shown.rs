//! Whether a command printed what the page shows.

use std::collections::BTreeMap;

const UNITS: [&str; 10] = ["µs", "ms", "s", "m", "min", "h", "B", "KiB", "MiB", "GiB"];

#[derive(Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    /// `...`
    Anything,
    /// A time, a duration, a size, an id, an address or a port.
    Varying,
}

/// The words that were printed in place of those shown. A reader copies them into later commands.
#[derive(Default)]
pub struct Copied(BTreeMap<String, String>);

impl Copied {
    /// The shown lines must be among the printed ones, in order. The error is the first that is not.
    pub fn compare<'a>(
        &mut self,
        shown: &'a [String],
        printed: &str,
        numbers_vary: bool,
    ) -> Result<(), &'a str> {
        let mut printed = printed.lines().map(squeezed);
        for line in shown {
            let wanted = squeezed(line);
            let pieces = pieces(&wanted, numbers_vary);
            if pieces.iter().all(|piece| *piece == Piece::Anything) {
                continue;
            }
            let found = printed.find(|line| fits(&pieces, line)).ok_or(&**line)?;
            // A short word, such as a count, means something else wherever it stands.
            let words = wanted.split(' ').zip(found.split(' ')).filter(|(shown, _)| shown.len() > 5);
            let words = words.filter(|(shown, found)| fits(&self::pieces(shown, false), found));
            self.0.extend(words.map(|(shown, found)| (shown.into(), found.into())));
        }
        Ok(())
    }

    pub fn paste_into(&self, command: &str) -> String {
        Vec::from_iter(command.split(' ').map(|word| self.0.get(word).map_or(word, String::as_str))).join(" ")
    }
}

/// The width of a column depends on what varies.
fn squeezed(line: &str) -> String {
    Vec::from_iter(line.replace('…', "...").split_whitespace()).join(" ")
}

fn pieces(mut line: &str, numbers_vary: bool) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(first) = line.chars().next() {
        let word = line.split(|each: char| !each.is_alphanumeric()).next().unwrap();
        let (piece, length) = if line.starts_with("...") {
            (Piece::Anything, 3)
        } else if let Some(value) = value_at(line).filter(|value| numbers_vary || varies(value)) {
            (Piece::Varying, value.len())
        } else {
            let length = word.len().max(first.len_utf8());
            (Piece::Text(&line[..length]), length)
        };
        line = &line[length..];
        if piece == Piece::Anything {
            // It may stand for nothing, spaces and all.
            pieces.pop_if(|last| *last == Piece::Text(" "));
            line = line.trim_start();
        }
        pieces.push(piece);
    }
    pieces
}

/// The number or id that a text starts with, and its unit or share.
fn value_at(text: &str) -> Option<&str> {
    let word = |text: &str| text.find(|each: char| !each.is_alphanumeric()).unwrap_or(text.len());
    let is_digit = |each: char| each.is_ascii_digit();
    let mut end = word(text);
    let is_id = end >= 8 && text[..end].chars().all(|each| each.is_ascii_hexdigit());
    if !is_id && !text.starts_with(is_digit) {
        return None;
    }
    while text[end..].strip_prefix(['.', ':', '-']).is_some_and(|rest| rest.starts_with(is_digit)) {
        end += 1 + word(&text[end + 1..]);
    }
    if let Some(rest) = text[end..].strip_prefix(' ').filter(|rest| UNITS.contains(&&rest[..word(rest)])) {
        end += 1 + word(rest);
    }
    // A count has its share beside it, unless it is 0.
    let share = text[end..].strip_prefix(" (").and_then(|rest| rest.split_once("%)")).map(|(share, _)| share);
    if let Some(share) = share.filter(|share| share.parse::<f64>().is_ok()) {
        end += " (%)".len() + share.len();
    }
    Some(&text[..end])
}

/// Small whole numbers do not: they are revisions, slots, replicas and exit codes.
fn varies(value: &str) -> bool {
    value.len() > 3 || !value.chars().all(|each| each.is_ascii_digit())
}

fn fits(pieces: &[Piece], line: &str) -> bool {
    let Some((first, rest)) = pieces.split_first() else { return line.is_empty() };
    match first {
        Piece::Text(text) => line.strip_prefix(text).is_some_and(|line| fits(rest, line)),
        Piece::Anything => (0..=line.len()).filter_map(|at| line.get(at..)).any(|line| fits(rest, line)),
        Piece::Varying => value_at(line).is_some_and(|value| fits(rest, &line[value.len()..])),
    }
}

#[test]
fn times_ids_and_ports_may_differ_and_nothing_else() {
    let shows = |shown: &str, printed| {
        Copied::default().compare(&Vec::from_iter(shown.lines().map(String::from)), printed, false).is_ok()
    };
    assert!(shows("09:54:33 web.1  ready after 1.6 ms", "23:01:02 web.1 ready after 12 s"));
    assert!(shows("5d1c0f7be2a4 at 10.0.0.1:7420, pid 4242", "fedcbafedcba at 198.18.0.2:7420, pid 77"));
    assert!(shows("one\n...\nrollout 2 ... back", "zero\none\ntwo\nrollout 2 was rolled back"));
    assert!(shows("errors 4 (13.8%) of 1000", "errors 0 of 3"));
    assert!(!shows("web.1 is on revision 2", "web.1 is on revision 3"));
    assert!(!shows("web.1 is ready", "web.2 is ready"));
    assert!(!shows("succeeded", "not succeeded"));
    assert!(!shows("took 3 s", "took long"));
    assert!(!shows("one\ntwo", "two\none"));
}

#[test]
fn a_token_that_was_printed_is_pasted_where_the_page_has_its_own() {
    let mut copied = Copied::default();
    copied.compare(&["join 10.0.0.1:7420 rw1-...".into()], "join 10.1.1.9:7420 rw1-x7", false).unwrap();
    assert_eq!(copied.paste_into("node join 10.0.0.1:7420 -t rw1-..."), "node join 10.1.1.9:7420 -t rw1-x7");
}
