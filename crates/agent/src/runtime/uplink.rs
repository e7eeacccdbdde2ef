//! Where reports go. The agent outlives each manager, and works on while it has none.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use model::StackName;
use model::node::Report;
use tokio::sync::mpsc;

use super::Agent;
use super::node::Node;

/// Beyond this many unread reports, changes gather into the next one.
const UNREAD_REPORTS: usize = 16;

/// What the agent's handles share with its loop.
#[derive(Default)]
pub struct Uplink(Mutex<Shared>);

#[derive(Default)]
struct Shared {
    /// A link that the loop has yet to take up.
    next: Option<mpsc::Sender<Report>>,
    is_stopped: bool,
    health: Health,
}

/// As of the last report, also one that nobody heard.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Those with a slot on this node.
    pub stacks: BTreeSet<StackName>,
    pub problem: Option<String>,
}

impl Uplink {
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_stopped(&self) -> bool {
        self.shared().is_stopped
    }
}

impl Agent {
    /// Ends the link before it. The first report holds every slot.
    pub fn link(&self) -> mpsc::Receiver<Report> {
        let (reports, received) = mpsc::channel(UNREAD_REPORTS);
        self.uplink.shared().next = Some(reports);
        self.inbox.arrived.notify_one();
        received
    }

    pub fn health(&self) -> Health {
        self.uplink.shared().health.clone()
    }

    /// Ends the loop after its present pass. Instances run on.
    pub fn stop(&self) {
        self.uplink.shared().is_stopped = true;
        self.inbox.arrived.notify_one();
    }
}

impl Node {
    /// Takes up a new link, or lets go of one that has ended.
    pub fn renew_link(&mut self, reports: &mut Option<mpsc::Sender<Report>>) {
        let next = self.agent.uplink.shared().next.take();
        if next.is_some() {
            *reports = next;
            self.outbox.begin_anew();
            // The evidence of trials is reported only when it changes, or is asked for.
            self.sync();
        }
        reports.take_if(|reports| reports.is_closed());
    }

    pub fn note_health(&self, report: &Report) {
        let health = &mut self.agent.uplink.shared().health;
        health.problem.clone_from(&report.problem);
        if !report.forgotten.is_empty() {
            let all = self.slots.keys().chain(self.strays.slots());
            health.stacks.retain(|stack| all.clone().any(|key| key.stack == *stack));
        }
        for slot in &report.slots {
            if !health.stacks.contains(&slot.key.stack) {
                health.stacks.insert(slot.key.stack.clone());
            }
        }
    }
}
