//! What the pages are given, and what they give back.

use std::collections::BTreeMap;

use maud::Markup;
use model::api::{
    ApiError, Difference, History, LogEntry, NodeStatus, SideStatus, StackStatus, StackSummary,
};
use model::event::Event;
use model::{NodeName, ServiceName, SlotName, StackName, Timestamp};

use crate::Place;

pub struct Context {
    pub place: Place,
    pub now: Timestamp,
    /// Which daemon this is, for people.
    pub server: String,
}

/// All that one page shows. Events and lines are oldest first.
pub enum View {
    Stacks(Vec<StackSummary>),
    Nodes(Vec<NodeStatus>),
    Stack {
        status: StackStatus,
        history: History,
        events: Vec<Event>,
        trends: BTreeMap<ServiceName, Vec<Sample>>,
    },
    /// The status also has the instances that have ended.
    Slot {
        status: StackStatus,
        slot: SlotName,
    },
    History {
        history: History,
        /// `None` while there is only one revision.
        difference: Option<Result<Difference, ApiError>>,
    },
    Logs {
        stack: StackName,
        services: Vec<ServiceName>,
        lines: Vec<Line>,
        /// The nodes whose lines are missing.
        unreachable: Vec<NodeName>,
    },
    Events {
        stack: StackName,
        events: Vec<Event>,
    },
    Failed(ApiError),
}

/// A trial's totals at one time, without their `latencies`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub at: Timestamp,
    pub baseline: SideStatus,
    pub canary: SideStatus,
}

#[derive(Clone, Debug)]
pub struct Line {
    /// Tells it from the page's other lines, and stays when the page is drawn again.
    pub id: u64,
    pub entry: LogEntry,
}

pub struct Page {
    pub title: String,
    pub body: Markup,
}
