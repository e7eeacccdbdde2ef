//! `dashboard`. Only the tests in `guards` need no Chromium.

mod browser;
mod comfort;
mod guards;
pub mod served;
mod signing_in;
mod steering;
mod watching;

use serde_json::json;

use crate::harness::{Sandbox, Service, network};

/// Chromium fails the requests that it is about to send whenever an address of the machine changes, as one does
/// with each container of another suite. So a test that may has a network of its own.
fn quieten_network() {
    let _ = network::try_isolate();
}

/// Its canary waits for `promote` at each of two steps.
fn held(version: &str) -> Service {
    let steps = json!([{"slots": 1, "traffic": "50%", "hold": true}, {"slots": 2, "hold": true}]);
    Service::web(version).replicas(3).steps(steps)
}

/// `echo`, which writes to its log what is appended to the file `said` of the control folder.
fn echo() -> Service {
    Service::worker("echo", "v1")
        .set("command", json!(["tail", "-n", "+1", "-s", "0.1", "-f", "${CONTROL}/said"]))
}

fn say(sandbox: &Sandbox, text: &str) {
    let file = std::fs::File::options().create(true).append(true).open(sandbox.control().join("said"));
    std::io::Write::write_all(&mut file.unwrap(), text.as_bytes()).unwrap();
}
