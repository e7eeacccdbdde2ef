//! Limits that more than one crate enforces. docs/limits.md lists them for users.

/// Short enough that a stack, a service and two numbers fit in one file name.
pub const NAME_BYTES: usize = 100;
pub const SERVICES_PER_STACK: usize = 500;
pub const REPLICAS_PER_SERVICE: u32 = 50_000;
pub const NODES: usize = 2_000;
pub const LABELS_PER_NODE: usize = 64;
/// For a key, and for a value.
pub const LABEL_BYTES: usize = 255;
pub const PORTS_PER_STACK: usize = 2_000;
pub const BUNDLE_BYTES: u64 = 2 << 30;
pub const BUNDLE_FILES: u64 = 500_000;
/// As an engine saves it, for a cluster.
pub const IMAGE_BYTES: u64 = 64 << 30;
/// A config or a secret, and all of a stack's together. They travel in the request.
pub const FILE_BYTES: usize = 4 << 20;
pub const FILE_BYTES_PER_STACK: usize = 16 << 20;
pub const REQUEST_BYTES: usize = 32 << 20;
pub const HOOK_LINE_BYTES: usize = 300;
pub const QUEUED_ACTIONS: usize = 8;
/// All of one action's together. They wait in its slot's record.
pub const ACTION_ARGUMENT_BYTES: usize = 64 << 10;

pub const KEPT_REVISIONS: usize = 20;
pub const KEPT_ROLLOUTS: usize = 100;
pub const KEPT_EVENTS: usize = 2_000;
pub const KEPT_ENDED_INSTANCES: usize = 5;
/// Per slot. A request that comes again after so many others is taken for a new one.
pub const KEPT_ACTIONS: usize = 16;
