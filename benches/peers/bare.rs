//! Loops that only start, probe and stop the app, with no store, proxy or log: the floor under any deployer.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use crate::bench::Bench;
use crate::children::{Server, wait_until};
use crate::common::{Result, output, timed};
use crate::deployer::{Order, Service};
use crate::engine::{self, COMMAND, Engine, IMAGE};
use crate::http::{is_healthy, loopback};

fn replace<T>(
    order: Order,
    old: T,
    start: impl FnOnce() -> Result<T>,
    stop: impl FnOnce(T) -> Result<()>,
) -> Result<T> {
    match order {
        Order::StartFirst => start().and_then(|new| stop(old).map(|()| new)),
        Order::StopFirst => stop(old).and_then(|()| start()),
    }
}

/// In milliseconds. Each of `parallelism` threads replaces its share of the slots in a row.
pub fn roll_processes(bench: &Bench, service: Service) -> Result<f64> {
    let folder = bench.folder("bare")?;
    // Below the ports that the kernel and Nomad hand out. Only the row uses this network.
    let ports = AtomicU16::new(10_000);
    let start = || spawn_and_probe(&bench.app, &folder, ports.fetch_add(1, Ordering::Relaxed));
    let mut shares = Vec::from_iter((0..service.parallelism).map(|_| Vec::new()));
    for slot in 0..service.replicas {
        shares[slot % service.parallelism].push(start()?);
    }
    let roll = |share: Vec<Server>| -> std::result::Result<Vec<Server>, String> {
        let new = share.into_iter().map(|old| replace(service.order, old, start, Server::terminate));
        new.collect::<Result<_>>().map_err(|error| error.to_string())
    };
    // Kept until the clock has stopped.
    let mut running = Vec::new();
    timed(|| {
        thread::scope(|scope| {
            for thread in Vec::from_iter(shares.into_iter().map(|share| scope.spawn(|| roll(share)))) {
                running.push(thread.join().map_err(|_| "a thread of the loop panicked")??);
            }
            Ok(())
        })
    })
}

fn spawn_and_probe(app: &Path, folder: &Path, port: u16) -> Result<Server> {
    let mut command = Command::new(app);
    command.arg(folder).env_clear().env("PORT", port.to_string());
    let mut server = Server::start(&mut command, Path::new("/dev/null"))?;
    server.wait_until("the app is ready", || Ok(is_healthy(loopback(port))))?;
    Ok(server)
}

/// In milliseconds, one at a time, with the `docker` command.
pub fn roll_containers(engine: &Engine, service: Service) -> Result<f64> {
    let start = || {
        let mut docker = engine.docker("run --detach");
        docker.args(service.environment().iter().map(|(name, value)| format!("--env={name}={value}")));
        let id = String::from_utf8(output(docker.arg(IMAGE).args(COMMAND))?)?.trim().to_owned();
        let container = engine::get(&format!("/containers/{id}/json"))?;
        let address = engine::address_of(&container).ok_or("a container has no address")?;
        wait_until("the app is ready", || Ok(is_healthy(address))).map(|()| id)
    };
    let stop = |id: String| {
        ["stop", "rm"].iter().try_for_each(|verb| output(engine.docker(verb).arg(&id)).map(drop))
    };
    let old = (0..service.replicas).map(|_| start()).collect::<Result<Vec<_>>>()?;
    let mut new = Vec::new();
    let time = timed(|| {
        new = old.into_iter().map(|id| replace(service.order, id, start, stop)).collect::<Result<_>>()?;
        Ok(())
    })?;
    output(engine.docker("rm --force").args(new))?;
    Ok(time)
}
