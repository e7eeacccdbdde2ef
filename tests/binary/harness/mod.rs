//! What the tests share: a sandbox to run the binary in, the test app, and clients.

mod api;
mod app;
mod command;
mod faults;
mod hooks;
mod http;
#[cfg(debug_assertions)]
mod kills;
mod load;
mod machine;
pub mod network;
pub mod paced;
mod port;
mod private_engine;
pub mod process;
mod receiver;
mod sandbox;
pub mod scrape;
mod service;
pub mod sshd;
mod stack;
mod trial;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use app::{STATIC_APP, Start};
pub use command::{Outcome, Running};
pub use hooks::{Run, hook};
pub use http::{Answer, Connection, get, get_at};
#[cfg(debug_assertions)]
pub use kills::Kills;
pub use load::Load;
pub use machine::Machine;
pub use paced::Paced;
pub use port::{Port, is_free};
pub use private_engine::PrivateEngine;
pub use receiver::{Call, Receiver};
pub use sandbox::{Sandbox, Setup};
pub use service::Service;

/// How long anything may take. Only a test that fails waits it out.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("ROLLWRIGHT_PATIENCE").map_or(240, |seconds| seconds.parse().unwrap()))
});
/// For the file: a period that no test outlasts.
pub const FOR_EVER: &str = "1h";

/// Waits until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = try_waiting(look) else { panic!("gave up waiting for: {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn try_waiting<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < *PATIENCE {
        if let Some(found) = look() {
            return Some(found);
        }
        std::thread::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
    None
}
