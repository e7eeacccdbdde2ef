//! The stream of log lines.

use std::collections::BTreeMap;

use axum::extract::State;
use model::api::{ApiError, LogEntry, LogItem, LogLine, LogQuery};
use model::{
    HookNumber, InstanceId, Millis, NodeId, NodeName, ServiceName, SlotKey, SlotNumber, StackName, Timestamp,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::node_logs::{self, Heard};
use super::streams::next_change;
use crate::api::{Failure, Lines, Params, Routes, Segments, op};
use crate::control::Control;
use crate::{Manager, slot_views, views};

/// How long a stream that follows stays open after `until`, for lines that are on their way.
const LAST_LINES_WITHIN: Millis = Millis::seconds(1);

pub(super) fn routes() -> Routes<Manager> {
    let about = op("readLogs", "Read what instances and hooks have written");
    Routes::new("Stacks").get("/v1/stacks/{stack}/logs", read, about)
}

#[derive(Deserialize, JsonSchema)]
struct LogParams {
    /// Names, with commas between them. Empty is all.
    #[serde(default)]
    services: String,
    /// Only this instance, or this run of a hook. A run is looked for on its slot's node.
    instance: Option<InstanceId>,
    /// Only slots with this number.
    slot: Option<SlotNumber>,
    /// Only the last so many lines of each instance.
    tail: Option<usize>,
    /// Leaves out earlier lines.
    since: Option<Timestamp>,
    /// Leaves out later lines, and ends a stream that follows.
    until: Option<Timestamp>,
    /// Goes on with new lines.
    #[serde(default)]
    follow: bool,
    /// Only the node with this id.
    node: Option<NodeId>,
    /// Tells of each node whose lines are missing, as `{"unreachable": NAME}`.
    #[serde(default)]
    gaps: bool,
}

async fn read(
    State(mut manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(LogParams { services, instance, slot, tail, since, until, follow, node, gaps }): Params<LogParams>,
) -> Result<Lines<LogItem>, Failure> {
    let services = services.split(',').filter(|name| !name.is_empty()).map(str::parse);
    let services: Vec<ServiceName> = services.collect::<Result<_, _>>().map_err(ApiError::refused)?;
    let (name, named) = (stack.clone(), services.clone());
    let run = instance.clone().filter(|id| id.hook_number().is_some());
    let node = manager.look(move |control| {
        let tracked = views::find(control, &name)?;
        views::check_services(tracked, &named)?;
        // Each node numbers a slot's runs for itself.
        Ok(node.or_else(|| tracked.node_of(&run?.key.slot)))
    });
    let node = node.await?;
    let mut labels = Labels { manager: manager.clone(), latest: BTreeMap::new() };
    let follow = follow && until.is_none_or(|until| until > manager.now());
    let query = LogQuery { services, instance, tail, since, follow };
    let mut read = node_logs::read(&manager, stack.clone(), query, node).await?;
    let is_wanted = move |line: &LogLine| {
        slot.is_none_or(|slot| line.instance.key.slot.number == slot)
            && since.is_none_or(|since| line.at >= since)
            && until.is_none_or(|until| line.at <= until)
    };
    let ends_at = until.filter(|_| follow).map(|until| until + LAST_LINES_WITHIN);
    let (client, values) = mpsc::channel(256);
    tokio::spawn(async move {
        loop {
            let left = ends_at.map(|at| at.since(manager.now()).max(LAST_LINES_WITHIN));
            tokio::select! {
                // An instance's last words go out before the stream ends with its stack.
                biased;
                line = read.recv() => match line? {
                    Heard::Line(node, name, line) if is_wanted(&line) => {
                        client.send(LogItem::Entry(labels.put_on(node, name, line).await)).await.ok()?
                    }
                    Heard::Line(.., line) if ends_at.is_some_and(|at| line.at > at) => return Some(()),
                    Heard::Gap(unreachable) if gaps => client.send(LogItem::Gap { unreachable }).await.ok()?,
                    _ => {}
                },
                () = tokio::time::sleep(left.unwrap_or_default().into()), if left.is_some() => return Some(()),
                changed = next_change(&mut manager, &client), if follow => {
                    let stack = stack.clone();
                    changed.then_some(())?;
                    manager.look(move |control| views::find(control, &stack).map(drop)).await.ok()?;
                }
                () = client.closed() => return Some(()),
            }
        }
    });
    Ok(Lines(values))
}

/// Tells which hook a run's lines are from. A slot has one run at a time, so only its latest is remembered.
struct Labels {
    manager: Manager,
    latest: BTreeMap<(NodeId, SlotKey), (HookNumber, Option<String>)>,
}

impl Labels {
    async fn put_on(&mut self, node: NodeId, name: Option<NodeName>, line: LogLine) -> LogEntry {
        let hook = match line.instance.hook_number() {
            Some(run) => self.of((node, line.instance.key.clone()), run).await,
            None => None,
        };
        LogEntry { line, hook, node: name }
    }

    async fn of(&mut self, key: (NodeId, SlotKey), run: HookNumber) -> Option<String> {
        // A run's first lines may be read before its report is.
        if self.manager.changes.borrow_and_update().has_changed() {
            self.latest.retain(|_, (_, label)| label.is_some());
        }
        if let Some((_, label)) = self.latest.get(&key).filter(|(number, _)| *number == run) {
            return label.clone();
        }
        let (node, slot) = key.clone();
        let look = move |control: &Control| {
            let report = views::find(control, &slot.stack)?.heard.report_on(node, &slot.slot);
            Ok(report.and_then(|report| slot_views::label(report, run)))
        };
        let label = self.manager.look(look).await.ok().flatten();
        self.latest.insert(key, (run, label.clone()));
        label
    }
}
