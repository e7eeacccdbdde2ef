//! What `doctor` finds, and what `status` warns of.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub topic: Topic,
    pub level: Level,
    pub message: String,
    /// How to mend it.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "DiagnosisTopic")]
pub enum Topic {
    Daemon,
    Engine,
    Images,
    Rights,
    Ports,
    Disk,
    Store,
    Reboot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "DiagnosisLevel")]
pub enum Level {
    Ok,
    /// It works now, and something that may well happen would break it.
    Warning,
    Problem,
}

impl Topic {
    pub fn ok(self, message: impl ToString) -> Diagnosis {
        Diagnosis { topic: self, level: Level::Ok, message: message.to_string(), fix: None }
    }

    pub fn warning(self, message: impl ToString, fix: impl ToString) -> Diagnosis {
        Diagnosis { level: Level::Warning, fix: Some(fix.to_string()), ..self.ok(message) }
    }

    pub fn problem(self, message: impl ToString, fix: impl ToString) -> Diagnosis {
        Diagnosis { level: Level::Problem, ..self.warning(message, fix) }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Daemon => "daemon",
            Self::Engine => "engine",
            Self::Images => "images",
            Self::Rights => "rights",
            Self::Ports => "ports",
            Self::Disk => "disk",
            Self::Store => "store",
            Self::Reboot => "reboot",
        })
    }
}

/// On one line.
impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}
