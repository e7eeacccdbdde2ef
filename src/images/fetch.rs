//! Pulls and builds, through the user's `docker` command, so that their logins and builder apply.

use std::io;
use std::path::Path;
use std::process::Stdio;

use compose::Build;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::engine;
use crate::output::{Line, Output, Style};

/// A longer line is shown in pieces.
const LINE_BYTES: u64 = 16 << 10;

pub async fn pull(socket: &Path, name: &str, platform: Option<&str>, out: &Output) -> Result<(), String> {
    out.note(format!("pulling {name}"));
    let mut command = Command::from(engine::command(socket));
    command.arg("pull").args(platform.map(|platform| format!("--platform={platform}")));
    if out.is_live_on_stderr() {
        command.stdout(io::stderr());
    } else {
        command.arg("--quiet").stdout(Stdio::null());
    }
    command.args(["--", name]).env("DOCKER_CLI_HINTS", "false");
    run(command, None, |_| {}).await
}

pub async fn build(socket: &Path, name: &str, build: &Build, out: &Output) -> Result<(), String> {
    out.note(format!("building {name}"));
    run(build_command(socket, build), build.stdin.as_deref(), |line| {
        out.note(Line::styled(Style::Faint, format!("  {line}")))
    })
    .await
}

pub fn build_command(socket: &Path, build: &Build) -> Command {
    let mut command = Command::from(engine::command(socket));
    command.arg("build").args(&build.arguments).envs(&build.environment).stdout(Stdio::piped());
    command
}

/// The error is what the command gave as its reason.
pub async fn run(mut command: Command, input: Option<&str>, show: impl Fn(&str)) -> Result<(), String> {
    command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() }).stderr(Stdio::piped());
    let mut running = Running(command.spawn().map_err(|cause| engine::cannot_run(&cause))?);
    let child = &mut running.0;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let (Some(mut stdin), Some(input)) = (stdin, input) {
            // A command that does not read it says why.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let mut reason = Reason::default();
    let complain = |line: &str| {
        show(line);
        reason.hear(line);
    };
    let (status, ..) =
        tokio::join!(child.wait(), feed, each_line(stdout, &show), each_line(stderr, complain));
    match status.map_err(|cause| engine::cannot_run(&cause))? {
        status if status.success() => Ok(()),
        status => Err(reason.text.unwrap_or_else(|| format!("`docker` ended with {status}"))),
    }
}

/// Stops the command when its work is given up. SIGTERM lets it call off the engine and its plugins.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has an id only until it is reaped, so the id is still its own.
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

async fn each_line(stream: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(&str)) {
    let Some(mut reader) = stream.map(BufReader::new) else { return };
    let mut bytes = Vec::new();
    while (&mut reader).take(LINE_BYTES).read_until(b'\n', &mut bytes).await.is_ok_and(|count| count > 0) {
        // Of a line that redraws itself, only the last state counts.
        let text = String::from_utf8_lossy(&bytes);
        text.trim_end().rsplit('\r').next().filter(|line| !line.is_empty()).into_iter().for_each(&mut take);
        bytes.clear();
    }
}

/// The last line that calls itself an error, since advice may follow it. Else the last line.
#[derive(Default)]
struct Reason {
    text: Option<String>,
    is_marked: bool,
}

impl Reason {
    fn hear(&mut self, line: &str) {
        let is_marked = ["ERROR", "Error", "error", "unknown flag"].iter().any(|mark| line.starts_with(mark));
        if is_marked || !self.is_marked {
            let line = ["Error response from daemon: ", "ERROR: "]
                .iter()
                .find_map(|label| line.strip_prefix(label))
                .unwrap_or(line);
            *self = Self { text: Some(line.to_owned()), is_marked };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdout(Stdio::piped());
        command
    }

    #[tokio::test]
    async fn a_failure_is_told_in_the_command_s_own_words() {
        for (script, reason) in [
            ("echo 'ERROR: no space' >&2; echo 'View build details' >&2; exit 1", "no space"),
            ("echo notice >&2; echo 'COPY failed' >&2; echo step; exit 1", "COPY failed"),
            ("exit 7", "`docker` ended with exit status: 7"),
        ] {
            assert_eq!(run(shell(script), None, |_| {}).await.unwrap_err(), reason);
        }
    }

    #[tokio::test]
    async fn input_reaches_the_command_and_a_redrawn_line_is_shown_once() {
        let shown = RefCell::new(Vec::new());
        let show = |line: &str| shown.borrow_mut().push(line.to_owned());
        run(shell("cat"), Some("1 kB\r2 kB\r\r\n\nlast"), show).await.unwrap();
        assert_eq!(shown.into_inner(), ["2 kB", "last"]);
    }
}
