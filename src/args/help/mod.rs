//! What `--help` and the man pages say beyond the flags. None of it is read for a command line that parses.
//!
//! In `verbs.txt`, a block starts with the verb in brackets. Prose for its man page may follow, and then its
//! examples: a `# comment`, and one or more `$ commands`. A group with no example shows one of each of its verbs.

pub mod exits;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use clap::Command;

const VERBS: &str = include_str!("verbs.txt");

pub struct Example {
    pub purpose: &'static str,
    pub commands: Vec<&'static str>,
}

/// The verb's lines. `path` is as in `cluster token rm`, and empty for the program itself.
fn block(path: &str) -> impl Iterator<Item = &'static str> {
    let title = format!("[{path}]");
    VERBS.lines().skip_while(move |line| *line != title).skip(1).take_while(|line| !line.starts_with('['))
}

pub fn paragraphs(path: &str) -> Vec<String> {
    let prose: Vec<_> = block(path).take_while(|line| !line.starts_with("# ")).collect();
    prose
        .split(|line| line.is_empty())
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join(" "))
        .collect()
}

pub fn examples(path: &str, verb: &Command) -> Vec<Example> {
    let mut own: Vec<Example> = Vec::new();
    for line in block(path) {
        if let Some(purpose) = line.strip_prefix("# ") {
            own.push(Example { purpose, commands: Vec::new() });
        } else if let Some((command, example)) = line.strip_prefix("$ ").zip(own.last_mut()) {
            example.commands.push(command);
        }
    }
    if !own.is_empty() {
        return own;
    }
    shown(verb).filter_map(|inner| examples(&below(path, inner), inner).into_iter().next()).collect()
}

/// The verbs of a group that are meant for people.
pub fn shown(group: &Command) -> impl Iterator<Item = &Command> {
    group.get_subcommands().filter(|verb| !verb.is_hide_set())
}

/// The program and every verb that is meant for people, each with its path.
pub fn all_shown(root: &Command) -> Vec<(String, &Command)> {
    let mut all = vec![(String::new(), root)];
    let mut next = 0;
    while let Some((path, group)) = all.get(next).cloned() {
        all.extend(shown(group).map(|verb| (below(&path, verb), verb)));
        next += 1;
    }
    all
}

pub fn below(path: &str, verb: &Command) -> String {
    format!("{path} {}", verb.get_name()).trim_start().to_owned()
}

/// Ends the help of this verb, and of those below it, with examples and exit codes.
pub(super) fn add_to(verb: Command, path: &str) -> Command {
    if verb.is_hide_set() {
        return verb;
    }
    let (heading, faint) = (*verb.get_styles().get_header(), clap::builder::styling::Style::new().dimmed());
    let mut text = verb.get_after_help().map(|note| format!("{note}\n\n")).unwrap_or_default();
    let _ = write!(text, "{heading}Examples:{heading:#}");
    for Example { purpose, commands } in examples(path, &verb) {
        let _ = write!(text, "\n  {faint}# {purpose}{faint:#}\n  {}", commands.join("\n  "));
    }
    if let Some(codes) = exits::special(path) {
        let _ = write!(text, "\n\n{heading}Exit codes:{heading:#}");
        let width = codes.iter().map(|(code, _)| code.len()).max().unwrap_or(0);
        for (code, meaning) in codes {
            let _ = write!(text, "\n  {code:width$}  {meaning}");
        }
    }
    verb.after_help(text).mut_subcommands(|inner| {
        let path = below(path, &inner);
        add_to(inner, &path)
    })
}
