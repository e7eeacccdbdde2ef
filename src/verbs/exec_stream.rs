//! `exec` for an instance on another machine: its streams, the terminal's size and signals go through the API.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, IsTerminal, Read, Write};
use std::{env, thread};

use axum::body::Body;
use hyper::Method;
use model::api::{ExecControl, ExecFrame, ExecRequest, InstanceStatus, TerminalSize};
use rustix::process::Signal;
use tokio::sync::mpsc::Sender;

use super::run::attach::{PLEAS_BEFORE_KILL, READER_LEFT, RawTerminal, Signals};
use crate::args::Exec;
use crate::beside::{CHUNK_BYTES, Incoming, code_of_signal, outgoing};
use crate::error::{Error, Exit};
use crate::target::{HOOK_RUN_VARIABLE, Target};

/// The route of something that is done to an instance.
pub fn route(instance: &InstanceStatus, what: &str) -> String {
    format!("/v1/stacks/{}/instances/{}/{}/{what}", instance.id.key.stack, instance.node, instance.id)
}

pub async fn run(instance: &InstanceStatus, args: &Exec, target: &Target) -> Result<Exit, Error> {
    let has_terminal = io::stdin().is_terminal() && !args.no_tty;
    let (input, body) = outgoing();
    let _ = input.send(ExecFrame::Control(ExecControl::Start(request(args, has_terminal)?))).await;
    // It is never sent again, since the command may have run.
    let answer = target.client.request(Method::POST, &route(instance, "exec"), body).await?;
    let signals =
        Signals::listen().map_err(|cause| Error::unknown(format!("cannot handle signals: {cause}")))?;
    let _raw = has_terminal.then(RawTerminal::enter).flatten();
    let typed = input.clone();
    thread::spawn(move || send_stdin(&typed));
    tokio::select! {
        ending = show(Incoming::new(Body::new(answer.into_body()))) => ending,
        exit = pass_on(signals, input) => Ok(exit),
    }
}

fn request(args: &Exec, has_terminal: bool) -> Result<ExecRequest, Error> {
    let (_, program, arguments) = args.parts()?;
    let text = |word: &OsStr| {
        let refusal = || Error::refused(format!("{word:?} is not UTF-8, so it cannot go to another machine"));
        word.to_str().map(str::to_owned).ok_or_else(refusal)
    };
    let own = has_terminal.then_some("TERM").into_iter().chain([HOOK_RUN_VARIABLE]);
    let mut environment = BTreeMap::new();
    for variable in own.chain(args.env.iter().map(String::as_str)) {
        match (variable.split_once('='), env::var(variable)) {
            (Some((name, value)), _) => environment.insert(name.to_owned(), value.to_owned()),
            (None, Ok(value)) => environment.insert(variable.to_owned(), value),
            (None, Err(env::VarError::NotPresent)) => None,
            (None, Err(_)) => return Err(Error::refused(format!("the value of {variable} is not UTF-8"))),
        };
    }
    let words = [program].into_iter().chain(arguments.iter().map(AsRef::as_ref));
    Ok(ExecRequest {
        command: words.map(text).collect::<Result<_, _>>()?,
        environment,
        user: args.user.clone(),
        working_dir: args.workdir.clone(),
        terminal: has_terminal.then(size),
    })
}

fn size() -> TerminalSize {
    let size = rustix::termios::tcgetwinsize(io::stdin());
    size.map(|size| TerminalSize { rows: size.ws_row, columns: size.ws_col }).unwrap_or_default()
}

fn send_stdin(input: &Sender<ExecFrame>) {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match io::stdin().read(&mut chunk) {
            Ok(length @ 1..) if input.blocking_send(ExecFrame::Stdin(chunk[..length].to_vec())).is_ok() => {}
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            _ => return drop(input.blocking_send(ExecFrame::Control(ExecControl::EndOfInput))),
        }
    }
}

async fn show(mut output: Incoming) -> Result<Exit, Error> {
    loop {
        let lost = |cause| Error::unknown(format!("lost the command, which may still run: {cause}"));
        let written = match output.next().await.map_err(lost)? {
            ExecFrame::Stdout(bytes) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
            ExecFrame::Stderr(bytes) => io::stderr().write_all(&bytes),
            ExecFrame::Control(ExecControl::Exit(code)) => return Ok(Exit(code)),
            ExecFrame::Control(ExecControl::Failed(error)) => return Err(error.into()),
            _ => Ok(()),
        };
        match written {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(READER_LEFT),
            written => {
                written.map_err(|cause| Error::unknown(format!("cannot write the output: {cause}")))?
            }
        }
    }
}

/// A signal waits behind input that the command does not read. So the third plea, or a hang-up, ends this end.
async fn pass_on(mut signals: Signals, input: Sender<ExecFrame>) -> Exit {
    let mut pleas = 0;
    loop {
        let signal = signals.next().await;
        pleas += u32::from([Signal::INT, Signal::TERM].contains(&signal));
        let control = match signal {
            Signal::WINCH => ExecControl::Resize(size()),
            _ => ExecControl::Signal(signal.as_raw()),
        };
        let is_stuck = input.try_send(ExecFrame::Control(control)).is_err() && signal != Signal::WINCH;
        if is_stuck || signal == Signal::HUP || pleas >= PLEAS_BEFORE_KILL {
            return Exit(code_of_signal(signal.as_raw()));
        }
    }
}
