//! Errors and warnings, and how they are shown.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Serialize, Serializer};

use crate::source::{Kind, Span};

/// How many errors are kept, and how many warnings.
const MOST: usize = 200;
const FULL_WARNINGS_PER_HINT: usize = 3;
/// A longer line, such as a whole file of JSON, is named but not shown.
const LONGEST_SNIPPET_BYTES: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    Error,
}

/// No text in here holds a control character, or a value from the environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub file: Option<String>,
    /// From 1.
    pub line: Option<usize>,
    /// From 1, in characters.
    pub column: Option<usize>,
    pub hint: Option<String>,
    /// The line, and the bytes of it to underline.
    #[serde(skip)]
    snippet: Option<(String, Range<usize>)>,
}

/// Warnings first, so that errors end up next to the prompt; then by file and line.
#[derive(Clone, Default)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
    /// Indexed by severity. Repeats count too, which bounds the work spent on them.
    seen: [usize; 2],
    cut_short: bool,
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.seen[Severity::Error as usize] > 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.list.iter()
    }

    /// Ends with a newline unless it is empty.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let mut blocks = self.blocks(&renderer);
        if self.cut_short {
            blocks.push("There are more problems than are shown here.\n".to_owned());
        }
        blocks.join("\n")
    }

    /// A warning that recurs is shown once, with its other places. Once a few have had the same hint, the
    /// rest take a line each, so that a hundred unset variables do not bury all else.
    fn blocks(&self, renderer: &Renderer) -> Vec<String> {
        let (mut blocks, mut shown, mut brief) = (Vec::new(), Vec::<&Diagnostic>::new(), String::new());
        let (warnings, errors): (Vec<_>, Vec<_>) =
            self.iter().partition(|one| one.severity == Severity::Warning);
        for &one in &warnings {
            let is_like = |other: &&Diagnostic| (&other.message, &other.hint) == (&one.message, &one.hint);
            if shown.iter().any(is_like) {
                continue;
            }
            let alike: Vec<_> = warnings.iter().copied().filter(is_like).collect();
            if shown.iter().filter(|other| other.hint == one.hint).count() >= FULL_WARNINGS_PER_HINT {
                let line = format!("{} ({})", one.message, places(&alike));
                brief += &format!(
                    "{}\n",
                    renderer.render(&[Group::with_title(Level::WARNING.primary_title(line))])
                );
            } else {
                let others = Some(places(&alike[1..])).filter(|places| !places.is_empty());
                blocks.push(one.render(renderer, others.map(|places| format!("also at {places}"))));
            }
            shown.push(one);
        }
        blocks.extend(Some(brief).filter(|brief| !brief.is_empty()));
        blocks.extend(errors.iter().map(|one| one.render(renderer, None)));
        blocks
    }

    pub(crate) fn error(&mut self, at: &Span, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.add(Severity::Error, message.as_ref(), hint.as_ref(), |new| new.locate(at));
    }

    pub(crate) fn warn(&mut self, at: &Span, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.add(Severity::Warning, message.as_ref(), hint.as_ref(), |new| new.locate(at));
    }

    pub(crate) fn file_error(&mut self, file: &str, message: impl AsRef<str>, hint: &str) {
        self.add(Severity::Error, message.as_ref(), hint, |new| new.file = Some(printable(file)));
    }

    /// An error that no file is to blame for.
    pub(crate) fn bare_error(&mut self, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.add(Severity::Error, message.as_ref(), hint.as_ref(), |_| ());
    }

    /// Whether further errors would not be shown, so that working out their hints is a waste.
    pub(crate) fn is_full(&self) -> bool {
        self.seen[Severity::Error as usize] > MOST && self.cut_short
    }

    /// Whether a warning on a line of `span` already has this hint.
    pub(crate) fn has_hinted(&self, span: &Span, hint: &str) -> bool {
        self.iter().any(|one| one.hint.as_deref() == Some(hint) && one.is_on(span, &lines(span)))
    }

    /// Takes those of `other` that are at least this severe.
    pub(crate) fn absorb(&mut self, other: Self, least: Severity) {
        for one in other.list.into_iter().filter(|one| one.severity >= least) {
            self.add(one.severity, "", "", |new| *new = one);
        }
    }

    /// Keeps the lines of `span` out of sight. They are still named.
    pub(crate) fn conceal(&mut self, span: &Span) {
        if self.list.iter().any(|one| one.snippet.is_some()) {
            let lines = lines(span);
            self.list.iter_mut().filter(|one| one.is_on(span, &lines)).for_each(|one| one.snippet = None);
        }
    }

    fn add(&mut self, severity: Severity, message: &str, hint: &str, locate: impl FnOnce(&mut Diagnostic)) {
        self.seen[severity as usize] += 1;
        let kept = self.iter().filter(|one| one.severity == severity).count();
        if kept == MOST || self.seen[severity as usize] > 25 * MOST {
            self.cut_short = true;
            return;
        }
        let (message, hint) = (printable(message), Some(printable(hint)).filter(|hint| !hint.is_empty()));
        let mut new =
            Diagnostic { severity, message, file: None, line: None, column: None, hint, snippet: None };
        locate(&mut new);
        // An anchor or a base service is checked wherever it is used, but its mistake is one mistake.
        if !self.list.contains(&new) {
            let place = self.list.partition_point(|one| one.order() <= new.order());
            self.list.insert(place, new);
        }
    }
}

