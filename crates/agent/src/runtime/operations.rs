//! One task for each operation that the resolver lists.

use std::mem::discriminant;

use model::{InstanceId, SlotKey};

use super::node::{Event, Node, Urgency};
use crate::driver::Target;
use crate::probe::{self, Known};
use crate::resolver::{Observation, Operation, SlotRecord};
use crate::task::Task;

/// Stays after its task has finished, so that the operation is not begun again.
pub struct Underway {
    operation: Operation,
    serial: u64,
    pub needs_supervisor: bool,
    _task: Task,
}

/// Names a task, so that what it said before it was dropped can be ignored.
#[derive(Clone)]
pub struct Ticket {
    instance: InstanceId,
    serial: u64,
}

impl Node {
    pub fn carry_out(&mut self, key: &SlotKey) {
        let Some(slot) = self.slots.get(key) else { return };
        let wanted = slot.current.operations();
        let is_wanted = |number: u64, underway: &Underway| {
            // A stop begins anew with another grace.
            let is_same = |op: &Operation| match op {
                Operation::Stop { .. } => *op == underway.operation,
                _ => discriminant(op) == discriminant(&underway.operation),
            };
            wanted.iter().any(|(n, op)| *n == number && is_same(op))
        };
        let mut begun = Vec::new();
        for &(number, operation) in &wanted {
            let needs_supervisor = matches!(operation, Operation::Start | Operation::Stop { .. })
                && !slot.current.is_container(number);
            if slot.underway.get(&number).is_some_and(|underway| is_wanted(number, underway))
                || (needs_supervisor && !self.link.is_up)
            {
                continue;
            }
            self.tickets += 1;
            let ticket = Ticket { instance: slot.current.id(number), serial: self.tickets };
            let task = self.begin(&slot.current, ticket, operation);
            let serial = self.tickets;
            begun.extend(
                task.map(|task| (number, Underway { operation, serial, needs_supervisor, _task: task })),
            );
        }
        if let Some(slot) = self.slots.get_mut(key) {
            slot.underway.retain(|number, underway| is_wanted(*number, underway));
            slot.underway.extend(begun);
        }
        self.carry_out_hook(key);
        self.create_ahead(key);
    }

    fn begin(&self, record: &SlotRecord, ticket: Ticket, operation: Operation) -> Option<Task> {
        let (id, drivers, events) = (ticket.instance.clone(), self.drivers.clone(), self.events.clone());
        let (target, fetched) = (Target::of(record, id.number), Event::Fetched(ticket.clone()));
        let is_container = record.is_container(id.number);
        let tell = move |observation| {
            let (events, event) = (events.clone(), Event::Observed(ticket.clone(), observation));
            async move { drop(events.send(event).await) }
        };
        Some(match operation {
            Operation::Prepare => {
                let (target, events) = (target?, self.events.clone());
                Task::spawn(async move {
                    match drivers.fetch(&target.id.key, &target.launch).await {
                        Ok(()) => drop(events.send(fetched).await),
                        Err(cause) => tell(Observation::CouldNotStart(cause)).await,
                    }
                })
            }
            Operation::Start => {
                let target = target?;
                Task::spawn(async move {
                    if let Some(observation) = drivers.start(&target).await {
                        tell(observation).await;
                    }
                })
            }
            Operation::Watch => {
                let (target, known) = (target?, Known::of(record.instance(id.number)?, self.now)?);
                Task::spawn(async move { probe::watch(&drivers, &target, known, tell).await })
            }
            Operation::Rewrite => {
                let target = target?;
                Task::spawn(async move {
                    let result = drivers.rewrite(&target).await;
                    tell(result.map_or_else(Observation::CouldNotRewrite, |()| Observation::Rewritten)).await;
                })
            }
            Operation::Drain { until } => {
                let drained = self.publisher.drain(id, until);
                Task::spawn(async move {
                    drained.await;
                    tell(Observation::Drained).await;
                })
            }
            Operation::Stop { signal, grace } => Task::spawn(async move {
                if !drivers.stop(&id, is_container, signal, grace).await {
                    tell(Observation::Lost).await;
                }
            }),
        })
    }

    fn is_current(&self, ticket: &Ticket) -> bool {
        let slot = self.slots.get(&ticket.instance.key);
        slot.and_then(|slot| slot.underway.get(&ticket.instance.number))
            .is_some_and(|u| u.serial == ticket.serial)
    }

    pub fn observed(&mut self, ticket: &Ticket, observation: Observation) {
        if self.is_current(ticket) {
            self.outbox.unprobed.remove(&ticket.instance);
            if let Observation::CouldNotRewrite(_) = observation
                && let Some(slot) = self.slots.get_mut(&ticket.instance.key)
            {
                // Its retry is the same operation.
                slot.underway.remove(&ticket.instance.number);
            }
            self.observe(&ticket.instance, observation);
        }
    }

    pub fn observe(&mut self, id: &InstanceId, observation: Observation) {
        let urgency = match observation {
            Observation::ProbeFailed { .. } => Urgency::Note,
            Observation::Located { .. } | Observation::Started { .. } | Observation::Drained => {
                Urgency::Repeatable
            }
            _ => Urgency::Decision,
        };
        let now = self.now;
        self.edit(&id.key, urgency, |record| record.observe(id.number, observation, now));
    }

    pub fn fetched(&mut self, ticket: &Ticket) {
        if self.is_current(ticket)
            && let Some(slot) = self.slots.get_mut(&ticket.instance.key)
        {
            slot.underway.remove(&ticket.instance.number);
            self.unresolved.insert(ticket.instance.key.clone());
        }
    }
}
