//! The control loop. It alone holds the stacks' state, so commands never overlap, and it never waits for a node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::trial::{CheckResult, CheckRun};
use model::wait::Wait;
use model::{Millis, NodeId, StackName, Timestamp};
use store::Vault;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::alarm;
use crate::bindings::Bound;
use crate::directory::Announcer;
use crate::link::Arrival;
use crate::membership::PeerList;
use crate::nodes::Nodes;
use crate::orders::Order;
use crate::pass::Means;
use crate::provisions::Provider;
use crate::queries::Querier;
use crate::records::Records;
use crate::tracked::Tracked;
use crate::webhooks::Courier;

/// How long a command waits for the nodes to be heard.
pub(crate) const PATIENCE: Millis = Millis::seconds(15);
/// How long a new leader gives the nodes to link, before it goes on with the rest as silent.
const LINK_WITHIN: Duration = Duration::from_millis(1500);
/// How many reports, or messages of one kind, wait for the loop and are then taken in one go.
pub(crate) const BATCH: usize = 1024;
/// A client uploads its bundles before it submits them, so a blob that nothing names yet is spared this long.
const BLOB_GRACE: Millis = Millis::seconds(600);

/// About the stacks. It waits until the nodes have been heard, as even `status` would be a guess before.
pub(crate) enum Message {
    Look(Box<dyn FnOnce(&Control) + Send>),
    Order(Box<Order>),
}

/// It is carried out at once.
pub(crate) type Edit = Box<dyn FnOnce(&mut Control) + Send>;

/// How the loop's own tasks bring back their results.
#[derive(Clone)]
pub(crate) struct Inbox(pub mpsc::WeakSender<Edit>);

impl Inbox {
    pub async fn post(&self, edit: impl FnOnce(&mut Control) + Send + 'static) {
        if let Some(edits) = self.0.upgrade() {
            let _ = edits.send(Box::new(edit)).await;
        }
    }
}

pub(crate) struct Channels {
    pub messages: mpsc::Receiver<Message>,
    pub edits: mpsc::Receiver<Edit>,
    pub arrivals: mpsc::Receiver<Arrival>,
}

pub(crate) struct Control {
    pub records: Records,
    pub nodes: Nodes,
    pub stacks: BTreeMap<StackName, Tracked>,
    pub peers: PeerList,
    pub arrivals: mpsc::Sender<Arrival>,
    /// Those that have been heard on a new link, and have yet to be told everything.
    pub greeted: BTreeSet<NodeId>,
    /// Something that a client can see may have changed in this turn.
    pub is_stirred: bool,
    pub is_closing: bool,
    pub courier: Courier,
    inbox: Inbox,
    querier: Querier,
    announcer: Announcer,
    provider: Provider,
    /// Set until the nodes have been heard, or have had their time.
    settles_by: Option<Instant>,
    collect_at: Timestamp,
    changes: watch::Sender<()>,
}

impl Control {
    pub fn new(
        records: Records,
        nodes: Nodes,
        stacks: BTreeMap<StackName, Tracked>,
        arrivals: mpsc::Sender<Arrival>,
        inbox: Inbox,
        vault: Vault,
        changes: watch::Sender<()>,
    ) -> Self {
        Self {
            peers: PeerList::new(&nodes),
            announcer: Announcer::default(),
            provider: Provider::new(stacks.values().map(|tracked| &tracked.state), &nodes),
            collect_at: nodes.now(),
            courier: Courier::new(vault, inbox.clone()),
            querier: Querier::new(inbox.clone()),
            settles_by: Some(Instant::now() + LINK_WITHIN),
            greeted: BTreeSet::new(),
            is_stirred: false,
            is_closing: false,
            records,
            nodes,
            stacks,
            arrivals,
            inbox,
            changes,
        }
    }

