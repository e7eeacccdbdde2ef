//! One bash that takes command after command, and keeps its folder and its variables between them.

use std::io::{BufRead, BufReader, Write, pipe};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::harness::try_waiting;

/// Precedes an exit code in the output. No command prints it.
const ENDED: &str = "\u{1}ended ";

pub struct Shell {
    bash: Child,
    /// Both streams, as a terminal would show them.
    screen: Arc<Mutex<String>>,
}

pub struct Ended {
    pub code: i32,
    pub printed: String,
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Shell {
    /// `bash` is a command that runs one.
    pub fn start(mut bash: Command) -> Self {
        let (output, input) = pipe().unwrap();
        let bash =
            bash.stdin(Stdio::piped()).stdout(input.try_clone().unwrap()).stderr(input).spawn().unwrap();
        let screen = Arc::new(Mutex::new(String::new()));
        let shared = screen.clone();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                shared.lock().unwrap().extend([&String::from_utf8_lossy(&line), "\n"]);
            }
        });
        let mut shell = Self { bash, screen };
        // So that a failure in a pipe is not hidden.
        shell.must("exec 2>&1; set -o pipefail");
        shell
    }

    /// The error says why there is no exit code.
    pub fn run(&mut self, command: &str) -> Result<Ended, String> {
        self.screen.lock().unwrap().clear();
        let line = format!("eval {} </dev/null; echo {}$?", quoted(command), quoted(ENDED));
        writeln!(self.bash.stdin.as_ref().unwrap(), "{line}").map_err(|_| "the shell has ended")?;
        let ended = try_waiting(|| {
            let mut screen = self.screen.lock().unwrap();
            let Some((printed, rest)) = screen.split_once(ENDED) else {
                return self.bash.try_wait().unwrap().map(|_| Err("it ended the shell"));
            };
            let (code, later) = rest.split_once('\n')?;
            let ended = Ended { code: code.parse().unwrap(), printed: printed.into() };
            *screen = later.into();
            Some(Ok(ended))
        });
        let ended = ended.unwrap_or(Err("it never ended"));
        ended.map_err(|fault| format!("{fault}, and printed:\n{}", self.screen.lock().unwrap()))
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn must(&mut self, command: &str) -> String {
        match self.run(command) {
            Ok(Ended { code: 0, printed }) => printed,
            Ok(Ended { code, printed }) => panic!("`{command}` exited with {code}:\n{printed}"),
            Err(fault) => panic!("`{command}`: {fault}"),
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.bash.kill();
        let _ = self.bash.wait();
    }
}
