//! The secrets and configs that a daemon keeps for all its stacks, which a file names with `external: true`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::container::FileMount;
use crate::names::ExternalName;
use crate::{Digest, ServiceName, StackName, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ExternalKind")]
pub enum Kind {
    Secret,
    Config,
}

/// A secret or a config. Each kind has names of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct External {
    pub kind: Kind,
    pub name: ExternalName,
}

/// Where one of a service's configs or secrets comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExternalFile {
    /// Its name in the file.
    pub key: String,
    pub source: External,
}

// It has no `Debug`, so that it cannot be logged.
/// A secret or a config to store.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ExternalRequest")]
pub struct CreateRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    /// In base64.
    pub content: String,
    /// Without it, a name that is taken is refused.
    #[serde(default)]
    pub replace: bool,
}

/// All that is ever told of one: nothing in it follows from its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalSummary {
    pub name: ExternalName,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub used_by: Vec<Consumer>,
}

/// A service that runs with it, or is on its way to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ExternalConsumer")]
pub struct Consumer {
    pub stack: StackName,
    pub service: ServiceName,
    /// Its revision holds other bytes, until the next `up`.
    pub outdated: bool,
}

/// The content of an external file until the manager has looked it up.
pub fn unfilled() -> Digest {
    [0; 32].into()
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Secret, Self::Config];

    /// Its key in a Compose file, in the API's paths and in the store.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::Config => "configs",
        }
    }

    /// On the command line, where `config` means the resolved file.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Secret => "secret",
            Self::Config => "configs",
        }
    }
}

impl External {
    /// What follows `rollwright` in the command that makes it.
    pub fn creation(&self) -> String {
        format!("{} create {} FILE", self.kind.verb(), self.name)
    }
}

impl ExternalFile {
    pub fn is_mounted_by(&self, file: &FileMount) -> bool {
        file.name == self.key && file.is_secret == (self.source.kind == Kind::Secret)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Secret { "secret" } else { "config" })
    }
}

impl fmt::Display for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.stack, self.service)
    }
}
