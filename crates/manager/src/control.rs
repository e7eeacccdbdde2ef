//! The control loop. It alone holds the stacks' state, so commands never overlap.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use model::api::ApiError;
use model::node::{Report, ToAgent};
use model::{Millis, StackName, Timestamp};
use planner::StackState;
use tokio::sync::{mpsc, watch};

use crate::commands::Order;
use crate::node::Node;
use crate::records::Records;
use crate::tracked::{DataDeletion, Tracked};

/// How long a command waits for the node to be heard.
const PATIENCE: Millis = Millis::seconds(15);
const WAITING_ORDERS: usize = 256;
/// A client uploads its bundles before it submits them, so a blob that nothing names yet is spared this long.
const BLOB_GRACE: Millis = Millis::seconds(600);
/// Timers do not follow the wall clock when it is set, so none is trusted for longer than this.
const LONGEST_SLEEP: Millis = Millis::seconds(30);

pub(crate) enum Message {
    Look(Box<dyn FnOnce(&Control) + Send>),
    Order(Box<Order>),
    Close,
}

pub(crate) struct Control {
    pub records: Records,
    pub node: Arc<dyn Node>,
    pub stacks: BTreeMap<StackName, Tracked>,
    /// From the latest report. Nothing is decided while it is `None`.
    as_of: Option<Timestamp>,
    probing_since: Timestamp,
    pub node_problem: Option<String>,
    /// Commands wait for the next report, so that they are judged on what is true now.
    orders: VecDeque<(Timestamp, Box<Order>)>,
    /// A `Sync` is on its way, or the node will report unasked once it can.
    awaits_report: bool,
    collect_at: Option<Timestamp>,
    changes: watch::Sender<()>,
}

impl Control {
    pub fn new(
        records: Records,
        node: Arc<dyn Node>,
        stacks: BTreeMap<StackName, StackState>,
        changes: watch::Sender<()>,
    ) -> Self {
        Self {
            records,
            node,
            stacks: stacks.into_iter().map(|(name, state)| (name, Tracked::new(state))).collect(),
            as_of: None,
            probing_since: Timestamp::default(),
            node_problem: None,
            orders: VecDeque::new(),
            awaits_report: true,
            collect_at: Some(Timestamp::now()),
            changes,
        }
    }

    pub async fn run(mut self, mut messages: mpsc::Receiver<Message>, mut reports: mpsc::Receiver<Report>) {
        // Until the first report, even `status` would be a guess.
        let mut next = reports.recv().await;
        while let Some(report) = next {
            self.hear(report);
            while let Ok(report) = reports.try_recv() {
                self.hear(report);
            }
            if self.as_of.is_some() {
                self.decide().await;
            }
            self.changes.send_replace(());
            next = loop {
                let sleep =
                    self.next_alarm().map(|at| Duration::from(at.since(Timestamp::now()).min(LONGEST_SLEEP)));
                tokio::select! {
                    report = reports.recv() => break report,
                    message = messages.recv() => match message {
                        Some(Message::Look(look)) => look(&self),
                        Some(Message::Order(order)) => self.queue(order),
                        Some(Message::Close) | None => return,
                    },
                    () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => self.ring(),
                }
            };
        }
    }

