//! One instance's process tree, from its start until nothing is left of it.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use model::instance::Exit;
use model::{Backoff, InstanceId, Millis, Timestamp};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::output::Output;
use super::record::{Files, Record, Stop};
use crate::os::pidfd::{self, Pidfd};
use crate::os::procfs::Stat;
use crate::wire::{Process, Started};

const SEARCH: Backoff = Backoff::millis(1, 500);
/// A tree is searched again at once this often. After that it is fighting back, or the search keeps failing.
const EAGER_SEARCHES: u32 = 8;

pub struct Workload {
    pub instance: InstanceId,
    pub files: Files,
    pub record: RefCell<Record>,
    pub output: RefCell<Option<Rc<Output>>>,
    /// The main process if it is not our child. A child needs no handle: its PID is ours until we reap it.
    pub adopted: RefCell<Option<Rc<Pidfd>>>,
    changed: Notify,
}

impl Workload {
    pub fn new(instance: InstanceId, files: Files, record: Record) -> Self {
        let (output, adopted) = Default::default();
        Self { instance, files, record: RefCell::new(record), output, adopted, changed: Notify::new() }
    }

    /// `None` if it never ran.
    pub fn process(&self) -> Option<Process> {
        let record = self.record.borrow();
        let started =
            Started { pid: record.pid.filter(|_| record.refusal.is_none())?, at: record.started_at };
        Some(Process {
            instance: self.instance.clone(),
            started,
            exit: record.end.filter(|_| record.is_gone),
        })
    }

    pub fn is_live(&self) -> bool {
        let record = self.record.borrow();
        record.refusal.is_none() && !record.is_gone
    }

    /// The change holds even if it cannot be written; only a later supervisor would miss it.
    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        let mut record = self.record.borrow_mut();
        change(&mut record);
        if let Err(error) = self.files.append(&record) {
            tracing::warn!("cannot record the state of {}: {error}", self.instance);
        }
        self.changed.notify_one();
    }

    pub fn note_end(&self, exit: Exit) {
        self.update(|record| record.end = Some((exit, Timestamp::now())));
    }

    pub fn stop(&self, signal: i32, grace: Millis) {
        let (kill_at, earlier) =
            (Millis(monotonic_now().0.saturating_add(grace.0)), self.record.borrow().stop);
        // A second order sends no second signal, and can only bring the kill forward.
        if self.is_running() && earlier.is_none_or(|stop| kill_at < stop.kill_at) {
            let stop = earlier.unwrap_or(Stop { signal, is_signalled: false, kill_at });
            self.update(|record| record.stop = Some(Stop { kill_at, ..stop }));
            self.deliver_stop();
        }
    }

    fn is_running(&self) -> bool {
        self.record.borrow().end.is_none()
    }

    fn deliver_stop(&self) {
        let stop = self.record.borrow().stop;
        if let Some(stop) = stop.filter(|stop| !stop.is_signalled) {
            self.signal_group(stop.signal);
            self.update(|record| record.stop = Some(Stop { is_signalled: true, ..stop }));
        }
    }

    fn signal_group(&self, signal: i32) {
        match (&*self.adopted.borrow(), self.record.borrow().pid) {
            (Some(main), _) => main.signal_group(signal),
            (None, Some(child)) if self.is_running() => pidfd::signal_group(child, signal),
            (None, _) => {}
        }
    }

    /// `None` unless it is being stopped.
    fn grace_left(&self) -> Option<Duration> {
        let stop = self.record.borrow().stop?;
        Some(Duration::from_millis(stop.kill_at.0.saturating_sub(monotonic_now().0)))
    }

    /// Returns once the main process has ended, by itself or because its grace ran out.
    pub async fn outlive_main(&self) {
        self.deliver_stop();
        let adopted = self.adopted.borrow().clone();
        let mut is_killed = false;
        while self.is_running() {
            let grace = self.grace_left().filter(|_| !is_killed);
            tokio::select! {
                () = self.changed.notified() => {}
                Some(main) = async { let main = adopted.as_ref()?; main.ended().await; Some(main) } => {
                    let at = Timestamp::now();
                    let exit = main.exit().await;
                    self.update(|record| record.end = Some((exit, at)));
                }
                Some(()) = async { sleep(grace?).await; Some(()) } => {
                    self.signal_group(libc::SIGKILL);
                    is_killed = true;
                }
            }
        }
        self.adopted.take();
    }

    /// Returns once `search` finds nothing. What it finds is killed, after what is left of the grace.
    pub async fn clear_tree(&self, search: impl Fn() -> io::Result<Vec<Stat>>) {
        let mut warning = self.record.borrow().stop.map(|stop| stop.signal);
        for round in 0u32.. {
            let cleared = match search() {
                Ok(members) if members.is_empty() => return,
                Ok(members) => self.end_all(&members, warning.take()).await,
                Err(error) => Err(error),
            };
            if let Err(error) = cleared {
                tracing::warn!("cannot end the rest of {} yet: {error}", self.instance);
            }
            match SEARCH.after_repeat(round.saturating_sub(EAGER_SEARCHES)) {
                Duration::ZERO => tokio::task::yield_now().await,
                delay => {
                    sleep(delay.min(self.grace_left().filter(|left| !left.is_zero()).unwrap_or(delay))).await
                }
            }
        }
    }

    async fn end_all(&self, members: &[Stat], warning: Option<i32>) -> io::Result<()> {
        let grace = self.grace_left().filter(|left| !left.is_zero());
        let group = self.record.borrow().pid;
        for member in members {
            // Whatever left the process group missed the stop signal, and would sit out the grace.
            let signal = match grace {
                Some(_) => warning.filter(|_| Some(member.group) != group),
                None => Some(libc::SIGKILL),
            };
            if let Some(signal) = signal
                && let Some(process) = Pidfd::find(member.identity)?
            {
                process.signal(signal);
            }
        }
        let all_ended = async {
            for member in members {
                if let Some(process) = Pidfd::find(member.identity)? {
                    process.ended().await;
                }
            }
            Ok(())
        };
        timeout(grace.unwrap_or(Duration::MAX), all_ended).await.unwrap_or(Ok(()))
    }
}

fn monotonic_now() -> Millis {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().into()
}
