//! One link to a node, from `attach` until it breaks.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::node::Report;
use model::{NodeId, SlotKey, Timestamp};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::node::Node;

/// A task that ends when this is dropped.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output: Send + 'static> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Tells what came over one link from what came over the node's next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkId {
    pub node: NodeId,
    pub number: u64,
}

/// `None` when the link has broken.
pub(crate) type Arrival = (LinkId, Option<Report>);

pub(crate) struct Link {
    pub id: LinkId,
    pub node: Arc<dyn Node>,
    /// The slots that the node came with, or has been assigned since. It may report on no other.
    pub own: BTreeSet<SlotKey>,
    /// Those of them that it has been told to forget, and not been assigned since.
    pub released: BTreeSet<SlotKey>,
    /// Whether any report has come.
    pub has_reported: bool,
    /// A report has vouched for all before it, so every slot of the node is known. Only then is it told anything.
    pub is_whole: bool,
    /// Whether the latest report vouched.
    pub is_vouching: bool,
    /// Since when a report that vouches has been owed.
    pub owes_since: Option<Instant>,
    /// The time up to which the node has been asked to vouch.
    pub due: Option<Timestamp>,
    /// When it is asked for a report, as its answer fell short of that time or an assignment got none.
    pub ask_again_at: Option<Instant>,
    _reader: Task,
}

impl Link {
    pub fn new(
        id: LinkId,
        node: Arc<dyn Node>,
        mut reports: mpsc::Receiver<Report>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Self {
        let reader = Task::spawn(async move {
            while let Some(report) = reports.recv().await {
                arrivals.send((id, Some(report))).await.ok()?;
            }
            arrivals.send((id, None)).await.ok()
        });
        Self {
            id,
            node,
            own: BTreeSet::new(),
            released: BTreeSet::new(),
            has_reported: false,
            is_whole: false,
            is_vouching: false,
            owes_since: None,
            due: None,
            ask_again_at: None,
            _reader: reader,
        }
    }
}
