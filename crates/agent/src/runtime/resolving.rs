//! Calls the resolver for the slots that have news, and for the one whose turn it is at the node's lock.

use std::collections::BTreeMap;

use model::{ServiceName, SlotKey, SlotName, SlotNumber, StackName, Timestamp};

use super::node::{Node, Urgency};
use crate::driver::{Drivers, Target};
use crate::resolver::{Context, Operation, SlotRecord};

/// Whether each service has a slot that is serving, as far as this pass has asked.
type Serving = BTreeMap<(StackName, ServiceName), bool>;

impl Node {
    pub fn resolve(&mut self) {
        let mut serving = Serving::new();
        for key in std::mem::take(&mut self.unresolved) {
            self.resolve_slot(key, &mut serving);
        }
        // A comeback only moves forward here, so this ends.
        while let Some(due) = Some(self.comebacks.take_due()).filter(|due| !due.is_empty()) {
            due.into_iter().for_each(|key| self.resolve_slot(key, &mut serving));
        }
        // One that no longer wants the lock passes its turn on.
        let mut asked = None;
        while let Some(key) = self.node_lock.next().filter(|key| Some(*key) != asked.as_ref()).cloned() {
            self.resolve_slot(key.clone(), &mut serving);
            asked = Some(key);
        }
        // What resolving itself changed needs no second look.
        self.unresolved.clear();
    }

    fn resolve_slot(&mut self, key: SlotKey, serving: &mut Serving) {
        self.unacted.insert(key.clone());
        if self.strays.are_in(&key) {
            return self.edit(&key, Urgency::Decision, SlotRecord::end_comeback);
        } else if self.awaits_engine(&key) {
            let (now, mut wake_up) = (self.now, None);
            self.edit(&key, Urgency::Decision, |record| wake_up = record.await_engine(now));
            return self.set_wake_up(key, wake_up);
        }
        let awaited = self.slots.get(&key).and_then(|slot| self.comebacks.awaited_by(&slot.current));
        let service = (key.stack.clone(), key.slot.service.clone());
        let context = Context {
            service_is_serving: *serving
                .entry(service)
                .or_insert_with_key(|(stack, service)| self.is_serving(stack, service)),
            may_take_node_lock: self.node_lock.may_take(&key),
        };
        let (now, drivers, mut wake_up) = (self.now, self.drivers.clone(), None);
        self.edit(&key, Urgency::Decision, |record| {
            record.resolve_behind(awaited.as_ref(), now, context);
            prepare_what_is_fetched(record, &drivers, now);
            wake_up = record.resolve_behind(awaited.as_ref(), now, context);
        });
        self.set_wake_up(key, wake_up);
    }

    fn set_wake_up(&mut self, key: SlotKey, wake_up: Option<Timestamp>) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        if let Some(before) = std::mem::replace(&mut slot.wake_up, wake_up) {
            self.wake_ups.remove(&(before, key.clone()));
        }
        self.wake_ups.extend(wake_up.map(|at| (at, key)));
    }

    fn is_serving(&self, stack: &StackName, service: &ServiceName) -> bool {
        let key =
            |number| SlotKey { stack: stack.clone(), slot: SlotName { service: service.clone(), number } };
        let mut slots = self.slots.range(key(SlotNumber(0))..=key(SlotNumber(u32::MAX)));
        slots.any(|(_, slot)| slot.current.is_serving()) || self.cluster.is_served_elsewhere(stack, service)
    }
}

/// Preparing is quick once the bundle is there, so an instance is usually first stored as starting.
fn prepare_what_is_fetched(record: &mut SlotRecord, drivers: &Drivers, now: Timestamp) {
    for (number, operation) in record.operations() {
        if operation == Operation::Prepare
            && let Some(target) = Target::of(record, number)
            && drivers.is_fetched(&target.launch)
        {
            record.observe(number, drivers.prepare(&target), now);
        }
    }
}
