//! What the manager has sent and the link has yet to take. It grows only while the node reads too slowly.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use model::SlotKey;
use model::cluster::Peer;
use model::node::{Assignment, ToAgent};
use tokio::sync::Notify;

/// Assignments and other messages. Beyond it the link ends, and the next one starts from the whole state.
const MOST_WAITING: usize = 100_000;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Notify,
    pub overflowed: Notify,
}

#[derive(Default)]
struct Waiting {
    /// Only the latest counts, and it goes first.
    peers: Option<Arc<[Peer]>>,
    items: VecDeque<Item>,
    /// One answers for all, and it goes last.
    sync: bool,
    count: usize,
    is_closed: bool,
}

enum Item {
    Assign(BTreeMap<SlotKey, Assignment>),
    Other(ToAgent),
}

impl Queue {
    pub fn put(&self, message: ToAgent) {
        let mut waiting = self.waiting();
        if waiting.is_closed {
            return;
        }
        match message {
            ToAgent::Sync => waiting.sync = true,
            ToAgent::Peers(peers) => waiting.peers = Some(peers),
            ToAgent::Assign(assignments) => waiting.assign(assignments),
            other => {
                waiting.count += 1;
                waiting.items.push_back(Item::Other(other));
            }
        }
        if waiting.count > MOST_WAITING {
            *waiting = Waiting { is_closed: true, ..Waiting::default() };
            self.overflowed.notify_one();
        }
        self.arrived.notify_one();
    }

    pub fn close(&self) {
        *self.waiting() = Waiting { is_closed: true, ..Waiting::default() };
        self.arrived.notify_one();
    }

    /// All that is waiting, once there is something. `None` once it is closed.
    pub async fn take(&self) -> Option<Vec<ToAgent>> {
        loop {
            self.arrived.notified().await;
            let mut waiting = self.waiting();
            if waiting.is_closed {
                return None;
            }
            let Waiting { peers, items, sync, .. } = std::mem::take(&mut *waiting);
            let items = items.into_iter().map(|item| match item {
                Item::Assign(assignments) => ToAgent::Assign(assignments.into_values().collect()),
                Item::Other(message) => message,
            });
            let all: Vec<_> = peers
                .map(ToAgent::Peers)
                .into_iter()
                .chain(items)
                .chain(sync.then_some(ToAgent::Sync))
                .collect();
            if !all.is_empty() {
                return Some(all);
            }
        }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiting {
    /// They never merge across another message, which may be a `Forget` or what they rely on.
    fn assign(&mut self, assignments: Vec<Assignment>) {
        let mut merged = match self.items.pop_back_if(|last| matches!(last, Item::Assign(_))) {
            Some(Item::Assign(earlier)) => earlier,
            _ => BTreeMap::new(),
        };
        self.count -= merged.len();
        for assignment in assignments {
            if merged.get(&assignment.key).is_none_or(|held| held.generation <= assignment.generation) {
                merged.insert(assignment.key.clone(), assignment);
            }
        }
        self.count += merged.len();
        self.items.push_back(Item::Assign(merged));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;

    fn assignment(generation: u64) -> Assignment {
        let key = "shop.web.1.1".parse::<model::InstanceId>().unwrap().key;
        let fields = json!({"key": key, "generation": generation, "pins": [], "is_removed": false,
            "stop_reason": model::instance::StopReason::Removed, "is_moving": false, "is_judged": false});
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn the_newest_assignment_wins_but_not_across_another_message() {
        let queue = Queue::default();
        let assign = |generation| ToAgent::Assign(vec![assignment(generation)]);
        let forget = ToAgent::Forget(vec![assignment(0).key]);
        for message in
            [assign(7), ToAgent::Sync, assign(9), assign(8), forget.clone(), ToAgent::Sync, assign(1)]
        {
            queue.put(message);
        }
        assert_eq!(
            queue.take().now_or_never(),
            Some(Some(vec![assign(9), forget, assign(1), ToAgent::Sync]))
        );
        assert_eq!(queue.take().now_or_never(), None);
    }

    #[test]
    fn a_node_that_reads_nothing_loses_its_link_rather_than_a_message() {
        let queue = Queue::default();
        (0..=MOST_WAITING).for_each(|_| queue.put(ToAgent::Forget(Vec::new())));
        queue.put(ToAgent::Sync);
        assert_eq!(queue.overflowed.notified().now_or_never(), Some(()));
        assert_eq!(queue.take().now_or_never(), Some(None));
    }
}
