//! What idle connections cost, and whether a rollout disturbs them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde_json::json;

use super::proxy_pid;
use crate::bench::{Bench, Row};
use crate::children::{check_interrupt, free_port, pss_mib};
use crate::common::Result;
use crate::ours::Rollwright;
use crate::report::{Report, Series};

pub const IDLE: Row = Row { name: "proxy-idle", about: "10,000 idle connections, and a rollout", run };

const COMMON: &str = "GET / HTTP/1.1\r\nHost: bench\r\n\r\n";
/// Like a streamed upload, it has the proxy serve its connection with hyper.
const UNUSUAL: &str = "GET / HTTP/1.1\r\nHost: bench\r\nTE: trailers\r\n\r\n";

fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let wanted = bench.size(10_000, 1_000);
    // The proxy takes a little under half as many clients as it may open files.
    let count = wanted.min(getrlimit(Resource::Nofile).maximum.map_or(u64::MAX, |files| files * 43 / 100));
    let one = |value| [Series::new("Rollwright", vec![value])];
    let finding = report.add("Idle connections", "connections", one(count as f64));
    finding.at_least("Open at once", count as f64, wanted as f64);
    if count < wanted {
        finding.note("This machine's hard limit on open files allows no more. 10,000 need 24,000.");
    }
    for (kind, request) in [("a common request", COMMON), ("an unusual request", UNUSUAL)] {
        let (kib, failed) = measure(bench, count, request)?;
        report
            .add(&format!("Memory of a connection, idle after {kind}"), "KiB", one(kib))
            .at_most("PSS", kib, 20.0);
        report.add("A rollout under them", "failed requests", one(failed)).at_most("Failed", failed, 0.0);
    }
    Ok(())
}

/// KiB for each connection, and failed requests.
fn measure(bench: &Bench, count: u64, request: &str) -> Result<(f64, f64)> {
    let (ours, port) = (Rollwright::new(bench)?, free_port()?);
    let up = |version: &str| {
        ours.up(&json!({
            "command": [bench.app, ours.folder],
            "environment": {"APP_VERSION": version},
            "ports": [format!("127.0.0.1:{port}:8080")],
            "deploy": {"replicas": 4, "update_config": {"monitor": "0s"}},
            "x-rollwright": {"driver": "process", "ready": {"http": "/health"}, "canary": false},
        }))
    };
    up("old")?;
    let proxy = [proxy_pid(&ours)?];
    let before = pss_mib(&proxy)?;
    let mut connections = Vec::new();
    for _ in 0..count {
        check_interrupt()?;
        let connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        call(&connection, request)?;
        connections.push(connection);
    }
    let kib = (pss_mib(&proxy)? - before) * 1024.0 / count as f64;

    let mut failed = thread::scope(|scope| {
        let rollout = scope.spawn(|| up("new").map_err(|cause| cause.to_string()));
        let meanwhile = connections.iter().cycle().take_while(|_| !rollout.is_finished());
        let failed = meanwhile.filter(|connection| call(connection, request).is_err()).count();
        rollout.join().map_err(|_| "the rollout panicked".to_owned())?.map(|()| failed)
    })?;
    let is_served = |connection| call(connection, request).is_ok_and(|body| body.contains("new"));
    failed += connections.iter().filter(|&connection| !is_served(connection)).count();
    Ok((kib, failed as f64))
}

/// The body of a 200.
fn call(mut connection: &TcpStream, request: &str) -> Result<String> {
    connection.write_all(request.as_bytes())?;
    let (mut reader, mut head) = (BufReader::new(connection), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.ok_or("the answer has no length")?.parse()?];
    reader.read_exact(&mut body)?;
    if head.starts_with("HTTP/1.1 200 ") { Ok(String::from_utf8(body)?) } else { Err(head.into()) }
}
