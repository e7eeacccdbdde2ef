//! What each page asks of the daemon, and when.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use model::api::{ApiError, Diagnosis, History, StackStatus};
use model::event::Event;
use model::{RevisionNumber, StackName, Timestamp};
use tokio::time::{Instant, sleep, timeout_at};

use crate::live::{Rest, Screen};
use crate::logs::Logs;
use crate::place::{pair, query};
use crate::server::Shared;
use crate::{Daemon, Lines, Place, View};

const RECENT_EVENTS: usize = 20;
const LISTED_EVENTS: usize = 500;
/// For these the daemon asks every node, and each node its engine.
const WARNINGS_LAST: Duration = Duration::from_secs(30);

/// Keeps the screen up to date. It returns `Ok` when it has to start again, as a stream that it reads has ended.
pub(crate) async fn follow(
    shared: &Shared<impl Daemon>,
    place: &Place,
    screen: &mut Screen,
) -> Result<(), ApiError> {
    let daemon = &shared.daemon;
    let mut news = match place {
        Place::Logs { stack, service, slot } => {
            return Logs::open(daemon, stack, service.as_ref(), *slot).await?.follow(daemon, screen).await;
        }
        Place::Stack(stack) | Place::Slot { stack, .. } | Place::History { stack, .. } => {
            News::open(daemon, stack, RECENT_EVENTS).await?
        }
        Place::Events(stack) => News::open(daemon, stack, LISTED_EVENTS).await?,
        Place::Stacks | Place::Nodes => News::default(),
    };
    let mut warnings = Warnings::default();
    loop {
        screen.begin_frame();
        let events = Vec::from(news.events.clone());
        let view = match place {
            Place::Stacks => View::Stacks(daemon.get("/v1/stacks").await?),
            Place::Nodes => View::Nodes(daemon.get("/v1/nodes").await?),
            Place::Stack(stack) => {
                let (status, history) = status_and_history(daemon, stack, &mut warnings).await?;
                shared.trends.record(&status, Timestamp::now());
                View::Stack { status, history, events, trends: shared.trends.of(stack) }
            }
            Place::Slot { stack, slot } => {
                let status = daemon.get(&format!("/v1/stacks/{stack}?all=true&warnings=false")).await?;
                View::Slot { status, slot: slot.clone() }
            }
            Place::History { stack, from, to } => history(daemon, stack, *from, *to).await?,
            Place::Events(stack) | Place::Logs { stack, .. } => {
                // A quiet stream does not show that the daemon is alive.
                daemon.get::<serde::de::IgnoredAny>("/v1/daemon").await?;
                View::Events { stack: stack.clone(), events }
            }
        };
        if !news.wait(screen.show(&view)).await {
            return Ok(());
        }
    }
}

#[derive(Default)]
struct Warnings {
    found: Vec<Diagnosis>,
    asked_at: Option<Instant>,
}

async fn status_and_history(
    daemon: &impl Daemon,
    stack: &StackName,
    warnings: &mut Warnings,
) -> Result<(StackStatus, History), ApiError> {
    let are_due = warnings.asked_at.is_none_or(|at| at.elapsed() >= WARNINGS_LAST);
    let mut status: StackStatus =
        daemon.get(&format!("/v1/stacks/{stack}?latencies=true&warnings={are_due}")).await?;
    if are_due {
        *warnings = Warnings { found: status.warnings, asked_at: Some(Instant::now()) };
    }
    status.warnings = warnings.found.clone();
    Ok((status, daemon.get(&format!("/v1/stacks/{stack}/history")).await?))
}

async fn history(
    daemon: &impl Daemon,
    stack: &StackName,
    from: Option<RevisionNumber>,
    to: Option<RevisionNumber>,
) -> Result<View, ApiError> {
    let history: History = daemon.get(&format!("/v1/stacks/{stack}/history")).await?;
    // The oldest has none before it. It is current after a rollback, and what was tried since is then of interest.
    let is_on_oldest = history.revisions.first().is_some_and(|oldest| oldest.current);
    let newest = history.revisions.last().map(|newest| newest.revision);
    let to = to.or(newest.filter(|_| is_on_oldest && from.is_none()));
    let mut difference = None;
    if history.revisions.len() > 1 {
        let query = query([pair("from", &from), pair("to", &to)]);
        difference = Some(daemon.get(&format!("/v1/stacks/{stack}/diff{query}")).await);
    }
    Ok(View::History { history, difference })
}

/// A stack's latest events, which also say when to look at it again.
#[derive(Default)]
struct News {
    events: VecDeque<Event>,
    kept: usize,
    coming: Option<Lines<Event>>,
}

impl News {
    async fn open(daemon: &impl Daemon, stack: &StackName, kept: usize) -> Result<Self, ApiError> {
        let path = format!("/v1/stacks/{stack}/events");
        let mut events: VecDeque<Event> = daemon.lines(&path).await?.try_collect().await?;
        events.drain(..events.len().saturating_sub(kept));
        let after = events.back().map_or(0, |last| last.sequence);
        Ok(Self {
            events,
            kept,
            coming: Some(daemon.lines(&format!("{path}?after={after}&follow=true")).await?),
        })
    }

    /// Returns when the next frame is due, or with false once the stream has ended.
    async fn wait(&mut self, rest: Rest) -> bool {
        let Some(coming) = &mut self.coming else {
            sleep(rest.at_most).await;
            return true;
        };
        let began = Instant::now();
        let mut due = began + rest.at_most;
        while let Ok(next) = timeout_at(due, coming.next()).await {
            let Some(Ok(event)) = next else { return false };
            if self.events.len() == self.kept {
                self.events.pop_front();
            }
            self.events.push_back(event);
            due = began + rest.at_least;
        }
        true
    }
}
