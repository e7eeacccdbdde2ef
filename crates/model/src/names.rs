//! Names and numbers. A name is checked when it is made, so it is safe in paths, keys and URLs.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {kind}: {rule}")]
pub struct InvalidName {
    pub text: String,
    pub kind: &'static str,
    pub rule: &'static str,
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $rule:literal, $pattern:expr, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl Ord for $name {
            // A search among slots mostly meets copies of one name, which share their text.
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": $pattern, "maxLength": NAME_BYTES})
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                let valid: fn(&str) -> bool = $valid;
                if (1..=NAME_BYTES).contains(&text.len()) && valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(InvalidName { text: text.to_owned(), kind: $kind, rule: $rule })
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// A Compose project's name.
    StackName,
    "stack name",
    "use up to 100 lowercase letters, digits, '-' and '_', starting with a letter or a digit",
    "^[a-z0-9][a-z0-9_-]*$",
    |text| {
        !text.starts_with(['-', '_']) && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    }
);
name!(ServiceName, "service name", "use up to 100 letters, digits, '.', '-' and '_'", PLAIN, is_plain);
name!(ActionName, "action name", "use up to 100 letters, digits, '.', '-' and '_'", PLAIN, is_plain);
name!(NodeName, "node name", "use up to 100 letters, digits, '.', '-' and '_'", PLAIN, is_plain);
name!(
    /// Of a secret or a config that the daemon keeps.
    ExternalName,
    "name",
    "use up to 100 letters, digits, '.', '-' and '_', not starting with '-'",
    PLAIN_WITHOUT_DASH,
    |text| is_plain(text) && !text.starts_with('-')
);
name!(
    WebhookName,
    "webhook name",
    "use up to 100 letters, digits, '.', '-' and '_', not starting with '-'",
    PLAIN_WITHOUT_DASH,
    |text| is_plain(text) && !text.starts_with('-')
);
name!(
    /// The SHA-256 of a blob.
    Digest,
    "digest",
    "use 64 lowercase hexadecimal digits",
    "^[0-9a-f]{64}$",
    |text| text.len() == 64 && text.bytes().all(|b| matches!(b, b'a'..=b'f' | b'0'..=b'9'))
);

/// What `is_plain` accepts.
const PLAIN: &str = r"^([A-Za-z0-9_-]|\.[A-Za-z0-9_-]|\.\.[A-Za-z0-9._-])[A-Za-z0-9._-]*$";
const PLAIN_WITHOUT_DASH: &str = r"^([A-Za-z0-9_]|\.[A-Za-z0-9_-]|\.\.[A-Za-z0-9._-])[A-Za-z0-9._-]*$";

fn is_plain(text: &str) -> bool {
    text != "." && text != ".." && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into())
    }
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub $inner);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// Counts from 1 within a stack.
    RevisionNumber(u64)
);
number!(
    /// Counts from 1 within a stack.
    RolloutId(u64)
);
number!(
    /// Counts from 1 within a service.
    SlotNumber(u32)
);
number!(
    /// Counts the runs of hooks and actions from 1 within a slot.
    HookNumber(u64)
);
number!(
    /// Counts the changes to a stack's assignments, so that a stale one can be told from a new one.
    Generation(u64)
);

/// A slot within its stack, shown as `web.1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SlotName {
    pub service: ServiceName,
    pub number: SlotNumber,
}

/// A slot among all stacks, shown as `shop.web.1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotKey {
    pub stack: StackName,
    pub slot: SlotName,
}

/// An instance among all stacks, written as `shop.web.1.7`, which is also a safe file name.
///
/// A hook's run has one too, written as `shop.web.1.h7`, so that it is supervised and logged the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct InstanceId {
    pub key: SlotKey,
    /// Counts from 1 within the slot.
    pub number: u64,
}

/// Instances never count this far.
const HOOK_RUNS: u64 = 1 << 62;

impl InstanceId {
    pub fn of_hook(key: SlotKey, run: HookNumber) -> Self {
        Self { key, number: HOOK_RUNS | run.0 }
    }

    /// `None` for an instance.
    pub fn hook_number(&self) -> Option<HookNumber> {
        self.number.checked_sub(HOOK_RUNS).map(HookNumber)
    }
}

impl fmt::Display for SlotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.service, self.number))
    }
}

impl fmt::Display for SlotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.stack, self.slot)
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.hook_number() {
            Some(run) => write!(f, "{}.h{run}", self.key),
            None => write!(f, "{}.{}", self.key, self.number),
        }
    }
}

impl FromStr for InstanceId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        // Only the service may hold dots, so the ends are taken first.
        let parse = || {
            let (stack, rest) = text.split_once('.')?;
            let (rest, number) = rest.rsplit_once('.')?;
            let (service, slot) = rest.rsplit_once('.')?;
            let slot = SlotName { service: service.parse().ok()?, number: SlotNumber(slot.parse().ok()?) };
            let key = SlotKey { stack: stack.parse().ok()?, slot };
            let count = |digits: &str| digits.parse().ok().filter(|count| *count < HOOK_RUNS);
            Some(match number.strip_prefix('h') {
                Some(run) => Self::of_hook(key, HookNumber(count(run)?)),
                None => Self { key, number: count(number)? },
            })
        };
        let rule = "write STACK.SERVICE.SLOT.NUMBER";
        parse().ok_or_else(|| InvalidName { text: text.to_owned(), kind: "instance", rule })
    }
}

impl JsonSchema for InstanceId {
    fn schema_name() -> Cow<'static, str> {
        "InstanceId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "An instance, as in `shop.web.1.7`, or the run of a hook, as in `shop.web.1.h7`.",
            "type": "string",
            "pattern": r"^[a-z0-9][a-z0-9_-]*\.[A-Za-z0-9._-]+\.[0-9]+\.h?[0-9]+$",
        })
    }
}

impl TryFrom<String> for InstanceId {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<InstanceId> for String {
    fn from(id: InstanceId) -> Self {
        id.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_a_folder_are_refused() {
        for text in ["", ".", "..", "a/b", "a b", "é", &"x".repeat(101)] {
            assert!(text.parse::<ServiceName>().is_err(), "{text}");
            assert!(serde_json::from_value::<StackName>(text.into()).is_err(), "{text}");
        }
    }

    #[test]
    fn an_instance_of_a_dotted_service_reads_back() {
        let id: InstanceId = "shop.api.v2.3.14".parse().unwrap();
        assert_eq!((id.key.slot.service.as_str(), id.key.slot.number.0, id.number), ("api.v2", 3, 14));
        assert_eq!((id.to_string().as_str(), id.hook_number()), ("shop.api.v2.3.14", None));
        let run = InstanceId::of_hook(id.key, HookNumber(14));
        assert_eq!(("shop.api.v2.3.h14".parse(), run.hook_number()), (Ok(run.clone()), Some(HookNumber(14))));
        assert_eq!(run.to_string(), "shop.api.v2.3.h14");
    }
}
