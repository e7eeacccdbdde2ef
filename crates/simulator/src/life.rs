//! What the process of an instance and that of a hook have in common.

use std::sync::Arc;

use model::instance::Exit;
use model::spec::Launch;
use model::{Generation, InstanceId, SlotName, Timestamp};

use crate::file::command;

/// Whose process it is, and from when to when it runs. Its end may lie in the future.
#[derive(Clone, Debug)]
pub struct Life {
    pub id: InstanceId,
    /// This and `launch` follow a reload.
    pub pin: Generation,
    pub launch: Arc<Launch>,
    pub started_at: Timestamp,
    pub exit: Option<(Exit, Timestamp)>,
}

impl Life {
    pub fn slot(&self) -> &SlotName {
        &self.id.key.slot
    }

    pub fn release(&self) -> &str {
        &command(&self.launch)[1]
    }

    /// The end of time for one that will run on.
    pub fn ended_at(&self) -> Timestamp {
        self.exit.map_or(Timestamp(u64::MAX), |(_, at)| at)
    }

    pub fn is_alive(&self, now: Timestamp) -> bool {
        now < self.ended_at()
    }

    pub(crate) fn end_by(&mut self, exit: Exit, at: Timestamp) {
        if at < self.ended_at() {
            self.exit = Some((exit, at));
        }
    }
}
