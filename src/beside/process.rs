//! A command beside a process: a child of the daemon, in a session of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use model::SlotKey;
use model::api::{ApiError, ExecControl, ExecFrame, ExecRequest, TerminalSize};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process_group, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{CHUNK_BYTES, Incoming, Output, Stdin, Surroundings, code_of_signal};
use crate::error::Exit;

/// What the command has left running may hold its output open, and is not waited for.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(250);

/// Hangs up on the command when its client goes, as a terminal would.
struct Running(Child);

impl Running {
    /// It has an id only until it is reaped, so the id is still its own.
    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(pid, signal);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::HUP);
    }
}

pub async fn run(
    slot: &SlotKey,
    pid: u32,
    mut request: ExecRequest,
    input: &mut Incoming,
    output: &Output,
) -> Result<u8, ApiError> {
    let program = request.command.remove(0);
    let surroundings = Surroundings::of(slot, Some(pid), request.user.as_deref())?;
    let mut command =
        Command::from(surroundings.command(program.as_ref(), request.working_dir.as_deref(), None)?);
    command.args(&request.command).envs(&request.environment);
    let no_terminal = |cause| ApiError::internal(format!("cannot make a terminal: {cause}"));
    let terminal = connect(&mut command, request.terminal).map_err(no_terminal)?;
    let spawned = command.spawn();
    // It holds the command's side of the terminal open.
    drop(command);
    let mut running = match spawned {
        Ok(child) => Running(child),
        Err(cause) => {
            let _ = output
                .send(ExecFrame::Stderr(format!("error: cannot run {program}: {cause}\n").into()))
                .await;
            return Ok(Exit::of_failure_to_run(&cause).0);
        }
    };
    let mut stdin: Stdin = running.0.stdin.take().map(|stdin| Box::new(stdin) as _);
    let mut screen = None;
    if let Some(terminal) = &terminal {
        let copy = || terminal.try_clone();
        stdin = Some(Box::new(copy().and_then(pipe::Sender::from_owned_fd_unchecked).map_err(no_terminal)?));
        screen = Some(copy().and_then(pipe::Receiver::from_owned_fd_unchecked).map_err(no_terminal)?);
    }
    let (stdout, stderr, has_ended) =
        (running.0.stdout.take(), running.0.stderr.take(), watch::Sender::new(false));
    let shown = async {
        tokio::join!(
            show(screen, ExecFrame::Stdout, output, &has_ended),
            show(stdout, ExecFrame::Stdout, output, &has_ended),
            show(stderr, ExecFrame::Stderr, output, &has_ended),
        );
        Ok(())
    };
    let ended = async {
        loop {
            let control = tokio::select! {
                status = running.0.wait() => {
                    has_ended.send_replace(true);
                    break status.map_err(ApiError::internal);
                }
                control = input.feed(&mut stdin) => control?,
            };
            match (control, &terminal) {
                (ExecControl::Resize(size), Some(terminal)) => drop(resize(terminal, size)),
                (ExecControl::Signal(signal), _) => {
                    Signal::from_named_raw(signal).into_iter().for_each(|signal| running.signal(signal));
                }
                _ => {}
            }
        }
    };
    let ((), status) = tokio::try_join!(shown, ended)?;
    let code = status.code().and_then(|code| code.try_into().ok());
    Ok(code.unwrap_or_else(|| code_of_signal(status.signal().unwrap_or_default())))
}

/// Gives the command pipes, or a terminal, of which it returns our side.
fn connect(command: &mut Command, size: Option<TerminalSize>) -> io::Result<Option<OwnedFd>> {
    let enter = move || {
        // Whoever started the daemon may have had it ignore these, as `nohup` does, and that is inherited.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        setsid()?;
        size.map_or(Ok(()), |_| Ok(ioctl_tiocsctty(rustix::stdio::stdin())?))
    };
    // SAFETY: between the fork and the exec it only makes system calls, and takes no lock and no memory.
    unsafe { command.pre_exec(enter) };
    let Some(size) = size else {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        return Ok(None);
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    resize(&ours, size)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    Ok(Some(ours))
}

fn resize(terminal: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(
        terminal,
        Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}

async fn show(
    stream: Option<impl AsyncRead + Unpin>,
    frame: fn(Vec<u8>) -> ExecFrame,
    output: &Output,
    has_ended: &watch::Sender<bool>,
) {
    let Some(mut stream) = stream else { return };
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let has_dried_up = async {
            let _ = has_ended.subscribe().wait_for(|has_ended| *has_ended).await;
            tokio::time::sleep(LAST_OUTPUT_WITHIN).await;
        };
        tokio::select! {
            biased;
            // A terminal tells its end by an error.
            read = stream.read(&mut chunk) => match read {
                Ok(length @ 1..) if output.send(frame(chunk[..length].to_vec())).await.is_ok() => {}
                _ => return,
            },
            () = has_dried_up => return,
        }
    }
}
