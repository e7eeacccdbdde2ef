//! What the manager has asked for and the agent has yet to take up. Its size is bounded by the slots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use model::hook_run::SlotOrder;
use model::node::{Assignment, ToAgent};
use model::{SlotKey, StackName};
use tokio::sync::Notify;

use super::addresses::Called;

/// For one slot. Far more than it would queue, so that those beyond that get a refusal and not silence.
const WAITING_ORDERS: usize = 256;

#[derive(Default)]
pub struct Inbox {
    pending: Mutex<Pending>,
    pub arrived: Notify,
}

#[derive(Default)]
struct Pending {
    called: BTreeMap<StackName, Called>,
    slots: BTreeMap<SlotKey, SlotOrders>,
    delete_data: BTreeSet<StackName>,
    sync: bool,
}

/// In this order.
#[derive(Default)]
struct SlotOrders {
    assign: Option<Assignment>,
    slot_orders: Vec<SlotOrder>,
    forget: bool,
    /// Generations may start again after a `Forget`, so this never merges with `assign`.
    assign_anew: Option<Assignment>,
}

/// To be carried out in this order.
#[derive(Debug, Default, PartialEq)]
pub struct Orders {
    pub called: BTreeMap<StackName, Called>,
    pub assign: Vec<Assignment>,
    pub slot_orders: Vec<(SlotKey, SlotOrder)>,
    pub forget: Vec<SlotKey>,
    pub delete_data: Vec<StackName>,
    pub sync: bool,
    /// Whether some had to stay in the inbox.
    pub left_over: bool,
}

impl Inbox {
    pub fn put(&self, message: ToAgent) {
        let mut pending = self.pending();
        match message {
            ToAgent::Assign(assignments) => {
                for assignment in assignments {
                    let orders = pending.slots.entry(assignment.key.clone()).or_default();
                    let place = if orders.forget { &mut orders.assign_anew } else { &mut orders.assign };
                    if place.as_ref().is_none_or(|held| held.generation <= assignment.generation) {
                        *place = Some(assignment);
                    }
                }
            }
            ToAgent::Order(key, order) => {
                let waiting = &mut pending.slots.entry(key.clone()).or_default().slot_orders;
                if waiting.len() >= WAITING_ORDERS {
                    tracing::warn!("{key} has too many orders waiting, so one is dropped");
                } else if !waiting.contains(&order) {
                    waiting.push(order);
                }
            }
            ToAgent::Forget(keys) => {
                for key in keys {
                    let orders = pending.slots.entry(key).or_default();
                    // After an assignment with a pin it would be refused, so that one stands.
                    orders.assign_anew.take_if(|assignment| assignment.pins.is_empty());
                    orders.forget = true;
                }
            }
            ToAgent::DeleteData(stack) => drop(pending.delete_data.insert(stack)),
            // The rest has gone to the engine's keeper already, and the report says what that changed.
            ToAgent::Provide(provision) => {
                pending.called.insert(provision.stack, provision.called);
                pending.sync = true;
            }
            ToAgent::Sync => pending.sync = true,
            // They are in the cluster's news.
            ToAgent::Peers(_) | ToAgent::Directory(_) => {}
        }
        self.arrived.notify_one();
    }

    /// Takes the orders for the slots that are `open`, and those about data if `data_is_open`.
    pub fn take(&self, open: impl Fn(&SlotKey) -> bool, data_is_open: bool) -> Orders {
        let mut pending = self.pending();
        let mut taken = Orders { sync: std::mem::take(&mut pending.sync), ..Orders::default() };
        taken.called = std::mem::take(&mut pending.called);
        pending.slots.retain(|key, orders| {
            if !open(key) {
                return true;
            }
            taken.assign.extend(std::mem::replace(&mut orders.assign, orders.assign_anew.take()));
            taken.slot_orders.extend(orders.slot_orders.drain(..).map(|order| (key.clone(), order)));
            taken.forget.extend(std::mem::take(&mut orders.forget).then(|| key.clone()));
            if orders.assign.is_some() {
                self.arrived.notify_one();
            }
            orders.assign.is_some()
        });
        if data_is_open {
            taken.delete_data.extend(std::mem::take(&mut pending.delete_data));
        }
        taken.left_over = !pending.slots.is_empty() || !pending.delete_data.is_empty();
        taken
    }

    pub fn has_orders_for(&self, counts: impl Fn(&SlotKey) -> bool) -> bool {
        self.pending().slots.keys().any(counts)
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use model::instance::StopReason;
    use model::{Generation, InstanceId};

    use super::*;

    fn assignment(generation: u64) -> Assignment {
        Assignment {
            trial: None,
            key: "shop.web.1.1".parse::<InstanceId>().unwrap().key,
            generation: Generation(generation),
            pins: vec![],
            stop_reason: StopReason::Removed,
            drain: None,
            stop_grace: None,
            hold_until: None,
            is_moving: false,
            is_removed: false,
            is_judged: false,
            upcoming: None,
            prerequisites: Default::default(),
        }
    }

    #[test]
    fn orders_keep_their_order_and_are_bounded() {
        let (inbox, key) = (Inbox::default(), assignment(0).key);
        let cancel = |number: usize| SlotOrder::CancelAction { request: number.to_string() };
        for number in (0..2 * WAITING_ORDERS).flat_map(|number| [number; 2]) {
            inbox.put(ToAgent::Order(key.clone(), cancel(number)));
        }
        assert_eq!(inbox.take(|_| false, true), Orders { left_over: true, ..Orders::default() });
        let slot_orders = (0..WAITING_ORDERS).map(|number| (key.clone(), cancel(number))).collect();
        assert_eq!(inbox.take(|_| true, true), Orders { slot_orders, ..Orders::default() });
    }

    #[test]
    fn the_newest_assignment_wins_but_not_across_a_forget() {
        let inbox = Inbox::default();
        inbox.put(ToAgent::Assign(vec![assignment(7), assignment(9), assignment(8)]));
        inbox.put(ToAgent::Forget(vec![assignment(0).key]));
        inbox.put(ToAgent::Assign(vec![assignment(1)]));
        assert_eq!(inbox.take(|_| false, true), Orders { left_over: true, ..Orders::default() });
        let (assign, forget) = (vec![assignment(9)], vec![assignment(0).key]);
        assert_eq!(
            inbox.take(|_| true, true),
            Orders { assign, forget, left_over: true, ..Orders::default() }
        );
        assert_eq!(inbox.take(|_| true, true), Orders { assign: vec![assignment(1)], ..Orders::default() });
    }
}