    /// Until it is closed, or a write shows that another manager leads.
    pub async fn run(mut self, channels: &mut Channels) {
        let mut wake_at = self.next_alarm();
        while !self.is_closing && !self.records.store.is_fenced() {
            tokio::select! {
                Some(arrival) = channels.arrivals.recv() => self.hear(arrival),
                edit = channels.edits.recv() => match edit {
                    Some(edit) => edit(&mut self),
                    None => return,
                },
                Some(message) = channels.messages.recv(), if self.takes_messages() => match message {
                    Message::Look(look) => {
                        look(&self);
                        continue;
                    }
                    Message::Order(order) => self.queue(*order),
                },
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
            // Bursts share one turn.
            for edit in std::iter::from_fn(|| channels.edits.try_recv().ok()).take(BATCH) {
                edit(&mut self);
            }
            for arrival in std::iter::from_fn(|| channels.arrivals.try_recv().ok()).take(BATCH) {
                self.hear(arrival);
            }
            if !self.is_closing {
                self.turn();
            }
            wake_at = self.next_alarm();
        }
    }

    pub fn tracked<'a>(stacks: &'a mut BTreeMap<StackName, Tracked>, name: &StackName) -> &'a mut Tracked {
        stacks.entry(name.clone()).or_insert_with(|| Tracked::new(planner::StackState::new(name.clone())))
    }

    /// The stacks, and what a pass over one of them works with.
    pub fn split(&mut self) -> (&mut BTreeMap<StackName, Tracked>, Means<'_>) {
        let Self { stacks, records, nodes, querier, announcer, provider, .. } = self;
        (stacks, Means { records, nodes, announcer, provider, querier })
    }

    fn takes_messages(&self) -> bool {
        self.settles_by.is_none() && self.ports_settle_by().is_none()
    }

    /// On one machine, an outcome is shown only once its ports are open or closed.
    fn ports_settle_by(&self) -> Option<Instant> {
        let stacks = self.nodes.only().map(|_| self.stacks.values());
        stacks?.filter_map(|tracked| tracked.bindings.expected_by()).max()
    }

    /// With one node there is nothing to go on with while it cannot vouch for its reports.
    pub fn may_decide(&self) -> bool {
        let is_vouching =
            |member: &crate::nodes::Member| member.link.as_ref().is_some_and(|link| link.is_vouching);
        self.settles_by.is_none() && self.nodes.only().is_none_or(is_vouching)
    }

    /// The machine that is alone waits for its own agent however long that takes.
    fn waits_for_own_agent(&self) -> bool {
        self.nodes.only().is_some_and(|only| only.record.id == self.nodes.own)
    }

    fn settle(&mut self) {
        let Some(limit) = self.settles_by else { return };
        let is_settled = match self.waits_for_own_agent() {
            true => self.nodes.all().all(|only| only.link.as_ref().is_some_and(|link| link.has_reported)),
            false => {
                limit <= Instant::now() || self.nodes.all().all(|node| node.is_heard() || node.is_down())
            }
        };
        self.settles_by.take_if(|_| is_settled);
    }

    fn turn(&mut self) {
        let store_problem = self.records.store.problem();
        self.records.store.probe();
        self.nodes.review_due();
        self.settle();
        self.follow_nodes();
        if self.may_decide() {
            self.announce();
            self.ring();
            // Failures are counted before a command is looked at, and its first slots are taken up at once after.
            self.pass();
            while self.carry_out_an_order() {
                self.pass();
            }
            std::mem::take(&mut self.greeted).into_iter().for_each(|id| self.nodes.repeat_orders(id));
            if self.collect_at <= self.nodes.now() {
                self.collect_blobs();
            }
        }
        self.refuse_late_orders();
        for (name, tracked) in &mut self.stacks {
            tracked.bindings.call(name, &self.nodes, &self.inbox);
        }
        for (name, _) in self.stacks.extract_if(.., |_, tracked| tracked.is_spent()) {
            self.provider.forget(&name);
            self.announcer.touch(&name, &self.nodes);
        }
        if std::mem::take(&mut self.is_stirred) || store_problem != self.records.store.problem() {
            self.changes.send_replace(());
        }
        self.courier.tend(&mut self.records.outbox, &mut self.records.store, self.nodes.now());
    }

    /// Sends the changes to the directory that had to wait, and all of it on new links.
    fn announce(&mut self) {
        let stacks = &self.stacks;
        let look = |name: &StackName| stacks.get(name).map(|tracked| (&tracked.state, &tracked.heard));
        self.announcer.flush(look, &mut self.nodes);
        for tracked in stacks.values().filter(|tracked| tracked.needs_pass && !self.greeted.is_empty()) {
            self.announcer.doubt(&tracked.state, &tracked.heard);
        }
        for &id in &self.greeted {
            self.announcer.greet(id, stacks.keys(), look, &mut self.nodes);
        }
    }

    fn ring(&mut self) {
        for tracked in self.stacks.values_mut() {
            tracked.needs_pass |= tracked.errand.collect(&mut tracked.heard);
            tracked.needs_pass |= tracked.retry_at.take_if(|at| *at <= Instant::now()).is_some();
            tracked.needs_pass |= tracked.ring(&mut self.nodes);
        }
    }

    fn pass(&mut self) {
        let (mut has_passed, mut freed_blobs) = (false, false);
        let (stacks, mut means) = self.split();
        while stacks.values().any(|tracked| tracked.needs_pass) {
            for tracked in stacks.values_mut().filter(|tracked| tracked.needs_pass) {
                tracked.pass(&mut means);
                freed_blobs |= std::mem::take(&mut tracked.freed_blobs);
                has_passed = true;
            }
            // One stack may have made room for another.
            if std::mem::take(&mut means.nodes.picture.loads_have_changed) {
                for tracked in stacks.values_mut() {
                    tracked.needs_pass |=
                        tracked.waits.values().flatten().any(|wait| matches!(wait, Wait::Place { .. }));
                }
            }
        }
        self.is_stirred |= has_passed;
        if freed_blobs {
            self.collect_at = self.nodes.now();
        }
    }

    /// The pass that takes the result follows a report, like every other.
    pub fn answered(&mut self, run: CheckRun, result: CheckResult) {
        if let Some(tracked) = self.stacks.get_mut(&run.trial.stack)
            && tracked.checks.answered(run, result, &mut tracked.heard)
        {
            tracked.alarm.set(Some(self.nodes.now()));
        }
    }

    pub fn bound(&mut self, bound: Bound) {
        if let Some(tracked) = self.stacks.get_mut(&bound.stack).filter(|_| self.nodes.is_current(bound.link))
        {
            tracked.bindings.take(bound, &self.nodes);
            tracked.needs_pass |= tracked.awaits_ports();
            self.is_stirred = true;
        }
    }

    fn next_alarm(&self) -> Option<Instant> {
        let stacks = || self.stacks.values();
        let passes =
            stacks().flat_map(|tracked| [tracked.alarm.next(&self.nodes), tracked.retry_at]).flatten();
        let decisions = passes
            .chain(self.announcer.next())
            .chain([alarm::instant(self.collect_at, &self.nodes)])
            .filter(|_| self.may_decide());
        let chores = stacks().flat_map(|tracked| [tracked.bindings.retry_at(), tracked.orders.next()]);
        let own = [
            self.settles_by.filter(|_| !self.waits_for_own_agent()),
            self.ports_settle_by(),
            self.nodes.next_review(),
            self.peers.due_at(),
            self.records.store.retry_at(),
            self.courier.wake_at(),
        ];
        decisions.chain(chores.chain(own).flatten()).min()
    }

    fn collect_blobs(&mut self) {
        // What was spared this time is looked at again.
        self.collect_at = self.nodes.now() + BLOB_GRACE + BLOB_GRACE;
        // A store that is behind does not know all that is in use.
        if self.stacks.values().any(|tracked| tracked.is_unsaved || tracked.heard.is_ahead_of(&tracked.state))
        {
            return;
        }
        let revisions = self.stacks.values().flat_map(|tracked| tracked.state.revisions.values());
        let images = revisions
            .flat_map(|revision| revision.spec.services.values())
            .flat_map(|spec| spec.launch.images());
        if let Err(error) = crate::supply::images::prune(self.records.store(), images, self.nodes.now()) {
            tracing::warn!("cannot forget unused images: {error}");
        }
        if let Err(error) =
            self.records.collect(self.stacks.values().map(|tracked| &tracked.state), BLOB_GRACE.into())
        {
            tracing::warn!("cannot delete unused blobs: {error}");
        }
    }
}
