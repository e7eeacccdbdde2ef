//! The metrics that only the leader has. The control loop copies the numbers, and they are written outside it.

use std::collections::BTreeMap;

use model::api::{ApiError, NodeState, ServiceProgress, Verdict};
use model::rollout::{RolloutKind, RolloutState};
use model::webhook::WebhookSummary;
use model::{NodeName, RevisionNumber, ServiceName, StackName, Timestamp};
use planner::Census;
use prometheus::{Histogram, Labels, Page};

use crate::control::Control;
use crate::diary::word;
use crate::tally::{DURATION_BOUNDS_S, END_REASONS, STEP_RESULTS, ServiceTally, Tally};
use crate::tracked::Tracked;
use crate::{Manager, node_views, views};

const KINDS: [RolloutKind; 5] =
    [RolloutKind::Update, RolloutKind::Rollback, RolloutKind::Restart, RolloutKind::Start, RolloutKind::Stop];

const STATES: [RolloutState; 8] = [
    RolloutState::Running,
    RolloutState::Paused,
    RolloutState::RollingBack,
    RolloutState::Succeeded,
    RolloutState::RolledBack,
    RolloutState::Failed,
    RolloutState::Aborted,
    RolloutState::Superseded,
];

const VERDICTS: [Verdict; 4] =
    [Verdict::Worse, Verdict::Suspicious, Verdict::NoHarmSeen, Verdict::NotEnoughEvidence];

pub struct Metrics {
    /// All that keeps the manager from its work.
    pub problems: Vec<String>,
    stacks: Vec<Stack>,
    nodes: Vec<(NodeName, NodeState)>,
    webhooks: Vec<WebhookSummary>,
}

struct Stack {
    name: StackName,
    revision: RevisionNumber,
    latest: Option<Latest>,
    services: BTreeMap<ServiceName, Census>,
    tally: Tally,
}

struct Latest {
    state: RolloutState,
    is_held: bool,
    started_at: Timestamp,
    services: BTreeMap<ServiceName, ServiceProgress>,
}

impl Manager {
    pub async fn metrics(&self) -> Result<Metrics, ApiError> {
        self.look(|control| Ok(Metrics::of(control))).await
    }
}

impl Stack {
    fn of(Tracked { state, heard, tally, .. }: &Tracked) -> Self {
        let latest = state.latest_rollout().map(|rollout| {
            let services =
                rollout.services.iter().map(|service| planner::progress(state, heard, rollout, service));
            Latest {
                state: rollout.state,
                is_held: rollout.state == RolloutState::Paused && rollout.held,
                started_at: rollout.started_at,
                services: services.map(|progress| (progress.name.clone(), progress)).collect(),
            }
        });
        let (name, revision) = (state.stack.name.clone(), state.stack.revision);
        Self { name, revision, latest, services: planner::census(state, heard), tally: tally.clone() }
    }
}

/// A series for each value that there can be, so that an alert need not look for one that is absent.
fn one_of<T: Copy + PartialEq + serde::Serialize, const N: usize>(
    labels: &Labels,
    label: &'static str,
    all: [T; N],
    present: T,
) -> [(Labels, bool); N] {
    all.map(|each| (labels.and(label, word(each)), each == present))
}

impl Metrics {
    fn of(control: &Control) -> Self {
        let nodes = control.nodes.all().map(|member| &member.record);
        Self {
            problems: views::health(control).1,
            stacks: control.stacks.values().filter(|tracked| tracked.exists()).map(Stack::of).collect(),
            nodes: nodes
                .map(|node| (node.name.clone(), node_views::state(&control.nodes, node.id)))
                .collect(),
            webhooks: control.records.outbox.summaries(),
        }
    }

    pub fn write(&self, page: &mut Page) {
        self.write_rollouts(page);
        self.write_slots(page);
        self.write_canaries(page);
        self.write_webhooks(page);
        let states = [NodeState::Ready, NodeState::Silent, NodeState::Down];
        page.gauges(
            "node_state",
            "1 for the state that the node is in.",
            self.nodes
                .iter()
                .flat_map(|(name, state)| one_of(&Labels::of("node", name), "state", states, *state)),
        );
    }

    fn stacks(&self) -> impl Iterator<Item = (Labels, &Stack)> {
        self.stacks.iter().map(|stack| (Labels::of("stack", &stack.name), stack))
    }

    fn latest(&self) -> impl Iterator<Item = (Labels, &Latest)> {
        self.stacks().filter_map(|(labels, stack)| Some((labels, stack.latest.as_ref()?)))
    }

    fn services(&self) -> impl Iterator<Item = (Labels, &Stack, &ServiceName, &Census)> {
        self.stacks().flat_map(|(labels, stack)| {
            stack
                .services
                .iter()
                .map(move |(name, census)| (labels.and("service", name), stack, name, census))
        })
    }

    /// With zeros for a service that nothing has happened to, since `increase` misses a series' first value.
    fn tallies(&self) -> impl Iterator<Item = (Labels, ServiceTally)> {
        self.services().map(|(labels, stack, name, _)| {
            (labels, stack.tally.services.get(name).cloned().unwrap_or_default())
        })
    }

