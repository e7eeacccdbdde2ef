//! What should be going on for a slot's hooks, and what is seen of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::hook::{Hook, HookName};
use model::instance::Exit;
use model::spec::Launch;
use model::{HookNumber, InstanceId, RevisionNumber, Timestamp};

/// A level, like [`Operation`](super::Operation). A slot has one at most, which is its lock.
#[derive(Clone, Debug, PartialEq)]
pub enum HookOperation {
    /// The run is stored as pending. See it to its end, and observe `Ended`.
    Run(HookOrder),
    /// It is cancelled or out of time. End it, and observe `Ended` once nothing of it runs.
    Halt(HookOrder),
    /// The run is stored as done. Have the driver let go of it, and observe `Released`.
    Commit(HookOrder),
}

/// All that a driver needs to run a hook, or to find the run that an earlier daemon began.
#[derive(Clone, Debug, PartialEq)]
pub struct HookOrder {
    /// From [`InstanceId::of_hook`]. At most one thing ever runs under it.
    pub id: InstanceId,
    pub hook: HookName,
    /// It defines the hook, unless that is a check.
    pub launch: Arc<Launch>,
    pub revision: RevisionNumber,
    /// The running instance that it acts on. With none, a container's hook gets a container of its own.
    pub instance: Option<InstanceId>,
    /// Those of the instance that it acts on or comes before.
    pub ports: BTreeMap<u16, u16>,
    /// For `upgrade`: the revision that the slot comes from.
    pub from: Option<RevisionNumber>,
    /// For an action.
    pub arguments: Vec<String>,
    /// What a canary's check runs. `hook` is then an action of its name.
    pub check: Option<Hook>,
    /// False if it was pending when this daemon started: what cannot be found may have run, and is `Lost`.
    pub may_start: bool,
}

/// One that comes twice or too late changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookObservation {
    Ended(HookExit),
    Released,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookExit {
    /// `line` is the last line of its output that is not blank.
    Exited {
        exit: Exit,
        at: Timestamp,
        line: Option<String>,
    },
    CouldNotStart(String),
    /// It never started, it is gone without a trace, or the container that it ran in has ended.
    Lost,
}

impl HookOperation {
    pub fn order(&self) -> &HookOrder {
        let (Self::Run(order) | Self::Halt(order) | Self::Commit(order)) = self;
        order
    }
}

impl HookOrder {
    pub fn definition(&self) -> Option<&Hook> {
        self.check.as_ref().or_else(|| self.launch.hooks.get(&self.hook))
    }

    pub fn number(&self) -> HookNumber {
        self.id.hook_number().unwrap_or_default()
    }
}
