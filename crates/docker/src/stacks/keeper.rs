//! The task that keeps one stack as its provision says.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use model::{ServiceName, StackName};
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::{sleep, timeout};

use super::pass::Shortfall;
use super::scope::{Removal, Scope};
use super::shared::{Shared, lock, retries};

const LONGEST_WHILE_UNKNOWN: Duration = Duration::from_secs(2);
const LONGEST_WHILE_REFUSED: Duration = Duration::from_secs(30);
/// A refusal counts when it has come this often in a row: one may stem from a container that went meanwhile.
const REFUSALS: u32 = 2;

#[derive(Default)]
pub struct Keeper {
    /// Counts the reasons to look again.
    asked: AtomicU64,
    woken: Notify,
    outcome: watch::Sender<Outcome>,
    /// Whether something is to be removed as soon as a container of the stack has gone.
    awaits_containers: AtomicBool,
    /// Read while a one-off's container is made, and written while anything is collected.
    pub holds: Arc<RwLock<()>>,
    forwards: Mutex<Forwards>,
    forwards_changed: Notify,
}

#[derive(Default)]
struct Outcome {
    /// The value of `asked` when its pass began.
    answers: u64,
    nameless: BTreeMap<String, String>,
}

/// A service that we have not been told about keeps the target that its anchor has.
#[derive(Default)]
struct Forwards {
    targets: BTreeMap<ServiceName, Option<IpAddr>>,
    unsent: BTreeSet<ServiceName>,
}

impl Keeper {
    pub fn wake(&self) {
        self.asked.fetch_add(1, SeqCst);
        self.woken.notify_one();
    }

    pub fn container_went(&self) {
        if self.awaits_containers.load(SeqCst) {
            self.woken.notify_one();
        }
    }

    pub fn forward(&self, service: &ServiceName, target: Option<IpAddr>) {
        let mut forwards = lock(&self.forwards);
        if forwards.targets.insert(service.clone(), target) != Some(target) {
            forwards.unsent.insert(service.clone());
            self.forwards_changed.notify_one();
        }
    }

    /// Waits for a pass that knows all that we know now. Returns the networks on which a name is missing.
    pub async fn settled(&self) -> BTreeMap<String, String> {
        let mut outcome = self.outcome.subscribe();
        if !outcome.borrow().nameless.is_empty() {
            self.wake();
        }
        let asked = self.asked.load(SeqCst);
        let settled = outcome.wait_for(|outcome| outcome.answers >= asked).await;
        settled.map(|outcome| outcome.nameless.clone()).unwrap_or_default()
    }

    pub async fn run(self: Arc<Self>, shared: Arc<Shared>, stack: StackName) {
        // Side by side, so that a new target never waits for the engine.
        tokio::join!(self.keep(&shared, &stack), self.keep_forwarding(&shared, &stack));
    }

    async fn keep(&self, shared: &Arc<Shared>, stack: &StackName) {
        let (mut failures, mut refusals) = (0u32, 0u32);
        loop {
            let asked = self.asked.load(SeqCst);
            if !shared.ledger().stacks().contains_key(stack) {
                self.outcome.send_replace(Outcome { answers: asked, ..Outcome::default() });
                shared.set_problem(stack, None, None);
                self.woken.notified().await;
                continue;
            }
            let scope = Scope::new(shared, stack);
            let expiry = scope.expire_checks();
            let seen = shared.record(stack);
            let mut shortfall = if seen.is_provisioned {
                scope.put_in_place(&seen.needs).await
            } else {
                Shortfall::default()
            };
            self.forward_again(|service| seen.needs.anchors.contains_key(service));
            refusals = if shortfall.nameless.is_empty() || shortfall.may_pass() {
                0
            } else {
                refusals.saturating_add(1)
            };
            let mut removal = Removal::Settled;
            if !shortfall.may_pass() {
                if refusals == 0 || refusals >= REFUSALS {
                    self.outcome
                        .send_replace(Outcome { answers: asked, nameless: shortfall.nameless.clone() });
                }
                self.awaits_containers.store(true, SeqCst);
                let collected = match self.holds.try_write() {
                    Ok(_collecting) => scope.collect(&seen).await,
                    Err(_) => Ok(Removal::Waiting),
                };
                match collected {
                    Ok(done) => removal = done,
                    Err(trouble) => shortfall.troubles.push(trouble),
                }
                self.awaits_containers.store(removal == Removal::Waiting, SeqCst);
            }
            let trouble = shortfall.troubles.first().map(ToString::to_string);
            failures = if trouble.is_some() { failures.saturating_add(1) } else { 0 };
            // A stack that only has tags to collect holds nothing up, and one failure is not yet news.
            shared.set_problem(stack, None, trouble.filter(|_| seen.is_provisioned && failures > 1));
            let longest = if shortfall.may_pass() && seen.is_provisioned {
                LONGEST_WHILE_UNKNOWN
            } else {
                LONGEST_WHILE_REFUSED
            };
            let retry = (failures > 0).then(|| retries(longest).after(failures));
            let look_again = (removal == Removal::Waiting).then_some(LONGEST_WHILE_REFUSED);
            let pause = [retry, expiry, look_again].into_iter().flatten().min().unwrap_or(Duration::MAX);
            // What a failing pass does to an anchor comes back as events, which must not undo the back-off.
            let least = retry.unwrap_or_default().min(LONGEST_WHILE_UNKNOWN);
            if !least.is_zero() {
                sleep(least).await;
            }
            let _ = timeout(pause.saturating_sub(least), self.woken.notified()).await;
        }
    }

    /// An anchor may be a new one after any pass.
    fn forward_again(&self, has_anchor: impl Fn(&ServiceName) -> bool) {
        let mut forwards = lock(&self.forwards);
        forwards.unsent = forwards.targets.keys().filter(|service| has_anchor(service)).cloned().collect();
        self.forwards_changed.notify_one();
    }

    async fn keep_forwarding(&self, shared: &Arc<Shared>, stack: &StackName) {
        let mut failures = 0u32;
        loop {
            let pause =
                if failures == 0 { Duration::MAX } else { retries(LONGEST_WHILE_REFUSED).after(failures) };
            let _ = timeout(pause, self.forwards_changed.notified()).await;
            let unsent = std::mem::take(&mut lock(&self.forwards).unsent);
            let mut has_failed = false;
            for service in unsent {
                // The pass that gives it an anchor has its target sent.
                let is_placed = shared
                    .ledger()
                    .stacks()
                    .get(stack)
                    .is_some_and(|record| record.listens(&service).is_some());
                let target = lock(&self.forwards).targets.get(&service).copied().flatten();
                if is_placed && Scope::new(shared, stack).forward(&service, target).await.is_err() {
                    lock(&self.forwards).unsent.insert(service);
                    has_failed = true;
                }
            }
            failures = if has_failed { failures.saturating_add(1) } else { 0 };
        }
    }
}
