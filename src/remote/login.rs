//! One run of the user's `ssh`, up to where rollwright answers on the other side.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Server;
use super::errand::{Errand, GREETING};
use crate::error::Error;
use crate::output::words::shell_word;

/// Those that the user's config may set for interactive logins, and that would break or outlive ours.
const OPTIONS: [&str; 6] = [
    "ControlMaster=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ConnectTimeout=30",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];
/// Where nobody can be typing a password.
const UNATTENDED_LOGIN: Duration = Duration::from_secs(120);
const EXIT_WITHIN: Duration = Duration::from_secs(30);
const END_WITHIN: Duration = Duration::from_secs(2);
const NOISE_BYTES: u64 = 1 << 20;
const KEPT_BYTES: usize = 4 << 10;
/// How ssh exits for a failure of its own.
pub const SSH_FAILED: i32 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Ctrl-C leaves it alone, since the command may have to tell the server something before it ends.
    Tunnel {
        is_first: bool,
    },
    Command,
    /// With our standard input.
    Interactive {
        terminal: bool,
    },
}

pub struct Login {
    pub ssh: Ssh,
    /// From just after the greeting.
    pub output: BufReader<ChildStdout>,
    pub version: String,
}

/// It is told to end when the thread that started it does, however that comes about.
pub struct Ssh {
    pub child: Child,
    said: Arc<Mutex<Vec<u8>>>,
    listening: JoinHandle<()>,
}

impl Login {
    pub async fn start(server: &Server, errand: &Errand, purpose: Use) -> Result<Self, Error> {
        let mut child = command(server, errand, purpose).spawn().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => {
                Error::unknown(format!("cannot reach {}: `ssh` is not in PATH", server.address))
                    .hint("install OpenSSH's client, which is openssh-client on Debian and Alpine")
            }
            _ => Error::unknown(format!("cannot run `ssh`: {cause}")),
        })?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (output, errors) = pipes.ok_or_else(|| Error::unknown("`ssh` has no pipes"))?;
        let said = Arc::default();
        let is_shown = purpose != Use::Tunnel { is_first: false };
        let listening = tokio::spawn(listen(errors, Arc::clone(&said), is_shown));
        let (mut ssh, mut output) = (Ssh { child, said, listening }, BufReader::new(output));
        let limit = if io::stderr().is_terminal() { Duration::MAX } else { UNATTENDED_LOGIN };
        match timeout(limit, greeting(&mut output)).await {
            Ok(Ok(version)) => Ok(Self { ssh, output, version }),
            Ok(Err(noise)) => {
                // Its output has ended or is endless. In the first case its exit code tells why.
                drop((output, ssh.child.stdin.take()));
                let code =
                    timeout(EXIT_WITHIN, ssh.wait()).await.ok().flatten().and_then(|status| status.code());
                Err(failure(server, code, ssh.last_words().or(noise)))
            }
            Err(_) => {
                ssh.stop().await;
                let (address, seconds) = (&server.address, UNATTENDED_LOGIN.as_secs());
                Err(Error::unknown(format!("rollwright on {address} did not answer within {seconds} s"))
                    .hint("look for a login script that waits for input"))
            }
        }
    }
}

