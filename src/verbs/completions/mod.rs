//! `completions`: clap's script for a shell, and ours that adds the names of services.

use clap::{Arg, Command, ValueHint};
use serde_json::json;

use crate::args::{self, Completions, Shell, help};
use crate::error::Exit;
use crate::output::Output;

/// In clap's script for zsh, this hint is the action `_users`, which is then replaced by ours.
const SERVICE_HINT: ValueHint = ValueHint::Username;

pub fn run(&Completions { shell }: &Completions, out: &Output) -> Exit {
    let script = script(shell);
    if out.is_json() {
        out.document(&json!({"shell": shell, "script": script}));
    } else {
        out.verbatim(&script);
    }
    Exit::SUCCESS
}

fn script(shell: Shell) -> String {
    let mut root =
        args::with_common_flags(for_people(&args::definition())).version(env!("CARGO_PKG_VERSION"));
    let takes_services = |verb: &&Command| verb.get_positionals().next().is_some_and(is_service);
    let verbs = root.get_subcommands().filter(takes_services).flat_map(Command::get_name_and_visible_aliases);
    let verbs = Vec::from_iter(verbs).join(" ");
    root.build();
    let mut root = with_hints(root);
    let mut generated = |generator: clap_complete::Shell| {
        let mut script = Vec::new();
        clap_complete::generate(generator, &mut root, "rollwright", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    };
    let ours = |text: &str| text.replace("@VERBS@", &verbs);
    match shell {
        Shell::Bash => generated(clap_complete::Shell::Bash) + &ours(include_str!("services.bash")),
        Shell::Fish => generated(clap_complete::Shell::Fish) + &ours(include_str!("services.fish")),
        Shell::Zsh => {
            let script = generated(clap_complete::Shell::Zsh).replace(":_users'", ":_rollwright_services'");
            // Options after the verb are the verb's: in `logs -f`, no file follows.
            let script = script.replacen(r#"[@]}" :"#, r#"[@]}" -A "-*" :"#, 1);
            // The script ends by completing, so ours goes right after its first line.
            script.replacen('\n', concat!("\n", include_str!("services.zsh")), 1)
        }
    }
}

/// A copy without what is hidden, which clap's scripts would offer.
fn for_people(verb: &Command) -> Command {
    // clap takes only names that live for ever.
    let kept = |name: &str| &*name.to_owned().leak();
    Command::new(kept(verb.get_name()))
        .about(verb.get_about().cloned().unwrap_or_default())
        .visible_aliases(verb.get_visible_aliases().map(kept))
        .args(verb.get_arguments().filter(|argument| !argument.is_hide_set()))
        .subcommands(help::shown(verb).map(for_people))
}

fn with_hints(verb: Command) -> Command {
    verb.mut_subcommands(with_hints).mut_args(|argument| {
        let hint = match value_name(&argument) {
            _ if !argument.get_action().takes_values() => return argument,
            _ if is_service(&argument) => SERVICE_HINT,
            "FOLDER" => ValueHint::DirPath,
            "FILE" | "FILE|-" | "PATH" | "SOURCE" | "DESTINATION" => ValueHint::FilePath,
            _ => ValueHint::Other,
        };
        argument.value_hint(hint)
    })
}

fn is_service(argument: &Arg) -> bool {
    argument.is_positional() && value_name(argument) == "SERVICE"
}

fn value_name(argument: &Arg) -> &str {
    argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str())
}
