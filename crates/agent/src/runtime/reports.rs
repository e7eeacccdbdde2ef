//! What the manager has yet to hear, and when it may hear it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use model::instance::{Instance, Reload};
use model::node::Report;
use model::trial::{TrialId, TrialReport};
use model::{InstanceId, SlotKey, StackName, Timestamp};
use tokio::sync::mpsc;

use super::evidence::Round;
use super::node::Node;
use super::publisher::Edition;
use crate::resolver::Operation;

/// Longer than a `ready` check may take.
const FIRST_PROBES: Duration = Duration::from_secs(10);
/// For so long the answer to a `Sync` waits for evidence. What comes later gets a report of its own.
const EVIDENCE_WAIT: Duration = Duration::from_millis(250);
const STRAYS_NAMED: usize = 5;

#[derive(Default)]
pub struct Outbox {
    /// Each waits until the proxies have confirmed this table.
    pub unreported: BTreeMap<SlotKey, Edition>,
    pub is_asked: bool,
    pub awaited_evidence: Option<AwaitedEvidence>,
    trials: BTreeMap<TrialId, TrialReport>,
    pub problems: Problems,
    /// Found running and not ready at start-up. They may have become ready while no daemon looked.
    pub unprobed: BTreeSet<InstanceId>,
    pub first_probes_until: Option<Instant>,
    /// The next report is the first on its link.
    is_first: bool,
    probing_since: Timestamp,
    forgotten: Vec<SlotKey>,
    deleted_data: BTreeMap<StackName, Option<String>>,
    /// Of the last report.
    vouched: bool,
    told_problem: Option<String>,
    told_provisioned: BTreeSet<StackName>,
}

/// What the answer to a `Sync` waits for.
#[derive(Clone, Copy)]
pub struct AwaitedEvidence {
    ask: u64,
    pub until: Instant,
}

#[derive(Default)]
pub struct Problems {
    pub store: Option<String>,
    pub routes: Option<String>,
    pub listeners: Option<String>,
}

impl Outbox {
    pub fn new<'a>(slots: impl Iterator<Item = &'a SlotKey>) -> Self {
        let unreported = slots.map(|key| (key.clone(), Edition::default())).collect();
        Self { unreported, is_asked: true, probing_since: Timestamp::now(), ..Self::default() }
    }

    pub fn begin_anew(&mut self) {
        (self.is_first, self.is_asked) = (true, true);
    }

    pub fn forgotten(&mut self, key: SlotKey) {
        self.unreported.remove(&key);
        self.forgotten.push(key);
    }

    pub fn deleted_data(&mut self, stack: StackName, result: Result<(), String>) {
        self.deleted_data.insert(stack, result.err());
    }
}

impl Node {
    pub fn await_first_probes(&mut self) {
        let mut unprobed = BTreeSet::new();
        let records = self.slots.values().map(|slot| &slot.current);
        for record in records.filter(|record| !self.awaits_engine(record.key())) {
            let is_open = |instance: &Instance| !instance.ready || instance.reload == Some(Reload::Probe);
            let unready = |number| record.instance(number).is_some_and(is_open);
            let watched =
                record.operations().into_iter().filter(|(n, op)| *op == Operation::Watch && unready(*n));
            unprobed.extend(watched.map(|(number, _)| record.id(number)));
        }
        self.outbox.unprobed = unprobed;
        self.outbox.first_probes_until = Some(Instant::now() + FIRST_PROBES);
    }

    /// Nothing else that is to be reported waits for the evidence.
    pub fn sync(&mut self) {
        let Some(ask) = self.publisher.ask_for_evidence() else { return self.outbox.is_asked = true };
        let awaited = &mut self.outbox.awaited_evidence;
        let until = awaited.map_or_else(|| Instant::now() + EVIDENCE_WAIT, |earlier| earlier.until);
        *awaited = Some(AwaitedEvidence { ask, until });
    }

    pub fn gathered(&mut self, round: Round) {
        if round.has_withdrawal {
            self.publisher.repeat();
        }
        let outbox = &mut self.outbox;
        outbox.is_asked |= outbox.awaited_evidence.take_if(|awaited| awaited.ask <= round.answers).is_some();
        for mut report in round.reports {
            // A proxy may have gone since a report that has yet to be sent.
            for (witness, evidence) in
                outbox.trials.remove(&report.id).into_iter().flat_map(|unsent| unsent.evidence)
            {
                report.evidence.entry(witness).or_insert(evidence);
            }
            outbox.trials.insert(report.id.clone(), report);
        }
    }

    pub fn report_is_due(&self, is_behind: bool) -> bool {
        let (outbox, confirmed) = (&self.outbox, self.publisher.confirmed());
        outbox.is_asked
            || !outbox.trials.is_empty()
            || !outbox.forgotten.is_empty()
            || !outbox.deleted_data.is_empty()
            || outbox.unreported.values().any(|edition| *edition <= confirmed)
            || outbox.told_problem != self.problem()
            || outbox.told_provisioned != self.provisioned()
            || (!outbox.vouched && self.can_vouch(is_behind, confirmed))
    }

