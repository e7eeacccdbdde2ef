//! Turns a [`Spawn`] into a command, and says in plain words why it cannot run.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Access, access};

use crate::os::describe;
use crate::wire::{Error, Spawn};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn command(spawn: &Spawn) -> Result<Command, Error> {
    let refuse = Error::CouldNotStart;
    let Some((program, arguments)) = spawn.command.split_first().filter(|(program, _)| !program.is_empty())
    else {
        return Err(refuse("the command is empty".to_owned()));
    };
    if spawn.command.iter().any(|word| word.contains('\0')) {
        return Err(refuse("the command holds a NUL byte".to_owned()));
    }
    for (name, value) in &spawn.environment {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(refuse(format!("{name:?} cannot be the name of an environment variable")));
        } else if value.contains('\0') {
            return Err(refuse(format!("environment variable {name:?} holds a NUL byte")));
        }
    }
    // The added dot makes it fail for a file too.
    access(spawn.working_dir.join("."), Access::EXEC_OK).map_err(|error| {
        refuse(format!("working folder {:?}: {}", spawn.working_dir, describe(&error.into())))
    })?;
    let mut command =
        Command::new(locate(program, spawn).map_err(|why| refuse(format!("{program:?}: {why}")))?);
    command.arg0(program).args(arguments).env_clear().envs(&spawn.environment);
    command.current_dir(&spawn.working_dir).stdin(Stdio::null());
    Ok(command)
}

/// Why a program that [`command`] had found did not start.
pub fn explain(spawn: &Spawn, error: &io::Error) -> Error {
    let program = spawn.command.first().map_or("", String::as_str);
    let text = format!("{program:?}: {}", describe(error));
    match error.raw_os_error() {
        Some(libc::ENOENT) => {
            Error::CouldNotStart(format!("{text} for its interpreter (the #! line or loader)"))
        }
        // The record could not be written, or the program is still being written.
        Some(libc::ENOSPC | libc::EDQUOT | libc::ETXTBSY) => Error::Unavailable(text),
        _ => Error::CouldNotStart(text),
    }
}

fn locate(program: &str, spawn: &Spawn) -> Result<PathBuf, String> {
    if program.contains('/') {
        let path: PathBuf = spawn.working_dir.join(program).components().collect();
        return check_runnable(&path).map(|()| path).map_err(|error| describe(&error));
    }
    let search = spawn.environment.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    let mut why = format!("no such file in PATH ({})", search.escape_debug());
    for place in model::shell::places(program, search) {
        let path = spawn.working_dir.join(place);
        match check_runnable(&path) {
            Ok(()) => return Ok(path),
            Err(error) if path.is_file() => why = format!("{} for {path:?}", describe(&error)),
            Err(_) => {}
        }
    }
    Err(why)
}

fn check_runnable(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        return Err(io::Error::other("it is a folder"));
    }
    Ok(access(path, Access::EXEC_OK)?)
}
