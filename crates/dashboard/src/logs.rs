//! The latest lines of a stack's logs.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::{StreamExt, TryStreamExt};
use model::api::{ApiError, LogEntry, LogItem, NodeStatus, Seen, StackStatus};
use model::{NodeName, ServiceName, SlotNumber, StackName, Timestamp};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::live::Screen;
use crate::place::{pair, query};
use crate::{Daemon, Line, View};

const KEPT_LINES: usize = 1_000;
const LINE_BYTES: usize = 2_000;

pub(crate) struct Logs {
    stack: StackName,
    services: Vec<ServiceName>,
    path: String,
    seen: Seen,
    window: Window,
    unreachable: BTreeSet<NodeName>,
}

impl Logs {
    /// Reads the past apart from what comes, so that the first frame is whole.
    pub async fn open(
        daemon: &impl Daemon,
        stack: &StackName,
        service: Option<&ServiceName>,
        slot: Option<SlotNumber>,
    ) -> Result<Self, ApiError> {
        let status: StackStatus = daemon.get(&format!("/v1/stacks/{stack}?all=true&warnings=false")).await?;
        let chosen = status.services.iter().filter(|each| service.is_none_or(|name| *name == each.name));
        let instances =
            chosen.flat_map(|each| &each.instances).filter(|each| slot.is_none_or(|slot| slot == each.slot));
        // It counts for each instance.
        let tail = (2 * KEPT_LINES / instances.count().max(1)).clamp(2, KEPT_LINES);
        let query =
            query([Some(format!("gaps=true&tail={tail}")), pair("services", &service), pair("slot", &slot)]);
        let mut logs = Self {
            stack: stack.clone(),
            services: status.services.into_iter().map(|service| service.name).collect(),
            path: format!("/v1/stacks/{stack}/logs{query}"),
            seen: Seen::default(),
            window: Window::default(),
            unreachable: BTreeSet::new(),
        };
        let mut past = daemon.lines(&logs.path).await?;
        while let Some(item) = past.try_next().await? {
            logs.take(item);
        }
        Ok(logs)
    }

    /// Returns `Ok` when it has to start again.
    pub async fn follow(mut self, daemon: &impl Daemon, screen: &mut Screen) -> Result<(), ApiError> {
        self.seen.start_again(Timestamp::default());
        let mut coming = daemon.lines(&format!("{}&follow=true", self.path)).await?;
        loop {
            screen.begin_frame();
            // This also shows that the daemon is alive, which a quiet stream does not.
            let nodes: Vec<NodeStatus> = daemon.get("/v1/nodes").await?;
            self.unreachable
                .retain(|name| nodes.iter().any(|node| node.name == *name && !node.state.is_ready()));
            let (rest, began) = (screen.show(&self.view()), Instant::now());
            let (mut due, mut new) = (began + rest.at_most, 0);
            while let Ok(next) = timeout_at(due, coming.next()).await {
                let Some(Ok(item)) = next else { return Ok(()) };
                new += usize::from(self.take(item));
                due = began + rest.at_least;
                // Going back to the logs' ends costs less than reading a flood, and never falls behind.
                if new > KEPT_LINES {
                    sleep_until(began + rest.at_most).await;
                    return Ok(());
                }
            }
        }
    }

    /// Returns whether it was a new line.
    fn take(&mut self, item: LogItem) -> bool {
        match item {
            LogItem::Entry(entry) if self.seen.is_new(&entry.line) => {
                if let Err(at) = self.services.binary_search(&entry.line.instance.key.slot.service) {
                    self.services.insert(at, entry.line.instance.key.slot.service.clone());
                }
                self.window.push(entry);
                return true;
            }
            LogItem::Entry(_) => {}
            LogItem::Gap { unreachable } => drop(self.unreachable.insert(unreachable)),
        }
        false
    }

    fn view(&self) -> View {
        View::Logs {
            stack: self.stack.clone(),
            services: self.services.clone(),
            lines: self.window.lines.values().cloned().collect(),
            unreachable: self.unreachable.iter().cloned().collect(),
        }
    }
}

#[derive(Default)]
struct Window {
    /// By time, and then in the order in which they came.
    lines: BTreeMap<(Timestamp, u64), Line>,
    ids: BTreeSet<u64>,
    pushed: u64,
}

impl Window {
    fn push(&mut self, mut entry: LogEntry) {
        let line = &mut entry.line;
        if line.text.len() > LINE_BYTES {
            line.text.truncate(line.text.floor_char_boundary(LINE_BYTES));
            line.text.push('…');
        }
        // From its content, so that a line keeps its place on the page when the logs are read again.
        let mut hasher = DefaultHasher::new();
        (line.at, &line.instance, &line.text).hash(&mut hasher);
        let mut id = hasher.finish();
        while !self.ids.insert(id) {
            id = id.wrapping_add(1);
        }
        self.pushed += 1;
        self.lines.insert((line.at, self.pushed), Line { id, entry });
        if self.lines.len() > KEPT_LINES
            && let Some((_, oldest)) = self.lines.pop_first()
        {
            self.ids.remove(&oldest.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use model::api::{LogLine, Stream};

    use super::*;

    fn entry(at: u64, text: &str) -> LogEntry {
        let instance = "shop.web.1.1".parse().unwrap();
        let line = LogLine { at: Timestamp(at), instance, stream: Stream::Stdout, text: text.into() };
        LogEntry { line, hook: None, node: None }
    }

    #[test]
    fn the_latest_lines_are_kept_each_with_an_id_of_its_own() {
        let mut window = Window::default();
        window.push(entry(9_000, &"€".repeat(LINE_BYTES)));
        (0..3_000).for_each(|count| window.push(entry(count / 3, "the same")));
        let ids: BTreeSet<_> = window.lines.values().map(|line| line.id).collect();
        assert_eq!((ids.len(), &ids), (KEPT_LINES, &window.ids));
        assert_eq!(window.lines.keys().next().unwrap().0, Timestamp(667));
        assert_eq!(window.lines.pop_last().unwrap().1.entry.line.text, "€".repeat(LINE_BYTES / 3) + "…");
    }
}
