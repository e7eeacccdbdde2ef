//! Submitting a rollout and following it to its outcome.

mod failure;
mod live;
mod plain;
mod probes;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use model::api::{Accepted, Action, Plan, Progress, RolloutStatus, StackStatus};
use model::rollout::RolloutKind;
use model::{RolloutId, StackName};

use crate::client::{ClientError, Outage, RECONNECTING, retry};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style, words};
use crate::target::Target;
use crate::verbs::plan;
use crate::verbs::status::{way_past_hold, way_past_hook};
pub use failure::show_log;
use probes::Probes;

const TICK: Duration = Duration::from_millis(100);
const ASK_FOR_PROBES_EVERY: Duration = Duration::from_secs(2);

/// One way of showing a rollout as it goes.
trait View {
    fn update(&mut self, progress: Progress);
    fn latest(&self) -> Option<&Progress>;
    /// Time has passed.
    fn tick(&mut self, probes: &Probes);
    fn note(&mut self, text: &str);
    /// The rollout has come to rest.
    fn finish(&mut self) {}
}

/// What to do with the events from before the rollout's latest `promote` or `resume`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Past {
    Show,
    Skip,
}

/// How a verb that waits has ended.
pub struct Outcome {
    pub exit: Exit,
    /// Its `rollout` is the one that was waited for, and `None` if there was nothing to do.
    pub status: StackStatus,
}

impl Outcome {
    pub fn conclude(self, out: &Output) -> Exit {
        if out.is_json() {
            out.document(&self.status);
        }
        self.exit
    }
}

/// Lets the daemon tell a request that is sent again from a new one.
pub fn request_id() -> Option<String> {
    // The clock and the thread seed the generator, and two commands can share both.
    Some(format!("{:032x}-{:x}", fastrand::u128(..), std::process::id()))
}

pub struct Follower<'a> {
    pub stack: &'a StackName,
    pub target: &'a Target,
    pub out: &'a Output,
}

