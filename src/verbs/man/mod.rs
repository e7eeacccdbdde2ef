//! `man`: a page for the program, and one for each verb.

mod surroundings;

use std::{fs, io};

use clap::{Arg, Command};
use clap_mangen::roff::{Inline, Roff, bold, italic, roman};
use serde_json::json;

use crate::args::help::{self, Example, exits};
use crate::args::{self, Man};
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::target::variable;

/// In bytes. A longer list of values is not put beside its option, where it could not be broken.
const LONGEST_CHOICES: usize = 40;

pub fn run(Man { folder }: &Man, out: &Output) -> Result<Exit, Error> {
    let (root, date) = (args::definition(), date()?);
    let unwritable =
        |cause: io::Error| Error::refused(format!("cannot write to {}: {cause}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let mut pages = Vec::new();
    for (path, verb) in help::all_shown(&root) {
        let name = format!("{}.1", title(&path));
        fs::write(folder.join(&name), page(&path, verb, &date)).map_err(unwritable)?;
        pages.push(name);
    }
    if out.is_json() {
        out.document(&json!({"pages": pages}));
    } else {
        out.say(format!("wrote {} man pages to {}", pages.len(), folder.display()));
    }
    Ok(Exit::SUCCESS)
}

/// A package's build sets the variable, so that it can be reproduced.
fn date() -> Result<String, Error> {
    let time = match variable("SOURCE_DATE_EPOCH") {
        Some(text) => (text.to_str().and_then(|text| jiff::Timestamp::from_second(text.parse().ok()?).ok()))
            .ok_or_else(|| Error::refused("SOURCE_DATE_EPOCH must be a Unix time in seconds"))?,
        None => jiff::Timestamp::now(),
    };
    Ok(time.strftime("%F").to_string())
}

fn call(path: &str) -> String {
    format!("rollwright {path}").trim_end().to_owned()
}

fn title(path: &str) -> String {
    call(path).replace(' ', "-")
}

fn page(path: &str, verb: &Command, date: &str) -> String {
    let mut built =
        verb.clone().disable_help_subcommand(true).disable_help_flag(true).disable_version_flag(true);
    built.build();
    let (verb, mut page) = (&built, Page::default());
    let source = concat!("Rollwright ", env!("CARGO_PKG_VERSION"));
    page.0.control("TH", [&title(path).to_uppercase(), "1", date, source, "Rollwright Manual"]);
    // Options and paths must not be broken or spread.
    page.0.control("nh", []).control("ad", ["l"]);
    page.section("NAME").text([roman(format!("{} - {}", title(path), about(verb).replace('`', "")))]);
    page.synopsis(path, verb);
    page.description(path, verb);
    page.list("VERBS", help::shown(verb).map(|inner| (reference(&help::below(path, inner)), about(inner))));
    page.options(path, verb);
    let codes = exits::special(path).unwrap_or(exits::USUAL);
    page.list("EXIT STATUS", codes.iter().map(|&(code, meaning)| (vec![bold(code)], meaning.to_owned())));
    for (heading, facts) in [("ENVIRONMENT", surroundings::VARIABLES), ("FILES", surroundings::FILES)] {
        let facts = facts.iter().filter(|fact| fact.concerns(path));
        page.list(heading, facts.map(|fact| (vec![bold(fact.name)], fact.meaning.to_owned())));
    }
    page.examples(help::examples(path, verb));
    page.see_also(path);
    page.0.render()
}

#[derive(Default)]
struct Page(Roff);

impl Page {
    fn section(&mut self, heading: &str) -> &mut Roff {
        self.0.control("SH", [heading])
    }

    fn paragraph(&mut self, text: &str) {
        self.0.control("PP", []).text(prose(text));
    }

    /// With no entry there is no section.
    fn list(&mut self, heading: &str, entries: impl Iterator<Item = (Vec<Inline>, String)>) {
        for (index, (term, meaning)) in entries.enumerate() {
            if index == 0 {
                self.section(heading);
            }
            self.0.control("TP", []).text(term).text(prose(&meaning));
        }
    }

    fn synopsis(&mut self, path: &str, verb: &Command) {
        let usage = verb.clone().bin_name(call(path)).render_usage().to_string();
        let rest = usage.split_once(&call(path)).map_or("", |(_, rest)| rest).replace(" [OPTIONS]", "");
        let rest = format!(" [OPTIONS]{}", rest.replace(['<', '>'], ""));
        self.section("SYNOPSIS").text([bold(call(path)), roman(rest)]);
    }

    fn description(&mut self, path: &str, verb: &Command) {
        let mut paragraphs = help::paragraphs(path);
        if !path.is_empty() {
            paragraphs.insert(0, format!("{}.", about(verb)));
        }
        paragraphs.extend(verb.get_after_help().map(ToString::to_string));
        self.section("DESCRIPTION");
        for (index, text) in paragraphs.iter().enumerate() {
            if index > 0 {
                self.0.control("PP", []);
            }
            self.0.text(prose(text));
        }
        for alias in verb.get_visible_aliases() {
            self.paragraph(&format!("`{alias}` is another name for `{}`.", verb.get_name()));
        }
    }

    fn options(&mut self, path: &str, verb: &Command) {
        let own = || verb.get_arguments().filter(|argument| !argument.is_hide_set());
        self.list("ARGUMENTS", own().filter(|argument| argument.is_positional()).map(entry));
        if path.is_empty() {
            let mut common = args::with_common_flags(Command::new("rollwright").version(""));
            common.build();
            self.list("OPTIONS", common.get_arguments().map(entry));
            self.paragraph("All but `--version` go before or after the verb.");
            return;
        }
        let flags: Vec<_> = own().filter(|argument| !argument.is_positional()).map(entry).collect();
        if flags.is_empty() {
            self.section("OPTIONS");
        } else {
            self.list("OPTIONS", flags.into_iter());
            self.0.control("PP", []);
        }
        self.0.text(prose("`rollwright`(1) has the options for every verb, such as `--format json`."));
    }

    fn examples(&mut self, examples: Vec<Example>) {
        self.section("EXAMPLES");
        for (index, Example { purpose, commands }) in examples.into_iter().enumerate() {
            if index > 0 {
                self.0.control("PP", []);
            }
            self.0.text(prose(&format!("{purpose}:"))).control("RS", ["4"]).control("nf", []);
            for command in commands {
                self.0.text([bold(command)]);
            }
            self.0.control("fi", []).control("RE", []);
        }
    }

    fn see_also(&mut self, path: &str) {
        if path.is_empty() {
            let places = "in `/usr/share/doc/rollwright`, or in `share/doc/rollwright` of the tarball";
            self.section("SEE ALSO").text(prose(&format!("The manual and the example stacks are {places}.")));
            return;
        }
        let mut above = reference("");
        for (end, _) in path.match_indices(' ') {
            above.push(roman(", "));
            above.extend(reference(&path[..end]));
        }
        self.section("SEE ALSO").text(above);
    }
}

fn about(verb: &Command) -> String {
    verb.get_about().map(ToString::to_string).unwrap_or_default()
}

fn reference(path: &str) -> Vec<Inline> {
    vec![bold(title(path)), roman("(1)")]
}

/// What stands in backticks is bold.
fn prose(text: &str) -> Vec<Inline> {
    let style = |(index, part): (usize, &str)| if index % 2 == 1 { bold(part) } else { roman(part) };
    text.split('`').enumerate().map(style).collect()
}

fn entry(argument: &Arg) -> (Vec<Inline>, String) {
    let longs = argument.get_long_and_visible_aliases().into_iter().flatten().map(|long| format!("--{long}"));
    let names: Vec<_> =
        argument.get_short().map(|short| format!("-{short}")).into_iter().chain(longs).collect();
    let mut term = vec![bold(names.join(", "))];
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let mut value = choices.join("|");
        if value.is_empty() || value.len() > LONGEST_CHOICES {
            value = argument.get_value_names().unwrap_or_default().join(" ");
            meaning.extend((!choices.is_empty()).then(|| format!(" [one of: {}]", choices.join(", "))));
        }
        term.extend(match argument {
            _ if argument.is_positional() => vec![italic(value)],
            _ if argument.is_require_equals_set() => vec![roman("[="), italic(value), roman("]")],
            _ => vec![roman(" "), italic(value)],
        });
        for default in argument.get_default_values().iter().filter(|_| !argument.is_hide_default_value_set())
        {
            meaning += &format!(" [default: {}]", default.display());
        }
    }
    (term, meaning)
}
