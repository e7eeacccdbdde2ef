//! Keeps what a shutdown does to instances from being stored as their own doing.

use std::io::{ErrorKind, Read};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use model::instance::{EndCause, Instance};

use super::node::{Node, Slot};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_millis(500);

static HAS_NO_SYSTEMD: AtomicBool = AtomicBool::new(false);

impl Node {
    /// Call it before a save. If it blocks, the daemon ends meanwhile, and the next finds those instances lost.
    pub fn sit_out_shutdown(&self) {
        let mut unsaved = self.unsaved.keys().filter_map(|key| self.slots.get(key));
        if HAS_NO_SYSTEMD.load(Relaxed) || !unsaved.any(has_new_trouble) || !is_under_way() {
            return;
        }
        tracing::info!("the machine is shutting down, so no instance is judged or restarted");
        super::outage::expect(&self.data_dir);
        // Silence is no all-clear: the bus that carries the answer goes down too.
        while !matches!(system_state().as_deref(), Some("running" | "degraded" | "starting" | "maintenance"))
        {
            sleep(ASK_AGAIN);
        }
    }
}

fn has_new_trouble(slot: &Slot) -> bool {
    let is_troubled = |instance: &Instance| match instance.end.as_ref().map(|end| &end.cause) {
        Some(cause) => !matches!(cause, EndCause::Stopped(_) | EndCause::Lost),
        None => instance.unhealthy_at.is_some() && !instance.ready,
    };
    let is_news = |instance: &Instance| {
        slot.stored
            .instance(instance.number)
            .is_none_or(|stored| (&stored.end, stored.unhealthy_at) != (&instance.end, instance.unhealthy_at))
    };
    slot.current.instances().any(|instance| is_troubled(instance) && is_news(instance))
}

fn is_under_way() -> bool {
    system_state().as_deref() == Some("stopping")
}

fn system_state() -> Option<String> {
    let mut command = Command::new("systemctl");
    command.arg("is-system-running").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let spawned = command.spawn();
    let mut child = spawned
        .inspect_err(|error| HAS_NO_SYSTEMD.store(error.kind() == ErrorKind::NotFound, Relaxed))
        .ok()?;
    let began = Instant::now();
    while child.try_wait().ok()?.is_none() {
        if began.elapsed() > ANSWER_WITHIN {
            let _ = child.kill().and_then(|()| child.wait());
            return None;
        }
        sleep(Duration::from_millis(1));
    }
    let mut state = String::new();
    child.stdout.take()?.read_to_string(&mut state).ok()?;
    HAS_NO_SYSTEMD.store(state.trim() == "offline", Relaxed);
    Some(state.trim().to_owned())
}
