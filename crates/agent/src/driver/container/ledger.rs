//! Our containers, as the engine last described them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::instance::Exit;
use model::{InstanceId, ServiceName, SlotKey, SlotName, SlotNumber, StackName, Timestamp};
use tokio::time::Instant;

use crate::task::Task;

/// Whether the ledger follows the engine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// No stack needs one.
    #[default]
    Idle,
    Connecting,
    /// Only now does a container that the ledger lacks not exist.
    Up,
    Down(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub has_fixed_name: bool,
    pub has_terminal: bool,
    /// The containers of ours whose namespaces it has entered.
    pub joins: Vec<String>,
    /// `None` until it is started.
    pub run: Option<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub started_at: Timestamp,
    pub life: Life,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    Running { pid: u32, address: Option<IpAddr>, is_paused: bool },
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited {
        exit: Exit,
        at: Timestamp,
        out_of_memory: bool,
    },
    /// Not by its own doing: it went with the machine, the engine, its removal or a namespace's owner.
    Lost,
}

#[derive(Debug)]
pub struct Entry {
    pub container: Container,
    /// When its main process was seen to end, which the engine takes a while to say.
    pub died: Option<Instant>,
    /// When an event said that it died, until it has been inspected.
    pub said_to_die: Option<Instant>,
    pub is_stopping: bool,
    pub watcher: Option<Task>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub reach: Reach,
    /// Counts the times that every container has been inspected.
    pub listings: u64,
    /// Counts the calls that went unanswered. Each has the engine listed again.
    pub(super) doubts: u64,
    /// One each, but for a container that was made ahead in vain.
    entries: BTreeMap<InstanceId, Vec<Entry>>,
    pub(super) news: BTreeSet<InstanceId>,
    pub(super) remembered: Vec<(InstanceId, String)>,
}

impl Container {
    /// While it runs.
    pub fn pid(&self) -> Option<u32> {
        if let Life::Running { pid, .. } = self.run.as_ref()?.life { Some(pid) } else { None }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.run, Some(Run { life: Life::Running { .. }, .. }))
    }
}

impl Entry {
    /// Since when the engine owes us an exit.
    pub fn dying_since(&self) -> Option<Instant> {
        self.died.or(self.said_to_die).filter(|_| self.container.is_running())
    }
}

impl Ledger {
    pub fn entries(&self, id: &InstanceId) -> &[Entry] {
        self.entries.get(id).map_or(&[], Vec::as_slice)
    }

    /// The instance's container, once it has been started.
    pub fn started(&self, id: &InstanceId) -> Option<&Entry> {
        self.entries(id).iter().find(|entry| entry.container.run.is_some())
    }

    pub fn ids(&self, id: &InstanceId) -> Vec<String> {
        self.entries(id).iter().map(|entry| entry.container.id.clone()).collect()
    }

    pub fn instances(&self) -> impl Iterator<Item = &InstanceId> {
        self.entries.keys()
    }

    pub fn all(&self) -> impl Iterator<Item = (&InstanceId, &Entry)> {
        self.entries.iter().flat_map(|(id, entries)| entries.iter().map(move |entry| (id, entry)))
    }

    pub fn in_slot(&self, key: &SlotKey) -> impl Iterator<Item = &InstanceId> {
        let id = |number| InstanceId { key: key.clone(), number };
        self.entries.range(id(0)..=id(u64::MAX)).map(|(id, _)| id)
    }

    pub fn is_running(&self, container: &str) -> bool {
        self.all().any(|(_, entry)| entry.container.id == container && entry.container.is_running())
    }

    /// The container of a service whose namespaces another may enter now.
    pub fn to_join(&self, stack: &StackName, service: &ServiceName) -> Option<&str> {
        let id = |slot, number| {
            let slot = SlotName { service: service.clone(), number: SlotNumber(slot) };
            InstanceId { key: SlotKey { stack: stack.clone(), slot }, number }
        };
        let all = self.entries.range(id(0, 0)..=id(u32::MAX, u64::MAX));
        let entries = all.filter(|(id, _)| id.hook_number().is_none()).flat_map(|(_, entries)| entries);
        let mut staying = entries.filter(|entry| !entry.is_stopping && entry.dying_since().is_none());
        staying.rfind(|entry| entry.container.is_running()).map(|entry| entry.container.id.as_str())
    }

    /// Changes an entry, if there is one, and makes that news.
    pub(super) fn update(&mut self, id: &InstanceId, container: &str, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries.get_mut(id).into_iter().flatten();
        if let Some(entry) = entries.find(|entry| entry.container.id == container) {
            change(entry);
            self.news.insert(id.clone());
        }
    }

    /// Takes in what the engine said of a container. `None` is that there is no such thing.
    pub(super) fn note(&mut self, id: &InstanceId, container: &str, found: Option<Container>) {
        if !found.as_ref().is_some_and(Container::is_running) {
            let sharers =
                self.all().filter(|(_, entry)| entry.container.joins.iter().any(|c| c == container));
            let sharers: Vec<_> = sharers.map(|(id, _)| id.clone()).collect();
            self.news.extend(sharers);
        }
        self.news.insert(id.clone());
        let entries = self.entries.entry(id.clone()).or_default();
        match (entries.iter_mut().find(|entry| entry.container.id == container), found) {
            (Some(entry), Some(found)) => {
                entry.watcher.take_if(|_| !found.is_running());
                (entry.container, entry.said_to_die) = (found, None);
            }
            (None, Some(container)) => entries.push(Entry {
                container,
                died: None,
                said_to_die: None,
                is_stopping: false,
                watcher: None,
            }),
            (_, None) => entries.retain(|entry| entry.container.id != container),
        }
        if entries.is_empty() {
            self.entries.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(id: &str, joins: &[&str]) -> Option<Container> {
        let life = Life::Running { pid: 7, address: None, is_paused: false };
        Some(Container {
            id: id.into(),
            has_fixed_name: false,
            has_terminal: false,
            joins: joins.iter().map(|&id| id.into()).collect(),
            run: Some(Run { started_at: Timestamp(1), life }),
        })
    }

    #[test]
    fn the_end_of_a_container_is_news_for_those_that_joined_it() {
        let [vpn, app, db] = ["s.vpn.1.1", "s.app.1.1", "s.db.1.1"].map(|id| id.parse().unwrap());
        let mut ledger = Ledger::default();
        ledger.note(&vpn, "v", running("v", &[]));
        ledger.note(&app, "a", running("a", &["v"]));
        ledger.note(&db, "d", running("d", &[]));
        ledger.news.clear();
        ledger.note(&vpn, "v", None);
        assert_eq!(ledger.news, [app, vpn].into());
        assert!(!ledger.is_running("v") && ledger.is_running("a"));
    }

    #[test]
    fn a_container_that_is_stopping_or_runs_a_hook_is_not_joined() {
        let vpn: InstanceId = "s.vpn.1.1".parse().unwrap();
        let mut ledger = Ledger::default();
        ledger.note(&vpn, "v", running("v", &[]));
        ledger.note(&"s.vpn.1.h1".parse().unwrap(), "h", running("h", &[]));
        assert_eq!(ledger.to_join(&vpn.key.stack, &vpn.key.slot.service), Some("v"));
        ledger.update(&vpn, "v", |entry| entry.is_stopping = true);
        assert_eq!(ledger.to_join(&vpn.key.stack, &vpn.key.slot.service), None);
    }
}
