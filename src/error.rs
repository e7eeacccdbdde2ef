//! How a command ends.

use std::process::ExitCode;

use compose::Diagnostics;
use model::api::{ApiError, ErrorKind};
use serde_json::{Value, json};

use crate::output::Output;

/// An exit code. Those of rollouts come from the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    /// Could not find out, or an internal error.
    pub const UNKNOWN: Self = Self(1);
    /// Bad input or an impossible plan. Nothing changed.
    pub const REFUSED: Self = Self(2);
    /// A hook has failed again, or a drain has left slots behind.
    pub const FAILED: Self = Self(4);
    pub const SUPERSEDED: Self = Self(6);
    pub const WOULD_CHANGE: Self = Self(10);
    /// `doctor` has found a problem.
    pub const UNWELL: Self = Self(11);
    /// From `exec`, as from a shell.
    pub const CANNOT_RUN: Self = Self(126);
    pub const NO_SUCH_COMMAND: Self = Self(127);

    pub fn of_failure_to_run(cause: &std::io::Error) -> Self {
        if cause.kind() == std::io::ErrorKind::NotFound { Self::NO_SUCH_COMMAND } else { Self::CANNOT_RUN }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
    pub hint: Option<String>,
    form: Form,
}

/// How an error is shown to a person.
#[derive(Debug)]
enum Form {
    Message,
    /// The person asked for it, so it is not called an error.
    Interruption,
    /// The fault is in the user's files, and these are shown in place of the message.
    Diagnostics(Box<Diagnostics>),
}

impl Error {
    pub fn unknown(message: impl ToString) -> Self {
        Self { exit: Exit::UNKNOWN, message: message.to_string(), hint: None, form: Form::Message }
    }

    pub fn refused(message: impl ToString) -> Self {
        Self { exit: Exit::REFUSED, ..Self::unknown(message) }
    }

    pub fn interrupted(message: impl ToString) -> Self {
        Self { form: Form::Interruption, ..Self::unknown(message) }
    }

    #[must_use]
    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn to_json(&self) -> Value {
        let diagnostics = if let Form::Diagnostics(list) = &self.form { json!(list) } else { json!([]) };
        json!({"error": self.message, "hint": self.hint, "diagnostics": diagnostics})
    }

    /// For people, on stderr.
    pub fn show(&self, out: &Output) {
        match &self.form {
            Form::Message => out.error(&self.message, self.hint.as_deref()),
            Form::Interruption => {
                std::iter::once(&self.message).chain(&self.hint).for_each(|line| out.note(line))
            }
            Form::Diagnostics(diagnostics) => out.diagnostics(diagnostics),
        }
    }

    pub fn report(&self, out: &Output) -> Exit {
        self.show(out);
        if out.is_json() {
            out.record(&self.to_json());
        }
        self.exit
    }
}

impl From<Diagnostics> for Error {
    fn from(diagnostics: Diagnostics) -> Self {
        let list = json!(diagnostics);
        let first = list.as_array().into_iter().flatten().find(|entry| entry["severity"] == "error");
        let field = |name: &str| first.and_then(|entry| entry[name].as_str()).map(str::to_owned);
        Self {
            exit: Exit::REFUSED,
            message: field("message").unwrap_or_else(|| "the Compose file is not valid".to_owned()),
            hint: field("hint"),
            form: Form::Diagnostics(Box::new(diagnostics)),
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let exit = match error.kind {
            ErrorKind::Refused | ErrorKind::NotFound => Exit::REFUSED,
            ErrorKind::Unavailable | ErrorKind::Internal => Exit::UNKNOWN,
        };
        Self { exit, message: error.message, hint: error.hint, form: Form::Message }
    }
}