    pub fn tracked<'a>(stacks: &'a mut BTreeMap<StackName, Tracked>, name: &StackName) -> &'a mut Tracked {
        stacks.entry(name.clone()).or_insert_with(|| Tracked::new(StackState::new(name.clone())))
    }

    fn hear(&mut self, report: Report) {
        for key in report.forgotten {
            let tracked = Self::tracked(&mut self.stacks, &key.stack);
            tracked.heard.slots.remove(&key.slot);
            tracked.needs_pass = true;
        }
        for slot in report.slots {
            let tracked = Self::tracked(&mut self.stacks, &slot.key.stack);
            tracked.heard.slots.insert(slot.key.slot.clone(), slot);
            tracked.needs_pass = true;
        }
        for (stack, error) in report.deleted_data {
            let tracked = Self::tracked(&mut self.stacks, &stack);
            (tracked.data, tracked.needs_pass) = (DataDeletion::Done(error), true);
        }
        (self.as_of, self.node_problem) = (report.as_of, report.problem);
        self.probing_since = report.probing_since;
        self.awaits_report = self.as_of.is_none();
        for name in &report.provisioned {
            Self::tracked(&mut self.stacks, name);
        }
        for (name, tracked) in &mut self.stacks {
            let is_provisioned = report.provisioned.contains(name);
            // Only `down` waits for it. A stack that is merely unknown here is left as it is.
            tracked.needs_pass |=
                tracked.is_provisioned != is_provisioned && tracked.state.stack.removal.is_some();
            tracked.is_provisioned = is_provisioned;
            tracked.heard.as_of = self.as_of.unwrap_or(tracked.heard.as_of);
            tracked.heard.probing_since = self.probing_since;
            tracked.needs_pass |= tracked.wake_at.is_some_and(|at| at <= tracked.heard.as_of);
        }
    }

    /// Failures are counted before a command is looked at, and its first slots are taken up at once after.
    async fn decide(&mut self) {
        self.pass().await;
        while let Some((_, order)) = self.orders.pop_front() {
            self.carry_out(*order, self.as_of.unwrap_or_default()).await;
            self.pass().await;
        }
        self.stacks.retain(|_, tracked| !tracked.is_spent());
    }

    async fn pass(&mut self) {
        for tracked in self.stacks.values_mut().filter(|tracked| tracked.needs_pass) {
            tracked.pass(&mut self.records, &*self.node).await;
            if std::mem::take(&mut tracked.freed_blobs) {
                self.collect_at = Some(Timestamp::now());
            }
        }
    }

    fn queue(&mut self, order: Box<Order>) {
        if self.orders.len() >= WAITING_ORDERS {
            return order
                .refuse(ApiError::new(model::api::ErrorKind::Unavailable, "too many commands are waiting"));
        }
        self.orders.push_back((Timestamp::now() + PATIENCE, order));
        self.node.send(ToAgent::Sync);
    }

    fn next_alarm(&self) -> Option<Timestamp> {
        let wake_ups = self.stacks.values().filter_map(|tracked| tracked.wake_at).chain(self.collect_at);
        wake_ups.filter(|_| !self.awaits_report).chain(self.orders.front().map(|(until, _)| *until)).min()
    }

    fn ring(&mut self) {
        let now = Timestamp::now();
        while let Some((_, order)) = self.orders.pop_front_if(|(until, _)| *until <= now) {
            let why = self.node_problem.as_deref().unwrap_or("its agent does not answer");
            order
                .refuse(ApiError::internal(format!("node {} cannot take commands: {why}", self.node.name())));
        }
        if self.awaits_report {
            return;
        }
        if self.stacks.values().any(|tracked| tracked.wake_at.is_some_and(|at| at <= now)) {
            self.awaits_report = true;
            self.node.send(ToAgent::Sync);
        }
        if self.collect_at.take_if(|at| *at <= now).is_some() {
            self.collect_blobs(now);
        }
    }

    fn collect_blobs(&mut self, now: Timestamp) {
        // What was spared this time is looked at again.
        self.collect_at = Some(now + BLOB_GRACE + BLOB_GRACE);
        // A store that is behind does not know all that is in use.
        if self
            .stacks
            .values()
            .any(|tracked| tracked.is_unsaved() || tracked.heard.is_ahead_of(&tracked.state))
        {
            return;
        }
        if let Err(error) =
            self.records.collect(self.stacks.values().map(|tracked| &tracked.state), BLOB_GRACE.into())
        {
            tracing::warn!("cannot delete unused blobs: {error}");
        }
    }
}
