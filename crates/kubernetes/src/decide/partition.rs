//! Which pods a rollout takes up, the partition that lets them move, and those that it must delete.

use super::drive::Drive;
use super::progress::{ABOVE_ALL, Kind};
use super::{Pod, view, watch};

impl Drive<'_, '_> {
    /// Returns the place whose pod, by being down, keeps the edge where it is.
    pub fn move_edge(&mut self) -> Option<u32> {
        let places = &self.pass.places;
        if self.rollout.goes_back() {
            // Broken pods are mended first, so that no ready one is taken down beside them.
            let is_mending = self.watches().any(|(place, _)| !places.is_ready(place));
            // No lower than it must, as the next template gets to every pod from the partition up.
            let lowest = places.pods().find(|(_, pod)| pod.revision != self.target).map(|(place, _)| place);
            let wanted = if self.current == self.target { lowest.filter(|_| !is_mending) } else { Some(0) };
            self.rollout.edge = self.rollout.edge.min(wanted.unwrap_or(ABOVE_ALL));
            return None;
        }
        let in_steps = self.rollout.course.step.is_some();
        let under_way = self.watches().filter(|(_, watch)| !in_steps || watch.ready.is_none()).count();
        let room = self.batch_size().saturating_sub(under_way);
        for place in (self.floor()..self.rollout.edge.min(places.replicas)).rev().take(room) {
            if let Some(outage) = self.outage_below(place) {
                return Some(outage);
            }
            watch::begin(&mut self.rollout, places, place, &self.target, self.pass.now);
            self.rollout.edge = place;
        }
        None
    }

    /// How many pods may move at a time.
    pub fn batch_size(&self) -> usize {
        let allowed = self.settings.max_unavailable.as_ref().or(self.pass.strategy.max_unavailable.as_ref());
        (view::allowance(allowed, self.pass.places.replicas) as usize).min(watch::MOST_WATCHES)
    }

    /// Whether the native controller replaces no pod while too many others are down.
    fn is_native_careful(&self) -> bool {
        self.pass.places.is_ordered || self.pass.strategy.max_unavailable.is_some()
    }

    /// A pod that is down, beside which the native controller would take down the ready one at `place`.
    fn outage_below(&self, place: u32) -> Option<u32> {
        let places = &self.pass.places;
        if self.is_native_careful() || !places.is_ready(place) {
            return None;
        }
        // Below the partition a pod comes back as the current revision. If that is abandoned, waiting is no use.
        let may_recover = !self.is_abandoned(self.current);
        places.first_down().filter(|&down| down < place && may_recover)
    }

    fn is_abandoned(&self, revision: &str) -> bool {
        revision != self.target && Some(revision) != self.pass.progress.good.as_deref()
    }

    fn is_broken(&self, pod: &Pod) -> bool {
        !pod.is_ready && self.is_abandoned(&pod.revision)
    }

    pub fn partition(&self) -> u32 {
        if self.rollout.ahead_until.is_some() {
            return 0;
        }
        let (places, edge) = (&self.pass.places, self.rollout.edge);
        let is_all_there = places.pods().all(|(_, pod)| pod.revision == self.target);
        if self.rollout.kind == Kind::Start && self.current == self.target && is_all_there {
            return ABOVE_ALL;
        }
        // Below the partition a broken pod would come back as broken, and stop the native controller for good.
        // So the partition dips until it has been made anew; no other pod is replaced while it is down.
        let may_dip = self.is_native_careful()
            && self.rollout.paused_since.is_none()
            && self.is_abandoned(self.current);
        let needs_dip = |&place: &u32| may_dip && places.pod(place).is_none_or(|pod| self.is_broken(pod));
        places.first_down().filter(needs_dip).map_or(edge, |place| place.min(edge))
    }

    pub fn unstick(&mut self) {
        let partition = self.pass.strategy.partition.unwrap_or(ABOVE_ALL);
        let comes_back_well = |place| place >= partition || !self.is_abandoned(self.current);
        let broken =
            self.pass.places.pods().filter(|&(place, pod)| self.is_broken(pod) && comes_back_well(place));
        self.pass.decision.delete = broken.map(|(_, pod)| pod.clone()).collect();
    }
}