impl Follower<'_> {
    /// Awaits `submit`, and then the rollout that it brought about.
    pub async fn submit(
        &self,
        no_wait: bool,
        submit: impl Future<Output = Result<Accepted, Error>>,
    ) -> Result<Outcome, Error> {
        let rollout = Cell::new(None);
        let work = async {
            let accepted = submit.await?;
            rollout.set(accepted.rollout);
            self.announce(&accepted.plan);
            match accepted.rollout {
                None => Ok(self.nothing_to_do(&accepted.plan).await),
                Some(id) if no_wait || self.target.is_called_by_hook => Ok(self.leave_running(id).await),
                Some(id) => self.follow(id, Past::Skip).await,
            }
        };
        let ended = Interrupt::listen()?.unless(work).await;
        ended.unwrap_or_else(|| Err(self.interrupted(rollout.get())))
    }

    pub async fn wait(&self, id: RolloutId) -> Result<Outcome, Error> {
        let ended = Interrupt::listen()?.unless(self.follow(id, Past::Show)).await;
        ended.unwrap_or_else(|| Err(self.interrupted(Some(id))))
    }

    fn how_to_follow(&self) -> String {
        format!("follow it with: {}", self.target.command(Some(self.stack), "wait"))
    }

    fn interrupted(&self, rollout: Option<RolloutId>) -> Error {
        let message = match rollout {
            Some(id) => format!("stopped waiting; rollout {id} of {} keeps running", self.stack),
            None => {
                "stopped before the daemon answered; if it took the rollout, that keeps running".to_owned()
            }
        };
        Error::interrupted(message).hint(self.how_to_follow())
    }

    fn announce(&self, plan: &Plan) {
        plan.warnings.iter().for_each(|warning| self.out.warn(warning));
        if !plan.changes && plan.joins.is_none() {
            return;
        }
        self.out.say(Line::styled(Style::Strong, plan::heading(plan)));
        for service in plan.services.iter().filter(|service| service.action != Action::Keep) {
            let mut line = Line::from(format!("  {}: {}", service.name, plan::action(service)));
            // The only reason to scale is the count, which the line has already.
            if !service.reasons.is_empty() && service.action != Action::Scale {
                line = line.and(Style::Faint, format!(" ({})", service.reasons.join("; ")));
            }
            self.out.say(line);
            let unjudged = plan::unjudged(service).filter(|_| plan::begins_trial(plan, service));
            self.out.say_all(unjudged.map(|text| Line::styled(Style::Faint, format!("    {text}"))));
        }
    }

    async fn nothing_to_do(&self, plan: &Plan) -> Outcome {
        let status = self.status(None).await;
        let stopped: u32 = status.services.iter().map(|service| service.stopped).sum();
        let summary = match (plan.kind, stopped) {
            (RolloutKind::Stop, _) => "nothing to do: none of those slots runs".to_owned(),
            (RolloutKind::Start, _) => "nothing to do: none of those slots is stopped or down".to_owned(),
            (RolloutKind::Restart, _) => "nothing to do: there is no slot to restart".to_owned(),
            (_, 0) => format!("nothing to do: {} is ready on revision {}", self.stack, plan.to),
            _ => format!(
                "nothing to do: {} is on revision {}, with {} stopped until `rollwright start`",
                self.stack,
                plan.to,
                words::count(stopped, "slot")
            ),
        };
        self.out.say(Line::styled(Style::Good, summary));
        Outcome { exit: Exit::SUCCESS, status }
    }

    async fn leave_running(&self, id: RolloutId) -> Outcome {
        let rest = if self.target.is_called_by_hook {
            "a hook does not wait for it".to_owned()
        } else {
            self.how_to_follow()
        };
        self.out.say(format!("rollout {id} of {} is under way; {rest}", self.stack));
        let first = async || self.target.client.lines(&self.progress_path(id, 0)).await?.next().await;
        let progress: Option<Progress> = retry(self.out, first).await.ok().flatten();
        Outcome { exit: Exit::SUCCESS, status: self.status(progress.map(|first| first.rollout)).await }
    }

    async fn follow(&self, id: RolloutId, past: Past) -> Result<Outcome, Error> {
        let (rollout, code) = self.watch(id, past).await.map_err(|error| {
            let unknown = Error::unknown(format!("cannot tell how rollout {id} ended: {error}"));
            if error.is_not_found() { unknown } else { unknown.hint(self.how_to_follow()) }
        })?;
        failure::show(&rollout.failures, self.stack, &self.target.client, self.out).await;
        let summary = words::summary(&rollout);
        let way_on = way_past_hold(self.stack, &rollout, self.target);
        let (exit, status) = (Exit(code), self.status(Some(rollout)).await);
        for service in status.services.iter().filter(|service| exit == Exit::SUCCESS && service.ready > 0) {
            if !service.ports.is_empty() {
                let addresses = words::list(service.ports.iter().map(words::address));
                self.out.say(format!("{} is published on {addresses}", service.name));
            }
        }
        self.out.say_all(
            status.services.iter().filter_map(|service| way_past_hook(self.stack, service, self.target)),
        );
        self.out.say_all(way_on);
        self.out.say(summary);
        Ok(Outcome { exit, status })
    }

    /// Shows progress until the rollout has an exit code.
    async fn watch(&self, id: RolloutId, past: Past) -> Result<(RolloutStatus, u8), ClientError> {
        let view: RefCell<Box<dyn View>> = RefCell::new(if self.out.is_live() {
            Box::new(live::Live::new(self.out))
        } else {
            Box::new(plain::Plain::new(self.out, past))
        });
        let read = async {
            let (mut after, mut outage) = (0, Outage::default());
            loop {
                match self.read(id, &mut after, &mut outage, &view).await {
                    Ok(end) => return Ok(end),
                    Err(error) => outage.bear(error, || view.borrow_mut().note(RECONNECTING)).await?,
                }
            }
        };
        let probes = RefCell::new(Probes::default());
        let ask_for_probes = async {
            loop {
                tokio::time::sleep(ASK_FOR_PROBES_EVERY).await;
                let matter = view.borrow().latest().is_some_and(Probes::matter_to);
                let status =
                    if matter { self.target.client.status(self.stack, false).await.ok() } else { None };
                probes.replace(status.as_ref().map(Probes::of).unwrap_or_default());
            }
        };
        let tick = async {
            loop {
                tokio::time::sleep(TICK).await;
                view.borrow_mut().tick(&probes.borrow());
            }
        };
        tokio::select! {
            end = read => end.inspect(|_| view.borrow_mut().finish()),
            never = ask_for_probes => never,
            never = tick => never,
        }
    }

    /// Reads one connection's worth of progress.
    async fn read(
        &self,
        id: RolloutId,
        after: &mut u64,
        outage: &mut Outage,
        view: &RefCell<Box<dyn View + '_>>,
    ) -> Result<(RolloutStatus, u8), ClientError> {
        let mut lines = self.target.client.lines::<Progress>(&self.progress_path(id, *after)).await?;
        while let Some(progress) = lines.next().await? {
            outage.end();
            *after = progress.events.last().map_or(*after, |event| event.sequence);
            let end = progress.rollout.exit_code.map(|code| (progress.rollout.clone(), code));
            view.borrow_mut().update(progress);
            if let Some(end) = end {
                return Ok(end);
            }
        }
        Err(ClientError::ended_early())
    }

    fn progress_path(&self, id: RolloutId, after: u64) -> String {
        format!("/v1/stacks/{}/rollouts/{id}/progress?after={after}", self.stack)
    }

    /// The outcome is known by now, so failing to get the rest must not change it.
    async fn status(&self, rollout: Option<RolloutStatus>) -> StackStatus {
        let fetch = async || self.target.client.status(self.stack, false).await;
        let fetched = if self.out.is_json() { retry(self.out, fetch).await } else { fetch().await };
        let status = fetched.unwrap_or_else(|error| StackStatus {
            in_cluster: false,
            stack: self.stack.clone(),
            revision: None,
            rollout: None,
            services: Vec::new(),
            problems: vec![format!("cannot get the stack's status: {error}")],
            warnings: Vec::new(),
        });
        StackStatus { rollout, ..status }
    }
}
