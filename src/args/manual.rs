//! Every command line in the manual parses, also those in its prose, which no test runs.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

#[allow(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../tests/binary/manual/page.rs"]
mod page;

use clap::builder::ValueParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use page::{Page, Place, assert_no_faults, prompted};

/// What may stand before a program's name, in a shell or in a CI job's file.
const LEADS: [&str; 12] =
    ["sudo", "exec", "if", "then", "else", "do", "while", "until", "!", "-", "run:", "script:"];

/// The words of each simple command in a line of shell, without quotes and redirections.
fn commands(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut word, mut quote) = (vec![Vec::new()], String::new(), None);
    for each in line.chars().chain(['\n']) {
        match each {
            '\'' | '"' if quote.is_none() => quote = Some(each),
            _ if quote == Some(each) => quote = None,
            _ if quote.is_some() => word.push(each),
            '#' if word.is_empty() => break,
            // A descriptor's number.
            '<' | '>' if word.parse::<u8>().is_ok() => {
                word.clear();
                commands.push(Vec::new());
            }
            ' ' | '\n' | '|' | '&' | ';' | '(' | ')' | '<' | '>' => {
                let word = std::mem::take(&mut word);
                commands.last_mut().unwrap().extend((!word.is_empty()).then_some(word));
                commands.extend((each != ' ').then(Vec::new));
            }
            _ => word.push(each),
        }
    }
    commands
}

/// What follows `rollwright`, wherever a line runs it.
fn calls(line: &str) -> impl Iterator<Item = Vec<String>> {
    commands(&line.replace("cargo run -- ", "rollwright ")).into_iter().filter_map(|words| {
        let mut words = words.into_iter().skip_while(|word| LEADS.contains(&&**word) || word.contains('='));
        (words.next()? == "rollwright").then(|| words.collect())
    })
}

/// A synopsis with all of its options, and the first of its alternatives.
fn in_full(synopsis: &str) -> String {
    let plain = synopsis.replace("\\|", "|").replace("[OPTIONS]", "").replace(['[', ']'], "");
    let words =
        plain.split(' ').map(|word| word.split('|').find(|choice| !choice.is_empty()).unwrap_or(word));
    Vec::from_iter(words.map(|word| word.trim_end_matches(".."))).join(" ")
}

fn is_placeholder(word: &str) -> bool {
    word.contains(|each: char| each.is_ascii_uppercase() || each == '$') || word.contains("...")
}

/// Takes any text as the value of anything.
fn lenient(command: clap::Command) -> clap::Command {
    let any = |arg: clap::Arg| {
        if arg.get_action().takes_values() { arg.value_parser(ValueParser::string()) } else { arg }
    };
    command.mut_args(any).mut_subcommands(lenient)
}

/// Prose may name a verb or a flag without what that needs.
fn parse(words: &[String], is_prose: bool) -> Result<(), String> {
    let has_placeholder = words.iter().any(|word| is_placeholder(word));
    let command = if has_placeholder { lenient(super::command()) } else { super::command() };
    let line = ["rollwright"].into_iter().chain(words.iter().map(String::as_str));
    let Err(error) = command.try_get_matches_from(line) else { return Ok(()) };
    let named = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let is_fine = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => true,
        ErrorKind::MissingRequiredArgument
        | ErrorKind::MissingSubcommand
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => is_prose,
        ErrorKind::InvalidValue => is_prose && named(ContextKind::InvalidValue).is_empty(),
        ErrorKind::InvalidSubcommand => is_prose && named(ContextKind::InvalidSubcommand) == "VERB",
        _ => false,
    };
    let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
    if is_fine { Ok(()) } else { Err(format!("`{}`: {cause}", words.join(" "))) }
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let root = super::command();
    let (mut parsed, mut faults) = (0, Vec::new());
    let mut check = |place: &Place, line: &str, is_prose| {
        for words in calls(line) {
            parsed += 1;
            faults.extend(parse(&words, is_prose).err().map(|fault| format!("{place}: {fault}")));
        }
    };
    for page in Page::all() {
        for (place, span) in page.spans() {
            // The prose often leaves the program's name out, as in `up --adopt`.
            let is_verb = span.split(' ').next().is_some_and(|first| root.find_subcommand(first).is_some());
            check(place, &in_full(&format!("{}{span}", if is_verb { "rollwright " } else { "" })), true);
        }
        for block in page.blocks() {
            let mut lines = block.lines();
            while let Some((place, line)) = lines.next() {
                let mut line = line.to_owned();
                while let Some(start) = line.strip_suffix('\\') {
                    line = format!("{start}{}", lines.next().map_or("", |(_, next)| next));
                }
                match &*block.language {
                    "console" => check(&place, prompted(&line).map_or(&line, |(_, command)| command), false),
                    "text" => check(&place, &in_full(&line), true),
                    _ => check(&place, &line, false),
                }
            }
        }
    }
    assert!(parsed > 0);
    assert_no_faults(faults);
}

#[test]
fn a_wrong_verb_flag_or_value_is_found_wherever_it_stands() {
    let faults = |line: &str| calls(&in_full(line)).filter(|words| parse(words, true).is_err()).count();
    assert_eq!(faults("A=1 rollwright up 2>&1 && rollwright logs --since DURATION [SERVICE..] # --no"), 0);
    assert_eq!(faults("rollwright upp; sudo rollwright up --fast"), 2);
    assert_eq!(faults("x=$(rollwright logs --since soon)"), 1);
    assert_eq!(faults("rollwright logs --since DURATION [--fast]"), 1);
}
