//! How the processes of one node find and talk to each other.

mod channel;
mod data_dir;
mod socket;

pub use channel::Channel;
pub use data_dir::{DataDir, boot_id, replace_file};
pub use socket::{connect, listen};
