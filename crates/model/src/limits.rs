//! Limits that more than one crate enforces. docs/limits.md lists them for users.

/// Short enough that a stack, a service and two numbers fit in one file name.
pub const NAME_BYTES: usize = 100;
pub const SERVICES_PER_STACK: usize = 500;
pub const REPLICAS_PER_SERVICE: u32 = 5_000;
pub const PORTS_PER_STACK: usize = 2_000;
pub const BUNDLE_BYTES: u64 = 2 << 30;
pub const BUNDLE_FILES: u64 = 500_000;
/// A config or a secret, and all of a stack's together. They travel in the request.
pub const FILE_BYTES: usize = 4 << 20;
pub const FILE_BYTES_PER_STACK: usize = 16 << 20;
pub const REQUEST_BYTES: usize = 32 << 20;

pub const KEPT_REVISIONS: usize = 20;
pub const KEPT_ROLLOUTS: usize = 100;
pub const KEPT_EVENTS: usize = 2_000;
pub const KEPT_ENDED_INSTANCES: usize = 5;
