//! How the processes of one node find and talk to each other.

mod channel;
mod data_dir;
mod replace;
mod socket;
mod watch;

pub use channel::Channel;
pub use data_dir::{DataDir, boot_id};
pub use replace::replace_file;
pub use socket::{connect, listen};
pub use watch::watch_readable;
