//! One line of styled text. Whatever is put into it is sanitised, so only our styles reach the terminal.

use std::fmt::Display;

use model::words::{Style, sanitize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<(Style, String)>);

fn code(style: Style) -> Option<&'static str> {
    match style {
        Style::Plain => None,
        Style::Strong => Some("1"),
        Style::Faint => Some("2"),
        Style::Good => Some("32"),
        Style::Warning => Some("33"),
        Style::Bad => Some("31"),
    }
}

impl Line {
    pub fn styled(style: Style, text: impl Display) -> Self {
        Self::default().and(style, text)
    }

    #[must_use]
    pub fn and(mut self, style: Style, text: impl Display) -> Self {
        self.0.push((style, sanitize::text(&text.to_string())));
        self
    }

    #[must_use]
    pub fn plain(self, text: impl Display) -> Self {
        self.and(Style::Plain, text)
    }

    #[must_use]
    pub fn join(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// In characters, which is exact for the names and numbers that get aligned.
    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }

    #[must_use]
    pub fn truncate(mut self, mut width: usize) -> Self {
        for (_, text) in &mut self.0 {
            *text = text.chars().take(width).collect();
            width -= text.chars().count();
        }
        self
    }

    pub fn render(&self, colour: bool) -> String {
        let span = |(style, text): &(Style, String)| match code(*style) {
            Some(code) if colour && !text.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text.clone(),
        };
        self.0.iter().map(span).collect()
    }
}

impl<T: Display> From<T> for Line {
    fn from(text: T) -> Self {
        Self::styled(Style::Plain, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_styles_are_rendered() {
        let line = Line::styled(Style::Good, "ok").plain(" \x1b[31mred\x1b[2J");
        assert_eq!(line.render(true), "\x1b[32mok\x1b[0m red\\u{1b}[2J");
        assert_eq!(line.render(false), "ok red\\u{1b}[2J");
    }

    #[test]
    fn truncation_counts_characters_across_spans() {
        let line = Line::styled(Style::Good, "äö").plain("üß").plain("x");
        assert_eq!(line.truncate(3).render(false), "äöü");
    }
}
