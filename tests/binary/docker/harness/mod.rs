//! What the Docker tests share: a sandbox with its share of the engine, images, and servers.

pub mod compose;
mod engine;
mod images;
mod journal;
mod registry;
mod site;
mod sockets;

pub use engine::{Container, SOCKET, command, docker, try_docker};
pub use journal::{HOOK, Journal};
pub use registry::Registry;
pub use site::Site;
pub use sockets::Relay;

use crate::harness::Service;

/// The test app, with a port that is not published.
pub fn server(name: &str, image: &str) -> Service {
    Service::container(name, image).set("expose", ["8080"])
}

/// The test app as `web`, published on the sandbox's port.
pub fn web(image: &str) -> Service {
    Service::container("web", image).published(8080)
}
