//! The flags that go before or after the verb.
//!
//! These are not clap's global arguments: with those, values after the verb replace the ones
//! before it, and `-f` could not mean "follow" after `logs` and `events`, nor `-p` "publish" after `run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::PossibleValue;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Common {
    pub files: Vec<PathBuf>,
    pub project_name: Option<String>,
    pub project_directory: Option<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub profiles: Vec<String>,
    pub data_dir: Option<PathBuf>,
    pub server: Option<String>,
    pub token_file: Option<PathBuf>,
    pub server_binary: Option<PathBuf>,
    pub server_directory: Option<PathBuf>,
    /// Set where the command came over ssh: the flags by which its caller names this machine.
    pub caller_flags: Option<String>,
    pub json: bool,
}

/// A verb gets them only once it is entered, since every command builds the whole tree.
pub fn with_common_flags(command: Command) -> Command {
    let flag = |name: &'static str, value: &'static str, help: &'static str| {
        // Every flag may be repeated. For those that take one value, the last wins.
        let flag = Arg::new(name).long(name).value_name(value).action(ArgAction::Append);
        flag.help(help).help_heading("Options for every verb")
    };
    let path = |name, value, help| flag(name, value, help).value_parser(value_parser!(PathBuf));
    let unless_taken =
        |short| command.get_arguments().all(|own| own.get_short() != Some(short)).then_some(short);
    let (f, p) = (unless_taken('f'), unless_taken('p'));
    let formats = [PossibleValue::new("text").aliases(["table", "yaml"]), PossibleValue::new("json")];
    command.mut_subcommands(|verb| verb.defer(with_common_flags)).args([
        path("file", "FILE", "A Compose file; repeat it to merge several").short(f),
        flag("project-name", "NAME", "The stack's name").short(p),
        path("project-directory", "FOLDER", "Where relative paths start [default: the first file's folder]"),
        path("env-file", "FILE", "Variables for interpolation, in place of .env; may be repeated"),
        flag("profile", "NAME", "Activate a profile; may be repeated"),
        path("data-dir", "FOLDER", "Where the daemon keeps its state [env: ROLLWRIGHT_DATA_DIR]"),
        flag(
            "server",
            "URL",
            "Use the daemon at https://HOST:PORT[,..], ssh://[USER@]HOST[:PORT] or unix://PATH [env: ROLLWRIGHT_SERVER]",
        ),
        path(
            "token-file",
            "FILE",
            "With https://, the file that holds the token [default: the token in ROLLWRIGHT_TOKEN]",
        ),
        path(
            "server-binary",
            "PATH",
            "With ssh://, rollwright's path on the server [env: ROLLWRIGHT_SERVER_BINARY]",
        ),
        path(
            "server-directory",
            "FOLDER",
            "With ssh://, where relative bind mounts start on the server [env: ROLLWRIGHT_SERVER_DIRECTORY]",
        ),
        flag("format", "FORMAT", "How to print").value_parser(formats),
    ])
}

impl Common {
    pub(super) fn gather(matches: &ArgMatches) -> Self {
        Self {
            files: values(matches, "file"),
            project_name: values(matches, "project-name").pop(),
            project_directory: values(matches, "project-directory").pop(),
            env_files: values(matches, "env-file"),
            profiles: values(matches, "profile"),
            data_dir: values(matches, "data-dir").pop(),
            server: values(matches, "server").pop(),
            token_file: values(matches, "token-file").pop(),
            server_binary: values(matches, "server-binary").pop(),
            server_directory: values(matches, "server-directory").pop(),
            caller_flags: None,
            json: values::<String>(matches, "format").pop().is_some_and(|format| format == "json"),
        }
    }
}

/// A flag's values from left to right, on both sides of the verb.
fn values<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, flag: &str) -> Vec<T> {
    let levels = std::iter::successors(Some(matches), |level| level.subcommand().map(|(_, inner)| inner));
    levels.flat_map(|level| level.get_many::<T>(flag).into_iter().flatten().cloned()).collect()
}

/// For a command line that does not parse.
pub fn asks_for_json(words: &[OsString]) -> bool {
    words.iter().any(|word| word == "--format=json")
        || words.windows(2).any(|pair| pair[0] == "--format" && pair[1] == "json")
}
