//! Processes and containers that run though the records lack them, as after the store was lost.

use std::collections::BTreeMap;

use ipc::DataDir;
use model::node::SlotReport;
use model::routes::{Backend, Route, Routes};
use model::{InstanceId, SlotKey};

use super::node::{Node, Urgency};
use crate::resolver::{SlotRecord, Stray};

#[derive(Default)]
pub struct Strays {
    live: BTreeMap<SlotKey, BTreeMap<u64, Stray>>,
    /// The highest number in use, for slots without a record.
    numbers: BTreeMap<SlotKey, u64>,
    /// Their part of the table that was published last.
    routes: Vec<Route>,
}

impl Strays {
    pub fn are_in(&self, key: &SlotKey) -> bool {
        self.live.contains_key(key)
    }

    pub fn get(&self, id: &InstanceId) -> Option<&Stray> {
        self.live.get(&id.key)?.get(&id.number)
    }

    pub fn slots(&self) -> impl ExactSizeIterator<Item = &SlotKey> + Clone {
        self.live.keys()
    }

    /// In words.
    pub fn kinds(&self) -> &'static str {
        let any = |is_container| {
            self.live
                .values()
                .flat_map(BTreeMap::values)
                .any(|stray| stray.container_id.is_some() == is_container)
        };
        match (any(false), any(true)) {
            (true, true) => "processes and containers",
            (false, true) => "containers",
            _ => "processes",
        }
    }

    /// For a slot without a record. A manager that has lost its store too could not stop it otherwise.
    pub fn report(&self, key: &SlotKey) -> Option<SlotReport> {
        let mut record = self.numbers.contains_key(key).then(|| SlotRecord::new(key.clone()))?;
        for (&number, stray) in self.live.get(key).into_iter().flatten() {
            record.adopt(number, stray.clone());
        }
        Some(record.report())
    }

    /// Keeps a new record from reusing the number of an instance that came before it.
    pub fn skip_numbers(&mut self, record: &mut SlotRecord) {
        record.skip_numbers(self.numbers.remove(record.key()).unwrap_or(0));
    }

    /// A person has asked for a change to the slot, so its strays can go. Returns whether it had any.
    pub fn hand_over(&mut self, record: &mut SlotRecord) -> bool {
        let Some(strays) = self.live.remove(record.key()) else { return false };
        strays.into_iter().for_each(|(number, stray)| record.adopt(number, stray));
        true
    }

    /// The supervisor names them anew on each connection.
    pub fn forget_processes(&mut self) {
        self.live.retain(|_, strays| {
            strays.retain(|_, stray| stray.container_id.is_some());
            !strays.is_empty()
        });
    }

    pub fn add_routes(&self, table: &mut Vec<Route>) {
        for kept in &self.routes {
            match table.iter_mut().find(|route| route.listen == kept.listen) {
                Some(route) => route.backends.extend(kept.backends.iter().cloned()),
                None => table.push(kept.clone()),
            }
        }
    }

    /// Returns whether the routes may have changed.
    pub fn stop_routing(&mut self, leaves: impl Fn(&InstanceId) -> bool) -> bool {
        let had_any = !self.routes.is_empty();
        retain(&mut self.routes, |backend| !leaves(&backend.instance));
        had_any
    }

    /// Starts from all that the last daemon published. Follow it with `keep_stray_routes`.
    pub fn load_routes(&mut self, data_dir: &DataDir) {
        let published = || {
            let table: Routes = serde_json::from_slice(&std::fs::read(data_dir.routes()).ok()?).ok()?;
            (table.boot == ipc::boot_id().ok()?).then_some(table.routes)
        };
        self.routes = published().unwrap_or_default();
    }
}

fn retain(routes: &mut Vec<Route>, stays: impl Fn(&Backend) -> bool) {
    routes.retain_mut(|route| {
        route.backends.retain(&stays);
        !route.backends.is_empty()
    });
}

impl Node {
    /// No later instance of the slot gets this one's number.
    pub fn skip_number(&mut self, id: &InstanceId) {
        if self.slots.contains_key(&id.key) {
            self.edit(&id.key, Urgency::Decision, |record| record.skip_numbers(id.number));
        } else {
            let highest = self.strays.numbers.entry(id.key.clone()).or_default();
            *highest = id.number.max(*highest);
        }
    }

    pub fn found_stray(&mut self, id: &InstanceId, stray: Stray) {
        self.strays.live.entry(id.key.clone()).or_default().insert(id.number, stray);
        self.outbox.unreported.entry(id.key.clone()).or_default();
    }

    pub fn stray_ended(&mut self, id: &InstanceId) {
        if let Some(strays) = self.strays.live.get_mut(&id.key) {
            self.outbox.unreported.entry(id.key.clone()).or_default();
            if strays.remove(&id.number).is_some() && strays.is_empty() {
                self.strays.live.remove(&id.key);
            }
        }
        self.routes_changed |= self.strays.stop_routing(|routed| routed == id);
        self.unresolved.extend(self.slots.contains_key(&id.key).then(|| id.key.clone()));
    }

    /// Drops the kept routes of all but strays, and of containers that may yet turn out to be.
    pub fn keep_stray_routes(&mut self) {
        let mut routes = std::mem::take(&mut self.strays.routes);
        retain(&mut routes, |Backend { instance: id, address, .. }| {
            let is_recorded =
                self.slots.get(&id.key).is_some_and(|slot| id.number < slot.current.next_number());
            let is_open = self.containers.is_unlisted() && !is_recorded && !address.ip().is_loopback();
            is_open || self.strays.get(id).is_some()
        });
        self.strays.routes = routes;
    }
}
