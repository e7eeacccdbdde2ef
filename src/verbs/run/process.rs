//! A one-off that is a process takes the place of this one, so signals, the terminal and the exit code are its own.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use model::api::OneOffProcess;

use crate::args::Run;
use crate::error::{Error, Exit};
use crate::target::HOOK_RUN_VARIABLE;

/// Returns only if it cannot.
pub fn exec(process: &OneOffProcess, args: &Run, has_terminal: bool) -> Error {
    let Some((program, arguments)) = process.command.split_first() else {
        return Error::refused("give a command");
    };
    let inherited = |name: &'static str| std::env::var_os(name).map(|value| (name, value));
    let mut command = Command::new(program);
    command.args(arguments).current_dir(&process.working_dir).env_clear();
    command.envs(inherited("TERM").filter(|_| has_terminal)).envs(&process.environment);
    // What a hook runs this way is still the hook's, and must not wait for it either.
    command.envs(inherited(HOOK_RUN_VARIABLE));
    let cause = command.stdin(if args.interactive { Stdio::inherit() } else { Stdio::null() }).exec();
    let mut error = Error::unknown(format!("cannot run {program}: {cause}"));
    error.exit = Exit::of_failure_to_run(&cause);
    error
}