impl Ssh {
    /// SIGTERM lets it end its ProxyCommand, and put the terminal right.
    pub async fn stop(&mut self) {
        // It has an id only until it is reaped, so the id is still its own.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        if timeout(END_WITHIN, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }

    pub async fn wait(&mut self) -> Option<ExitStatus> {
        let status = self.child.wait().await.ok();
        // A ProxyCommand may keep the pipe open.
        if !self.listening.is_finished() {
            let _ = timeout(END_WITHIN, &mut self.listening).await;
        }
        status
    }

    pub fn last_words(&self) -> Option<String> {
        last_line(&self.said.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn command(server: &Server, errand: &Errand, purpose: Use) -> Command {
    let mut command = Command::new("ssh");
    match purpose {
        // With a terminal, ssh would otherwise end by saying that the connection has closed.
        Use::Interactive { terminal: true } => command.args(["-tt", "-o", "LogLevel=ERROR"]),
        _ => command.arg("-T"),
    };
    command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(server.address.arguments());
    command.arg(format!("{} {}", shell_word(&server.binary), errand.to_words()));
    command.stdin(match purpose {
        Use::Tunnel { .. } => Stdio::piped(),
        Use::Command => Stdio::null(),
        Use::Interactive { .. } => Stdio::inherit(),
    });
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let prepare = move || {
        if matches!(purpose, Use::Tunnel { .. }) {
            // SAFETY: no handler is installed. ssh leaves a signal alone that it finds ignored.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
        }
        Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
    };
    // SAFETY: `prepare` only makes system calls. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    command
}

/// Passes on what ssh says, such as to touch a key, and keeps the end of it.
async fn listen(mut errors: ChildStderr, said: Arc<Mutex<Vec<u8>>>, is_shown: bool) {
    let mut chunk = [0; KEPT_BYTES];
    while let Ok(count @ 1..) = errors.read(&mut chunk).await {
        if is_shown {
            let _ = io::stderr().write_all(&chunk[..count]);
        }
        let mut said = said.lock().unwrap_or_else(PoisonError::into_inner);
        said.extend(&chunk[..count]);
        let excess = said.len().saturating_sub(KEPT_BYTES);
        said.drain(..excess);
    }
}

/// The server's version, once all that login scripts print has gone by. The error is the last line of that.
async fn greeting(output: &mut (impl AsyncBufReadExt + Unpin)) -> Result<String, Option<String>> {
    let (mut output, mut line, mut noise) = (output.take(NOISE_BYTES), Vec::new(), None);
    while let Ok(1..) = output.read_until(b'\n', &mut line).await {
        if let Some(version) = line.strip_prefix(GREETING.as_bytes()) {
            return Ok(String::from_utf8_lossy(version.trim_ascii()).into_owned());
        }
        noise = last_line(&line).or(noise);
        line.clear();
    }
    Err(noise)
}

fn last_line(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    Some(text.lines().map(str::trim).rfind(|line| !line.is_empty())?.chars().take(300).collect())
}

fn failure(server: &Server, code: Option<i32>, said: Option<String>) -> Error {
    let Server { address, binary, .. } = server;
    let said = said.unwrap_or_else(|| "it ended without a word".to_owned());
    let by_hand = format!("ssh {}", address.arguments().join(" ").replace("-- ", ""));
    match code {
        Some(SSH_FAILED) | None => {
            let hint = if said.contains("Host key verification failed") {
                format!("check the server's host key, and put it in known_hosts; `{by_hand}` shows it")
            } else if said.contains("Permission denied") {
                format!(
                    "`{by_hand}` must work as it is: load a key with `ssh-add`, or name one in ~/.ssh/config"
                )
            } else {
                format!("`{by_hand}` must work as it is; add -v to see where it stops")
            };
            Error::unknown(format!("cannot log in to {address}: {said}")).hint(hint)
        }
        Some(126 | 127) => Error::unknown(format!("cannot run {binary} on {address}: {said}")).hint(
            "install rollwright there in /usr/local/bin, or give its path in --server-binary; \
             a command over ssh often has a shorter PATH than a login",
        ),
        Some(code) => Error::unknown(format!(
            "{binary} on {address} exited with code {code} before it answered: {said}"
        ))
        .hint(format!(
            "it must be rollwright {}, and the user's login must allow commands",
            env!("CARGO_PKG_VERSION")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_a_login_script_prints_is_passed_over() {
        let printed = [b"Welcome!\n\xff\x1b[0m\n", GREETING.as_bytes(), b"1.2.3\r\nrest"].concat();
        let mut output = &printed[..];
        assert_eq!(greeting(&mut output).await.as_deref(), Ok("1.2.3"));
        assert_eq!(output, b"rest");
        let refusal = greeting(&mut &b"This account is not available.\n\n"[..]).await;
        assert_eq!(refusal, Err(Some("This account is not available.".to_owned())));
        assert!(greeting(&mut BufReader::new(tokio::io::repeat(b'y'))).await.is_err());
    }
}
