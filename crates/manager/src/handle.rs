//! The way into the control loop, which runs on a thread of its own because the store blocks.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use model::api::{ApiError, ErrorKind};
use model::clock::Offset;
use model::cluster::{NodeFacts, NodeRecord, Peer};
use model::{NodeId, NodeName, StackName};
use planner::StackState;
use store::{Blobs, Store, Vault};
use tokio::sync::{mpsc, oneshot, watch};

use crate::control::{BATCH, Channels, Control, Edit, Inbox, Message};
use crate::homes::Homes;
use crate::leftovers::Leftovers;
use crate::nodes::Nodes;
use crate::orders::{Order, Reply};
use crate::records::{RecordError, Records};
use crate::roster::{Entry, Roster};
use crate::tracked::Tracked;
use crate::views;

#[derive(Clone)]
pub struct Manager {
    messages: mpsc::Sender<Message>,
    edits: mpsc::Sender<Edit>,
    /// Marked whenever anything that a client can see may have changed.
    pub(crate) changes: watch::Receiver<()>,
    pub(crate) peers: watch::Receiver<Arc<[Peer]>>,
    pub(crate) blobs: Blobs,
    pub(crate) vault: Vault,
    pub(crate) supply: Arc<crate::supply::Supply>,
    /// Of this machine's clock, against the cluster's.
    pub(crate) own_offset: Offset,
}

/// A manager that has read its store and has not yet acted on it.
pub struct Loaded {
    records: Records,
    roster: Roster,
    stacks: BTreeMap<StackName, StackState>,
}

impl Loaded {
    pub fn holdings(&self) -> Vec<crate::Holdings> {
        self.stacks.values().map(crate::Holdings::of).collect()
    }

    /// There are none in the store of a machine that is alone.
    pub fn nodes(&self) -> Vec<NodeRecord> {
        self.roster.entries.values().map(|entry| entry.record.clone()).collect()
    }

    /// Starts the control loop on the node `own`, which has this name if it is alone. Call it within a
    /// multi-thread runtime, and then attach the nodes.
    pub fn start(self, vault: Vault, own: NodeId, name: NodeName) -> io::Result<Manager> {
        let Roster { mut entries, last_id, settings, missed } = self.roster;
        if entries.is_empty() {
            let record = NodeRecord { id: own, ..NodeRecord::alone(name, NodeFacts::default()) };
            entries.insert(own, Entry { record, offset: Offset::ZERO });
        }
        let last_id = entries.keys().copied().chain(last_id).max().unwrap_or(own);
        let nodes = Nodes::new(own, entries, last_id, settings);
        let mut stacks = self.stacks.into_iter().map(|(name, state)| (name, Tracked::new(state))).collect();
        for (id, stack, removal) in missed {
            Control::tracked(&mut stacks, &stack).leftovers.insert(id, Leftovers::new(removal));
        }

        let ((messages, message_inbox), (edits, edit_inbox)) = (mpsc::channel(64), mpsc::channel(BATCH));
        let ((arrive, arrivals), (changed, changes)) = (mpsc::channel(BATCH), watch::channel(()));
        let mut channels = Channels { messages: message_inbox, edits: edit_inbox, arrivals };
        let (blobs, own_offset) = (self.records.blobs().clone(), nodes.own_offset);
        let control = Control::new(
            self.records,
            nodes,
            stacks,
            arrive,
            Inbox(edits.downgrade()),
            vault.clone(),
            changed,
        );
        let manager = Manager {
            messages,
            edits,
            changes,
            peers: control.peers.list.subscribe(),
            blobs,
            vault,
            supply: Arc::default(),
            own_offset,
        };
        let runtime = tokio::runtime::Handle::current();
        // The channels outlast the loop, so that the store is closed by the time `closed` returns.
        std::thread::Builder::new()
            .name("manager".into())
            .spawn(move || runtime.block_on(control.run(&mut channels)))?;
        Ok(manager)
    }
}

impl Manager {
    /// Reads everything, so that a damaged store is found before anything is started on its word.
    pub fn load(store: Box<dyn Store>, blobs: Blobs) -> Result<Loaded, RecordError> {
        let mut records = Records::new(store, blobs);
        let stacks = records.load_all()?;
        let roster = Roster::load(records.store())?;
        records.homes = Homes::load(records.store())?;
        Ok(Loaded { records, roster, stacks })
    }

    /// Returns once the control loop has ended. Later calls are answered as unavailable.
    pub async fn close(&self) {
        let _ = self.edits.send(Box::new(|control| control.is_closing = true)).await;
        self.closed().await;
    }

    /// Returns once the control loop has ended, for whatever reason: it does so when another manager leads.
    pub async fn closed(&self) {
        self.messages.closed().await;
    }

    /// The number of stacks, and all that keeps the daemon from its work.
    pub async fn health(&self) -> Result<(u32, Vec<String>), ApiError> {
        self.look(|control| Ok(views::health(control))).await
    }

    pub(crate) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Control) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        Self::ask(&self.messages, |reply| {
            Message::Look(Box::new(move |control| drop(reply.send(look(control)))))
        })
        .await
    }

    /// For what concerns no stack, and so need not wait for the nodes to be heard.
    pub(crate) async fn edit<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Control) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        Self::ask(&self.edits, |reply| -> Edit { Box::new(move |control| drop(reply.send(edit(control)))) })
            .await
    }

    pub(crate) async fn order<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, ApiError> {
        Self::ask(&self.messages, |reply| Message::Order(Box::new(order(reply)))).await
    }

    async fn ask<T, M>(
        channel: &mpsc::Sender<M>,
        message: impl FnOnce(Reply<T>) -> M,
    ) -> Result<T, ApiError> {
        let stopping = || ApiError::new(ErrorKind::Unavailable, "the daemon is stopping");
        let (reply, answer) = oneshot::channel();
        channel.send(message(reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}
