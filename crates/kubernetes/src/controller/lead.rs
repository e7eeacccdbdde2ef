//! The leader's loop. It takes in all news, then gives each set that had any its turn, one at a time.

mod turn;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::turn::Acted;
use super::act::Actor;
use super::checks::{Answer, Querier};
use super::owned::Owned;
use super::pods::WirePod;
use super::tracked::{Tracked, Turn};
use super::watch::{self, News, SeenPod, SeenSet};

const ACTING_AT_ONCE: usize = 16;
const NEWS_QUEUE: usize = 64;

/// Runs until it is dropped.
pub async fn lead(actor: Actor) {
    let (tell_sets, sets) = mpsc::channel(NEWS_QUEUE);
    let (tell_pods, pods) = mpsc::channel(NEWS_QUEUE);
    let (querier, answers) = Querier::new();
    let context = actor.context.clone();
    let leader = Leader {
        actor,
        querier,
        sets: HashMap::new(),
        pods: Owned::default(),
        sees_sets: false,
        sees_pods: false,
        queue: VecDeque::new(),
        timers: BTreeSet::new(),
        acting: JoinSet::new(),
    };
    tokio::join!(
        watch::follow::<StatefulSet>(&context, tell_sets),
        watch::follow::<WirePod>(&context, tell_pods),
        leader.run(sets, pods, answers),
    );
}

struct Leader {
    actor: Actor,
    querier: Querier,
    /// By UID, so that a set that is made again under its name starts afresh.
    sets: HashMap<String, Tracked>,
    pods: Owned,
    sees_sets: bool,
    sees_pods: bool,
    queue: VecDeque<String>,
    timers: BTreeSet<(Instant, String)>,
    acting: JoinSet<Acted>,
}

impl Leader {
    async fn run(
        mut self,
        mut sets: mpsc::Receiver<News<SeenSet>>,
        mut pods: mpsc::Receiver<News<SeenPod>>,
        mut answers: mpsc::Receiver<Answer>,
    ) {
        loop {
            let is_watching = self.sees_sets && self.sees_pods;
            self.actor.context.metrics.is_watching.set(is_watching);
            self.actor.context.metrics.sets.set(self.sets.len());
            let may_decide = is_watching && !self.queue.is_empty() && self.acting.len() < ACTING_AT_ONCE;
            let timer = self.timers.first().map(|(at, _)| *at);
            tokio::select! {
                Some(news) = sets.recv() => self.hear_of_sets(news),
                Some(news) = pods.recv() => self.hear_of_pods(news),
                Some(answer) = answers.recv() => self.hear_answer(answer),
                Some(Ok(acted)) = self.acting.join_next() => self.conclude(acted),
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => self.ring(),
                // The yield lets the watches read their sockets, and the Lease be renewed.
                () = tokio::task::yield_now(), if may_decide => {
                    for news in std::iter::from_fn(|| sets.try_recv().ok()) {
                        self.hear_of_sets(news);
                    }
                    for news in std::iter::from_fn(|| pods.try_recv().ok()) {
                        self.hear_of_pods(news);
                    }
                    if self.sees_sets && self.sees_pods && let Some(uid) = self.queue.pop_front() {
                        self.decide(uid);
                    }
                }
            }
        }
    }

    fn hear_of_sets(&mut self, news: News<SeenSet>) {
        self.sees_sets = !matches!(news, News::CutOff);
        match news {
            News::Listed(all) => {
                let mut former = std::mem::take(&mut self.sets);
                for (uid, set) in all.into_iter().filter_map(|seen| Some((seen.uid, seen.set?))) {
                    // A list is taken even if it is older, as it is after etcd was restored.
                    let tracked = match former.remove(&uid) {
                        Some(mut tracked) => {
                            tracked.set = set.into();
                            tracked
                        }
                        None => Tracked::new(set),
                    };
                    self.sets.insert(uid.clone(), tracked);
                    self.stir(&uid);
                }
                self.timers.retain(|(_, uid)| self.sets.contains_key(uid));
            }
            News::Changed(SeenSet { uid, set: Some(set) }) => {
                if let Some(tracked) = self.sets.get_mut(&uid) {
                    if !tracked.advance(set) {
                        return;
                    }
                    match tracked.turn {
                        // It may be the echo of our write, which only the write's answer can tell.
                        Turn::Acting { .. } => return,
                        Turn::BackingOff => tracked.turn = Turn::Resting,
                        Turn::Resting | Turn::Queued => {}
                    }
                } else {
                    self.sets.insert(uid.clone(), Tracked::new(set));
                }
                self.stir(&uid);
            }
            News::Changed(SeenSet { uid, set: None }) | News::Deleted(SeenSet { uid, .. }) => {
                self.forget(&uid)
            }
            News::CutOff | News::Resumed => {}
        }
    }

    fn hear_of_pods(&mut self, news: News<SeenPod>) {
        self.sees_pods = !matches!(news, News::CutOff);
        let owners = match news {
            News::Listed(all) => {
                self.pods = Owned::default();
                all.into_iter().for_each(|seen| drop(self.pods.put(seen)));
                let uids: Vec<_> = self.sets.keys().cloned().collect();
                return uids.iter().for_each(|uid| self.stir(uid));
            }
            News::Changed(seen) => self.pods.put(seen),
            News::Deleted(seen) => [self.pods.remove(&seen.pod.uid), None],
            News::CutOff | News::Resumed => return,
        };
        owners.iter().flatten().for_each(|uid| self.stir(uid));
    }

    fn hear_answer(&mut self, answer: Answer) {
        self.actor.context.metrics.checks.add();
        let uid = answer.set.clone();
        if let Some(tracked) = self.sets.get_mut(&uid) {
            tracked.checks.take_in(answer);
            self.stir(&uid);
        }
    }

    fn forget(&mut self, uid: &str) {
        self.set_timer(uid, None);
        self.sets.remove(uid);
    }

    /// Has the set decided on again, once, however often this is called meanwhile.
    fn stir(&mut self, uid: &str) {
        let Some(tracked) = self.sets.get_mut(uid) else { return };
        match &mut tracked.turn {
            Turn::Resting => {
                tracked.turn = Turn::Queued;
                self.queue.push_back(uid.to_owned());
            }
            Turn::Acting { has_news } => *has_news = true,
            Turn::Queued | Turn::BackingOff => {}
        }
    }

    fn set_timer(&mut self, uid: &str, after: Option<Duration>) {
        let Some(tracked) = self.sets.get_mut(uid) else { return };
        if let Some(at) = tracked.timer {
            self.timers.remove(&(at, uid.to_owned()));
        }
        tracked.timer = after.map(|after| Instant::now() + after);
        self.timers.extend(tracked.timer.map(|at| (at, uid.to_owned())));
    }

    fn ring(&mut self) {
        let Some((_, uid)) = self.timers.pop_first() else { return };
        if let Some(tracked) = self.sets.get_mut(&uid).filter(|tracked| tracked.turn == Turn::BackingOff) {
            tracked.turn = Turn::Resting;
        }
        self.stir(&uid);
    }
}
