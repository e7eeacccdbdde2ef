//! Every process of ours goes at once, and the stack comes back.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Port, Sandbox, Service, get, is_free, process, wait_until};

/// `db` listens only while its gate is open. No restart policy helps any of them.
fn stack(web: Service) -> [Service; 3] {
    let on = |service: &str, condition: &str| json!({service: {"condition": condition}});
    let migrate =
        Service::worker("migrate", "v1").app("EXIT", 0).set("depends_on", on("db", "service_started"));
    let web = web.replicas(2).set("depends_on", on("migrate", "service_completed_successfully"));
    [Service::server("db", "v1").app("GATE", "db"), migrate, web].map(|service| service.set("restart", "no"))
}

fn running() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.open_gate("db");
    sandbox.up(stack(Service::web("v1"))).exits(0);
    sandbox
}

impl Sandbox {
    /// Starts the daemon, and sees that `web` waits for a `db` that is slow to listen.
    #[track_caller]
    pub fn boot_in_order(&self, meanwhile: impl FnOnce()) {
        fs::remove_file(self.control().join("db")).unwrap();
        let before = self.starts().len();
        self.run("daemon start").exits(0);
        meanwhile();
        wait_until("db has started", || self.starts().len() > before);
        self.watch("web waits for db", |status| {
            let mut slots =
                status.services.into_iter().filter(|s| s.name.as_str() == "web").flat_map(|s| s.slots);
            slots.any(|slot| slot.reason.as_deref() == Some("waiting for db to come back")).then_some(())
        });
        assert_eq!(self.starts_after(before), ["db.1=v1"]);
        self.open_gate("db");
    }
}

#[test]
fn a_stack_returns_in_order_without_its_completed_job_and_its_stopped_slot() {
    let sandbox = running();
    sandbox.run("stop web --slots 2").exits(0);
    // The second leaves the boot's id and all of `run/` as they were.
    for outage in [Sandbox::power_off, Sandbox::kill_everything] {
        let before = sandbox.starts().len();
        outage(&sandbox);
        sandbox.boot_in_order(|| ());
        sandbox.settles_on(&["db.1=v1", "web.1=v1"]);
        sandbox.wait_for_true_status();
        assert_eq!(sandbox.get("/"), "v1");
        assert_eq!(sandbox.starts_after(before), ["db.1=v1", "web.1=v1"]);
    }
}

#[test]
fn a_rollout_goes_on_and_the_reboot_is_no_failure_of_its_release() {
    let sandbox = running();
    sandbox.define(stack(Service::web("v2").app("GATE", "v2")));
    sandbox.run("up --no-wait").exits(0);
    sandbox.started("web.1=v2");
    sandbox.kill_everything();
    sandbox.open_gate("v2");
    sandbox.boot_in_order(|| ());
    sandbox.run("wait").exits(0);
    sandbox.settles_on(&["db.1=v1", "web.1=v2", "web.2=v2"]);
    assert_eq!((sandbox.get("/"), sandbox.rollout().failures), ("v2".to_owned(), Vec::new()));
}

#[test]
fn a_port_that_cannot_be_had_after_a_reboot_keeps_no_other_closed_and_opens_when_it_can() {
    let (sandbox, other) = (Sandbox::new(), Port::reserve());
    let ports = [sandbox.port(), other.number].map(|port| format!("127.0.0.1:{port}:8080"));
    sandbox.up([Service::web("v1").set("ports", ports)]).exits(0);
    sandbox.power_off();
    let squatter = other.occupy();
    sandbox.run("daemon start").exits(0);
    let is_named = |problem: &String| problem.contains(&format!(":{}", other.number));
    sandbox.watch("status says so", |status| status.problems.iter().any(is_named).then_some(()));
    sandbox.wait_for_true_status();
    wait_until("the other port is open", || !is_free(sandbox.port()));
    assert_eq!(sandbox.get("/"), "v1");
    drop(squatter);
    sandbox.watch("the problem is gone", |status| status.problems.is_empty().then_some(()));
    assert_eq!(get(other.number, "/"), "v1");
}

#[test]
fn a_server_that_a_shutdown_ended_before_the_daemon_returns() {
    let web = Service::web("v1").set("restart", "no");
    let sandbox = Sandbox::running([web, Service::server("api", "v1").slow_to_restart()]);
    sandbox.started("web.1=v1").exit(0);
    process::signal(sandbox.started("api.1=v1").pid, Signal::TERM);
    sandbox.watch("the daemon has seen both end", |status| {
        let mut instances = status.services.iter().flat_map(|service| &service.instances);
        instances.all(|instance| instance.ended_at.is_some()).then_some(())
    });
    sandbox.reboot();
    sandbox.settles_on(&["api.1=v1", "web.1=v1"]);
}
