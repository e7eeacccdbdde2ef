//! The labels that say whose a container, network or volume is. Later releases look for these.

/// The id of the daemon that made it. We touch no container without ours.
pub const OWNER: &str = "rollwright.owner";
/// That daemon's data folder, to tell a person where to look.
pub const DATA_DIR: &str = "rollwright.data-dir";
pub const STACK: &str = "rollwright.stack";
pub const SERVICE: &str = "rollwright.service";
pub const SLOT: &str = "rollwright.slot";
/// On an instance's container: its `InstanceId`.
pub const INSTANCE: &str = "rollwright.instance";
/// Beside `INSTANCE`: its image's name as the file wrote it, since the container is made from the id.
pub const IMAGE: &str = "rollwright.image";
/// On the container that holds a service's address.
pub const ANCHOR: &str = "rollwright.anchor";
/// On a container of `run`: the id by which its daemon knows it.
pub const ONE_OFF: &str = "rollwright.one-off";
