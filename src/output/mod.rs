//! Everything that the command line prints.

pub mod canary;
mod line;
mod table;
pub mod words;

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use compose::Diagnostics;
use model::words::sanitize;
use serde::Serialize;

pub use line::Line;
pub use model::words::Style;
pub use table::table;

pub struct Output {
    json: bool,
    shows_diagnostics: bool,
    colour_stdout: bool,
    colour_stderr: bool,
    /// Why stdout stopped taking output.
    broken: OnceCell<io::Error>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let colour = !is_set("NO_COLOR") && is_capable_terminal();
        Self {
            json,
            shows_diagnostics: true,
            colour_stdout: colour && io::stdout().is_terminal(),
            colour_stderr: colour && io::stderr().is_terminal(),
            broken: OnceCell::new(),
        }
    }

    /// For a look at a file on the side. It leaves stdout alone.
    pub fn without_diagnostics() -> Self {
        Self { shows_diagnostics: false, ..Self::new(true) }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn has_colour(&self) -> bool {
        self.colour_stdout
    }

    /// Whether progress may be redrawn in place.
    pub fn is_live(&self) -> bool {
        !self.json && io::stdout().is_terminal() && is_capable_terminal() && !is_set("CI")
    }

    /// Whether another program may redraw its progress on stderr.
    pub fn is_live_on_stderr(&self) -> bool {
        io::stderr().is_terminal() && is_capable_terminal() && !is_set("CI")
    }

    /// Whether nothing more can reach stdout, as after `| head`.
    pub fn is_closed(&self) -> bool {
        self.broken.get().is_some()
    }

    /// Why output was lost, unless its reader merely left.
    pub fn write_error(&self) -> Option<&io::Error> {
        self.broken.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
    }

    /// A line for people. It goes to stderr when stdout is kept for JSON.
    pub fn say(&self, line: impl Into<Line>) {
        let line = line.into();
        if self.json {
            self.note(line);
        } else {
            self.verbatim(&(line.render(self.colour_stdout) + "\n"));
        }
    }

    pub fn say_all(&self, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().for_each(|line| self.say(line));
    }

    /// A line on stderr.
    pub fn note(&self, line: impl Into<Line>) {
        write_stderr(&(line.into().render(self.colour_stderr) + "\n"));
    }

    pub fn warn(&self, message: &str) {
        self.labelled(Style::Warning, "warning", message);
    }

    pub fn error(&self, message: &str, hint: Option<&str>) {
        self.labelled(Style::Bad, "error", message);
        if let Some(hint) = hint {
            self.labelled(Style::Strong, "hint", hint);
        }
    }

    fn labelled(&self, style: Style, label: &str, message: &str) {
        let mut lines = message.lines();
        self.note(Line::styled(style, format!("{label}: ")).plain(lines.next().unwrap_or_default()));
        lines.for_each(|line| self.note(format!("  {line}")));
    }

    pub fn diagnostics(&self, diagnostics: &Diagnostics) {
        if self.shows_diagnostics && !diagnostics.is_empty() {
            write_stderr(&format!("{}\n", diagnostics.render(self.colour_stderr).trim_end()));
        }
    }

    /// Help, or a usage error. clap has other rules for colour, and repeats the `words` as they came.
    pub fn usage(&self, usage: &clap::Error, words: &[OsString]) {
        let is_plain = |word: &OsString| word.to_str().is_some_and(|word| sanitize::text(word) == word);
        let colour = if usage.use_stderr() { self.colour_stderr } else { self.colour_stdout };
        let mut text = usage.render().ansi().to_string();
        if !colour || !words.iter().all(is_plain) {
            text = text.lines().map(|line| sanitize::text(line) + "\n").collect();
        }
        if usage.use_stderr() { write_stderr(&text) } else { self.verbatim(&text) }
    }

    /// The one JSON document of a verb that answers once.
    pub fn document(&self, value: &impl Serialize) {
        self.write_json(serde_json::to_string_pretty(value));
    }

    /// One JSON value on one line.
    pub fn record(&self, value: &impl Serialize) {
        self.write_json(serde_json::to_string(value));
    }

    fn write_json(&self, json: serde_json::Result<String>) {
        match json {
            Ok(json) => self.verbatim(&(sanitize::json(&json) + "\n")),
            Err(cause) => drop(self.broken.set(cause.into())),
        }
    }

    /// Writes to stdout text that its own format has made safe.
    pub fn verbatim(&self, text: &str) {
        if !self.is_closed()
            && let Err(cause) = io::stdout().write_all(text.as_bytes())
        {
            let _ = self.broken.set(cause);
        }
    }
}

fn write_stderr(text: &str) {
    // There is nowhere left to report that stderr is gone.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn is_capable_terminal() -> bool {
    std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb")
}