    fn write_rollouts(&self, page: &mut Page) {
        page.gauges(
            "stack_revision",
            "The revision that the stack is on, or is moving to.",
            self.stacks().map(|(labels, stack)| (labels, stack.revision.0)),
        );
        page.gauges(
            "rollout_state",
            "1 for the state that the latest rollout is in.",
            self.latest().flat_map(|(labels, latest)| one_of(&labels, "state", STATES, latest.state)),
        );
        page.gauges(
            "rollout_held",
            "1 while the latest rollout is paused on request or waits for promote.",
            self.latest().map(|(labels, latest)| (labels, latest.is_held)),
        );
        page.reals(
            "rollout_start_time_seconds",
            "When the latest rollout started, in Unix time.",
            self.latest().map(|(labels, latest)| (labels, latest.started_at.0 as f64 / 1000.0)),
        );
        let outcomes = self.stacks().flat_map(|(labels, stack)| {
            let outcomes = STATES.into_iter().filter(|state| state.is_final());
            outcomes.flat_map(|outcome| KINDS.map(|kind| (kind, outcome))).map(move |(kind, outcome)| {
                (labels.and("kind", kind).and("outcome", word(outcome)), stack.tally.rollouts(kind, outcome))
            })
        });
        page.counters("rollouts", "Rollouts that have ended.", outcomes);
        let durations = self.stacks().map(|(labels, Stack { tally, .. })| {
            let sum = tally.duration_sum_ms as f64 / 1000.0;
            (labels, Histogram::new(DURATION_BOUNDS_S.map(f64::from), &tally.durations, sum))
        });
        page.histograms(
            "rollout_duration_seconds",
            "From a rollout's start to its end, pauses included.",
            durations,
        );
        let failed = self.services().map(|(labels, stack, name, _)| {
            let progress = stack.latest.as_ref().and_then(|latest| latest.services.get(name));
            (labels, progress.map_or(0, |progress| progress.failed))
        });
        page.gauges("rollout_failed_slots", "Slots that the latest rollout has left failed.", failed);
    }

    fn write_slots(&self, page: &mut Page) {
        let censuses = || self.services().map(|(labels, .., census)| (labels, census));
        page.gauges(
            "slots_wanted",
            "Slots that the service should have.",
            censuses().map(|(labels, census)| (labels, census.wanted)),
        );
        let ready = censuses().flat_map(|(labels, census)| {
            census.ready.iter().map(move |(revision, ready)| (labels.and("revision", revision), *ready))
        });
        page.gauges("slots_ready", "Slots with a ready instance.", ready);
        page.gauges(
            "slots_missing",
            "Wanted slots that are neither ready, completed nor stopped on request.",
            censuses().map(|(labels, census)| (labels, census.missing)),
        );
        page.counters(
            "slot_failures",
            "Times that a slot has failed in a rollout, or in a move to another node.",
            self.tallies().map(|(labels, tally)| (labels, tally.slot_failures)),
        );
        page.counters(
            "instance_restarts",
            "Instances that were started in place of one that ended by itself.",
            self.tallies().map(|(labels, tally)| (labels, tally.restarts)),
        );
        let ends = self.tallies().flat_map(|(labels, tally)| {
            END_REASONS.map(|reason| {
                (labels.and("reason", reason), tally.ends.get(reason).map_or(0, |count| *count))
            })
        });
        page.counters("instance_ends", "Instances that have ended.", ends);
    }

    fn write_canaries(&self, page: &mut Page) {
        let canaries = || {
            self.latest().filter(|(_, latest)| !latest.state.is_final()).flat_map(|(labels, latest)| {
                let services = latest.services.iter();
                services.filter_map(move |(name, progress)| {
                    let canary = progress.canary.as_ref()?;
                    Some((labels.and("service", name), canary.step?, canary))
                })
            })
        };
        page.gauges(
            "canary_step",
            "The step that the canary is at, from 1.",
            canaries().map(|(labels, step, _)| (labels, step)),
        );
        page.reals(
            "canary_traffic_ratio",
            "The share of the requests that the canary gets.",
            canaries().map(|(labels, _, canary)| (labels, canary.traffic)),
        );
        page.gauges(
            "canary_verdict",
            "1 for what the evidence says so far.",
            canaries().flat_map(|(labels, _, canary)| one_of(&labels, "verdict", VERDICTS, canary.verdict)),
        );
        let steps = self.tallies().flat_map(|(labels, tally)| {
            STEP_RESULTS.map(|(_, result)| {
                (labels.and("result", result), tally.steps.get(result).map_or(0, |count| *count))
            })
        });
        page.counters("canary_steps", "Steps of canaries that have ended.", steps);
    }

    fn write_webhooks(&self, page: &mut Page) {
        let each = |count: fn(&WebhookSummary) -> u64| {
            self.webhooks.iter().map(move |webhook| (Labels::of("webhook", &webhook.name), count(webhook)))
        };
        page.gauges(
            "webhook_pending",
            "Deliveries that the receiver has yet to take.",
            each(|it| it.pending),
        );
        page.counters("webhook_delivered", "Deliveries that the receiver took.", each(|it| it.delivered));
        page.counters("webhook_dropped", "Deliveries that were given up.", each(|it| it.dropped));
        page.counters("webhook_failed_attempts", "Tries that failed.", each(|it| it.failed_attempts));
    }
}
