//! Has the supervisor hold the ports that the node has for itself: the traffic port, and the processes' addresses.

use std::collections::{BTreeMap, BTreeSet};

use model::StackName;
use model::port::Listen;
use tokio::sync::watch;

use super::Agent;
use super::addresses::Called;
use super::node::{Event, Node};
use crate::RETRY;
use crate::task::Task;

#[derive(Default)]
pub struct OwnPorts {
    /// Counts its changes.
    wanted: watch::Sender<(u64, Vec<Listen>)>,
    /// Their addresses have changed, and the supervisor has yet to answer. Nothing is done for their slots.
    awaited: BTreeSet<StackName>,
    bind_problem: Option<String>,
    store_problem: Option<String>,
    keeper: Option<Task>,
}

impl OwnPorts {
    pub fn are_awaited_by(&self, stack: &StackName) -> bool {
        self.awaited.contains(stack)
    }

    pub fn problem(&self) -> Option<String> {
        self.bind_problem.clone().or_else(|| self.store_problem.clone())
    }

    pub fn tried(&mut self, edition: u64, result: Result<(), String>) {
        if edition == self.wanted.borrow().0 {
            self.awaited.clear();
            self.bind_problem = result.err();
        }
    }
}

impl Agent {
    /// For a daemon that is asked to stop. With no stack left, the traffic port alone keeps no helper alive.
    pub async fn rest(&self) {
        if self.is_seated && self.cluster_news.lists_nothing() {
            let _ = self.listeners.hold_own(Vec::new()).await;
        }
    }
}

impl Node {
    /// Takes in all that came before the assignments of this pass.
    pub fn take_surroundings(&mut self, called: BTreeMap<StackName, Called>) {
        let mut are_new = false;
        for (stack, called) in called {
            if self.addresses.set(&stack, called, &self.drivers) {
                self.own_ports.awaited.insert(stack);
                are_new = true;
            }
        }
        if are_new {
            self.want_own_ports();
        }
        self.routes_changed |= (self.cluster.take_news() || are_new) && self.link.has_been_up;
    }

    /// If it fails, all goes on from memory, and the next pass tries again.
    pub fn save_surroundings(&mut self) {
        let saved = self.addresses.save().and_then(|()| self.cluster.save());
        self.own_ports.store_problem = saved.err().map(|error| error.to_string());
    }

    /// `down` waits for these.
    pub fn provisioned(&self) -> BTreeSet<StackName> {
        let mut stacks = self.containers.provisioned();
        stacks.extend(self.addresses.stacks().chain(&self.own_ports.awaited).cloned());
        stacks
    }

    fn want_own_ports(&mut self) {
        let addresses = self.addresses.listens().flat_map(|(.., listens)| listens.into_values());
        let listens = self.cluster.seat.map(|seat| seat.traffic).into_iter().chain(addresses).collect();
        self.own_ports.wanted.send_modify(|wanted| *wanted = (wanted.0 + 1, listens));
    }

    /// For each connection to the supervisor.
    pub fn keep_own_ports(&mut self, is_first: bool) {
        if is_first {
            self.own_ports.awaited.extend(self.addresses.stacks().cloned());
            self.want_own_ports();
        }
        let (listeners, events) = (self.agent.listeners.clone(), self.events.clone());
        let mut wanted = self.own_ports.wanted.subscribe();
        self.own_ports.keeper = Some(Task::spawn(async move {
            let mut backoff = RETRY;
            loop {
                let (edition, listens) = wanted.borrow_and_update().clone();
                let result = listeners.hold_own(listens).await;
                let retry = result.is_err().then(|| backoff.after_failure());
                if events.send(Event::OwnPortsTried(edition, result)).await.is_err() {
                    return;
                }
                tokio::select! {
                    Ok(()) = wanted.changed() => {}
                    () = tokio::time::sleep(retry.unwrap_or_default()), if retry.is_some() => {}
                    else => return,
                }
            }
        }));
    }
}
