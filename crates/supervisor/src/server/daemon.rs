//! Restarts a daemon that died without detaching.

use std::rc::Rc;
use std::time::Duration;

use model::Backoff;
use model::instance::Exit;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::os::child::Role;
use crate::os::pidfd::Pidfd;

/// The daemon that started or upgraded us may have died before it could attach.
const FIRST_ATTACH: Duration = Duration::from_secs(5);
/// A daemon that fails sooner than this after attaching is restarted with back-off.
const STEADY: Duration = Duration::from_secs(10);
const RESTARTS_WITHOUT_ATTACH: u32 = 8;
const RESTART: Backoff = Backoff::millis(100, 10_000);

#[derive(Clone)]
enum Presence {
    Expected,
    Attached(Rc<Pidfd>),
    /// It detached, or we gave up on it.
    Absent,
}

pub struct Daemon {
    context: Rc<Context>,
    presence: watch::Sender<Presence>,
}

impl Daemon {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { context: context.clone(), presence: watch::Sender::new(Presence::Expected) }
    }

    pub fn attach(&self, process: Pidfd) {
        self.presence.send_replace(Presence::Attached(Rc::new(process)));
    }

    pub fn detach(&self) {
        self.presence.send_replace(Presence::Absent);
        self.context.lost_a_reason_to_run.notify_one();
    }

    pub fn is_absent(&self) -> bool {
        matches!(*self.presence.borrow(), Presence::Absent)
    }

    pub async fn keep_running(&self) {
        let mut changes = self.presence.subscribe();
        let mut failures = 0;
        loop {
            let presence = changes.borrow_and_update().clone();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.revive_when_dead(presence, &mut failures) => self.detach(),
            }
        }
    }

    /// It is cancelled when a daemon attaches, and returns when it gives up.
    async fn revive_when_dead(&self, presence: Presence, failures: &mut u32) {
        match presence {
            Presence::Absent => std::future::pending().await,
            Presence::Expected => sleep(FIRST_ATTACH).await,
            Presence::Attached(process) => {
                let since = Instant::now();
                process.ended().await;
                tracing::warn!("the daemon (pid {}) died", process.pid());
                // Being killed from outside says nothing about the next one.
                let failed = since.elapsed() < STEADY && process.exit().await != Exit::Signal(libc::SIGKILL);
                *failures = if failed { failures.saturating_add(1) } else { 0 };
            }
        }
        for _ in 0..RESTARTS_WITHOUT_ATTACH {
            if !self.context.owns_folder() {
                return tracing::warn!("not restarting the daemon: the data folder was deleted");
            }
            sleep(RESTART.after_repeat(*failures)).await;
            match self.context.start_own(Role::Daemon, None) {
                Ok(process) => process.ended().await,
                Err(error) => tracing::warn!("cannot restart the daemon: {error}"),
            }
            *failures = failures.saturating_add(1);
        }
        tracing::error!("giving up on the daemon, which ended {RESTARTS_WITHOUT_ATTACH} times as it started");
    }
}
