//! The way into the control loop, which runs on a thread of its own because the store blocks.

use std::io;
use std::sync::Arc;

use model::api::{ApiError, ErrorKind};
use model::node::Report;
use store::{Blobs, Store, Vault};
use tokio::sync::{mpsc, oneshot, watch};

use crate::commands::{Order, Reply};
use crate::control::{Control, Message};
use crate::node::Node;
use crate::records::{RecordError, Records};
use crate::views;

#[derive(Clone)]
pub struct Manager {
    messages: mpsc::Sender<Message>,
    /// Marked whenever anything that a client can see may have changed.
    pub(crate) changes: watch::Receiver<()>,
    pub(crate) blobs: Blobs,
    pub(crate) vault: Vault,
    pub(crate) node: Arc<dyn Node>,
}

/// A manager that has read its store and has not yet acted on it.
pub struct Loaded {
    records: Records,
    stacks: std::collections::BTreeMap<model::StackName, planner::StackState>,
}

impl Loaded {
    /// Starts the control loop. Call it within a multi-thread runtime.
    pub fn start(
        self,
        vault: Vault,
        node: Arc<dyn Node>,
        reports: mpsc::Receiver<Report>,
    ) -> io::Result<Manager> {
        let (messages, inbox) = mpsc::channel(64);
        let (changed, changes) = watch::channel(());
        let manager =
            Manager { messages, changes, vault, blobs: self.records.blobs().clone(), node: node.clone() };
        let control = Control::new(self.records, node, self.stacks, changed);
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new()
            .name("manager".into())
            .spawn(move || runtime.block_on(control.run(inbox, reports)))?;
        Ok(manager)
    }
}

impl Manager {
    /// Reads everything, so that a damaged store is found before anything is started on its word.
    pub fn load(store: Box<dyn Store>, blobs: Blobs) -> Result<Loaded, RecordError> {
        let mut records = Records::new(store, blobs);
        let stacks = records.load_all()?;
        Ok(Loaded { records, stacks })
    }

    /// Returns once the control loop has ended. Later calls are answered as unavailable.
    pub async fn close(&self) {
        let _ = self.messages.send(Message::Close).await;
        self.closed().await;
    }

    /// Returns once the control loop has ended, for whatever reason.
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
        self.ask(|reply| Message::Look(Box::new(move |control| drop(reply.send(look(control)))))).await
    }

    pub(crate) async fn order<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, ApiError> {
        self.ask(|reply| Message::Order(Box::new(order(reply)))).await
    }

    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, ApiError> {
        let stopping = || ApiError::new(ErrorKind::Unavailable, "the daemon is stopping");
        let (reply, answer) = oneshot::channel();
        self.messages.send(message(reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}
