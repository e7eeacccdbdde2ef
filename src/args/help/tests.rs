use clap::error::ErrorKind;

use super::*;
use crate::args::{command, definition, parse};

/// Our part of a line for the shell.
fn our_words(line: &str) -> Vec<&str> {
    let ours =
        &line[line.find("rollwright ").unwrap_or_else(|| panic!("`{line}` does not run rollwright"))..];
    let ours = ours.split(['|', '>', '<', ')']).next().unwrap();
    assert!(!ours.contains(['"', '\'', '\\', ';', '&']), "write `{line}` so that it splits at spaces");
    ours.split_whitespace().collect()
}

#[test]
fn every_verb_has_examples_that_parse_and_run_that_verb() {
    for (path, verb) in all_shown(&definition()) {
        let examples = examples(&path, verb);
        assert!(!examples.is_empty(), "give `{path}` an example in src/args/help/verbs.txt");
        for Example { purpose, commands } in examples {
            assert!(!commands.is_empty(), "no command follows `# {purpose}`");
            for line in commands {
                // In a pipe, help is wrapped at 100 columns.
                assert!(line.len() <= 96, "`{line}` is too long to be copied from the help");
                let matches = command().try_get_matches_from(our_words(line));
                let matches = matches.unwrap_or_else(|error| panic!("`{line}`: {error}"));
                let levels = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
                let run: Vec<_> = levels.map(|(name, _)| name).collect();
                assert!(
                    run.starts_with(&Vec::from_iter(path.split_whitespace())),
                    "`{line}` is not `{path}`"
                );
            }
        }
    }
}

#[test]
fn every_block_is_of_one_verb_and_has_no_stray_line() {
    let root = definition();
    let mut paths: Vec<_> = all_shown(&root).into_iter().map(|(path, _)| path).collect();
    for title in VERBS.lines().filter(|line| line.starts_with('[')) {
        let index = paths.iter().position(|path| format!("[{path}]") == title);
        let path = paths.remove(index.unwrap_or_else(|| panic!("{title} is no verb, or comes twice")));
        for line in block(&path).skip_while(|line| !line.starts_with("# ")) {
            assert!(line.is_empty() || line.starts_with("# ") || line.starts_with("$ "), "{title}: {line}");
        }
    }
}

#[test]
fn every_argument_is_explained() {
    for (path, verb) in all_shown(&definition()) {
        for argument in verb.get_arguments() {
            let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.starts_with(|c| c != '['), "`{path}` does not say what {} is", argument.get_id());
        }
    }
}

#[test]
fn help_shows_examples_and_exit_codes_however_it_is_asked_for() {
    for line in ["node drain --help", "node drain -h", "help node drain", "node help drain"] {
        let words: Vec<_> = ["rollwright"].into_iter().chain(line.split(' ')).map(Into::into).collect();
        let help = parse(&words).unwrap_err();
        assert_eq!(help.kind(), ErrorKind::DisplayHelp);
        for text in ["\n  rollwright node drain b\n", "4  Slots remain", "--data-dir"] {
            assert!(help.to_string().contains(text), "{line}: {help}");
        }
    }
}
