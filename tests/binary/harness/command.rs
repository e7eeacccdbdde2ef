//! One run of the binary, with a time limit.

use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde::de::DeserializeOwned;

use super::try_waiting;

pub struct Running {
    words: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

#[must_use = "check how it exited"]
pub struct Outcome {
    words: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Capture {
    fn start(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (shared, mut buffer) = (bytes.clone(), vec![0; 1 << 16]);
        let reader = thread::spawn(move || {
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

impl Running {
    /// In a process group of its own, as a shell would start it.
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()), None)
    }

    /// With a pipe as its standard input, which holds `input` and then ends.
    pub fn with_input(command: &mut Command, input: &str) -> Self {
        let mut running = Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), None);
        running.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        running
    }

    /// With a pseudo-terminal as its standard output.
    pub fn on_terminal(mut command: Command) -> Self {
        let (screen, terminal) = open_terminal();
        Self::spawn(command.env("TERM", "xterm").stdin(Stdio::null()).stdout(terminal), Some(screen))
    }

    /// With a pseudo-terminal as its standard input too. What is written to the file is typed there.
    pub fn at_keyboard(mut command: Command) -> (Self, File) {
        let (screen, terminal) = open_terminal();
        command.env("TERM", "xterm").stdin(terminal.try_clone().unwrap()).stdout(terminal);
        (Self::spawn(&mut command, Some(screen.try_clone().unwrap())), screen)
    }

    fn spawn(command: &mut Command, screen: Option<File>) -> Self {
        // A shell has its background jobs ignore Ctrl-C, and commands would inherit that from the tests.
        // SAFETY: the default action installs no handler.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let words = words.join(" ");
        let mut child = command.stderr(Stdio::piped()).process_group(0).spawn().unwrap();
        let stdout = screen.map_or_else(|| Capture::start(child.stdout.take().unwrap()), Capture::start);
        let stderr = Capture::start(child.stderr.take().unwrap());
        Self { words, child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        let seen = try_waiting(|| self.output().contains(text).then_some(()));
        assert!(seen.is_some(), "`{}` never printed {text:?}:\n{:.20000}", self.words, self.output());
    }

    /// As Ctrl-C does, to the whole process group.
    pub fn interrupt(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Waits for its exit and for the end of its output, which a daemon that it started must not hold open.
    pub fn try_finish(&mut self) -> Option<Outcome> {
        let status = try_waiting(|| {
            let is_read = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
            self.child.try_wait().unwrap().filter(|_| is_read)
        })?;
        Some(Outcome {
            words: self.words.clone(),
            status,
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        })
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let Some(outcome) = self.try_finish() else {
            panic!("`{}` never ended:\n{:.20000}", self.words, self.output())
        };
        outcome
    }
}

fn open_terminal() -> (File, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
    (screen.into(), terminal)
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit code {code} from {self}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "did not expect {text:?} from {self}");
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The last line of standard output, which states a rollout's outcome.
    #[track_caller]
    pub fn concludes(&self, text: &str) -> &Self {
        let last = self.stdout.lines().last().unwrap_or_default();
        assert!(last.contains(text), "expected {text:?} in the last line of {self}");
        self
    }

    /// Standard output, which must be one JSON value.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in the output of {self}"),
        }
    }

    /// Standard output, which must be one JSON value a line.
    pub fn json_lines<T: DeserializeOwned>(&self) -> Vec<T> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} from {self}"));
        self.stdout.lines().map(parse).collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { words, status, stdout, stderr } = self;
        write!(f, "`{words}` ({status})\n--- stdout\n{stdout:.20000}--- stderr\n{stderr:.20000}")
    }
}