/// As in "compose.yaml:3, 17, base.yaml:4".
fn places(diagnostics: &[&Diagnostic]) -> String {
    let mut places: Vec<_> = diagnostics.iter().filter_map(|one| one.file.as_deref().zip(one.line)).collect();
    places.dedup();
    let name = |(index, &(file, line)): (usize, &(&str, usize))| match index.checked_sub(1) {
        Some(before) if places[before].0 == file => line.to_string(),
        _ => format!("{file}:{line}"),
    };
    places.iter().enumerate().map(name).collect::<Vec<_>>().join(", ")
}

fn lines(span: &Span) -> RangeInclusive<usize> {
    let first = 1 + span.source.text[..span.range().start].matches('\n').count();
    first..=first + span.written().trim_end().matches('\n').count()
}

impl Diagnostic {
    fn is_on(&self, span: &Span, lines: &RangeInclusive<usize>) -> bool {
        self.file == Some(printable(&span.source.name)) && self.line.is_some_and(|line| lines.contains(&line))
    }

    fn order(&self) -> impl Ord {
        (self.severity, self.file.as_deref(), self.line, self.column)
    }

    fn locate(&mut self, span: &Span) {
        let (text, range) = (&span.source.text, span.range());
        let line_start = text[..range.start].rfind('\n').map_or(0, |end| end + 1);
        let line_end = text[range.start..].find('\n').map_or(text.len(), |end| range.start + end);
        self.file = Some(printable(&span.source.name));
        self.line = Some(1 + text.as_bytes()[..line_start].iter().filter(|byte| **byte == b'\n').count());
        self.column = Some(1 + text[line_start..range.start].chars().count());
        if span.source.kind == Kind::Compose && line_end - line_start <= LONGEST_SNIPPET_BYTES {
            let offset = |end: usize| printable(&text[line_start..end.min(line_end)]).len();
            self.snippet =
                Some((printable(&text[line_start..line_end]), offset(range.start)..offset(range.end)));
        }
    }

    fn render(&self, renderer: &Renderer, note: Option<String>) -> String {
        let text = renderer.render(&[self.group().elements(note.map(|note| Level::NOTE.message(note)))]);
        // The renderer draws the margin of a snippet before a hint, even with no place to show.
        let is_margin = |index: usize| self.line.is_none() && self.hint.is_some() && index == 1;
        text.lines()
            .enumerate()
            .filter(|(index, _)| !is_margin(*index))
            .map(|(_, line)| format!("{line}\n"))
            .collect()
    }

    fn group(&self) -> Group<'_> {
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(self.message.as_str()));
        if let (Some(file), Some(line), Some(column)) = (&self.file, self.line, self.column) {
            group = match self.snippet.as_ref().filter(|(text, _)| !text.is_empty()) {
                Some((text, range)) => {
                    let mark = AnnotationKind::Primary.span(range.clone());
                    group.element(
                        Snippet::source(text.as_str()).path(file.as_str()).line_start(line).annotation(mark),
                    )
                }
                None => group.element(Origin::path(file.as_str()).line(line).char_column(column)),
            };
        }
        group.elements(self.hint.as_deref().map(|hint| Level::HELP.with_name("hint").message(hint)))
    }
}

/// Replaces, one for one, the characters that a terminal would obey or that reorder text.
fn printable(text: &str) -> String {
    let safe = |c: char| match c {
        '\t' | '\n' => ' ',
        '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => '\u{FFFD}',
        c if c.is_control() => '\u{FFFD}',
        c => c,
    };
    text.chars().map(safe).collect()
}

/// The known word that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > 100 {
        return None;
    }
    let word = word.to_lowercase();
    let distance = |other: &str| match strsim::osa_distance(&word, &other.to_lowercase()) {
        edits if edits <= (word.len() / 3).max(1) => Some(edits),
        edits
            if word.len().min(other.len()) >= 3 && (other.starts_with(&word) || word.starts_with(other)) =>
        {
            Some(100 + edits)
        }
        _ => None,
    };
    known.into_iter().filter_map(|other| Some((distance(other)?, other))).min().map(|(_, other)| other)
}

/// A hint that offers the closest known word, or else the whole choice.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    let known: Vec<_> = known.into_iter().take(1_000).collect();
    match closest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if otherwise.is_empty() => format!("use one of: {}", known.join(", ")),
        None => otherwise.to_owned(),
    }
}

impl Serialize for Diagnostics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.list.serialize(serializer)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostics {}
