//! Between manager and agent: messages arrive in order or not at all.

use std::collections::VecDeque;

use model::node::{Report, ToAgent};
use model::{Millis, Timestamp};

#[derive(Default)]
pub(crate) struct Link {
    pub to_agent: Lane<ToAgent>,
    pub to_manager: Lane<Report>,
    /// While set, nothing passes. Afterwards both sides send their whole state.
    pub broken_until: Option<Timestamp>,
}

pub(crate) struct Lane<T> {
    pub latency: Millis,
    /// What is sent before this time waits for it.
    pub stalled_until: Timestamp,
    messages: VecDeque<(Timestamp, T)>,
}

impl Link {
    pub fn break_until(&mut self, until: Timestamp) {
        self.broken_until = self.broken_until.max(Some(until));
        self.to_agent.messages.clear();
        self.to_manager.messages.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.wake_at().is_none()
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        [self.broken_until, self.to_agent.next(), self.to_manager.next()].into_iter().flatten().min()
    }
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { latency: Millis(1), stalled_until: Timestamp::default(), messages: VecDeque::new() }
    }
}

impl<T> Lane<T> {
    pub fn send(&mut self, message: T, now: Timestamp) {
        self.messages.push_back((self.stalled_until.max(now + self.latency), message));
    }

    pub fn receive(&mut self, now: Timestamp) -> Option<T> {
        self.messages.pop_front_if(|(at, _)| *at <= now).map(|(_, message)| message)
    }

    fn next(&self) -> Option<Timestamp> {
        self.messages.front().map(|(at, _)| *at)
    }
}
