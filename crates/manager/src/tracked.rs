//! One stack in the control loop: its stored state, and what is only held in memory.

use std::collections::{BTreeMap, BTreeSet};

use model::api::ApiError;
use model::node::{Provision, ToAgent};
use model::port::Listen;
use model::wait::Wait;
use model::{Millis, ServiceName, Timestamp};
use planner::{Change, Heard, StackState, Step};
use tokio::sync::oneshot;

use crate::node::{ListenError, Node};
use crate::records::{RecordError, Records};

const RETRY: Millis = Millis(500);

pub(crate) struct Tracked {
    pub state: StackState,
    pub heard: Heard,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    pub wake_at: Option<Timestamp>,
    pub needs_pass: bool,
    /// What kept the last pass from its work.
    pub problem: Option<String>,
    /// Those who wait for `down`, each with whether there was a stack when they asked.
    pub removal_waiters: Vec<(bool, oneshot::Sender<Result<bool, ApiError>>)>,
    pub data: DataDeletion,
    /// Set when a revision goes, whose blobs may then go too.
    pub freed_blobs: bool,
    /// Whether the node says that the stack still has something on the engine.
    pub is_provisioned: bool,
    /// As the node was last told.
    provision: Option<Provision>,
    /// The addresses that the node holds for the stack, if known.
    listens: Option<BTreeSet<Listen>>,
    /// A write failed, so `state` may be ahead of the store.
    is_unsaved: bool,
    /// Whether the node has been sent every assignment of `state`.
    is_assigned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DataDeletion {
    NotAsked,
    Asked,
    Done(Option<String>),
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Listen(#[from] ListenError),
}

impl Tracked {
    pub fn new(state: StackState) -> Self {
        Self {
            needs_pass: state.stack.removal.is_some() || !state.revisions.is_empty(),
            state,
            heard: Heard::default(),
            waits: BTreeMap::new(),
            wake_at: None,
            problem: None,
            removal_waiters: Vec::new(),
            data: DataDeletion::NotAsked,
            freed_blobs: false,
            is_provisioned: false,
            provision: None,
            listens: None,
            is_unsaved: false,
            is_assigned: false,
        }
    }

    /// False for a name that was only asked about, or that is gone.
    pub fn exists(&self) -> bool {
        !self.state.revisions.is_empty()
            || self.state.stack.removal.is_some()
            || self.heard.slots.values().any(|report| !report.is_vacant())
    }

    /// Whether the control loop can let go of it.
    pub fn is_spent(&self) -> bool {
        !self.exists()
            && !self.is_unsaved
            && !self.is_provisioned
            && self.heard.slots.is_empty()
            && self.listens.as_ref().is_none_or(BTreeSet::is_empty)
    }

    pub fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    /// Makes sure that `state` is what the store holds.
    pub fn refresh(&mut self, records: &mut Records) -> Result<(), RecordError> {
        if self.is_unsaved {
            self.state = records.load(&self.state.stack.name)?;
            self.is_unsaved = false;
        }
        Ok(())
    }

    /// Stores steps that `state` already holds, and only then tells the node.
    pub fn save(
        &mut self,
        records: &mut Records,
        node: &dyn Node,
        steps: &[Step],
    ) -> Result<(), RecordError> {
        if let Err(error) = records.save(&self.state.stack.name, steps) {
            (self.is_unsaved, self.is_assigned) = (true, false);
            // At once, so that nobody is shown what was never stored. The next pass tries again if this fails.
            let _ = self.refresh(records);
            return Err(error);
        }
        self.freed_blobs |=
            steps.iter().flat_map(|step| &step.0).any(|change| matches!(change, Change::DropRevision(_)));
        if self.provision.is_none() || !steps.is_empty() {
            let provision = planner::provision(&self.state);
            if self.provision.as_ref() != Some(&provision) {
                node.send(ToAgent::Provide(provision.clone()));
                self.provision = Some(provision);
            }
        }
        let assignments = match std::mem::replace(&mut self.is_assigned, true) {
            true => planner::assignments(&self.state, steps),
            false => planner::all_assignments(&self.state),
        };
        if !assignments.is_empty() {
            node.send(ToAgent::Assign(assignments));
        }
        Ok(())
    }

    /// Has the node hold these addresses beside those in use. The next pass lets go of any that go unused.
    pub async fn reserve(
        &mut self,
        node: &dyn Node,
        more: impl IntoIterator<Item = Listen>,
    ) -> Result<(), ListenError> {
        let mut wanted = planner::listens(&self.state);
        wanted.extend(more);
        if self.listens.as_ref() != Some(&wanted) {
            self.listens = None;
            node.listen(&self.state.stack.name, wanted.iter().copied().collect()).await?;
            self.listens = Some(wanted);
        }
        Ok(())
    }

    pub async fn pass(&mut self, records: &mut Records, node: &dyn Node) {
        self.needs_pass = false;
        let problem = self.try_pass(records, node).await.err().map(|obstacle| obstacle.to_string());
        if let Some(problem) = &problem {
            if self.problem.as_ref() != Some(problem) {
                tracing::warn!("{}: {problem}", self.state.stack.name);
            }
            let retry = Timestamp::now() + RETRY;
            self.wake_at =
                Some(self.wake_at.filter(|&at| at > self.heard.as_of).map_or(retry, |at| at.min(retry)));
        }
        self.problem = problem;
    }

    async fn try_pass(&mut self, records: &mut Records, node: &dyn Node) -> Result<(), Obstacle> {
        self.refresh(records)?;
        if self.state.stack.removal.is_none() && self.heard.is_ahead_of(&self.state) {
            self.wake_at = None;
            return Ok(());
        }
        let pass = planner::pass(&mut self.state, &self.heard, Timestamp::now());
        (self.waits, self.wake_at) = (pass.waits, pass.wake_at);
        self.save(records, node, &pass.steps)?;

        let forget: Vec<_> = self.heard.to_forget(&self.state).map(|report| report.key.clone()).collect();
        if !forget.is_empty() {
            node.send(ToAgent::Forget(forget));
        }
        self.reserve(node, []).await?;
        if pass.removed && !self.is_provisioned {
            self.finish_removal(records, node)?;
        }
        Ok(())
    }

    fn finish_removal(&mut self, records: &mut Records, node: &dyn Node) -> Result<(), RecordError> {
        let name = self.state.stack.name.clone();
        let error = match &self.data {
            _ if self.state.stack.removal.is_none_or(|removal| !removal.volumes) => None,
            DataDeletion::Done(error) => error.clone(),
            DataDeletion::Asked => return Ok(()),
            DataDeletion::NotAsked => {
                node.send(ToAgent::DeleteData(name));
                self.data = DataDeletion::Asked;
                return Ok(());
            }
        };
        records.delete(&name)?;
        for (existed, waiter) in self.removal_waiters.drain(..) {
            let failed =
                |error| ApiError::internal(format!("{name} is down, but some of its data is left: {error}"));
            let _ = waiter.send(error.as_ref().map(failed).map_or(Ok(existed), Err));
        }
        *self = Self { freed_blobs: true, ..Self::new(StackState::new(name)) };
        Ok(())
    }
}
