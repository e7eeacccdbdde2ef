//! How a hook behaves, and the processes that run it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;

use model::hook::{Hook, HookName, Lock};
use model::instance::Exit;
use model::{Digest, InstanceId, Millis, RevisionNumber, Timestamp};

use crate::Life;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Script {
    pub length: Millis,
    pub outcome: Outcome,
    /// A bit for each slot number that meets the outcome. In the others it passes.
    pub slots: u32,
    /// Only so many runs in a slot meet the outcome.
    pub times: usize,
    /// It has to be killed.
    pub ignores_signal: bool,
    pub timeout: Millis,
    pub lock: Lock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passes,
    /// With code 1, after printing "no such table".
    Fails,
    Hangs,
    CannotStart,
}

/// What a config does to the server that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Config {
    Good,
    /// A start exits at once, and `config_changed` fails and leaves the server as it was.
    Rejected,
    /// The server takes it, and fails its checks from then on.
    Harmful,
}

impl Script {
    pub const PASSES: Self = Self {
        length: Millis(50),
        outcome: Outcome::Passes,
        slots: u32::MAX,
        times: usize::MAX,
        ignores_signal: false,
        timeout: Millis::seconds(3600),
        lock: Lock::Slot,
    };
    pub const FAILS: Self = Self { outcome: Outcome::Fails, ..Self::PASSES };
    pub const HANGS: Self = Self { outcome: Outcome::Hangs, timeout: Millis::seconds(60), ..Self::PASSES };

    pub const fn takes(self, ms: u64) -> Self {
        Self { length: Millis(ms), ..self }
    }

    pub fn in_slots(self, slots: &[u32]) -> Self {
        Self { slots: slots.iter().map(|slot| 1 << slot).sum(), ..self }
    }

    pub const fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub const fn locks_node(self) -> Self {
        Self { lock: Lock::Node, ..self }
    }

    /// Its command is a digest of the script, so that another script makes another launch.
    pub(crate) fn hook(self, name: &HookName) -> Hook {
        let mut hasher = DefaultHasher::new();
        format!("{self:?}").hash(&mut hasher);
        let command = vec![name.key().to_owned(), format!("{:x}", hasher.finish())];
        Hook { lock: self.lock, ..Hook::new(command, self.timeout) }
    }
}

impl Config {
    pub(crate) fn digest(self, version: u8) -> Digest {
        let mut bytes = [version; 32];
        bytes[0] = self as u8;
        Digest::from(bytes)
    }

    pub(crate) fn of(content: Option<&Digest>) -> Self {
        match content.map(|digest| &digest.as_str()[..2]) {
            Some("01") => Self::Rejected,
            Some("02") => Self::Harmful,
            _ => Self::Good,
        }
    }
}

/// What really happens to one run of a hook or an action. A time may lie in the future.
#[derive(Clone, Debug)]
pub struct HookProcess {
    pub life: Life,
    pub hook: HookName,
    pub revision: RevisionNumber,
    pub from: Option<RevisionNumber>,
    /// The instance that it acts on.
    pub instance: Option<InstanceId>,
    /// An action's is its request.
    pub arguments: Vec<String>,
    pub script: Script,
    pub halted_at: Option<Timestamp>,
    /// A reboot came before the agent had let go of it.
    pub is_lost: bool,
}

impl HookProcess {
    pub fn has_passed(&self, now: Timestamp) -> bool {
        self.exit.is_some_and(|(exit, at)| exit == Exit::Code(0) && at <= now)
    }
}

impl Deref for HookProcess {
    type Target = Life;

    fn deref(&self) -> &Life {
        &self.life
    }
}
