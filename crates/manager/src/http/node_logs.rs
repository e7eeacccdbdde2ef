//! One stream of a stack's lines from all its nodes: the past merged by time, and then lines as they come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::join_all;
use model::api::{ApiError, LogLine, LogQuery, Seen};
use model::{Millis, NodeId, NodeName, StackName, Timestamp};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinSet;

use crate::{Manager, Reach, Reached};

const QUEUED_LINES: usize = 256;
/// Finding a stack's nodes takes time in its slots, so a rollout's changes are looked at together.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long before it is written a line may have been stamped.
const LATE_BY: Millis = Millis::seconds(2);

pub(super) enum Heard {
    /// The name is left out on a lone machine.
    Line(NodeId, Option<NodeName>, LogLine),
    Gap(NodeName),
}

struct Reading {
    manager: Manager,
    stack: StackName,
    query: LogQuery,
    /// The one node to ask, if not all of the stack's.
    only: Option<NodeId>,
    began: Timestamp,
    output: Sender<Heard>,
    /// In each node's own time, since an offset may change between two readings.
    seen: BTreeMap<NodeId, Seen>,
    /// Those that the client has been told of.
    gaps: BTreeSet<NodeName>,
}

pub(super) async fn read(
    manager: &Manager,
    stack: StackName,
    query: LogQuery,
    only: Option<NodeId>,
) -> Result<Receiver<Heard>, ApiError> {
    let (output, heard) = mpsc::channel(QUEUED_LINES);
    let client = output.clone();
    let alone = if manager.is_cluster().await? { None } else { Some(manager.local().await?) };
    let (manager, began, seen, gaps) = (manager.clone(), manager.now(), BTreeMap::new(), BTreeSet::new());
    let mut reading = Reading { manager, stack, query, only, began, output, seen, gaps };
    tokio::spawn(async move {
        let work = async {
            match alone {
                Some(node) => reading.pass_on(&node).await,
                None => reading.gather().await,
            }
        };
        tokio::select! {
            _ = work => {}
            () = client.closed() => {}
        }
    });
    Ok(heard)
}

impl Reading {
    async fn pass_on(&self, node: &Reached) -> Option<()> {
        let mut lines = node.node.logs(self.stack.clone(), self.query.clone());
        loop {
            self.output.send(Heard::Line(node.id, None, lines.recv().await?)).await.ok()?;
        }
    }

    async fn gather(&mut self) -> Option<()> {
        let read = self.send_past().await?;
        if self.query.follow { self.follow(&read).await } else { Some(()) }
    }

    /// Tells the client of the silent ones.
    async fn nodes(&mut self) -> Option<Vec<Reached>> {
        let Reach { heard, silent, .. } = match self.only {
            Some(node) => self.manager.look(move |control| Ok(control.nodes.reach([node]))).await.ok()?,
            None => self.manager.reach_stack(&self.stack).await.ok()?,
        };
        for node in &heard {
            self.gaps.remove(&node.name);
        }
        for name in silent {
            self.tell_gap(name).await?;
        }
        Some(heard)
    }

    async fn tell_gap(&mut self, name: NodeName) -> Option<()> {
        if self.gaps.insert(name.clone()) { self.output.send(Heard::Gap(name)).await.ok() } else { Some(()) }
    }

    /// Returns the nodes whose past is whole.
    async fn send_past(&mut self) -> Option<BTreeSet<NodeId>> {
        let nodes = self.nodes().await?;
        let query = LogQuery { follow: false, ..self.query.clone() };
        let mut sources: Vec<_> =
            nodes.iter().map(|node| (open(node, &self.stack, query.clone()), None)).collect();
        let (mut order, mut due) = (BinaryHeap::new(), Vec::from_iter(0..nodes.len()));
        loop {
            for index in due.drain(..) {
                let ((lines, head), node) = (&mut sources[index], &nodes[index]);
                *head = lines.recv().await.inspect(|line| {
                    self.seen.entry(node.id).or_default().is_new(line);
                    order.push(Reverse((node.offset.reversed().apply(line.at), index)));
                });
            }
            let Some(Reverse((_, index))) = order.pop() else { break };
            self.output.send(heard(&nodes[index], sources[index].1.take()?)).await.ok()?;
            due.push(index);
        }
        // A stream that broke off looks like one that is complete.
        let pings = join_all(nodes.iter().map(|node| node.call("ping", Body::empty()))).await;
        let mut whole = BTreeSet::new();
        for (node, ping) in nodes.into_iter().zip(pings) {
            if ping.is_ok() {
                whole.insert(node.id);
            } else {
                self.tell_gap(node.name).await?;
            }
        }
        Some(whole)
    }

    /// A node whose link breaks is read again from where it was.
    async fn follow(&mut self, read: &BTreeSet<NodeId>) -> Option<()> {
        let (mut followed, mut followers) = (BTreeSet::new(), JoinSet::new());
        let mut changes = self.manager.changes.clone();
        loop {
            changes.mark_unchanged();
            for node in self.nodes().await? {
                if followed.insert(node.id) {
                    let has_past = read.contains(&node.id);
                    followers.spawn(self.follower(node, has_past));
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
            tokio::select! {
                changed = changes.changed() => changed.ok()?,
                Some(ended) = followers.join_next() => {
                    let (node, seen) = ended.ok()?;
                    followed.remove(&node);
                    self.seen.insert(node, seen);
                }
            }
        }
    }

    fn follower(&mut self, node: Reached, has_past: bool) -> impl Future<Output = (NodeId, Seen)> + use<> {
        let has_tail = self.query.tail.is_some();
        let recent = (has_past || has_tail).then(|| Timestamp(self.began.0.saturating_sub(LATE_BY.0)));
        let query = LogQuery { tail: None, since: self.query.since.max(recent), ..self.query.clone() };
        let mut seen = self.seen.remove(&node.id).unwrap_or_default();
        // What the tail left out stays out.
        seen.start_again(if has_tail { node.offset.apply(self.began) } else { Timestamp(0) });
        let (mut lines, output) = (open(&node, &self.stack, query), self.output.clone());
        let floor = recent.map(|at| node.offset.apply(at));
        async move {
            while let Some(line) = lines.recv().await {
                if Some(line.at) >= floor
                    && seen.is_new(&line)
                    && output.send(heard(&node, line)).await.is_err()
                {
                    break;
                }
            }
            (node.id, seen)
        }
    }
}

/// Its lines come in its own time.
fn open(node: &Reached, stack: &StackName, query: LogQuery) -> Receiver<LogLine> {
    node.node.logs(stack.clone(), LogQuery { since: query.since.map(|at| node.offset.apply(at)), ..query })
}

fn heard(node: &Reached, line: LogLine) -> Heard {
    Heard::Line(
        node.id,
        Some(node.name.clone()),
        LogLine { at: node.offset.reversed().apply(line.at), ..line },
    )
}
