//! How a release behaves, and the processes that run it.

use std::ops::Deref;

use model::{Digest, Millis, Timestamp};

use crate::Life;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behaviour {
    /// Until a server answers its probe, or a job has done its work.
    pub startup: Millis,
    /// From the stop signal to its exit. `None` ignores the signal.
    pub shutdown: Option<Millis>,
    /// How long the last request is in flight after it has left the routes.
    pub request: Millis,
    pub fate: Fate,
    /// A bit for each slot number that meets the fate. The others are good.
    pub slots: u32,
    /// Only so many starts in a slot meet the fate.
    pub times: usize,
    /// Of its requests, in every slot.
    pub percent_errors: u8,
    pub answers: Answers,
}

/// How the runs of a canary's check go. They count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answers {
    Pass,
    FailFrom(u32),
    NoneFrom(u32),
    /// The others give no answer.
    OneIn(u32),
}

/// Times count from the start of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Good,
    CannotStart,
    /// A job never completes.
    NeverReady,
    Exits {
        code: i32,
        after: Millis,
    },
    TurnsUnhealthy {
        after: Millis,
    },
    /// Unhealthy for a while.
    Stumbles {
        after: Millis,
        until: Millis,
    },
}

impl Behaviour {
    pub const GOOD: Self = Self {
        startup: Millis(100),
        shutdown: Some(Millis(20)),
        request: Millis(30),
        fate: Fate::Good,
        slots: u32::MAX,
        times: usize::MAX,
        percent_errors: 0,
        answers: Answers::Pass,
    };
    pub const CRASHES: Self = Self::dies_after(12);
    pub const NEVER_READY: Self = Self { fate: Fate::NeverReady, ..Self::GOOD };
    pub const CANNOT_START: Self = Self { fate: Fate::CannotStart, ..Self::GOOD };
    pub const IGNORES_SIGNAL: Self = Self { shutdown: None, ..Self::GOOD };

    pub const fn starts_in(ms: u64) -> Self {
        Self { startup: Millis(ms), ..Self::GOOD }
    }

    pub const fn dies_after(ms: u64) -> Self {
        Self { fate: Fate::Exits { code: 3, after: Millis(ms) }, ..Self::GOOD }
    }

    pub const fn unhealthy_after(ms: u64) -> Self {
        Self { fate: Fate::TurnsUnhealthy { after: Millis(ms) }, ..Self::GOOD }
    }

    pub const fn fails_requests(percent_errors: u8) -> Self {
        Self { percent_errors, ..Self::GOOD }
    }

    pub const fn answers(answers: Answers) -> Self {
        Self { answers, ..Self::GOOD }
    }

    pub fn in_slots(self, slots: &[u32]) -> Self {
        Self { slots: slots.iter().map(|slot| 1 << slot).sum(), ..self }
    }

    pub const fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }
}

/// What really happens to a process, whatever the daemon has heard. A time may lie in the future.
#[derive(Clone, Debug)]
pub struct Process {
    pub life: Life,
    pub pid: u32,
    /// It follows a reload.
    pub attempt: u32,
    pub behaviour: Behaviour,
    pub ready_at: Option<Timestamp>,
    /// When it was first ready under `launch`.
    pub proving_since: Option<Timestamp>,
    /// Its config as it is on disk, and as the process last read it.
    pub written: Option<Digest>,
    pub loaded: Option<Digest>,
    pub unhealthy_at: Option<Timestamp>,
    pub well_again_at: Option<Timestamp>,
    pub is_routed: bool,
    pub unrouted_at: Option<Timestamp>,
    pub signalled_at: Option<Timestamp>,
    /// Its release is bad here, or a fault has hit it.
    pub is_unlucky: bool,
}

impl Deref for Process {
    type Target = Life;

    fn deref(&self) -> &Life {
        &self.life
    }
}
