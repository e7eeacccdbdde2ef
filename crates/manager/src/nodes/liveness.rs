//! Which nodes are heard, silent or down, and asking them to vouch for a time.

use std::time::Duration;

use model::node::{Report, ToAgent};
use model::{NodeId, Timestamp};
use tokio::time::Instant;

use super::{ANSWER_WITHIN, Member, Nodes};

const ASK_AGAIN_WITHIN: Duration = Duration::from_millis(250);

impl Nodes {
    /// Takes in what a report says about the node as a whole.
    pub fn hear(&mut self, id: NodeId, report: Report) {
        let (now, instant) = (self.now(), Instant::now());
        let Some(member) = self.members.get_mut(&id) else { return };
        let Some(link) = &mut member.link else { return };
        (member.problem, member.provisioned) = (report.problem, report.provisioned);
        (link.has_reported, link.is_vouching) = (true, report.as_of.is_some());
        if let Some(as_of) = report.as_of {
            if std::mem::replace(&mut link.is_whole, true) {
                while member.orders.pop_front_if(|(at, _)| *at + ANSWER_WITHIN < instant).is_some() {}
            }
            (member.as_of, member.probing_since, link.owes_since) = (as_of, report.probing_since, None);
            // One that is still to come is from before the clock was set back.
            link.due.take_if(|due| *due <= as_of || now < *due);
            link.ask_again_at = link.due.map(|due| instant + ASK_AGAIN_WITHIN.min(due.since(as_of).into()));
            if member.silent_since.take().is_some() {
                self.changed.insert(id);
            }
            if member.record.down_since.take().is_some() {
                tracing::info!("node {} is back", member.record.name);
                self.unsaved.insert(id);
            }
        } else {
            // It reports unasked once it can vouch again.
            link.owes_since.get_or_insert(instant);
        }
        self.review(id);
    }

    /// Has the node report all that happened up to `due`. Returns whether there is an answer to wait for.
    pub fn ask(&mut self, id: NodeId, due: Timestamp) -> bool {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.is_heard() && member.as_of < due)
        else {
            return false;
        };
        let Some(link) = member.ready_link() else { return false };
        if link.due < Some(due) {
            link.due = Some(due);
            link.owes_since.get_or_insert_with(Instant::now);
            link.node.send(ToAgent::Sync);
            self.review(id);
        }
        true
    }

    /// Drops from the end those that have answered, or will not. Returns whether that is all of them.
    pub fn have_answered(&self, asked: &mut Vec<NodeId>, due: Timestamp) -> bool {
        let is_awaited = |member: &Member| {
            member.is_heard()
                && member.as_of < due
                && member.link.as_ref().is_some_and(|link| link.due.is_some())
        };
        while asked.pop_if(|id| !self.get(*id).is_some_and(is_awaited)).is_some() {}
        asked.is_empty()
    }

    pub fn next_review(&self) -> Option<Instant> {
        self.reviews.first().map(|(at, _)| *at)
    }

    /// Call it with no report waiting, lest a loop that was held up blame the nodes.
    pub fn review_due(&mut self) {
        let instant = Instant::now();
        while let Some(&(at, id)) = self.reviews.first().filter(|(at, _)| *at <= instant) {
            self.reviews.remove(&(at, id));
            self.judge(id, instant);
            self.review(id);
        }
    }

    fn judge(&mut self, id: NodeId, instant: Instant) {
        let (now, are_several, timeout) = (self.now(), self.are_several(), self.settings.node_timeout);
        let Some(member) = self.members.get_mut(&id) else { return };
        if let Some(link) = &mut member.link {
            if link.ask_again_at.take_if(|at| *at <= instant).is_some() {
                link.owes_since.get_or_insert(instant);
                link.node.send(ToAgent::Sync);
            }
            let is_stuck = link.owes_since.is_some_and(|since| since + ANSWER_WITHIN <= instant);
            if is_stuck && are_several && member.silent_since.is_none() {
                member.silent_since = Some(instant);
                self.changed.insert(id);
            }
        }
        let is_over = member.silent_since.is_some_and(|since| instant - since >= timeout.into());
        if is_over && are_several && member.record.down_since.is_none() {
            tracing::warn!("node {} is down: it has been silent for {timeout}", member.record.name);
            member.record.down_since = Some(now);
            self.changed.insert(id);
            self.unsaved.insert(id);
        }
    }

    pub fn review_all(&mut self) {
        self.members.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.review(id));
    }

    /// Works out when the node is next to be judged.
    pub(super) fn review(&mut self, id: NodeId) {
        let (are_several, timeout) = (self.are_several(), self.settings.node_timeout);
        let Some(member) = self.members.get_mut(&id) else { return };
        let link = member.link.as_ref();
        let worsens_at = match member.silent_since {
            None => link.and_then(|link| link.owes_since).map(|since| since + ANSWER_WITHIN),
            Some(since) => since.checked_add(timeout.into()).filter(|_| member.record.down_since.is_none()),
        };
        let next = worsens_at
            .filter(|_| are_several)
            .into_iter()
            .chain(link.and_then(|link| link.ask_again_at))
            .min();
        if let Some(before) = std::mem::replace(&mut member.review_at, next) {
            self.reviews.remove(&(before, id));
        }
        self.reviews.extend(next.map(|at| (at, id)));
    }
}
