//! Ports below 1024, for a user without the right to them.

use std::fs;

use rustix::fs::{XattrFlags, setxattr};

use crate::harness::{Sandbox, Service, Setup, get, is_free};

/// What `setcap cap_net_bind_service=+ep` writes.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

#[test]
fn a_low_port_is_refused_before_anything_changes_with_a_fix_that_works() {
    let sandbox = Sandbox::with(Setup { unprivileged: true, ..Setup::default() });
    let setting = fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap();
    let port = (0..100).map(|_| fastrand::u16(700..1024)).find(|port| is_free(*port)).unwrap_or(1023);
    let low = |version| Service::web(version).set("ports", [format!("127.0.0.1:{port}:8080")]);
    sandbox.define([low("v2")]);
    if setting.trim().parse::<u16>().unwrap() <= port {
        // As in most containers, this machine has opened them to everyone.
        sandbox.run("plan").exits(0);
        return;
    }
    let (sysctl, setcap) = (format!("port_start={port} "), format!("=+ep {}`", sandbox.binary.display()));
    for verb in ["plan", "up"] {
        sandbox
            .run(verb)
            .exits(2)
            .says("rollwright has no right to ports below")
            .says(&sysctl)
            .never_says("daemon upgrade");
    }
    assert!(!sandbox.data.root().exists());

    sandbox.up([Service::web("v1")]).exits(0);
    let supervisor = sandbox.daemon().helper_pids[0];
    let upgrade = format!("daemon upgrade --binary {}", sandbox.binary.display());
    sandbox.define([low("v2")]);
    for verb in ["plan", "up"] {
        sandbox.run(verb).exits(2).says(&setcap).says(&format!("{upgrade}`")).never_says("`kill");
    }
    assert_eq!((sandbox.get("/").as_str(), sandbox.history().rollouts.len()), ("v1", 1));

    // Only root can carry the fix out, and then the binary is the sandbox's own copy.
    if !sandbox.binary.starts_with(&sandbox.root) {
        return;
    }
    setxattr(&sandbox.binary, "security.capability", &CAPABILITY, XattrFlags::empty()).unwrap();
    sandbox.run(&upgrade).exits(0);
    assert_eq!((sandbox.get("/").as_str(), sandbox.daemon().helper_pids[0]), ("v1", supervisor));
    for verb in ["plan", "up"] {
        sandbox.run(verb).exits(0);
    }
    assert_eq!(get(port, "/"), "v2");

    // The binary's capability does not pass to a process that binds its own port.
    sandbox
        .define([low("v2"), Service::worker("dns", "v1").set("ports", [format!("127.0.0.1:{port}:53/udp")])]);
    sandbox.run("plan").exits(2).says("the process binds this port itself").never_says(&setcap);
}