    /// Whether a report that has all changes also has all that happened.
    fn can_vouch(&self, is_behind: bool, confirmed: Edition) -> bool {
        !is_behind
            && self.link.is_up
            && self.link.early_exits.is_empty()
            && self.containers.awaited_until().is_none()
            // The last daemon may have died between storing a ready instance and routing to it.
            && confirmed > Edition::default()
            && self.outbox.problems.store.is_none()
            && self.outbox.unprobed.is_empty()
            && self.outbox.unreported.values().all(|edition| *edition <= confirmed)
    }

    fn problem(&self) -> Option<String> {
        let Problems { store, routes, listeners } = &self.outbox.problems;
        let supervisor = (!self.link.is_up && self.link.patience_ends.is_none()).then(|| {
            format!("cannot reach the supervisor; see {}", self.data_dir.own_log("daemon").display())
        });
        let engine = self.containers.problem();
        let all = [
            store.clone(),
            supervisor,
            engine,
            routes.clone(),
            listeners.clone(),
            self.own_ports.problem().filter(|own| Some(own) != store.as_ref()),
            self.stray_problem(),
        ];
        all.into_iter().flatten().reduce(|first, next| format!("{first}. Also, {next}"))
    }

    fn stray_problem(&self) -> Option<String> {
        let named: Vec<_> = self.strays.slots().take(STRAYS_NAMED).map(SlotKey::to_string).collect();
        let more = match self.strays.slots().len() - named.len() {
            0 if named.is_empty() => return None,
            0 => String::new(),
            more => format!(" and {more} more slots"),
        };
        Some(format!(
            "the agent's store has no record of {} in {}{more}; they keep running until `up` replaces them or `down` stops them",
            self.strays.kinds(),
            named.join(", ")
        ))
    }

    /// Stops waiting for what has taken too long, or will not come.
    pub fn expire_waits(&mut self) {
        let now = Instant::now();
        self.link.patience_ends.take_if(|at| *at <= now);
        self.containers.expire_waits(now);
        self.outbox.is_asked |=
            self.outbox.awaited_evidence.take_if(|awaited| awaited.until <= now).is_some();
        let is_watched = |id: &InstanceId| {
            self.slots
                .get(&id.key)
                .is_some_and(|slot| slot.current.operations().contains(&(id.number, Operation::Watch)))
        };
        self.outbox.unprobed.retain(is_watched);
        if self
            .outbox
            .first_probes_until
            .take_if(|at| *at <= now || self.outbox.unprobed.is_empty())
            .is_some()
        {
            self.outbox.unprobed.clear();
        }
    }

    /// Returns whether a report is waiting for room. With no link it is dropped, as the next link hears all.
    pub fn report(&mut self, is_behind: bool, reports: Option<&mpsc::Sender<Report>>) -> bool {
        if !self.report_is_due(is_behind) {
            return false;
        }
        let Ok(room) = reports.map(mpsc::Sender::try_reserve).transpose() else { return true };
        let (confirmed, problem) = (self.publisher.confirmed(), self.problem());
        let vouched = self.can_vouch(is_behind, confirmed) && self.unsaved.is_empty();
        let provisioned = self.provisioned();
        let outbox = &mut self.outbox;
        if let Some(problem) = problem.as_ref().filter(|_| problem != outbox.told_problem) {
            tracing::warn!("{problem}");
        }
        (outbox.is_asked, outbox.vouched, outbox.told_problem) = (false, vouched, problem.clone());
        outbox.told_provisioned = provisioned;
        let due = outbox.unreported.extract_if(.., |_, edition| *edition <= confirmed);
        let mut due: BTreeSet<SlotKey> = due.map(|(key, _)| key).collect();
        if std::mem::take(&mut outbox.is_first) {
            due.extend(self.slots.keys().chain(self.strays.slots()).cloned());
        }
        let of_slot = |key| {
            self.slots
                .get(&key)
                .map(|slot| self.node_lock.explain(slot.stored.report()))
                .or_else(|| self.strays.report(&key))
        };
        let report = Report {
            trials: std::mem::take(&mut outbox.trials).into_values().collect(),
            as_of: vouched.then_some(self.now),
            probing_since: outbox.probing_since,
            slots: due.into_iter().filter_map(of_slot).collect(),
            forgotten: std::mem::take(&mut outbox.forgotten),
            deleted_data: std::mem::take(&mut outbox.deleted_data).into_iter().collect(),
            provisioned: outbox.told_provisioned.clone(),
            problem,
        };
        for key in &report.forgotten {
            self.chores.forgetting.remove(key);
            self.agent.inbox.arrived.notify_one();
        }
        self.note_health(&report);
        if let Some(room) = room {
            room.send(report);
        }
        false
    }
}
